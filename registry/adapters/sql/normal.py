"""One form for each value and filter that the database would read alike, so that a rule cannot miss a spelling. Pure.

It may be given parameters that are not valid, and leaves those as they are.
"""

import base64
import re
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

from audit import exactjson
from registry.adapters.base import JSON
from registry.adapters.sql import values
from registry.adapters.sql.schemas import OPAQUE
from registry.adapters.sql.urls import POSTGRESQL, SQLITE

_COMPARISONS = ("eq", "ne", "lt", "lte", "gt", "gte")


def params(operation: JSON, given: JSON) -> JSON:
    dialect = operation["dialect"]
    if "statement" in operation:
        return _each(given, operation["params"], dialect, filters=False)
    normal = dict(given)
    for part in ("where", "set", "values"):
        if isinstance(given.get(part), dict):
            normal[part] = _each(given[part], operation["columns"], dialect, filters=part == "where")
    return normal


def _each(given: JSON, columns: JSON, dialect: str, *, filters: bool) -> JSON:
    convert = _filter if filters else _value
    normal = dict(given)
    for name in given.keys() & columns.keys():
        if columns[name]["kind"] not in OPAQUE:
            normal[name] = convert(given[name], columns[name], dialect)
    return normal


def _filter(condition: Any, column: JSON, dialect: str) -> Any:
    """A filter that asks for one value becomes that bare value."""
    if not isinstance(condition, dict):
        return _compared(condition, column, dialect)
    normal = dict(condition)
    for operator in condition.keys() & _COMPARISONS:
        normal[operator] = _compared(condition[operator], column, dialect)
    if isinstance(condition.get("in"), list):
        items = (_compared(item, column, dialect) for item in condition["in"])
        normal["in"] = list({exactjson.canonical(item): item for item in items}.values())
    if len(normal) != 1:
        return normal
    match normal:
        case {"eq": value} | {"in": [value]} if not isinstance(value, dict):
            return value
        case {"is_null": True}:
            return None
        case {"ne": None}:
            return {"is_null": False}
    return normal


def _compared(value: Any, column: JSON, dialect: str) -> Any:
    """A comparison overlooks some differences that a write would keep."""
    if isinstance(value, str) and column.get("padded") and dialect == POSTGRESQL:
        return value.rstrip(" ")
    if column["kind"] == "datetime" and dialect == SQLITE:
        return _value(value, column | {"zoned": True}, dialect)
    return _value(value, column, dialect)


def _value(value: Any, column: JSON, dialect: str) -> Any:
    kind = column["kind"]
    if kind in ("integer", "bits") and isinstance(value, Decimal) and value == value.to_integral_value():
        return int(value)
    if not isinstance(value, str):
        return value
    if kind == "decimal" and re.fullmatch(values.DECIMAL, value):
        return Decimal(value) if "." in value else int(value)
    if kind == "uuid" and dialect != SQLITE:  # SQLite keeps a UUID as text, in the case that it was given.
        return value.lower()
    with suppress(ValueError, OverflowError):
        if kind == "datetime":
            return _moment(value, zoned=column.get("zoned", False))
        if kind == "bytes":
            return base64.b64encode(base64.b64decode(value, validate=True)).decode()
    return value


def _moment(text: str, *, zoned: bool) -> str:
    moment = datetime.fromisoformat(text.upper())
    if moment.tzinfo and zoned:
        moment = moment.astimezone(UTC)
    return moment.isoformat().replace("+00:00", "Z")
