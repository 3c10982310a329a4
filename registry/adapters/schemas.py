"""The one way a JSON Schema becomes a validator, and the parts that adapters build schemas from."""

from typing import Any

import jsonschema_rs

from registry import paths
from registry.adapters.base import JSON

_LINEAR = jsonschema_rs.RegexOptions()


def compile_schema(schema: Any) -> jsonschema_rs.Validator:
    """A validator that fetches nothing, matches in linear time and quotes no value. Raises `ValueError`."""
    return jsonschema_rs.Draft202012Validator(
        schema, offline=True, validate_formats=True, pattern_options=_LINEAR, mask="the value"
    )


def closed_object(properties: JSON, required: list[str]) -> JSON:
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}


def described(schema: JSON, description: object) -> JSON:
    return schema | {"description": str(description)} if description else schema


def nullable(schema: JSON) -> JSON:
    """The schema with null added to its `type` and its `enum`."""
    found = dict(schema)
    types = schema["type"] if isinstance(schema.get("type"), list) else [schema.get("type")]
    if "type" in schema and "null" not in types:
        found["type"] = [*types, "null"]
    if "enum" in schema and None not in schema["enum"]:
        found["enum"] = [*schema["enum"], None]
    return found


def standalone(schema: JSON, shared: JSON) -> JSON:
    """The schema with those of the `shared` definitions that it refers to, directly or through others."""
    used: JSON = {}
    waiting = [schema]
    while waiting:
        names = {each.removeprefix("#/$defs/") for each in references(waiting.pop())}
        for name in sorted(names.intersection(shared) - used.keys()):
            used[name] = shared[name]
            waiting.append(shared[name])
    return schema | {"$defs": used} if used else schema


def references(value: Any, key: str = "$ref") -> set[str]:
    """Every text under this key, at any depth."""
    return {item[key] for item in paths.all_objects(value) if isinstance(item.get(key), str)}
