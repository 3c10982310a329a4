"""Durations, sizes and rates, as people write them."""

import re
from functools import lru_cache
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer

UNITS = {"d": 86400, "h": 3600, "min": 60, "m": 60, "s": 1, "ms": 0.001}
SIZE_UNITS = {"MB": 1_000_000, "KB": 1_000, "B": 1}


def seconds(value: object) -> float:
    found = re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?(ms|s|min|m|h|d)?", str(value).strip())
    if not found:
        raise ValueError("expected a duration such as 500ms, 5s, 10min, 2h or 7d")
    return float(found[1]) * UNITS[found[2] or "s"]


def spell_duration(value: float) -> str:
    unit = next((unit for unit, size in UNITS.items() if value % size == 0), "ms")
    return f"{value / UNITS[unit]:.0f}{unit}"


def between(low: str, high: str) -> AfterValidator:
    def check(value: float) -> float:
        if not seconds(low) <= value <= seconds(high):
            raise ValueError(f"expected a duration from {low} to {high}")
        return value

    return AfterValidator(check)


def size_in_bytes(value: object) -> int:
    """The size of a result budget. The smallest leaves room for some of the result beside the rest of an answer."""
    found = re.fullmatch(r"(\d{1,9}(?:\.\d{1,6})?) ?(B|KB|MB)?", str(value).strip().upper())
    size = round(float(found[1]) * SIZE_UNITS[found[2] or "B"]) if found else 0
    if not 2_000 <= size <= 100_000_000:
        raise ValueError("expected a size from 2KB to 100MB, such as 50KB")
    return size


def spell_size(value: int) -> str:
    unit = next(unit for unit, size in SIZE_UNITS.items() if value % size == 0)
    return f"{value // SIZE_UNITS[unit]}{unit}"


@lru_cache(maxsize=1024)
def rate_of(text: str) -> tuple[int, float]:
    """So many in so many seconds."""
    found = re.fullmatch(r"([1-9]\d{0,8}) ?/ ?(\d{0,4})(s|min|m|h|d)", text)
    if not found or not int(found[2] or 1):
        raise ValueError("expected a rate such as 100/s, 50/min or 1000/12h")
    return int(found[1]), int(found[2] or 1) * UNITS[found[3]]


Rate = Annotated[str, Field(coerce_numbers_to_str=True), AfterValidator(lambda text: rate_of(text) and text)]
Duration = Annotated[float, BeforeValidator(seconds), PlainSerializer(spell_duration)]
Timeout = Annotated[Duration, between("1ms", "1h")]
Size = Annotated[int, BeforeValidator(size_in_bytes), PlainSerializer(spell_size)]
