"""Checks parameters against a tool's input schema, after defaults and lossless coercion."""

import copy
import re
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from functools import cached_property, lru_cache, partial
from graphlib import CycleError, TopologicalSorter
from itertools import islice
from typing import Any

from msgspec import Struct

from audit import exactjson
from registry import paths, schema_errors
from registry.adapters.base import JSON, Problem
from registry.adapters.schemas import compile_schema, references
from registry.arguments import Reader, Reading
from registry.schema_errors import Error, ErrorFinder

MAX_PROBLEMS = schema_errors.MOST
# Explaining a failure tries every branch of a schema at every level, which in a recursive one takes exponential time.
MAX_EXPLAINED_DEPTH = 8
# No leading zero, sign or space: "007" is a code, and as a number it would lose its zeros.
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,99})(\.[0-9]{1,100})?")
_KEEP = object()
_MAY_CHANGE = (dict, list, Decimal)
_FITTING = "a value that fits the tool's input schema"


class Invalid(Exception):
    def __init__(self, problems: list[Problem]) -> None:
        self.problems = problems


class Prepared(Struct, frozen=True):
    params: JSON
    defaulted: list[str]
    coerced: list[str]
    dropped: Sequence[str] = ()  # Optional parameters that came as null.


class Validator:
    def __init__(self, schema: JSON) -> None:
        self._schema = schema
        self._compiled = compile_schema(schema)
        self.reader = Reader(schema)
        properties = {name: _resolve(schema, part) for name, part in schema.get("properties", {}).items()}
        self._names = paths.all_names(schema)
        self._folded = {name.casefold() for name in self._names}
        self._has_namesakes = len(self._names) > len(self._folded)  # Two of its names differ only in case.
        self._declared = lru_cache(maxsize=64)(partial(paths.names_at, schema))
        self._recursive = _is_recursive(schema)
        self._takes_integers = lru_cache(maxsize=64)(self._takes_integers_at)
        # Documents often give a default that their own schema forbids. The system knows better, so leave it out.
        defaults = {name: part["default"] for name, part in properties.items() if part.get("default") is not None}
        bad = {error.instance_path[0] for error in self._compiled.iter_errors(defaults) if error.instance_path}
        self._defaults = {name: value for name, value in defaults.items() if name not in bad}

    @cached_property
    def _finder(self) -> ErrorFinder:
        return ErrorFinder(self._schema)

    def accepts(self, params: JSON) -> bool:
        return self._compiled.is_valid(params)

    def read(self, given: JSON) -> Reading:
        """The parameters under their real names, without the spellings that only clients use."""
        if not self.reader.real_names and self.accepts(given):
            return Reading(given)
        return self.reader.read(given)

    def prepare(self, given: JSON) -> Prepared:
        """Return the final parameters, or raise `Invalid` with the first 50 bad ones. `given` is not changed."""
        params, defaulted = dict(given), []
        for name, default in self._defaults.items():
            if name not in given:
                params[name] = default
                defaulted.append(name)
        coerced: list[str] = []
        params = self._with_integers(params, (), coerced)
        if problems := list(islice(self._respelt(params, []), MAX_PROBLEMS)):
            raise Invalid(problems)
        if not self._compiled.is_valid(params):
            if self._recursive and paths.deeper_than(params, MAX_EXPLAINED_DEPTH):
                raise Invalid([Problem("params", "do not fit, and are nested too deep to say where", _FITTING)])
            params = copy.deepcopy(params)
            for error in self._mistyped(self._finder.errors(params), params):
                if _coerce(params, error.path, error.details["types"]) and len(coerced) < MAX_PROBLEMS:
                    coerced.append(paths.dotted(error.path))
            found = self._explain(self._finder.errors(params), params)
            if problems := list(islice(found, MAX_PROBLEMS)):
                raise Invalid(problems)
        return Prepared(params, defaulted, coerced[:MAX_PROBLEMS])

    def _with_integers(self, value: Any, path: tuple[str, ...], coerced: list[str]) -> Any:
        """JSON Schema takes 7.0 for an integer. Rules and systems should see 7."""
        if isinstance(value, dict):
            value = dict(value)
            for key, item in value.items():
                if isinstance(item, _MAY_CHANGE):
                    value[key] = self._with_integers(item, (*path, key), coerced)
            return value
        if isinstance(value, list):
            return [self._with_integers(item, path, coerced) for item in value]
        if _is_whole(value) and self._takes_integers(path):
            if len(coerced) < MAX_PROBLEMS and paths.dotted(path) not in coerced:
                coerced.append(paths.dotted(path))
            return int(value)
        return value

    def _takes_integers_at(self, path: tuple[str, ...]) -> bool:
        kinds = paths.types(paths.schemas(self._schema, path) or [])
        return "integer" in kinds and "number" not in kinds

    def _respelt(self, value: Any, path: list[str]) -> Iterator[Problem]:
        """Many systems read names in any case, and would take `Amount` for the `amount` that a rule has checked."""
        for item in paths.objects(value):
            for key, below in item.items():
                if (key not in self._names or self._has_namesakes) and key.casefold() in self._folded:
                    declared = self._declared(tuple(path))
                    for name in () if key in declared else declared:
                        if name.casefold() == key.casefold():
                            yield Problem(paths.dotted([*path, key]), "differs only in case from a known name", name)
                if isinstance(below, dict | list):
                    yield from self._respelt(below, [*path, key])

    def _mistyped(self, errors: Iterable[Error], params: JSON) -> Iterator[Error]:
        for error in errors:
            if error.keyword == "type":
                yield error
            elif error.branches is not None:
                # Where several branches could be meant, to coerce would be to guess.
                near = _near_branches(error)
                if len(near) <= 1:
                    meant = near[0] if near else [inner for branch in error.branches for inner in branch]
                    yield from self._mistyped(self._finder.unfold(meant, params), params)

    def _explain(self, errors: Iterable[Error], params: JSON) -> Iterator[Problem]:
        for error in errors:
            path, parent = error.path, _resolve(self._finder.schema, error.parent)
            properties = parent.get("properties", {})
            if error.keyword == "required":
                name = error.details["property"]
                yield Problem(paths.dotted([*path, name]), "is missing", self._expected(properties.get(name)))
            elif error.keyword in ("additionalProperties", "unevaluatedProperties"):
                known = f"one of: {', '.join(islice(properties, 60))}" if properties else "leave it out"
                for name in error.details["unexpected"]:
                    yield Problem(paths.dotted([*path, name]), "is not a known name", known)
            elif len(near := _near_branches(error)) == 1:
                yield from self._explain(self._finder.unfold(near[0], params), params)
            else:
                yield Problem(paths.dotted(path), error.message[:300], self._expected(parent))

    def _expected(self, part: Any, depth: int = 0) -> str:
        part = _resolve(self._finder.schema, part)
        if (branches := part.get("anyOf") or part.get("oneOf")) and depth < 2:
            return " or ".join(self._expected(branch, depth + 1) for branch in branches[:8])[:500]
        kinds = part.get("type", _FITTING)
        words = [" or ".join(kinds) if isinstance(kinds, list) else kinds]
        words += [f"{key} {exactjson.dumps(part[key]).decode()}" for key in _LIMITS if key in part]
        return ", ".join(words)[:500]


_LIMITS = (
    *("enum", "const", "format", "pattern", "minimum", "exclusiveMinimum", "maximum", "exclusiveMaximum"),
    *("multipleOf", "minLength", "maxLength", "minItems", "maxItems", "required"),
)


def _is_recursive(schema: JSON) -> bool:
    refers = {f"#/$defs/{name}": references(each) for name, each in schema.get("$defs", {}).items()}
    try:
        TopologicalSorter(refers).prepare()
    except CycleError:
        return True
    return "#" in references(schema)


def _is_whole(value: object) -> bool:
    return isinstance(value, Decimal) and value == value.to_integral_value()


def _resolve(root: JSON, part: Any) -> JSON:
    if not isinstance(part, dict):
        return {}
    return (paths.referred(root, part) or {}) | part


def _near_branches(error: Error) -> list[list[Error]]:
    """The branches of a failed `anyOf` or `oneOf` that at least take a value of this type."""
    return [
        branch
        for branch in error.branches or ()
        if branch and not any(inner.keyword == "type" and inner.path == error.path for inner in branch)
    ]


def _coerce(params: JSON, path: list[Any], types: list[str]) -> bool:
    if not path:
        return False
    holder = schema_errors.at(params, path[:-1])
    key = str(path[-1]) if isinstance(holder, dict) else path[-1]
    if (value := _lossless(holder[key], types)) is not _KEEP:
        holder[key] = value
    return value is not _KEEP


def _lossless(value: object, types: list[str]) -> object:
    if isinstance(value, str):
        if "boolean" in types and value in ("true", "false"):
            return value == "true"
        found = _NUMBER.fullmatch(value)
        if found and value != "-0" and ("number" in types or ("integer" in types and not found[2])):
            return Decimal(value) if found[2] else int(value)
    elif "string" in types and not isinstance(value, bool) and isinstance(value, int | Decimal):
        return exactjson.dumps(value).decode()
    return _KEEP
