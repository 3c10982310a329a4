"""Lists what is wrong with a value, at a cost that follows the errors that are read and not those that exist.

The validator builds all errors before it gives the first, and holds the GIL meanwhile. So it gets a schema in which
the members of an array or a map fail as one, and is asked about each member only when that error is read.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

from jsonschema_rs import ValidationError

from registry.adapters.base import JSON
from registry.adapters.schemas import compile_schema, references

MOST = 50

_HOLD_ONE = (
    *("items", "additionalProperties", "unevaluatedItems", "unevaluatedProperties", "propertyNames", "contains"),
    *("not", "if", "then", "else"),
)
_HOLD_A_LIST = ("allOf", "anyOf", "oneOf", "prefixItems")
_HOLD_A_MAP = ("properties", "patternProperties", "dependentSchemas")
_MEMBERS = "x-reach-members"  # In a folded part: the name of the definition that each member must fit.


@dataclass(frozen=True, slots=True)
class Error:
    keyword: str
    path: list[Any]
    message: str
    details: JSON
    parent: JSON  # The schema that holds the keyword.
    branches: list[list["Error"]] | None  # Of an `anyOf` or a `oneOf`. Read them through `unfold`.


class ErrorFinder:
    def __init__(self, schema: JSON) -> None:
        self._given = schema
        self._definitions: JSON = {}
        self._names: dict[str, str] = {}
        self.schema = schema  # What the references in an error's `parent` lead into.
        if _refers_by_pointers(schema):
            self.schema = self._folded(schema) | {"$defs": self._definitions}
        self._whole = compile_schema(self.schema)
        by_name = {name: {"$ref": f"#/$defs/{name}"} for name in self._definitions}
        self._parts = compile_schema({"properties": by_name, "$defs": self._definitions})

    def errors(self, value: JSON) -> Iterator[Error]:
        """A reader may correct the value as it goes. A member that fits afterwards does not count towards `MOST`."""
        return self.unfold([self._error(each, [], 0) for each in self._whole.iter_errors(value)], value)

    def unfold(self, errors: Iterable[Error], value: JSON) -> Iterator[Error]:
        for error in errors:
            if error.keyword == "not" and _MEMBERS in error.parent:
                yield from self._of_members(error.parent[_MEMBERS], error.path, value)
            else:
                yield error

    def _of_members(self, name: str, path: list[Any], value: JSON) -> Iterator[Error]:
        holder, wrong = at(value, path), 0
        for key in holder if isinstance(holder, dict) else range(self._definitions[name]["x-from"], len(holder)):
            if self._parts.is_valid({name: _member(holder, key)}):
                continue
            above = path if isinstance(holder, dict) else [*path, key]
            found = [self._error(each, above, 1) for each in self._parts.iter_errors({name: _member(holder, key)})]
            yield from self.unfold(found, value)
            wrong += not self._parts.is_valid({name: _member(holder, key)})
            if wrong == MOST:
                return

    def _error(self, error: ValidationError, above: list[Any], wrappers: int) -> Error:
        details, branches = error.kind.as_dict(), None
        if "context" in details:
            branches = [[self._error(each, above, wrappers) for each in branch] for branch in details["context"]]
        try:
            parent = at(self.schema, error.schema_path[:-1])
        except (LookupError, TypeError, ValueError):
            parent = {}
        if not isinstance(parent, dict):
            parent = {}
        path = [*above, *error.instance_path[wrappers:]]
        return Error(error.kind.name, path, error.message, details, parent, branches)

    def _folded(self, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        part = {key: item for key, item in given.items() if key not in ("$defs", "definitions")}
        for key in part.keys() & _HOLD_ONE:
            part[key] = self._folded(part[key])
        for key in part.keys() & _HOLD_A_LIST:
            part[key] = [self._folded(each) for each in part[key]]
        for key in part.keys() & _HOLD_A_MAP:
            part[key] = {name: self._folded(each) for name, each in part[key].items()}
        if "$ref" in part:
            part["$ref"] = self._follow(part["$ref"])

        # `True` stays in place of what is folded, since `unevaluatedItems` and its like ask what was looked at.
        if part.get("items", True) is not True:
            skipped = len(part.get("prefixItems", ()))
            name = self._define({"allOf": [part["items"]], "x-from": skipped})
            all_fit: JSON = {"items": {"$ref": f"#/$defs/{name}"}}
            if skipped:
                all_fit["prefixItems"] = [True] * skipped
            _fail_as_one(part, all_fit, name)
            part["items"] = True
        if isinstance(part.get("additionalProperties"), dict) or "patternProperties" in part:
            others = {key: part[key] for key in ("additionalProperties", "patternProperties") if key in part}
            name = self._define({"properties": dict.fromkeys(part.get("properties", ()), True), **others})
            _fail_as_one(part, {"$ref": f"#/$defs/{name}"}, name)
            part["patternProperties"] = dict.fromkeys(part.get("patternProperties", ()), True)
            if "additionalProperties" in part:
                part["additionalProperties"] = True
        return part

    def _define(self, schema: Any) -> str:
        name = f"d{len(self._definitions)}"
        self._definitions[name] = schema
        return name

    def _follow(self, pointer: str) -> str:
        """Folding moves parts of the schema, so whatever a pointer names becomes a definition."""
        if pointer not in self._names:
            name = self._names[pointer] = self._define(True)
            steps = [step.replace("~1", "/").replace("~0", "~") for step in unquote(pointer).split("/")[1:]]
            self._definitions[name] = self._folded(at(self._given, steps))
        return f"#/$defs/{self._names[pointer]}"


def at(value: Any, path: Iterable[Any]) -> Any:
    for step in path:
        value = value[int(step) if isinstance(value, list) else str(step)]
    return value


def _member(holder: Any, key: Any) -> Any:
    """A map's member keeps its key, which decides the schema that it must fit."""
    return {key: holder[key]} if isinstance(holder, dict) else holder[key]


def _fail_as_one(part: JSON, all_fit: JSON, name: str) -> None:
    """`not` only asks whether its schema fits, so two of them give the same verdict with a single error."""
    part["allOf"] = [*part.get("allOf", ()), {"not": {"not": all_fit}, _MEMBERS: name}]


def _refers_by_pointers(schema: JSON) -> bool:
    if references(schema, "$dynamicRef") or any(references(part, "$id") for part in schema.values()):
        return False
    return all(each == "#" or each.startswith("#/") for each in references(schema))
