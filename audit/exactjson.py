"""JSON that keeps every number exact and has only one reading.

Numbers with a fraction or an exponent are `Decimal`, never `float`. Nothing here imports Django.
"""

import json
import re
from codecs import BOM_UTF8
from decimal import Decimal, InvalidOperation
from typing import Any, NoReturn

import msgspec

# Validators expand a number to all its digits, so `1e999999999` would stall them.
MAX_DIGITS = 400
_READ_AT_ONCE = 500_000  # The fast reader holds the GIL throughout: some milliseconds for so many bytes.

_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")


class BadJSON(ValueError):
    """The message names the cause and quotes no value."""


def parse(data: bytes, *, max_depth: int) -> Any:
    """Read JSON from outside. Refuses whatever a later stage could read differently, or not at all."""
    try:
        value = _STRICT.decode(data.removeprefix(BOM_UTF8).decode())
    except UnicodeDecodeError:
        raise BadJSON("The text is not UTF-8.") from None
    except json.JSONDecodeError as exc:
        raise BadJSON(f"The text is not valid JSON: {exc.msg} at line {exc.lineno}, column {exc.colno}.") from None
    except RecursionError:
        raise BadJSON(f"The JSON is nested more than {max_depth} levels deep.") from None
    # Only an escape can spell what cannot be stored, and each level takes a bracket.
    if b"\\u" in data or data.count(b"{") + data.count(b"[") > max_depth:
        check(value, max_depth=max_depth)
    return value


def check(value: Any, *, max_depth: int) -> None:
    """Refuse deep nesting, NUL characters and lone surrogates."""
    level, depth = [value], 0
    while level:
        below: list[Any] = []
        for item in level:
            if isinstance(item, str):
                if _UNSTORABLE.search(item):
                    raise BadJSON("A string holds a NUL character or a lone surrogate.")
            elif isinstance(item, dict | list):
                if depth == max_depth:
                    raise BadJSON(f"The JSON is nested more than {max_depth} levels deep.")
                below.extend(item)
                if isinstance(item, dict):
                    below.extend(item.values())
        level, depth = below, depth + 1


def number(text: str) -> Decimal:
    try:
        value = Decimal(text)
    except InvalidOperation:
        _too_long()
    if len(text) > MAX_DIGITS or abs(value.adjusted()) > MAX_DIGITS:
        _too_long()
    return value


def _integer(text: str) -> int:
    if len(text) > MAX_DIGITS:
        _too_long()
    return int(text)


def _too_long() -> NoReturn:
    raise BadJSON(f"A number has more than {MAX_DIGITS} digits.") from None


def _constant(name: str) -> NoReturn:
    raise BadJSON(f"{name} is not a JSON number.")


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) != len(pairs):
        raise BadJSON("An object has a duplicate key.")
    return found


def spell(value: Decimal) -> str:
    """A decimal as people write it: `0.00000001`, where `str` gives `1E-8`."""
    text = str(value)
    return format(value, "f") if "E-" in text and value.adjusted() >= -MAX_DIGITS else text


def _plainest(value: Decimal) -> msgspec.Raw:
    text = format(value, "f") if abs(value.adjusted()) <= MAX_DIGITS else str(value)
    return msgspec.Raw(text.rstrip("0").rstrip(".") if "." in text and "E" not in text else text)


_STRICT = json.JSONDecoder(parse_float=number, parse_int=_integer, parse_constant=_constant, object_pairs_hook=_object)

_AT_ONCE = msgspec.json.Decoder(float_hook=Decimal)
_SYNTAX_ONLY = msgspec.json.Decoder(msgspec.Raw)
# Another thread can get the GIL only while Python code runs, so these hooks are not the plain C functions.
_IN_STEPS = json.JSONDecoder(
    parse_float=lambda text: Decimal(text),
    parse_int=lambda text: int(text),
    object_hook=lambda found: found,
)


def loads(data: bytes | str) -> Any:
    """Read JSON that we wrote, or a system's reply. Raises `msgspec.DecodeError` or `RecursionError`."""
    if len(data) <= _READ_AT_ONCE:
        return _AT_ONCE.decode(data)
    _SYNTAX_ONLY.decode(data)  # The standard library would take NaN and lone surrogates.
    try:
        return _IN_STEPS.decode(data if isinstance(data, str) else data.decode())
    except ValueError as exc:  # An integer of thousands of digits, or bytes that are not UTF-8.
        raise msgspec.DecodeError(type(exc).__name__) from None


dumps = msgspec.json.Encoder(decimal_format=lambda value: msgspec.Raw(spell(value))).encode

canonical = msgspec.json.Encoder(decimal_format=_plainest, order="sorted").encode
"""The same bytes for equal values, whatever their key order or trailing zeros. For digests."""


def as_text(value: Any) -> str:
    """A string as it is, and any other value as JSON."""
    return value if isinstance(value, str) else dumps(value).decode()
