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


def references(value: Any, key: str = "$ref") -> set[str]:
    """Every text under this key, at any depth."""
    return {item[key] for item in paths.all_objects(value) if isinstance(item.get(key), str)}
