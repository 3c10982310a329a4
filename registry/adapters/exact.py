"""A JSON value in configuration, whose numbers stay numbers, and exact, on their way through the database."""

from decimal import Decimal
from typing import Annotated, Any

from pydantic import BeforeValidator, PlainSerializer


def _read(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _read(value[key]) for key in sorted(value)}  # The database keeps no order, so none may count.
    if isinstance(value, list):
        return [_read(item) for item in value]
    if isinstance(value, float | Decimal):
        number = Decimal(repr(float(value)))
        if not number.is_finite() or (isinstance(value, Decimal) and number != value):
            raise ValueError("holds a number with too many digits to store exactly; write it as text")
        return number
    return value


def _stored(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _stored(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_stored(item) for item in value]
    return float(value) if isinstance(value, Decimal) else value


Exact = Annotated[Any, BeforeValidator(_read), PlainSerializer(_stored)]
