"""What a tool's schema and rules say about each place in its parameters."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import product
from typing import Any

from audit.kinds import ACCOUNT, AMOUNT, CARD, CONTENT, EMAIL, MASKED, PHONE, SECRET
from audit.names import kind_of_name

LIFTED = "lifted"

Rule = tuple[Sequence[str], str]  # A path, with `LIFTED` or the kind of value that it holds.
Renames = Mapping[tuple[str, ...], str]  # The path of each parameter that a mapping renames, and its system's name.

_OTHER_FIELDS = ("additionalProperties", "unevaluatedProperties", "patternProperties")
_LAST_STEP = re.compile(r"[^./\[\]]*(?=\]?$)")
_SEPARATORS = re.compile(r"[\W_]+")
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


@dataclass
class FieldNames:
    """The folded names of a tool's fields. A model may put any of them in the wrong place."""

    masked: set[str] = field(default_factory=set)
    readable: set[str] = field(default_factory=set)


@lru_cache(maxsize=4096)
def _fold(name: str) -> str:
    """One spelling for `note`, `Notes`, `body.note` and `body[note]`."""
    last = _LAST_STEP.search(name)
    return _SEPARATORS.sub("", last[0] if last else name).casefold().removesuffix("s")


class Place:
    """One position in a tool's parameters, with the schemas and rules that apply there.

    Children are built on demand, since schemas recurse. `names` is given where the tool has a `mask`.
    """

    def __init__(self, root: Any, schemas: list[Any], rules: list[Rule], names: FieldNames | None = None) -> None:
        self._root, self._names = root, names
        self._schemas = _alternatives(root, schemas)
        self._rules = [(path, rule) for path, rule in rules if path]
        self.declared = {name for schema in self._schemas for name in _part(schema, "properties")}
        self._named = self.declared | {path[0] for path, _ in self._rules}
        self._children: dict[str | None, Place] = {}
        here = {rule for path, rule in rules if not path}
        kinds = [_FORMATS.get(str(schema.get("format"))) for schema in self._schemas]
        kinds += [CONTENT for schema in self._schemas if "contentEncoding" in schema or "contentMediaType" in schema]
        kinds += sorted(here - {LIFTED})
        self.kind = next((kind for kind in (SECRET, MASKED, *kinds) if kind and kind in kinds), None)
        self.lifted = LIFTED in here and MASKED not in here
        self.is_text = {str(s["type"]) for s in self._schemas if "type" in s} - {"array", "null"} == {"string"}
        # Whether every field that belongs here is listed.
        self._closed = bool(self.declared) and not any(s.get(word) for s in self._schemas for word in _OTHER_FIELDS)
        # Text in place of an object with a masked field may be that object, as JSON or in prose.
        is_object = self.declared or not self._schemas or any(s.get("type") == "object" for s in self._schemas)
        self.masks_text = bool(is_object) and any(rule == MASKED for _, rule in self._rules)

    def child(self, key: str) -> "Place":
        if key in self._named:
            return self._children.get(key) or self._child(key)
        other = self._child(None)
        if self._names is None or other.kind:
            return other
        name = _fold(key[-200:])
        if name in self._names.masked:
            return _MASKED_PLACE
        if not self._closed:
            return other
        # A field that the tool does not have at all may be a masked one, misspelt or under a synonym.
        return self._misplaced if name in self._names.readable else self._unknown

    def _child(self, name: str | None) -> "Place":
        if name not in self._children:
            schemas = [_part(s, "properties").get(name, s.get("additionalProperties")) for s in self._schemas]
            rules = [(path[1:], rule) for path, rule in self._rules if path[0] in (name, "*")]
            if rules or any(schemas):
                self._children[name] = Place(self._root, schemas, rules, self._names)
            else:
                self._children[name] = self.elsewhere
        return self._children[name]

    @cached_property
    def elsewhere(self) -> "Place":
        """A place of which no schema or rule speaks, such as the call's `context`."""
        if not (self._schemas or self._rules or self._closed):
            return self
        return Place(None, [], [], self._names) if self._names else NOWHERE

    @cached_property
    def _misplaced(self) -> "Place":
        place = Place(None, [], [], self._names)
        place._closed = True
        return place

    @cached_property
    def _unknown(self) -> "Place":
        place = Place(None, [], [], self._names)
        place._closed = place.masks_text = True
        return place


def root_of(schema: Any, mask: Iterable[str], unmask: Iterable[str], renames: Renames) -> Place:
    """The place of a tool's parameters as a whole."""
    written = [path.split(".") for path in mask]
    if renames:
        written += _renamed_again(Place(schema, [schema], []), written, renames)
    masked = [path for steps in written for path in _spellings(steps, renames)]
    rules: list[Rule] = [(path, MASKED) for path in masked]
    rules += [(path.split("."), LIFTED) for path in unmask]
    for path, original in renames.items():
        if kind := kind_of_name(original):
            rules.append((path, kind))
    if not masked:
        return Place(schema, [schema], rules)
    names = _field_names(Place(schema, [schema], rules))
    names.masked.update(_fold(path[-1]) for path in masked)
    return Place(schema, [schema], rules, names)


def _spellings(path: Sequence[str], renames: Renames) -> Iterable[Sequence[str]]:
    """The path with each of its steps in the system's name and in the mapped one."""
    choices = []
    for depth, step in enumerate(path, 1):
        pairs = [(mapped[-1], original) for mapped, original in renames.items() if len(mapped) == depth]
        choices.append({step, *(name for pair in pairs if step in pair for name in pair)})
    return product(*choices)


def _renamed_again(root: Place, mask: list[list[str]], renames: Renames) -> list[list[str]]:
    """If `mask` names a field that no longer exists, its renamed siblings: any of them may once have had that name."""
    found: list[list[str]] = []
    for *above, last in mask:
        place = root
        for step in above:
            place = place.child(step)
        beside = {path: original for path, original in renames.items() if list(path[:-1]) == above}
        if last not in {"*", *place.declared, *beside.values(), *(path[-1] for path in beside)}:
            found += map(list, beside)
    return found


def _field_names(root: Place) -> FieldNames:
    names, seen = FieldNames(), set()
    waiting = [(root, False)]
    while waiting:
        place, covered = waiting.pop()
        for name in place.declared:
            below = place.child(name)
            hidden = covered or below.kind == MASKED
            (names.masked if hidden else names.readable).add(_fold(name))
            state = (tuple(map(id, below._schemas)), hidden, str(below._rules))
            if state not in seen:
                seen.add(state)
                waiting.append((below, hidden))
    return names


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


NOWHERE = Place(None, [], [])
_MASKED_PLACE = Place(None, [], [((), MASKED)])
