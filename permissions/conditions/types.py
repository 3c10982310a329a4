"""What is known of a value before any call is made: from a JSON Schema, or from the condition's own text."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Any, TypeVar

from registry import paths
from registry.adapters.base import JSON

T = TypeVar("T")
Path = tuple[str, ...]  # A variable, then the fields below it.

NUMBERS = frozenset({"int", "uint", "double"})
# Each kind of value, with its name in messages.
KINDS = {
    "string": "a string",
    "int": "an integer",
    "uint": "an unsigned integer",
    "double": "a double",
    "bool": "a boolean",
    "list": "a list",
    "map": "an object",
    "bytes": "bytes",
    "timestamp": "a timestamp",
    "duration": "a duration",
    "type": "a type",
    "null": "null",
}
ANY = frozenset(KINDS)

_JSON_KINDS = {
    "string": {"string"},
    "integer": {"int"},
    "number": {"int", "double"},
    "boolean": {"bool"},
    "array": {"list"},
    "object": {"map"},
    "null": {"null"},
}
_PYTHON_KINDS = {str: "string", int: "int", float: "double", bool: "bool", list: "list", dict: "map", bytes: "bytes"}


@dataclass(frozen=True)
class Type:
    kinds: frozenset[str] = ANY
    listed: frozenset[str] = frozenset()  # The kinds of which it can only be one of `constants`.
    constants: tuple[Any, ...] = ()
    schemas: tuple[tuple[JSON, JSON], ...] = ()  # Each with the root that its references point into.
    items: tuple[Type, ...] = ()  # Of a list that the condition builds, or the keys of such an object.
    fields: Mapping[Any, Type] = field(default_factory=dict)  # Of an object that the condition builds.
    paths: tuple[Path, ...] = ()  # Where its value comes from.

    def __str__(self) -> str:
        names = [name for kind, name in KINDS.items() if kind in self.kinds]
        return " or ".join(names).replace("an integer or a double", "a number") or "never present"

    @property
    def is_open(self) -> bool:
        return self.kinds == ANY

    def admits(self, value: Any) -> bool:
        """Whether it can be equal to this constant."""
        kinds = of_constant(value).kinds
        if kinds <= NUMBERS and value % 1 == 0:
            kinds = NUMBERS
        return bool(kinds & (self.kinds - self.listed)) or value in self.constants

    def item(self) -> Type:
        """Any item of this list. A path passes through lists, so the item has the list's path."""
        declared = [of_schema(root, part["items"]) for root, part in self._parts() if "items" in part]
        if any("prefixItems" in part for _, part in self._parts()):
            declared = []
        found = union([*self.items, *_informative(declared)])
        return replace(found, paths=self.paths + found.paths)

    def key(self) -> Type:
        """Any key of this object."""
        if self.items:
            return union(self.items)
        return of("string")

    def field(self, name: Any) -> Type:
        if name in self.fields:
            found = self.fields[name]
        elif name in self.declared():
            schemas = [(root, part["properties"][name]) for root, part in self._parts() if name in _properties(part)]
            found = union(_informative([of_schema(root, schema) for root, schema in schemas]))
        else:
            found = union(self._undeclared())
        if not isinstance(name, str):
            return found
        return replace(found, paths=tuple((*path, name) for path in self.paths) + found.paths)

    def any_field(self) -> Type:
        """A field whose name is known only when the call is made."""
        if not self.is_closed() and not self._undeclared():
            return Type()
        declared = [replace(self, paths=()).field(name) for name in self.declared()]
        return union([*declared, *self._undeclared()])

    def declared(self) -> list[Any]:
        return [*self.fields, *(name for _, part in self._parts() for name in _properties(part))]

    def is_closed(self) -> bool:
        """Whether it has only the fields that are declared."""
        return bool(self.fields) or not paths.is_open([part for _, part in self._parts()])

    def is_date_or_time(self) -> bool:
        return any(part.get("format") in ("date", "date-time", "time") for _, part in self._parts())

    def _undeclared(self) -> list[Type]:
        others = [(root, schema) for root, part in self._parts() for schema in paths.other_fields(part)]
        return [of_schema(root, schema) for root, schema in others if schema is not False]

    def _parts(self) -> list[tuple[JSON, JSON]]:
        return [(root, part) for root, schema in self.schemas for part in paths.branches(root, schema)]


def of(*kinds: str) -> Type:
    return Type(frozenset(kinds))


def of_constant(value: Any) -> Type:
    if isinstance(value, Decimal):
        value = float(value)
    kinds = frozenset({_PYTHON_KINDS.get(type(value), "null")})
    return Type(kinds, kinds, (value,))


def of_schema(root: JSON, schema: Any) -> Type:
    if not isinstance(schema, dict):
        return Type()
    found = _allowed_by(root, schema, {})
    return replace(found, schemas=((root, schema),))


def union(types: Iterable[Type]) -> Type:
    """A value that has any one of these types. Without any, nothing is known."""
    types = list(types)
    if not types:
        return Type()
    kinds = frozenset().union(*(each.kinds for each in types))
    names = {name for each in types for name in each.fields}
    return Type(
        kinds,
        kinds.difference(*(each.kinds - each.listed for each in types)),
        _distinct(value for each in types for value in each.constants),
        _distinct(schema for each in types for schema in each.schemas),
        _distinct(item for each in types for item in each.items),
        {name: union(each.fields[name] for each in types if name in each.fields) for name in names},
        _distinct(path for each in types for path in each.paths),
    )


def _distinct(values: Iterable[T]) -> tuple[T, ...]:
    """By identity, since not all are hashable. A chain of loops would otherwise double them at each link."""
    return tuple({id(value): value for value in values}.values())


def _allowed_by(root: JSON, schema: Any, known: dict[int, Type]) -> Type:
    """The kinds and constants that fit a schema. `known` ends circles of references."""
    if not isinstance(schema, dict):
        return Type()
    if id(schema) in known:
        return known[id(schema)]
    known[id(schema)] = Type()

    limits = [_allowed_by(root, part, known) for part in (paths.referred(root, schema), *schema.get("allOf", ()))]
    for keyword in ("anyOf", "oneOf"):
        limits.append(union(_allowed_by(root, part, known) for part in schema.get(keyword, ())))
    if "type" in schema:
        names = schema["type"]
        if not isinstance(names, list):
            names = [names]
        limits.append(of(*(kind for name in names for kind in _JSON_KINDS.get(name, ANY))))
    if "enum" in schema:
        limits.append(union(map(of_constant, schema["enum"])))
    if "const" in schema:
        limits.append(of_constant(schema["const"]))

    kinds = ANY.intersection(*(limit.kinds for limit in limits))
    listed = kinds & frozenset().union(*(limit.listed for limit in limits))
    named = [value for limit in limits for value in limit.constants]
    constants = tuple(value for value in named if all(limit.admits(value) for limit in limits))
    known[id(schema)] = Type(kinds, listed, constants)
    return known[id(schema)]


def _informative(types: list[Type]) -> list[Type]:
    """A branch that repeats a field only to describe or require it does not make its type open."""
    return [each for each in types if not each.is_open] or types


def _properties(schema: JSON) -> JSON:
    properties: JSON = schema.get("properties", {})
    return properties
