"""Takes fields out of a system's reply, together with the other places in which their values show. Pure.

Each pass is linear in the reply. The first drops hidden fields, also from JSON inside strings, and notes their values.
The second keeps what `returns` lists. The third masks those values in the texts that are left, and withholds whatever
cannot be filtered.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

from audit import exactjson
from registry.redaction import texts
from registry.redaction.texts import MASK, TOP, Values

WITHHELD = "Some or all of the reply is withheld, since what this session may not see cannot be taken out of it."
MASKED = f"Where the reply repeats a value that this session may not see, it now says {MASK}."
MAX_DEPTH = 100
_ERROR_FIELDS = ("code", "message", "title", "detail", "error")  # They pass `returns`, where they hold no fields.
_PROSE_FIELD = re.compile(
    r"(message|msg|detail|title|error|text|reason|description|hint|fault|exception|trace|input)(?!.*(code|type|id)$)"
)
_ABOUT_THE_ERROR = re.compile(r"code|status|type|path|pointer|retry")
_ID_FIELD = re.compile(r"(?<!pa)ids?$")
_TIME_FIELD = re.compile(r"(^|_|ed)at$|^(created|updated|timestamp)$")
_CURSOR_FIELD = re.compile(r"cursor|next|pag(e|ing|ination)|link|^meta$|^(self|url|href)$")
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_KEY_SIGNS = re.compile(r"[.:/@$#\[\]]")  # As in `customer[phone]`, `ns:phone` and `/customer/phone`.
# As in `{"name": "phone", "value": "555-0100"}`.
_NAMING_FIELD = re.compile(r"(name|key|field|label|attribute|property|param|loc|path|pointer|column|^k)$")
_VALUE_FIELD = re.compile(r"value|^(v|val|text|content|data|answer|input|old|new|from|to|before|after)$")
_ROW_FIELD = re.compile(r"row|value|cell|data|record|^f$")
_SEPARATOR = re.compile(r"[,;\t|]")
_JSON_START = re.compile(r'[\s\ufeff]*[{\["]')

JSON = dict[str, Any]  # The adapters import this package, so it cannot import theirs.
Steps = tuple[str, ...]


@dataclass(slots=True)
class _Encoded:
    """JSON that came inside a string."""

    text: str
    parsed: Any
    value: Any  # What is left of it.


class _Unfilterable:
    """Stands for a part of the reply that is to be withheld."""


class _Place(NamedTuple):
    field: str = ""  # The nearest one above, in lower case. Empty at the top of the reply.
    parents: frozenset[str] = frozenset()  # The fields above that some `hide` path goes through.
    record: int = TOP


class Redactor:
    """Filters one reply, and then tells what it did."""

    def __init__(self, hide: Collection[str], returns: Collection[str] = (), params: JSON | None = None) -> None:
        """`params` are those of the call, which a reply may repeat."""
        self.hide, self.returns = hide, returns
        self.matched: set[str] = set()  # The `hide` paths that named a field.
        self.withheld = False  # A part could not be filtered, and is null.
        self.masked = False  # A text repeated a hidden value.
        self._returns = [path.split(".") for path in returns]
        self._spellings: dict[Steps, list[str]] = defaultdict(list)
        for path in hide:
            self._spellings[tuple(path.casefold().split("."))].append(path)
        self._hide = [(steps, steps) for steps in self._spellings]  # Each path, and what is left of it to match.
        self._parents = {step for steps in self._spellings for step in steps[:-1]}
        self._steps = {step for steps in self._spellings for step in steps}
        # Most texts hold no hidden name, and no escape that could spell one.
        self._may_label = re.compile(
            "|".join([r"[%&\\]", *(texts.name_pattern(steps[-1]) for steps in self._spellings)])
        )
        self._params = params or {}
        self._sent = {leaf for _field, leaf in leaves(self._params) if isinstance(leaf, str)}
        self._known: set[str] = set()  # The words that an error may repeat.
        self._values = Values()
        self._links: list[tuple[Any, int]] = []  # The ids and times inside hidden objects, each with its record.
        self._widths: set[int] = set()  # Of the lists that name a hidden field, as a table's header does.
        self._error = False
        self._dropped: list[Any] = []  # What `returns` took out.

    @property
    def notices(self) -> list[str]:
        return [notice for notice, applies in ((WITHHELD, self.withheld), (MASKED, self.masked)) if applies]

    def result(self, reply: Any) -> Any:
        kept = self.without_fields(reply)
        self._note_links(kept)
        if self._returns:
            kept = self._only(kept, self._returns)
        return self._show(kept, _Place())

    def error(self, reply: Any) -> Any:
        """A system's error quotes its records freely, so its sentences pass only where they are plain."""
        self._error = True
        self._known = texts.words_of(exactjson.dumps(self._params).decode())
        return self.result(reply)

    def sentence(self, text: str) -> str:
        """A message or a notice about the reply that was filtered, without the values that were taken out."""
        masked = self._values.mask(text, TOP, short_too=False)
        return MASK if masked is None else masked

    def gives_away(self, text: str) -> bool:
        """Whether a text that came beside the filtered reply names a hidden field, or repeats a removed value."""
        return (
            self._labels(text, frozenset(self._parents))
            or self._values.mask(text, TOP, short_too=True) != text
            or self._dropped_values.mask(text, TOP, short_too=False) != text
        )

    @cached_property
    def _dropped_values(self) -> Values:
        values = Values()
        for _field, leaf in leaves(self._dropped):
            values.add(leaf, TOP)
        return values

    def without_fields(self, reply: Any) -> Any:
        """The first pass alone. What it returns is not JSON yet."""
        return self._strip(reply, [], TOP, 0)

    def _strip(self, value: Any, begun: list[tuple[Steps, Steps]], record: int, depth: int) -> Any:
        """A copy without the hidden fields. `begun` are the paths whose first steps led here."""
        if depth > MAX_DEPTH:
            return _Unfilterable()
        if isinstance(value, str):
            parsed = _json_in(value)
            return value if parsed is None else _Encoded(value, parsed, self._strip(parsed, begun, record, depth + 1))
        if isinstance(value, list):
            if self._hide and self._is_header(value, self._hide + begun):
                self._widths.add(len(value))
            return [self._strip(item, begun, _record(record, item, at), depth + 1) for at, item in enumerate(value)]
        if not isinstance(value, dict):
            return value
        kept, paths = {}, self._hide + begun
        named = self._named_by(value, paths)
        # As in `{"type": "phone", "value": "555-0100"}`, whatever the first field is called.
        kinds = self._ending(value.values(), paths) if "value" in value or "Value" in value else []
        for key, item in value.items():
            name = key.casefold()
            below = self._follow(name, paths)
            if not (below or named or kinds or isinstance(item, str | dict | list)):
                kept[key] = item
                continue
            ended = [steps for steps, rest in below if not rest]
            if named and _VALUE_FIELD.search(name):
                ended += named
            if name == "value":
                ended += kinds
            if ended:
                self.matched.update(path for steps in ended for path in self._spellings[steps])
                for field, leaf in leaves(item):
                    if _ID_FIELD.search(field) or _TIME_FIELD.search(field):
                        self._links.append((leaf, record))
                    else:
                        self._values.add(leaf, record)
            else:
                kept[key] = self._strip(item, below, record, depth + 1)
        return kept

    def _note_links(self, kept: Any) -> None:
        """A hidden object may hold the id or the date of a visible record, which does not make that a secret."""
        if not self._links:
            return
        visible = {str(leaf) for field, leaf in leaves(kept) if _ID_FIELD.search(field) or _DATE.match(str(leaf))}
        for leaf, record in self._links:
            if str(leaf) not in visible:
                self._values.add(leaf, record)

    def _follow(self, name: str, paths: list[tuple[Steps, Steps]]) -> list[tuple[Steps, Steps]]:
        """What is left of the paths that go through this field. A flattened `customer.phone` is two steps."""
        if name not in self._steps and name.isidentifier():
            return []
        exact = name.split(".")
        loose = [step for step in _KEY_SIGNS.split(name[-200:].strip()) if step]
        below = self._follow_steps(exact, paths)
        if loose and loose != exact:
            below += self._follow_steps(loose, paths)
        return list(dict.fromkeys(below))

    def _follow_steps(self, names: list[str], paths: list[tuple[Steps, Steps]]) -> list[tuple[Steps, Steps]]:
        first, *others = names
        below = [(steps, rest[1:]) for steps, rest in paths if rest[0] == first]
        for step in others:
            if not all(rest for _steps, rest in below):
                break
            below = [(steps, rest[1:]) for steps, rest in self._hide + below if rest[0] == step]
        return below

    def _named_by(self, pair: JSON, paths: list[tuple[Steps, Steps]]) -> list[Steps]:
        """The paths that end in the field which this object names, where it holds one name and its value."""
        names: list[Any] = []
        for key, name in pair.items():
            if not _is_naming(key):
                continue
            if isinstance(name, dict):
                names += name.values()
            elif isinstance(name, list):
                names += name[-1:]
            else:
                names.append(name)
        return self._ending(names, paths) if names else []

    def _ending(self, names: Iterable[Any], paths: list[tuple[Steps, Steps]]) -> list[Steps]:
        """The paths that end in a field with one of these names."""
        followed = (self._follow(name.casefold(), paths) for name in names if isinstance(name, str))
        return [steps for below in followed for steps, rest in below if not rest]

    def _is_header(self, items: list[Any], paths: list[tuple[Steps, Steps]]) -> bool:
        """Whether a list names a hidden field and leaves its values to other lists, which give them by position."""
        described = [item for item in items if isinstance(item, dict) and self._named_by(item, paths)]
        return bool(self._ending(items, paths)) or any(not any(map(_holds_value, item)) for item in described)

    def _only(self, value: Any, paths: list[list[str]], field: str = "") -> Any:
        """Keep just these paths. What has no fields for one to go on into is withheld."""
        if value is None or not all(paths):
            return value
        if isinstance(value, _Encoded):
            return replace(value, value=self._only(value.value, paths, field))
        if isinstance(value, list):
            return [self._only(item, paths, field) for item in value]
        if not isinstance(value, dict) or value.keys() == {"content_type", "base64"}:
            return _Unfilterable()
        below = defaultdict(list)
        for first, *rest in paths:
            below[first].append(rest)
        kept = {}
        for key, item in value.items():
            explains = self._error and field in ("", "error") and key in _ERROR_FIELDS
            if explains and not isinstance(item, dict | list | _Encoded):
                kept[key] = item
            elif key in below or (explains and key == "error"):
                kept[key] = self._only(item, below[key], key)
            elif self._error:
                self._note_dropped(key, item)
            elif not _CURSOR_FIELD.search(key[-100:].casefold()):
                self._dropped.append(item)
        return kept

    def _note_dropped(self, key: str, item: Any) -> None:
        """An error's message may repeat a field that `returns` drops. Copies of the message itself do not count."""
        for field, leaf in leaves(item, key.casefold()):
            if not (_is_prose(field) or _ABOUT_THE_ERROR.search(field)):
                self._values.add(leaf, TOP)

    def _show(self, value: Any, place: _Place) -> Any:
        if isinstance(value, _Unfilterable):
            return self._withhold()
        if isinstance(value, _Encoded):
            shown = self._show(value.value, place)
            if shown is None:
                return None
            return value.text if shown == value.parsed else exactjson.dumps(shown).decode()
        if isinstance(value, str):
            return self._text(value, place)
        if isinstance(value, list):
            return self._list(value, place)
        if isinstance(value, dict):
            return self._object(value, place)
        if self._values.is_distinctive(value):
            self.masked = True
            return MASK
        is_long = isinstance(value, int | float | Decimal) and len(str(value)) > 3 and not isinstance(value, bool)
        if is_long and self._may_quote(place.field) and not texts.words_of(str(value)) <= self._known:
            return self._withhold()
        return value

    def _list(self, items: list[Any], place: _Place) -> Any:
        field, parents, record = place
        if self._hide and (self._holds_cells(items, field) or self._is_labelled(items, parents)):
            return self._withhold()
        return [self._show(item, _Place(field, parents, _record(record, item, at))) for at, item in enumerate(items)]

    def _holds_cells(self, items: list[Any], field: str) -> bool:
        """Whether this may be the rows, or one row, of a table that has a hidden column."""
        if not self._widths:
            return False
        if any(isinstance(item, list) for item in items):
            return True
        are_cells = all(not isinstance(item, dict) or all(map(_holds_value, item)) for item in items)
        return are_cells and len(items) in self._widths and bool(_ROW_FIELD.search(field))

    def _is_labelled(self, items: list[Any], parents: frozenset[str]) -> bool:
        """Whether one text names a hidden field for those after it, as the first line of CSV does."""
        for text, following in pairwise(items):
            if isinstance(text, str) and self._may_label.search(text.casefold()) and not self._labels(text, parents):
                is_header_line = _SEPARATOR.search(text) and self._labels(f"{text}\n", parents)
                if is_header_line or self._labels(f"{text} {str(following)[:50]}", parents):
                    return True
        return False

    def _labels(self, text: str, parents: frozenset[str]) -> bool:
        may_label = self._may_label.search(text.casefold())
        return bool(may_label) and any(texts.labels(text, steps, parents) for steps in self._spellings)

    def _may_quote(self, field: str) -> bool:
        """An error may give a hidden value under any name, such as `conflict`. Only its codes and ids are trusted."""
        return self._error and bool(self._hide) and not (_ABOUT_THE_ERROR.search(field) or _ID_FIELD.search(field))

    def _object(self, value: JSON, place: _Place) -> Any:
        if self._hide and value.keys() == {"content_type", "base64"}:
            return self._withhold()
        shown: JSON = {}
        opaque = _opaque_fields(value, place.field) if self._hide else ()
        for key, item in value.items():
            name = key.casefold()
            if self._values.is_distinctive(key):
                self.withheld = True
            elif key in opaque and item and isinstance(item, str):
                shown[key] = self._withhold()
            else:
                parents = place.parents | {name} if name in self._parents else place.parents
                shown[key] = self._show(item, _Place(name or ".", parents, place.record))
        return shown

    def _text(self, text: str, place: _Place) -> Any:
        if not place.field:  # It is not even a field, so it may be anything.
            return self._withhold()
        if text in self._sent and not self._values.is_distinctive(text):
            return text  # To mask the agent's own words would tell it which of its guesses is right.
        if self._labels(text, place.parents):
            return self._withhold()
        prose = _is_prose(place.field)
        masked = self._values.mask(text, place.record, short_too=prose or " " in text or not text.isascii())
        if masked is None:
            return self._withhold()
        if self._error and (prose or text.count(" ") > 2):
            names = [steps[-1] for steps in self._spellings]
            if not texts.is_plain(masked, self._known, names):
                return self._withhold()
        elif self._may_quote(place.field) and not texts.is_plain(masked, self._known, ()):
            return self._withhold()
        self.masked |= masked != text
        return masked

    def _withhold(self) -> Any:
        self.withheld = True
        return None


def matched(reply: Any, hide: Collection[str]) -> set[str]:
    """Those of these paths that name a field of the reply."""
    redactor = Redactor(hide)
    redactor.without_fields(reply)
    return redactor.matched


@lru_cache(maxsize=1024)
def _is_prose(field: str) -> bool:
    return bool(_PROSE_FIELD.search(field[-100:]))


@lru_cache(maxsize=1024)
def _is_naming(key: str) -> bool:
    return bool(_NAMING_FIELD.search(key[-100:].casefold()))


def _holds_value(key: str) -> bool:
    return bool(_VALUE_FIELD.search(key.casefold()))


def _record(record: int, item: Any, at: int) -> int:
    """Each object of an outermost list is a record of its own."""
    return at if record == TOP and isinstance(item, dict) else record


def _json_in(text: str) -> Any:
    """The JSON that a string spells, or None. JSON with two readings counts as text."""
    if not _JSON_START.match(text):
        return None
    try:
        parsed = exactjson.parse(text.encode(errors="replace"), max_depth=MAX_DEPTH)
    except exactjson.BadJSON:
        return None
    if isinstance(parsed, str) and not _JSON_START.match(parsed):
        return None
    return parsed


def leaves(value: Any, field: str = "") -> Iterator[tuple[str, Any]]:
    """Each string and number, with the name of the nearest field above it."""
    waiting = [(field, value)]
    while waiting:
        field, value = waiting.pop()
        if isinstance(value, _Encoded):
            waiting.append((field, value.value))
        elif isinstance(value, dict):
            waiting += [(key.casefold(), item) for key, item in value.items()]
        elif isinstance(value, list):
            waiting += [(field, item) for item in value]
        else:
            yield field, value


def _opaque_fields(value: JSON, field: str) -> list[str]:
    """Where a whole document travels in one field: bytes, an MCP content block, or another agent's own words."""
    found = ["base64", "blob"]
    if value.get("type") in ("image", "audio") and "mimeType" in value:
        found.append("data")
    if (field == "resource" and "uri" in value) or value.keys() >= {"task_id", "text", "data", "files"}:
        found.append("text")
    return found
