"""Takes fields out of a system's reply, together with the other places in which their values show. Pure.

Each pass is linear in the reply. The first drops hidden fields, also from JSON inside strings, and notes their values.
The second keeps what `returns` lists. The third masks those values in the texts that are left, and withholds whatever
cannot be filtered.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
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
_ABOUT_THE_ERROR = re.compile(r"code|status|type|path")
# As in `{"name": "phone", "value": "555-0100"}`.
_NAMING_FIELDS = frozenset({"name", "key", "field", "label", "attribute", "property", "param", "loc", "path"})
_VALUE_FIELD = re.compile(r"value|^(input|old|new|from|to|before|after)$")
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
        self._may_label = re.compile("|".join([r"[%&\\]", *(re.escape(steps[-1]) for steps in self._spellings)]))
        self._params = params or {}
        self._sent = {leaf for _field, leaf in _leaves(self._params) if isinstance(leaf, str)}
        self._known: set[str] = set()  # The words that an error may repeat.
        self._values = Values()
        self._error = False

    @property
    def notices(self) -> list[str]:
        return [notice for notice, applies in ((WITHHELD, self.withheld), (MASKED, self.masked)) if applies]

    def result(self, reply: Any) -> Any:
        kept = self.without_fields(reply)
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
            return [self._strip(item, begun, _record(record, item, at), depth + 1) for at, item in enumerate(value)]
        if not isinstance(value, dict):
            return value
        kept, paths = {}, self._hide + begun
        named = self._named_by(value, paths)
        for key, item in value.items():
            name = key.casefold()
            below = self._follow(name, paths)
            if not (below or named or isinstance(item, str | dict | list)):
                kept[key] = item
                continue
            ended = [steps for steps, rest in below if not rest]
            if named and _VALUE_FIELD.search(name):
                ended += named
            if ended:
                self.matched.update(path for steps in ended for path in self._spellings[steps])
                for _field, leaf in _leaves(item):
                    self._values.add(leaf, record)
            else:
                kept[key] = self._strip(item, below, record, depth + 1)
        return kept

    def _follow(self, name: str, paths: list[tuple[Steps, Steps]]) -> list[tuple[Steps, Steps]]:
        """What is left of the paths that go through this field. A flattened `customer.phone` is two steps."""
        if name not in self._steps and "." not in name:
            return []
        first, *others = name.split(".")
        below = [(steps, rest[1:]) for steps, rest in paths if rest[0] == first]
        for step in others:
            if not all(rest for _steps, rest in below):
                break
            below = [(steps, rest[1:]) for steps, rest in self._hide + below if rest[0] == step]
        return below

    def _named_by(self, pair: JSON, paths: list[tuple[Steps, Steps]]) -> list[Steps]:
        """The paths that end in the field which this object names, where it holds one name and its value."""
        found = []
        for key, name in pair.items():
            if key.casefold() in _NAMING_FIELDS:
                if isinstance(name, list) and name:
                    name = name[-1]
                if isinstance(name, str):
                    found += [steps for steps, rest in self._follow(name.casefold(), paths) if not rest]
        return found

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
        return kept

    def _note_dropped(self, key: str, item: Any) -> None:
        """An error's message may repeat a field that `returns` drops. Copies of the message itself do not count."""
        for field, leaf in _leaves(item, key.casefold()):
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
            field, parents, record = place
            return [
                self._show(item, _Place(field, parents, _record(record, item, at))) for at, item in enumerate(value)
            ]
        if isinstance(value, dict):
            return self._object(value, place)
        if self._values.is_distinctive(value):
            self.masked = True
            return MASK
        return value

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
        may_label = self._may_label.search(text.casefold())
        if may_label and any(texts.labels(text, steps, place.parents) for steps in self._spellings):
            return self._withhold()
        prose = _is_prose(place.field)
        masked = self._values.mask(text, place.record, short_too=prose or " " in text or not text.isascii())
        if masked is None:
            return self._withhold()
        if self._error and (prose or text.count(" ") > 2):
            names = [steps[-1] for steps in self._spellings]
            if not texts.is_plain(masked, self._known, names):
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


def _leaves(value: Any, field: str = "") -> Iterator[tuple[str, Any]]:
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
