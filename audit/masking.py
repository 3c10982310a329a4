"""Hides secrets and personal values, found by field name, schema format, a tool's own rules, and by their look.

A value hidden in one place is hidden wherever else it is repeated. Nothing here imports Django.
"""

import json
import re
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any
from urllib.parse import quote, quote_plus

from audit import exactjson
from audit.patterns import ACCOUNT, AMOUNT, CARD, CONTENT, EMAIL, PHONE, SECRET, Span, kind_of_name, spans

MAX_STORED = 16_000  # Characters kept of one value.
MAX_TEXT = 2_000  # Characters kept of one string.
MAX_FOUND = 1_000  # Distinct values of one call that are searchable, and whose copies are looked for.
MAX_DEPTH = 64
CUT = "[cut]"
SHORTEST_CONTENT = 16  # Copies of a shorter one are chance, as when a file holds its own name.

_MASKED = "masked"
_LIFTED = "lifted"
_FORMATS = {
    "password": SECRET,
    "email": EMAIL,
    "idn-email": EMAIL,
    "phone": PHONE,
    "phone-number": PHONE,
    "tel": PHONE,
    "e164": PHONE,
    "credit-card": CARD,
    "iban": ACCOUNT,
    "money": AMOUNT,
}


class _Place:
    """What the schema and the tool's rules say about one place in a value. Grown on demand, since schemas recurse."""

    def __init__(self, root: Any, schemas: list[Any], rules: list[tuple[list[str], str]]) -> None:
        self._root = root
        self._schemas = _alternatives(root, schemas)
        self._rules = [(path, rule) for path, rule in rules if path]
        self._named = {name for schema in self._schemas for name in _part(schema, "properties")}
        self._named.update(path[0] for path, _ in self._rules)
        self._children: dict[str | None, _Place] = {}
        here = {rule for path, rule in rules if not path}
        kinds = [_FORMATS.get(str(schema.get("format"))) for schema in self._schemas]
        kinds += [CONTENT for schema in self._schemas if "contentEncoding" in schema or "contentMediaType" in schema]
        self.kind = SECRET if SECRET in kinds else _MASKED if _MASKED in here else next(filter(None, kinds), None)
        self.lifted = here == {_LIFTED}

    def child(self, key: str) -> "_Place":
        name = key if key in self._named else None
        if (place := self._children.get(name)) is None:
            schemas = [_part(s, "properties").get(name, s.get("additionalProperties")) for s in self._schemas]
            rules = [(path[1:], rule) for path, rule in self._rules if path[0] in (name, "*")]
            place = _Place(self._root, schemas, rules) if rules or any(schemas) else _NOWHERE
            self._children[name] = place
        return place


def _part(schema: dict[str, Any], keyword: str) -> dict[Any, Any]:
    part = schema.get(keyword)
    return part if isinstance(part, dict) else {}


def _alternatives(root: Any, schemas: list[Any]) -> list[dict[str, Any]]:
    """Every schema that may describe a place or, since paths pass through arrays, its items."""
    seen: dict[int, dict[str, Any]] = {}
    while schemas:
        schema = schemas.pop()
        if isinstance(schema, list):
            schemas += schema
        elif isinstance(schema, dict) and id(schema) not in seen:
            seen[id(schema)] = schema
            schemas += [
                schema.get(word) for word in ("allOf", "anyOf", "oneOf", "then", "else", "items", "prefixItems")
            ]
            if isinstance(reference := schema.get("$ref"), str):
                target = root
                for step in reference.split("/")[1:]:
                    target = (
                        target.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(target, dict) else None
                    )
                schemas.append(target)
    return list(seen.values())


_NOWHERE = _Place(None, [], [])


def _kind_below(place: _Place, key: str, above: str | None) -> str | None:
    named = kind_of_name(key)
    if SECRET in (above, named, place.kind):
        return SECRET
    if place.lifted or (above == _LIFTED and place.kind != _MASKED):
        return _LIFTED
    return place.kind or named or above


def _spell(value: Any) -> str:
    return exactjson.spell(value) if isinstance(value, Decimal) else str(value)


@dataclass(slots=True)
class Pass:
    """The masking of one call: `learn` all of its parts, then `show` each."""

    secrets_only: bool = False
    found: dict[str, str] = field(default_factory=dict)  # Each hidden value, and its kind.
    cut: bool = False
    _secrets: int = 0
    _room: int = 0
    _seen: dict[str, list[Span]] = field(default_factory=dict)

    def learn(self, value: Any, place: _Place = _NOWHERE, kind: str | None = None, depth: int = 0) -> None:
        if value is None or value is True or value is False or depth > MAX_DEPTH:
            return
        if isinstance(value, dict):
            for key, item in value.items():
                key = str(key)
                if not (key.isidentifier() and key.islower() and len(key) < 11):
                    self._learn_text(key, kind)
                below = place.child(key)
                self.learn(item, below, _kind_below(below, key, kind), depth + 1)
        elif isinstance(value, list | tuple):
            for item in value:
                self.learn(item, place, kind, depth + 1)
        elif self._hides(kind):
            text = _spell(value)
            if kind != CONTENT or len(text) >= SHORTEST_CONTENT:
                self._note(text, kind or _MASKED)
            if kind == CONTENT:  # What an event keeps of any text is searchable, and its copies are hidden.
                self._learn_text(text[:MAX_TEXT], kind)
        else:
            text = _spell(value)
            if isinstance(value, str) or len(text) > 10:
                self._learn_text(text, kind)

    def show(self, value: Any, place: _Place = _NOWHERE) -> Any:
        self._room = sys.maxsize if self.secrets_only else MAX_STORED
        return self._show(value, place, None, 0)

    def _hides(self, kind: str | None) -> bool:
        return kind == SECRET or not (kind is None or kind == _LIFTED or self.secrets_only)

    def _learn_text(self, text: str, around: str | None) -> None:
        if text not in self._seen:
            self._seen[text] = spans(text)
        for start, end, kind in self._seen[text]:
            if kind == SECRET or not (around == _LIFTED or self.secrets_only):
                self._note(text[start:end], kind)

    def _note(self, text: str, kind: str) -> None:
        if kind == SECRET and self._secrets < MAX_FOUND:
            self._secrets += self.found.get(text) != SECRET
            self.found[text] = kind
        elif len(self.found) < MAX_FOUND:
            self.found.setdefault(text, kind)
        elif text not in self.found:
            self.cut = True

    def _show(self, value: Any, place: _Place, kind: str | None, depth: int) -> Any:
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
                shown[name] = self._show(item, below, _kind_below(below, key, kind), depth + 1)
            return shown
        if isinstance(value, list | tuple):
            items: list[Any] = []
            for item in value:
                if self._room <= 0:
                    self.cut = True
                    return [*items, CUT]
                items.append(self._show(item, place, kind, depth + 1))
            return items
        if self._hides(kind):
            self._room -= 12
            return f"[{kind}: {len(_spell(value))} characters]" if kind == CONTENT else f"[{kind}]"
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
        if copies and len(text) > 2 and not self.secrets_only:
            for value, kind in self.found.items():
                window = text if len(text) <= limit else text[: limit + len(value) + 1]
                if value in window and len(value) > 2:
                    hidden = hidden + _copies(value, kind, window)
                if len(value) < MAX_TEXT and not (value.isalnum() and value.isascii()) and _ESCAPED(window):
                    for escaped in {quote(value), quote(value, safe=""), quote_plus(value), json.dumps(value)[1:-1]}:
                        hidden = hidden + _copies(escaped, kind, window)
        if hidden or len(text) > limit:
            parts, position = [], 0
            for start, end, kind in sorted(hidden, key=lambda span: (span[0], -span[1])):
                if start < limit and (kind == SECRET or not (around == _LIFTED or self.secrets_only)):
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


_ESCAPED = re.compile(r"[%+\\]").search
_JOINED = re.compile("[0-9A-Za-z]").match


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
    `unmask` lifts the rules for personal values, never those for secrets.
    """

    def __init__(
        self,
        schema: Mapping[str, Any] | None = None,
        *,
        mask: Iterable[str] = (),
        unmask: Iterable[str] = (),
        subjects: Mapping[str, str] | None = None,
    ) -> None:
        rules = [(path.split("."), _MASKED) for path in mask] + [(path.split("."), _LIFTED) for path in unmask]
        self.root = _Place(schema, [schema], rules)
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
