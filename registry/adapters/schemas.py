"""The one way a JSON Schema becomes a validator."""

from typing import Any

import jsonschema_rs

_LINEAR = jsonschema_rs.RegexOptions()


def compile_schema(schema: Any) -> jsonschema_rs.Validator:
    """A validator that fetches nothing, matches in linear time and quotes no value. Raises `ValueError`."""
    return jsonschema_rs.Draft202012Validator(
        schema, offline=True, validate_formats=True, pattern_options=_LINEAR, mask="the value"
    )
