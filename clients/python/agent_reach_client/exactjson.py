"""JSON in which a decimal keeps its digits, in both directions."""

import json
from collections.abc import Mapping
from datetime import date
from decimal import Decimal
from typing import Any
from uuid import UUID


def loads(text: str | bytes) -> Any:
    return json.loads(text, parse_float=Decimal)


def dumps(value: Any) -> str:
    """The standard library can write a `Decimal` only as a string or a float, so containers are written here."""
    match value:
        case Decimal():
            if not value.is_finite():
                raise ValueError(f"JSON has no {value}.")
            return str(value)
        case Mapping():
            members = (f"{dumps(str(name))}:{dumps(member)}" for name, member in value.items())
            return "{" + ",".join(members) + "}"
        case list() | tuple():
            return "[" + ",".join(dumps(item) for item in value) + "]"
        case date():
            return dumps(value.isoformat())
        case UUID():
            return dumps(str(value))
    return json.dumps(value, allow_nan=False, ensure_ascii=False)
