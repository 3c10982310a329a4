"""Turns the schemas of any OpenAPI version into JSON Schema 2020-12 with the same meaning."""

import functools
import posixpath
import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from audit import exactjson
from registry.adapters.base import JSON, BadConfig
from registry.adapters.rest.references import Files, Node, locate
from registry.adapters.rest.styles import listed
from registry.adapters.schemas import compile_schema, nullable

_TYPES = {name: name for name in ("string", "integer", "number", "boolean", "array", "object", "null")}
_TYPES |= {"file": "string", "int": "integer", "long": "integer", "float": "number", "double": "number"}
_COPIED: dict[str, type] = dict.fromkeys(("title", "description", "format", "contentEncoding", "contentMediaType"), str)
_COPIED |= dict.fromkeys(("uniqueItems", "deprecated", "writeOnly"), bool)
_COPIED |= {"default": object, "const": object, "enum": list, "dependentRequired": dict}
_BOUNDS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}
_COUNTS = {end + what for end in ("min", "max") for what in ("Length", "Items", "Properties", "Contains")}
_ONE = {"items", "additionalProperties", "propertyNames", "contains", "not", "if"}
_ONE |= {"unevaluatedProperties", "unevaluatedItems"}
_BRANCHES = ("allOf", "anyOf", "oneOf")
_ANNOTATIONS = {"title", "description", "default", "deprecated", "writeOnly"}
_BESIDE_REF = _ANNOTATIONS | {"$ref", "nullable", "x-nullable"}
_DEFS = "#/$defs/"
_NONE: frozenset[str] = frozenset()


@functools.lru_cache(maxsize=4096)
def _is_linear(pattern: str) -> bool:
    try:
        compile_schema({"pattern": pattern})
    except ValueError:
        return False
    return True


class Translator:
    """Serves one direction of one document. Each referenced schema is translated once and stays a reference."""

    def __init__(self, files: Files, *, omit: str, warnings: list[str]) -> None:
        """`omit` is `readOnly` for requests and `writeOnly` for replies."""
        self._files, self._omit, self._warnings = files, omit, warnings
        self._input = omit == "readOnly"
        self._modern = bool(re.match(r"3\.[1-9]", str(files.root.value.get("openapi"))))
        self._names: dict[tuple[str, str, frozenset[str]], str] = {}
        self._places: dict[str, tuple[str, str, frozenset[str]]] = {}
        self._done: dict[str, tuple[Any, list[str]]] = {}
        self._omitted: dict[tuple[str, str], frozenset[str]] = {}

    def schema(self, node: Node) -> JSON:
        """A schema with its outermost reference opened, so that its type and default are in plain sight."""
        schema = self._convert(*node)
        if isinstance(schema, dict) and "$ref" in schema and schema.keys() <= _BESIDE_REF:
            target = self._define(schema.pop("$ref").removeprefix(_DEFS))[0]
            schema = target | schema if isinstance(target, dict) else target
        return schema if isinstance(schema, dict) else {} if schema else {"not": {}}

    def standalone(self, schema: JSON) -> JSON:
        """`schema` with the `$defs` that it needs, and no others."""
        defs: JSON = {}
        waiting = list(_used(schema))
        while waiting:
            if (name := waiting.pop()) not in defs:
                defs[name], used = self._define(name)
                waiting += used
        return schema | {"$defs": dict(sorted(defs.items()))} if defs else schema

    def parts(self, value: Any, file: str, keywords: tuple[str, ...] = ("allOf",)) -> Iterator[Node]:
        """A source schema and all that it is composed of."""
        waiting, seen = [Node(value, file)], set()
        while waiting:
            value, file = waiting.pop()
            if isinstance(value, dict) and id(value) not in seen:
                seen.add(id(value))
                yield Node(value, file)
                if isinstance(value.get("$ref"), str):
                    waiting.append(self._files.at(*locate(value["$ref"], file)))
                waiting += [Node(branch, file) for key in keywords for branch in _typed(value, key, list)]

    def fields(self, value: Any, file: str, keywords: tuple[str, ...] = ("allOf",)) -> Iterator[tuple[str, Node]]:
        for part in self.parts(value, file, keywords):
            for name, field in _typed(part.value, "properties", dict).items():
                yield name, Node(field, part.file)

    def _define(self, name: str) -> tuple[Any, list[str]]:
        if name not in self._done:
            file, pointer, omitted = self._places[name]
            node = self._files.at(file, pointer)
            self._files.follow(*node)  # Refuses a reference that leads only to itself.
            schema = self._convert(*node, omitted)
            self._done[name] = schema, list(_used(schema))
        return self._done[name]

    def _refer(self, reference: str, file: str, omitted: frozenset[str]) -> str:
        place = locate(reference, file)
        if omitted:
            # A field that is omitted next door may be required here. Only then does this need a copy of its own.
            target = self._files.at(*place)
            if place not in self._omitted:
                self._omitted[place] = self._omitted_fields(*target)
            parts = self.parts(*target, _BRANCHES)
            omitted &= {str(name) for part in parts for name in _typed(part.value, "required", list)}
            omitted -= self._omitted[place]
        key = (*place, omitted)
        if key not in self._names:
            last = place[1].rpartition("/")[2] or posixpath.splitext(posixpath.basename(place[0]))[0]
            name = stem = re.sub(r"[^A-Za-z0-9_.-]", "_", last)
            count = 1
            while name in self._places:
                name = f"{stem}_{(count := count + 1)}"
            self._names[key], self._places[name] = name, key
        return _DEFS + self._names[key]

    def _omitted_fields(self, value: Any, file: str) -> frozenset[str]:
        return frozenset(
            name
            for name, field in self.fields(value, file)
            if any(part.value.get(self._omit) is True for part in self.parts(*field))
        )

    def _convert(self, source: Any, file: str, omitted: frozenset[str] = _NONE) -> Any:
        if not isinstance(source, dict):
            return source if isinstance(source, bool) else {}
        if "$ref" in source and not self._modern:
            source = {key: value for key, value in source.items() if key in _BESIDE_REF}
        if "properties" in source or "allOf" in source or ("$ref" in source and "required" in source):
            omitted |= self._omitted_fields(source, file)
        schema: JSON = {}
        for key, value in source.items():
            if key in _COPIED:
                if isinstance(value, _COPIED[key]):
                    schema[key] = value
            elif key == "type":
                names = ["null" if name is None else str(name).lower() for name in listed(value)]
                if value and (types := list(dict.fromkeys(_TYPES[name] for name in names if name in _TYPES))):
                    schema[key] = types if len(types) > 1 else types[0]
                elif value:
                    self._warnings.append(f"The type {names[0][:40]!r} is not known, so such a value is not checked.")
            elif key in _BOUNDS or key in _COUNTS:
                schema |= _limit(key, value)
            elif key == "pattern":
                schema |= self._pattern(str(value))
            else:
                schema |= self._nested(key, value, file, omitted)
        _modernise(source, schema)
        if self._input:
            self._for_input(source, file, schema, omitted)
        return _or_null(schema) if source.get("nullable") is True or source.get("x-nullable") is True else schema

    def _nested(self, key: str, value: Any, file: str, omitted: frozenset[str]) -> JSON:
        match key, value:
            case "$ref", str():
                return {key: self._refer(value, file, omitted)}
            case "required", list():
                names = [name for name in dict.fromkeys(map(str, value)) if name not in omitted]
                return {key: names} if names else {}
            case "properties", dict():
                return {key: {name: self._convert(item, file) for name, item in value.items() if name not in omitted}}
            case "dependentSchemas", dict():
                return {key: {name: self._convert(item, file, omitted) for name, item in value.items()}}
            case "patternProperties", dict():
                return {key: {name: self._convert(item, file) for name, item in value.items() if _is_linear(name)}}
            case "allOf" | "anyOf" | "oneOf", [_, *_]:
                return {key: [self._convert(item, file, omitted) for item in value]}
            case "items" | "prefixItems", [_, _, *_]:
                return {"prefixItems": [self._convert(item, file) for item in value]}
            case "prefixItems", [item]:
                return {key: [self._convert(item, file)]}
            case "items", [item]:
                return {key: self._convert(item, file)}
            case "then" | "else", _:
                return {key: self._convert(value, file, omitted)}
        return {key: self._convert(value, file)} if key in _ONE else {}

    def _pattern(self, pattern: str) -> JSON:
        if _is_linear(pattern):
            return {"pattern": pattern}
        if self._input:
            self._warnings.append(
                f"The pattern {pattern} cannot be matched in linear time, so the system must check it."
            )
        return {}

    def _for_input(self, source: JSON, file: str, schema: JSON, omitted: frozenset[str]) -> None:
        if is_binary(source):
            schema |= {"type": "string", "contentEncoding": "base64"}
        if len(schema.get("patternProperties", ())) < len(_typed(source, "patternProperties", dict)):
            schema.pop("additionalProperties", None)  # It would now refuse the fields of a dropped pattern.
            self._warnings.append("A pattern of field names cannot be matched in linear time, and is not checked.")
        refused = [name for name in _typed(source, "properties", dict) if name in omitted]
        if refused and schema.get("additionalProperties") is not False:
            names = "|".join(re.sub(r"([\\^$.|?*+()\[\]{}])", r"\\\1", name) for name in refused)
            schema.setdefault("patternProperties", {})[f"^({names})$"] = False
        if "oneOf" in schema and "anyOf" not in schema and self._may_overlap(source, file):
            schema["anyOf"] = schema.pop("oneOf")

    def _may_overlap(self, source: JSON, file: str) -> bool:
        """Whether `oneOf` tells its branches apart by something that the translation leaves out."""
        return "discriminator" in source or any(
            self._omitted_fields(branch, file)
            or any(not _is_linear(str(part.value.get("pattern", ""))) for part in self.parts(branch, file))
            for branch in source["oneOf"]
        )


def is_binary(source: JSON) -> bool:
    return source.get("type") == "file" or source.get("format") == "binary"


def _typed(source: JSON, key: str, kind: type) -> Any:
    value = source.get(key)
    return value if isinstance(value, kind) else kind()


def _limit(key: str, value: Any) -> JSON:
    if isinstance(value, bool) or value is None:
        return {}
    if not re.fullmatch(r"-?\d+(\.\d+)?([eE][-+]?\d+)?", str(value)):
        raise BadConfig(f"`{key}` must be a number.")
    number: int | Decimal = value if isinstance(value, int) else exactjson.number(str(value))
    if key in _COUNTS:
        return {key: int(number)} if 0 <= number < 2**63 else {}
    return {} if key == "multipleOf" and number <= 0 else {key: number}


def _modernise(source: JSON, schema: JSON) -> None:
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if source.get(exclusive) is True and bound in schema:
            schema[exclusive] = schema.pop(bound)
    values = schema.get("enum")
    if values == []:
        del schema["enum"]
    elif values and schema.get("type") == "string":  # Authors leave the quotes off `1` and `true`.
        schema["enum"] = [exactjson.dumps(v).decode() if isinstance(v, int | Decimal) else v for v in values]
    elif values and schema.get("type") == "array" and not any(isinstance(v, list | None) for v in values):
        schema["items"] = _typed(schema, "items", dict) | {"enum": schema.pop("enum")}


def _or_null(schema: JSON) -> JSON:
    if schema.keys() & {"$ref", "const", "not", *_BRANCHES}:
        notes = {key: schema.pop(key) for key in list(schema) if key in _ANNOTATIONS}
        return notes | {"anyOf": [schema, {"type": "null"}]}
    return nullable(schema)


def _used(schema: Any) -> Iterator[str]:
    """The definitions that a translated schema refers to."""
    if isinstance(schema, dict):
        for key, value in schema.items():
            if key == "$ref":
                yield value.removeprefix(_DEFS)
            elif key in ("properties", "patternProperties", "dependentSchemas"):
                for item in value.values():
                    yield from _used(item)
            elif key not in _COPIED and isinstance(value, dict | list):
                for item in listed(value):
                    yield from _used(item)
