"""Values on their way to and from a database. None is rounded, cut or coerced on the way.

A column is a dict with its `kind` and, where they apply, `length`, `padded`, `scale`, `zoned`, `choices` and `items`.
"""

import base64
import math
import re
from contextlib import suppress
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any
from uuid import UUID

from audit import exactjson
from registry.adapters.base import JSON
from registry.adapters.sql.urls import MYSQL, POSTGRESQL, SQLITE

DECIMAL = r"^-?(0|[1-9][0-9]{0,199})(\.[0-9]{1,200})?$"
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")
_SCHEMAS: dict[str, JSON] = {
    "integer": {"type": "integer"},
    "bits": {"type": "integer", "minimum": 0},
    "number": {"type": "number"},
    "decimal": {"type": ["string", "number"], "pattern": DECIMAL},
    "boolean": {"type": "boolean"},
    "date": {"type": "string", "format": "date"},
    "datetime": {"type": "string", "description": "ISO 8601, such as 2026-01-31T09:30:00"},
    "uuid": {"type": "string", "format": "uuid"},
    "bytes": {"type": "string", "contentEncoding": "base64"},
    "array": {"type": "array"},
    "json": {"type": ["object", "array", "string", "number", "boolean"]},
    "untyped": {"type": ["string", "number"]},
}


class Unfit(ValueError):
    """Says what was expected, and quotes no value."""


def schema(column: JSON) -> JSON:
    if "choices" in column:
        return {"type": "string", "enum": column["choices"]}
    if column.get("zoned"):
        return {"type": "string", "format": "date-time"}
    return _SCHEMAS.get(column["kind"], {"type": "string"})


def encode(value: Any, column: JSON, dialect: str) -> Any:
    """What the driver is given for a value that fits the column's schema. Raises `Unfit`."""
    kind = column["kind"]
    if value is None:
        return None
    if kind in ("integer", "bits") or (kind == "untyped" and isinstance(value, int)):
        if not -(2**63) <= value < 2 ** (64 if dialect == MYSQL else 63):
            raise Unfit("an integer of at most 64 bits")
        return int(value)
    if kind == "decimal":
        return exactjson.spell(Decimal(value)) if dialect == SQLITE else Decimal(value)
    if kind in ("number", "untyped") and not isinstance(value, str):
        if not math.isfinite(number := float(Decimal(value))):
            raise Unfit("a number that a double can hold")
        return repr(number) if dialect == POSTGRESQL else number  # As text, it takes the column's own precision.
    if kind == "datetime":
        return _moment(value, column, dialect)
    if kind == "json":
        return exactjson.dumps(value).decode()
    if kind == "array":
        return _array(value, column["items"])
    if kind == "bytes":
        try:
            return base64.b64decode(value, validate=True)
        except ValueError:
            raise Unfit("base64") from None
    return value


def store(value: Any, column: JSON, dialect: str) -> Any:
    """`encode`, for a value that is to be written: it also refuses what the database would silently alter."""
    if column["kind"] == "text" and value is not None:
        if len(value) > column.get("length", len(value)):
            raise Unfit(f"at most {column['length']} characters")
        if column.get("padded") and value.endswith(" "):
            raise Unfit("text that does not end in a space")
    if column["kind"] == "decimal" and value is not None:
        number = Decimal(value)
        if len(format(number, "f").partition(".")[2].rstrip("0")) > column.get("scale", exactjson.MAX_DIGITS):
            raise Unfit(f"at most {column['scale']} decimal places")
        whole = _INTEGER.fullmatch(str(number)) and abs(number) < 2**63
        if dialect == SQLITE and not whole and Decimal(repr(float(number))) != number:
            raise Unfit("at most 15 digits, which is all that SQLite keeps")
    return encode(value, column, dialect)


def tenant(name: str, column: JSON) -> str | int:
    """The tenant as a value of the column. Only one spelling fits: `07` is not tenant 7, nor `a ` a CHAR's `a`."""
    if column["kind"] in ("integer", "decimal"):
        if _INTEGER.fullmatch(name):
            return int(name)
    elif column["kind"] == "uuid":
        with suppress(ValueError):
            if str(UUID(name)) == name:
                return name
    elif name and name in column.get("choices", [name]) and not (column.get("padded") and name.endswith(" ")):
        return name
    raise Unfit("a tenant that the tenant column can hold")


def _moment(text: str, column: JSON, dialect: str) -> str:
    try:
        moment = datetime.fromisoformat(text.upper())
    except ValueError:
        raise Unfit("an ISO 8601 date and time") from None
    if moment.tzinfo and dialect != SQLITE and not column.get("zoned"):
        raise Unfit("a time without a zone, since the column has none")
    return moment.isoformat(" ")


def _array(items: list[Any], column: JSON) -> str:
    """PostgreSQL's own text for an array, which it reads as whatever type the column has."""

    def spell(item: Any) -> str:
        if item is None:
            return "NULL"
        if isinstance(item, list) and column["kind"] != "json":
            return _array(item, column)
        if column["kind"] == "bytes":
            item = "\\x" + encode(str(item), column, POSTGRESQL).hex()
        elif column["kind"] == "json" or not isinstance(item, str):
            item = exactjson.dumps(item).decode()
        return '"' + str(item).replace("\\", "\\\\").replace('"', '\\"') + '"'

    return "{" + ",".join(map(spell, items)) + "}"


def plain(value: Any) -> Any:
    """A driver's value as JSON."""
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, Decimal):
        return format(value, "f")
    if isinstance(value, float):
        return Decimal(repr(value)) if math.isfinite(value) else str(Decimal(value))
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, Parsed):
        return value.value
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return str(value)


class Parsed:
    """A JSON value, whose numbers stay numbers. Text that is not JSON stays text."""

    def __init__(self, text: str | bytes) -> None:
        try:
            self.value = exactjson.loads(text)
        except (ValueError, RecursionError, ArithmeticError):
            self.value = text if isinstance(text, str) else text.decode()


def decode(value: Any, column: JSON) -> Any:
    """`plain`, where the column says more than the driver does. SQLite lets any column hold anything."""
    kind = column["kind"]
    if kind == "decimal" and isinstance(value, int | float) and math.isfinite(value):
        whole, _, places = format(Decimal(repr(value)), "f").partition(".")
        return f"{whole}.{places.rstrip('0').ljust(column.get('scale', 0), '0')}".rstrip(".")
    if kind == "integer" and isinstance(value, Decimal):
        return int(value)
    if kind == "bits" and isinstance(value, bytes):
        return int.from_bytes(value)
    if kind == "boolean" and value in (0, 1):
        return bool(value)
    if kind == "json" and isinstance(value, str):
        return Parsed(value).value
    if kind == "datetime" and isinstance(value, str) and value[10:11] == " ":
        return f"{value[:10]}T{value[11:]}"
    return plain(value)
