"""How two versions of a tool differ, and which changes could break a caller. Pure. What cannot be told is breaking."""

import operator
from collections import deque
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple, cast

from django.utils.translation import gettext as _

from audit import exactjson
from registry import paths
from registry.adapters.base import JSON, ToolSpec

Part = Literal["tool", "parameter", "result"]

WIDEST_VALUE = 200
_TYPES = frozenset({"string", "number", "integer", "boolean", "array", "object", "null"})
_NOTES = ("title", "description", "deprecated", "example", "examples", "$comment", "readOnly", "writeOnly")
_LOWER = ("minimum", "exclusiveMinimum", "minLength", "minItems", "minProperties")
_UPPER = ("maximum", "exclusiveMaximum", "maxLength", "maxItems", "maxProperties")
_WALKED = {"type", "enum", "const", "properties", "required", "items", "additionalProperties", "anyOf", "oneOf"}
_WALKED |= {"$ref", "$defs", "$schema", "allOf", "default", *_NOTES, *_LOWER, *_UPPER}
# Keys of an operation that repeat what the schemas say, or only guard a request.
_SAID_ELSEWHERE = {"required", "nullable", "length", "choices", "supplied"}


class Change(NamedTuple):
    part: Part
    path: str  # Dotted, as rules name fields. Empty for the whole part.
    text: str
    breaking: bool

    @property
    def place(self) -> str:
        part = {"tool": _("tool"), "parameter": _("parameter"), "result": _("result")}[self.part]
        return self.path if self.part == "tool" and self.path else f"{part} {self.path}".strip()

    def __str__(self) -> str:
        return f"{self.place}: {self.text}"


def breaking(changes: list[Change]) -> list[Change]:
    return [change for change in changes if change.breaking]


def between(old: ToolSpec, new: ToolSpec | None) -> list[Change]:
    """Breaking changes come first. A change to a shared definition is listed once, at its shortest path."""
    if new is None:
        return [Change("tool", "", _("no longer offered"), True)]
    breaks = {"method": True, "path": True, "traits": True, "risk": False, "tags": False, "labels": False}
    found = [
        Change("tool", key, _became(getattr(old, key), getattr(new, key)), breaks.get(key, False))
        for key in (*breaks, "description")
        if getattr(old, key) != getattr(new, key)
    ]
    if old.input_schema != new.input_schema:
        found += _Walk("parameter", old.input_schema, new.input_schema).changes()
    if old.output_schema and new.output_schema:
        if old.output_schema != new.output_schema:
            found += _Walk("result", old.output_schema, new.output_schema).changes()
    elif old.output_schema or new.output_schema:
        text = _("no longer described") if old.output_schema else _("now described")
        found.append(Change("result", "", text, bool(old.output_schema)))
    if not breaking(found):
        found += [Change("tool", "request", text, True) for text in _rebuilt(old.operation, new.operation, "")]
    if not found and old != new:
        found.append(Change("tool", "", _("written differently, with the same meaning"), False))
    return sorted(dict.fromkeys(found), key=lambda change: not change.breaking)


def result_fields(spec: ToolSpec) -> set[str]:
    """Each field of its result as `name` and as `parent.name`, in lower case: a grant hides these at any depth."""
    root, found = spec.output_schema or {}, set()
    for part in paths.all_objects(root):
        for name, inner in paths.properties(part).items():
            below = (child for each in paths.alternatives(root, inner) for child in paths.properties(each))
            found |= {name.casefold(), *(f"{name}.{child}".casefold() for child in below)}
    return found


def _show(value: Any, most: int | None = WIDEST_VALUE) -> str:
    text = exactjson.dumps(value).decode()
    return _("none") if value is None else text if most is None or len(text) <= most else f"{text[:most]}…"


def _became(old: Any, new: Any) -> str:
    """Text is never cut, or a reviewer could miss what its end tells a model."""
    return " → ".join(_show(each, None if isinstance(each, str) else WIDEST_VALUE) for each in (old, new))


def _rebuilt(old: Any, new: Any, path: str) -> Iterator[str]:
    """Only its adapter can read an operation, so anything but an addition may send the same call differently."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old:
            if key not in _SAID_ELSEWHERE or isinstance(old[key], dict):
                yield from _rebuilt(old[key], new.get(key), f"{path}.{key}".removeprefix("."))
    elif old is not None and old != new:
        yield f"{path} {_became(old, new)}"


class _Place:
    """All that a schema says of one value, with its references and `allOf` opened."""

    def __init__(self, root: JSON, schemas: list[Any]) -> None:
        self.root, self.parts = root, list[JSON]()
        self.types, self.values = set(_TYPES), cast(set[str] | None, None)
        waiting = [(schema, set[str]()) for schema in schemas]
        while waiting:
            part, spared = waiting.pop(0)  # A part under `anyOf: [it, null]` has no say about null.
            if part is False:
                self.types &= spared
            if not isinstance(part, dict) or any(part is known for known in self.parts):
                continue
            self.parts.append(part)
            waiting += [(each, spared) for each in (self._target(part), *part.get("allOf", ()))]
            waiting.append((_besides_null(part), {"null"}))
            if given := part.get("type"):
                names = {given} if isinstance(given, str) else set(given)
                self.types &= names | spared | ({"integer"} if "number" in names else set())
            for listed in filter(None, (part.get("enum"), [part["const"]] if "const" in part else None)):
                spelt = spared | {exactjson.dumps(value).decode() for value in listed}
                self.values = spelt if self.values is None else self.values & spelt
        self.fields: dict[str, list[Any]] = {}
        for part in self.parts:
            for name, inner in paths.properties(part).items():
                self.fields.setdefault(name, []).append(inner)
        self.required = {name for names in self.all("required") for name in names}
        self.key = (tuple(map(id, self.parts)), frozenset(self.types))

    def _target(self, part: JSON) -> Any:
        """What a `$ref` names, as a JSON pointer into the schema."""
        target: Any = self.root if isinstance(part.get("$ref"), str) else None
        for step in str(part.get("$ref")).split("/")[1:]:
            target = target.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(target, dict) else None
        return target

    def all(self, keyword: str) -> list[Any]:
        return [part[keyword] for part in self.parts if keyword in part]

    def whole(self, keyword: str) -> list[Any]:
        """A keyword's values, and all that they refer to."""
        found = self.all(keyword)
        for value in found:  # It grows.
            for target in map(self._target, paths.all_objects(value)):
                if target is not None and not any(target is known for known in found):
                    found.append(target)
        return found

    def branches(self, keyword: str) -> list[list[Any]]:
        return [part[keyword] for part in self.parts if keyword in part and _besides_null(part) is None]

    def kind(self) -> str:
        names = self.types - {"integer"} if "number" in self.types else self.types
        return _("any type") if self.types == _TYPES else " | ".join(sorted(names)) or _("nothing")


def _besides_null(part: JSON) -> Any:
    branches = part.get("anyOf", ())
    others = [branch for branch in branches if branch != {"type": "null"}]
    return others[0] if len(branches) == 2 and len(others) == 1 and "oneOf" not in part else None


class _Walk:
    """Parameters must still accept all that they did. A result must still hold all that it did."""

    def __init__(self, part: Part, old: JSON, new: JSON) -> None:
        self.part, self.takes, self.roots = part, part == "parameter", (old, new)
        self.waiting: deque[tuple[str, list[Any], list[Any]]] = deque([("", [old], [new])])

    def changes(self) -> Iterator[Change]:
        seen = set()
        while self.waiting:
            path, before, after = self.waiting.popleft()
            old, new = _Place(self.roots[0], before), _Place(self.roots[1], after)
            if (old.key, new.key) not in seen:
                seen.add((old.key, new.key))
                for text, breaks in (*self._value(old, new), *self._inside(path, old, new)):
                    yield Change(self.part, path, text, breaks)
                yield from self._fields(path, old, new)

    def _value(self, old: _Place, new: _Place) -> Iterator[tuple[str, bool]]:
        if old.types != new.types:
            fits = old.types <= new.types if self.takes else new.types <= old.types
            yield f"{old.kind()} → {new.kind()}", not fits
        if (was := old.values) != (now := new.values):
            if was is None or now is None:
                text = _("now only %s") % _listed(now) if now is not None else _("no longer limited to listed values")
                yield text, self.takes and now is not None
            else:
                if was - now:
                    yield _("no longer allows %s") % _listed(was - now), self.takes
                if now - was:
                    yield _("also allows %s") % _listed(now - was), False
        for keywords, tightest, tighter in ((_LOWER, max, operator.gt), (_UPPER, min, operator.lt)):
            for keyword in keywords:
                before, after = (tightest(side.all(keyword), default=None) for side in (old, new))
                if before != after:
                    narrows = after is not None and (before is None or tighter(after, before))
                    yield f"{keyword} {_became(before, after)}", self.takes and narrows
        for keyword in ("default", *_NOTES):
            if old.all(keyword) != new.all(keyword):
                # With another default, a call that leaves the parameter out does something else.
                yield _keyword(keyword, old, new), self.takes and keyword == "default" and bool(old.all(keyword))
        for keyword in sorted({key for part in (*old.parts, *new.parts) for key in part} - _WALKED):
            if old.whole(keyword) != new.whole(keyword):
                opens = keyword in ("patternProperties", "prefixItems")  # Taking these away can narrow, too.
                binds = bool(new.all(keyword) if self.takes else old.all(keyword))
                yield _keyword(keyword, old, new), not keyword.startswith("x-") and (opens or binds)

    def _inside(self, path: str, old: _Place, new: _Place) -> Iterator[tuple[str, bool]]:
        if "array" in old.types & new.types and (old.all("items") or new.all("items")):
            self.waiting.append((path, old.all("items"), new.all("items")))
        others = old.all("additionalProperties"), new.all("additionalProperties")
        if (False in others[0]) != (False in others[1]):
            closed = False in others[1]
            yield _("no longer allows other fields") if closed else _("allows other fields"), self.takes and closed
        elif any(others[0]) or any(others[1]):
            self.waiting.append((f"{path}.*".removeprefix("."), *others))
        for keyword in ("anyOf", "oneOf"):
            was, now = old.branches(keyword), new.branches(keyword)
            if len(was) != len(now):
                yield _("its alternatives changed"), True
                continue
            for before, after in zip(was, now, strict=True):
                self.waiting.extend((path, [a], [b]) for a, b in zip(before, after, strict=False))
                if len(before) != len(after):
                    # A value that fitted one branch of a `oneOf` may now fit two.
                    widens = self.takes and keyword == "anyOf" and len(after) > len(before)
                    yield _("alternatives %s") % _became(len(before), len(after)), not widens

    def _fields(self, path: str, old: _Place, new: _Place) -> Iterator[Change]:
        gone = [name for name in old.fields if name not in new.fields]
        added = [name for name in new.fields if name not in old.fields]
        for name in dict.fromkeys([*old.fields, *new.fields, *sorted(old.required ^ new.required)]):
            here, was, now = f"{path}.{name}".removeprefix("."), name in old.required, name in new.required
            if name in gone:
                renamed = len(gone) == len(added) == 1
                text = _("removed, or renamed to %s") % added[0] if renamed else _("removed")
                yield Change(self.part, here, text, True)
            elif name in added:
                needed = self.takes and now and not was
                yield Change(self.part, here, _("added, and required") if needed else _("added"), needed)
                # A reviewer must see all new text that a model will read.
                for part in paths.all_objects(new.fields[name]):
                    if isinstance(part.get("description"), str):
                        yield Change(self.part, here, f"description {_became(None, part['description'])}", False)
            else:
                if was != now:
                    yield Change(self.part, here, _("now required") if now else _("now optional"), now == self.takes)
                self.waiting.append((here, old.fields.get(name, []), new.fields.get(name, [])))


def _listed(values: set[str]) -> str:
    return ", ".join(sorted(values)[:20]) + ("…" if len(values) > 20 else "")


def _keyword(keyword: str, old: _Place, new: _Place) -> str:
    was, now = (found[0] if len(found) == 1 else found or None for found in (old.all(keyword), new.all(keyword)))
    return f"{keyword} {_became(was, now)}" if was != now else _("what %s refers to changed") % keyword
