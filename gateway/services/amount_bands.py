"""Masked amounts in coarse bands, for a what-if by someone who may not see them.

`of_call` is the only reader of an exact amount, and it returns only bands. Everything that a replay says is computed
from those, so no sequence of replays can tell two amounts of one band apart.
"""

import re
from collections.abc import Collection, Iterable, Iterator
from copy import deepcopy
from dataclasses import dataclass
from decimal import Decimal
from itertools import pairwise, product
from math import ceil, floor
from typing import Any

from audit.kinds import AMOUNT
from permissions.conditions import comparisons, syntax
from permissions.conditions.typecheck import TypeCheck
from registry import paths
from registry.adapters.base import JSON

# A band holds its upper edge, as "at most 500" and "more than 500" do. The first ones are wide, since a band of small
# whole numbers would hold only one.
EDGES = (10, *(first * 10**power for power in range(1, 12) for first in (2, 5, 10)))
_FAR = 10**15  # Stands for the open end of the outer bands.
_NUMERAL = re.compile(r"-?[0-9]{1,400}(\.[0-9]{1,400})?")
Place = tuple[str | int, ...]


@dataclass(frozen=True)
class Band:
    low: int
    high: int

    def holds(self, number: float | Decimal) -> bool:
        if self.high == 0:
            return number < 0
        return self.low < number <= self.high or number == self.low == 0

    def samples(self, limits: Iterable[float], *, whole: bool) -> list[Decimal]:
        """An amount for each way in which one of this band can compare with these limits."""
        points = sorted({self.low, self.high, *(limit for limit in limits if self.low < limit < self.high)})
        if whole:
            found = [near for point in points for near in (ceil(point) - 1, floor(point), floor(point) + 1)]
            return [Decimal(each) for each in sorted(set(found)) if self.holds(each)]
        between = [(one + other) / 2 for one, other in pairwise(points)]
        return [Decimal(repr(each)) for each in (*points, *between) if self.holds(each)]


BANDS = [Band(-_FAR, 0), *(Band(low, high) for low, high in pairwise((0, *EDGES, _FAR)))]


def of_call(masked: Any, original: Any, place: Place = ()) -> Iterator[tuple[Place, Band]]:
    """The band of each number that the record shows as an amount."""
    if isinstance(masked, dict) and isinstance(original, dict):
        for key in masked.keys() & original.keys():
            yield from of_call(masked[key], original[key], (*place, key))
    elif isinstance(masked, list) and isinstance(original, list):
        for index, (item, its_original) in enumerate(zip(masked, original, strict=False)):
            yield from of_call(item, its_original, (*place, index))
    elif masked == f"[{AMOUNT}]" and (type(original) in (int, Decimal) or _NUMERAL.fullmatch(str(original))):
        number = Decimal(original)
        yield place, next((band for band in BANDS if band.holds(number)), BANDS[-1])


def path_of(place: Place) -> str:
    return ".".join(step for step in place if isinstance(step, str))


def limits_in(source: str, amounts: Collection[str]) -> dict[str, set[float]] | None:
    """The numbers with which a condition compares each amount. None if it does more with one than that."""
    limits: dict[str, set[float]] = {path: set() for path in amounts}
    for test in comparisons.tests(syntax.parse(source)):
        found = comparisons.recognise(test)
        path = found.path.removeprefix("params.") if found else ""
        if found and found.steps[0] == "params" and path in amounts:
            if not all(type(value) in (int, float) for value in found.values):
                return None
            limits[path].update(found.values)
            continue
        for variable, *steps in TypeCheck(test, {}).reads:
            read = "".join(f"{step}." for step in steps)
            reads_an_amount = variable == "params" and any(f"{each}.".startswith(read) for each in amounts)
            if reads_an_amount and not found:
                return None
    return limits


def variants(params: JSON, bands: dict[Place, Band], limits: dict[str, set[float]], schema: JSON) -> Iterator[JSON]:
    """The parameters, once for each way in which their amounts can compare with the limits."""
    choices = []
    for place, band in bands.items():
        path = path_of(place)
        kinds = paths.types(paths.schemas(schema, path) or []) - {"null", "array"}
        samples: list[Any] = band.samples(limits[path], whole=kinds == {"integer"})
        if not any(band.low <= limit <= band.high for limit in limits[path]):
            samples = samples[-1:]
        if kinds == {"string"}:
            samples = [f"{each:f}" for each in samples]
        choices.append([int(each) if kinds == {"integer"} else each for each in samples])
    for amounts in product(*choices):
        variant = deepcopy(params)
        for (*above, last), amount in zip(bands, amounts, strict=True):
            holder: Any = variant
            for step in above:
                holder = holder[step]
            holder[last] = amount
        yield variant
