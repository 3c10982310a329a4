"""Hides secrets and personal values, found by field name, schema format, a tool's own rules, and by their look.

A value hidden in one place is hidden wherever else it is repeated. Nothing here imports Django.
"""

import json
import re
import sys
from collections.abc import Iterable, Mapping
from decimal import Decimal
from functools import reduce
from typing import Any
from urllib.parse import quote, quote_plus

from msgspec import Struct

from audit import exactjson
from audit.kinds import AMOUNT, CONTENT, MASKED, NATIONAL_ID, PHONE, SECRET, Span
from audit.names import REFERENCE, kind_of_field, kind_of_name
from audit.patterns import spans
from audit.places import LIFTED, NOWHERE, Place, Renames, root_of

MAX_STORED = 16_000  # Characters kept of one value.
MAX_TEXT = 2_000  # Characters kept of one string.
MAX_FOUND = 1_000  # Distinct values of one call that are searchable, and whose copies are looked for.
MAX_DEPTH = 64
CUT = "[cut]"
SHORTEST_CONTENT = 16  # A shorter file may equal other text by chance, such as its own name.
# In a refused call, the value of a masked field may be under any other name. These say which values could be it.
ANY_TEXT, ANY_VALUE = "any text", "any value"


def _kind_below(place: Place, named: str | None, above: str | None) -> str | None:
    """`named` is what the field's name says."""
    if not (named or above or place.kind or place.lifted):
        return None
    if SECRET in (above, named, place.kind):
        return SECRET
    if above == REFERENCE:  # An order's number is a reference, but its other fields are not.
        above = None
    if above not in (ANY_TEXT, ANY_VALUE) and (place.lifted or (above == LIFTED and place.kind != MASKED)):
        return LIFTED
    if named == REFERENCE:
        return place.kind or above or named
    return place.kind or named or above


def _spell(value: Any) -> str:
    return exactjson.spell(value) if isinstance(value, Decimal) else str(value)


class Pass(Struct):
    """The masking of one call: `learn` all of its parts, then `show` each."""

    secrets_only: bool = False
    found: dict[str, str] = {}  # Each hidden value, and its kind.
    cut: bool = False
    _secrets: int = 0
    _amounts: set[str] = set()  # The `_readings` of each hidden amount.
    _room: int = 0
    _seen: dict[str, list[Span]] = {}

    def learn(
        self, value: Any, place: Place = NOWHERE, kind: str | None = None, depth: int = 0, parent: str = ""
    ) -> None:
        if value is None or value is True or value is False or depth > MAX_DEPTH:
            return
        if isinstance(value, dict):
            for key, item in value.items():
                key = str(key)
                if not (key.isidentifier() and key.islower() and len(key) < 11):
                    self._learn_text(key, kind)
                below = place.child(key)
                named = kind_of_field(key, value, item, parent)
                self.learn(item, below, _kind_below(below, named, kind), depth + 1, key)
        elif isinstance(value, list | tuple):
            for item in value:
                self.learn(item, place, kind, depth + 1, parent)
        elif hidden := self._hidden_as(value, place, kind):
            text = _spell(value)
            if kind != CONTENT or len(text) >= SHORTEST_CONTENT:
                self._note(text, hidden)
            if kind == CONTENT:  # Personal values at the start of a file are searchable too.
                self._learn_text(text[:MAX_TEXT], kind)
        else:
            text = _spell(value)
            if isinstance(value, str) or len(text) > 10:
                self._learn_text(text, kind)

    def learn_sums(self, error: Any) -> None:
        """In a system's error, a number with two decimals is most likely money, such as what is left on an account."""
        for numeral in _TWO_DECIMALS(exactjson.dumps(error).decode()):
            self._note(numeral, AMOUNT)

    def show(self, value: Any, place: Place = NOWHERE, kind: str | None = None) -> Any:
        self._room = sys.maxsize if self.secrets_only else MAX_STORED
        return self._show(value, place, kind, 0, "")

    def _hidden_as(self, value: Any, place: Place, kind: str | None) -> str | None:
        """The kind under which a single value is hidden whole, if it is."""
        if self.secrets_only and kind != SECRET:
            return None
        if kind == ANY_VALUE or (kind == ANY_TEXT and isinstance(value, str)):
            return MASKED
        if kind in (None, LIFTED, REFERENCE, ANY_TEXT):
            return MASKED if place.masks_text else None
        return kind

    def _learn_text(self, text: str, around: str | None) -> None:
        if text not in self._seen:
            found = spans(text)
            if around == REFERENCE and text.isalnum() and set(found) <= {(0, len(text), PHONE), (0, 11, NATIONAL_ID)}:
                return  # Many ordinary ids have the digits of a Chinese mobile number or a German tax id.
            self._seen[text] = found
        for start, end, kind in self._seen[text]:
            if kind == SECRET or not (around == LIFTED or self.secrets_only):
                self._note(text[start:end], kind)

    def _note(self, text: str, kind: str) -> None:
        if kind == SECRET and self._secrets < MAX_FOUND:
            self._secrets += self.found.get(text) != SECRET
            self.found[text] = kind
        elif len(self.found) < MAX_FOUND:
            self.found.setdefault(text, kind)
            if kind == AMOUNT:
                self._amounts |= _readings(text)
        elif text not in self.found:
            self.cut = True

    def _show(self, value: Any, place: Place, kind: str | None, depth: int, parent: str) -> Any:
        self._room -= 4
        if value is None or value is True or value is False:
            return value
        if depth > MAX_DEPTH:
            self.cut = True
            return CUT
        if isinstance(value, dict):
            shown: dict[str, Any] = {}
            for key, item in value.items():
                if self._room <= 0:
                    self.cut, shown[CUT] = True, len(value) - len(shown)
                    break
                key = str(key)
                name = self._text(key, kind, copies=len(key) > 7 and kind_of_name(key) is None)
                below = place.child(key)
                name = f"{name} #{len(shown) + 1}" if name in shown else name
                named = kind_of_field(key, value, item, parent)
                shown[name] = self._show(item, below, _kind_below(below, named, kind), depth + 1, key)
            return shown
        if isinstance(value, list | tuple):
            items: list[Any] = []
            for item in value:
                if self._room <= 0:
                    self.cut = True
                    return [*items, CUT]
                items.append(self._show(item, place, kind, depth + 1, parent))
            return items
        if hidden := self._hidden_as(value, place, kind):
            self._room -= 12
            return f"[{kind}: {len(_spell(value))} characters]" if kind == CONTENT else f"[{hidden}]"
        if isinstance(value, str):
            return self._text(value, kind)
        # A short number that equals a hidden one is chance, and an id or a count is worth keeping.
        text = _spell(value)
        if len(text) < 6 or (masked := self._text(text, kind)) == text:
            return value
        return masked

    def _text(self, text: str, around: str | None, *, copies: bool = True) -> str:
        limit = len(text) if self.secrets_only else MAX_TEXT
        hidden = self._seen.get(text, [])
        if copies and _is_distinct(text) and not self.secrets_only:
            for value, kind in self.found.items():
                window = text if len(text) <= limit else text[: limit + len(value) + 1]
                if value in window and _is_distinct(value):
                    hidden = hidden + _copies(value, kind, window)
                if len(value) < MAX_TEXT and not (value.isalnum() and value.isascii()) and _ESCAPED(window):
                    for escaped in {quote(value), quote(value, safe=""), quote_plus(value), json.dumps(value)[1:-1]}:
                        hidden = hidden + _copies(escaped, kind, window)
            if self._amounts:
                hidden = hidden + self._reformatted_amounts(text)
        if hidden or len(text) > limit:
            parts, position = [], 0
            for start, end, kind in sorted(hidden, key=lambda span: (span[0], -span[1])):
                if start < limit and (kind == SECRET or not (around == LIFTED or self.secrets_only)):
                    if start >= position:
                        parts += [text[position:start], f"[{kind}]"]
                    position = max(position, end)
            parts.append(text[position:limit])
            if len(text) > max(limit, position):
                self.cut = True
                parts.append(CUT)
            text = "".join(parts)
        self._room -= len(text)
        return text

    def _reformatted_amounts(self, text: str) -> list[Span]:
        """A system that was sent 4321.5 writes 4,321.50 or 4.321,50 in its error."""
        numerals = _NUMERALS(text, 0, MAX_TEXT + 64)
        return [(*each.span(), AMOUNT) for each in numerals if _readings(each[0]) & self._amounts]


_ESCAPED = re.compile(r"[%+\\]").search
_JOINED = re.compile("[0-9A-Za-z]").match
_NUMERALS = re.compile(r"(?<![0-9A-Za-z])[0-9](?:[,.'\u00a0\u202f]?[0-9]){2,24}+(?![0-9A-Za-z])").finditer
_TWO_DECIMALS = re.compile(r"(?<![0-9A-Za-z.,:/])[0-9][0-9,]{0,24}+\.[0-9]{2}(?![0-9A-Za-z]|\.[0-9])").findall
_ZEROS_OF_A_FRACTION = re.compile(r"([.,][0-9]{0,24}?)0{1,24}$")
_NOT_DIGITS = re.compile("[^0-9]")


def _readings(numeral: str) -> set[str]:
    """Its digits, with and without the zeros that end a fraction, since 12.000 may be twelve or twelve thousand."""
    return {_NOT_DIGITS.sub("", each) for each in (numeral, _ZEROS_OF_A_FRACTION.sub(r"\1", numeral))}


def _is_distinct(value: str) -> bool:
    """Whether the value is long enough that a copy of it is no coincidence. Many Chinese names have two characters."""
    return len(value) > 2 or (len(value) == 2 and not value.isascii())


def _copies(value: str, kind: str, text: str) -> list[Span]:
    """Where the text repeats a hidden value. A short one counts only as a word of its own."""
    found, start = [], text.find(value)
    while start >= 0:
        end = start + len(value)
        if len(value) > 5 or not ((start and _JOINED(text, start - 1)) or _JOINED(text, end)):
            found.append((start, end, kind))
        start = text.find(value, end)
    return found


class Masker:
    """The masking rules of one tool version. Build it once and reuse it.

    Paths look like `body.note`, pass through arrays and cover all below them; `*` stands for any one key.
    `unmask` lifts the rules for personal values, never those for secrets. A renamed field keeps what was said of it.
    """

    def __init__(
        self,
        schema: Mapping[str, Any] | None = None,
        *,
        mask: Iterable[str] = (),
        unmask: Iterable[str] = (),
        subjects: Mapping[str, str] | None = None,
        renames: Renames | None = None,
    ) -> None:
        mask = list(mask)
        self.root = root_of(schema, mask, unmask, renames or {})
        self.when_refused: str | None = None
        if mask:
            only_text = all(reduce(Place.child, path.split("."), self.root).is_text for path in mask)
            self.when_refused = ANY_TEXT if only_text else ANY_VALUE
        self._subjects = {name: path.split(".") for name, path in (subjects or {}).items()}

    def value(self, value: Any) -> Any:
        """A masked copy of bounded size. `[cut]` marks what was left out."""
        masking = Pass()
        masking.learn(value, self.root)
        return masking.show(value, self.root)

    def text(self, text: str, params: Any = None) -> str:
        """Masked free text of bounded size. Pass the call's `params` to hide its values where the text echoes them."""
        masking = Pass()
        masking.learn(params, self.root)
        masking.learn(text)
        return str(masking.show(text))

    def without_secrets(self, value: Any) -> Any:
        """The whole value, uncut, with only passwords and tokens hidden: what an approver decides on.

        Copies are left alone here. Otherwise an agent could hide a payee from the approver by also calling it a token.
        """
        masking = Pass(secrets_only=True)
        masking.learn(value, self.root)
        return masking.show(value, self.root)

    def subjects(self, params: Any) -> list[tuple[str, str]]:
        """Whose records the call touches, as (subject, id)."""
        return [(name, found) for name, path in self._subjects.items() for found in _follow(params, path)]


def _follow(value: Any, path: list[str]) -> list[str]:
    if isinstance(value, list):
        return [found for item in value for found in _follow(item, path)]
    if isinstance(value, dict):
        # Past the path's end, as in a filter `{"in": [1, 2]}`, every value is an id.
        below = list(value.values()) if not path or path[0] == "*" else value.get(path[0])
        return _follow(below, path[1:])
    return [] if path or value is None else [_spell(value)]


DEFAULT = Masker()
