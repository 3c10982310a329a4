"""Reads arguments as clients send them: under aliases, as JSON text, or as null where one is unused.

This is the first step to the normal form, so no rule, binding or event sees another spelling. What could be read in two
ways is left as it is, for the schema to refuse.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from django.conf import settings
from msgspec import Struct

from audit import exactjson
from registry import paths, portable
from registry.adapters.base import JSON, Problem

_ANY = frozenset({"null", "string", "object", "array", "other"})
_KINDS = {type(None): "null", str: "string", dict: "object", list: "array"}
Path = tuple[str | int, ...]


class Reading(Struct):
    params: JSON
    parsed: list[Path] = []  # Where JSON text stood for an object or an array.
    dropped: list[str] = []  # Optional parameters that were null.
    problems: list[Problem] = []


@dataclass(frozen=True, slots=True)
class _Place:
    """What a schema says of one value."""

    kinds: frozenset[str]
    parts: list[JSON]
    fields: Mapping[str, list[Any]]  # The schemas of each field that it names.

    def schemas_of(self, name: str) -> list[Any]:
        return self.fields.get(name) or [other for part in self.parts for other in paths.other_fields(part)]


class Reader:
    def __init__(self, schema: JSON) -> None:
        self._schema = schema
        self._aliases = portable.aliases(schema)
        self.real_names = {alias: name for name, alias in self._aliases.items()}
        self._places: dict[tuple[int, ...], _Place] = {}

    def read(self, given: JSON) -> Reading:
        """`given` is left as it is."""
        reading, top = Reading({}), self._place([self._schema])
        for name, value in self._object(given, top, (), reading).items():
            # Only at the top. Further in, null may be meant to clear a field, or to narrow a filter.
            if value is None and self._is_unused(name, top):
                reading.dropped.append(name)
            else:
                reading.params[name] = value
        return reading

    def under_aliases(self, params: JSON) -> JSON:
        """Parameters to hand to an agent. Its client may check them against the schema that it was offered."""
        found: JSON = self._aliased(params, [self._schema])
        return found

    def _aliased(self, value: Any, schemas: list[Any]) -> Any:
        place = self._place(schemas)
        if isinstance(value, list):
            return [self._aliased(item, list(_items(place, at))) for at, item in enumerate(value)]
        if not isinstance(value, dict):
            return value
        found = {}
        for name, item in value.items():
            key = self._aliases.get(name, name) if name in place.fields else name
            found[key] = self._aliased(item, place.schemas_of(name))
        return found

    def _is_unused(self, name: str, top: _Place) -> bool:
        if not top.fields.get(name) or name in self._schema.get("required", ()):
            return False
        return "null" not in self._place(top.fields[name]).kinds

    def _value(self, value: Any, schemas: list[Any], path: Path, reading: Reading) -> Any:
        if not schemas or not _may_nest(value):
            return value
        place = self._place(schemas)
        if isinstance(value, str) and "string" not in place.kinds:
            try:
                # The call and its `params` are two levels, as they would be had the value come as JSON.
                parsed = exactjson.parse(value.encode(), max_depth=max(0, settings.REACH_MAX_NESTING - 1 - len(path)))
            except ValueError:
                return value
            if isinstance(parsed, dict | list) and _KINDS[type(parsed)] in place.kinds:
                reading.parsed.append(path)
                value = parsed
        if isinstance(value, dict):
            return self._object(value, place, path, reading)
        if isinstance(value, list):
            value = list(value)
            for at, item in enumerate(value):
                if _may_nest(item):
                    value[at] = self._value(item, list(_items(place, at)), (*path, at), reading)
        return value

    def _object(self, given: JSON, place: _Place, path: Path, reading: Reading) -> JSON:
        found: JSON = {}
        for key, value in given.items():
            # In a free-form object, a key that happens to be spelt like an alias is data.
            name = self.real_names[key] if self.real_names.get(key) in place.fields else key
            value = self._value(value, place.schemas_of(name), (*path, name), reading)
            if name in found and exactjson.canonical(found[name]) != exactjson.canonical(value):
                where = paths.dotted((*path, name))
                reading.problems.append(Problem(where, "came twice, once under its alias", "one of the two"))
            found.setdefault(name, value)
        return found

    def _place(self, schemas: list[Any]) -> _Place:
        key = tuple(map(id, schemas))
        if key not in self._places:
            unique = {id(part): part for schema in schemas for part in portable.same_value(self._schema, schema)}
            fields: dict[str, list[Any]] = {name: [] for part in unique.values() for name in portable.names_in(part)}
            for part in unique.values():
                for name, schema in part.get("properties", {}).items():
                    fields[name].append(schema)
            kinds = frozenset[str]().union(*(self._kinds(schema, ()) for schema in schemas))
            self._places[key] = _Place(kinds, list(unique.values()), fields)
        return self._places[key]

    def _kinds(self, schema: Any, within: tuple[int, ...]) -> frozenset[str]:
        """The kinds of value that a schema may accept. Where it is not plain, this errs towards more."""
        if schema is False:
            return frozenset()
        if not isinstance(schema, dict) or id(schema) in within:
            return _ANY
        kinds, within = _ANY, (*within, id(schema))
        if "type" in schema:
            kinds &= {kind if kind in _ANY else "other" for kind in paths.types([schema])}
        if "enum" in schema:
            kinds &= {_KINDS.get(type(value), "other") for value in schema["enum"]}
        if "const" in schema:
            kinds &= {_KINDS.get(type(schema["const"]), "other")}
        for part in (paths.referred(self._schema, schema), *schema.get("allOf", ())):
            kinds &= self._kinds(part, within)
        for keyword in schema.keys() & {"anyOf", "oneOf"}:
            kinds &= {kind for branch in schema[keyword] for kind in self._kinds(branch, within)}
        return kinds


def _may_nest(value: Any) -> bool:
    """Whether it is an object or an array, or could be one as JSON text."""
    if isinstance(value, str):
        return "{" in value or "[" in value
    return isinstance(value, dict | list)


def _items(place: _Place, at: int) -> Iterator[Any]:
    for part in place.parts:
        if at < len(part.get("prefixItems", ())):
            yield part["prefixItems"][at]
        elif "items" in part:
            yield part["items"]
