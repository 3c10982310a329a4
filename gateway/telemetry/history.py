"""The counters of a period, as the figures that people read."""

import time
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field

from gateway.telemetry.counters import BOUNDS, BUCKETS, FAULTS, PERIODS, SLOWEST, WORKED, combine
from gateway.telemetry.models import Tally


class Figures(defaultdict[str, float]):
    """Counts by series. A figure is None where no call gives it a meaning."""

    def __init__(self) -> None:
        super().__init__(float)

    def _sum(self, series: Collection[str]) -> float:
        return sum(self.get(name, 0) for name in series)

    @property
    def volume(self) -> float:
        """Every call that an agent made, refused and cached ones too."""
        return self._sum([name for name in self if name.startswith("answers:")])

    @property
    def success(self) -> float | None:
        worked, faults = self._sum(WORKED), self._sum(FAULTS)
        return worked / (worked + faults) if worked + faults else None

    @property
    def retry_rate(self) -> float | None:
        sent = self._sum(BUCKETS)
        return self["retried"] / sent if sent else None

    def quantile(self, share: float) -> float | None:
        """Interpolated within a bucket, as Prometheus does, but the slowest call's bucket ends at that call."""
        rank = share * self._sum(BUCKETS)
        if not rank:
            return None
        for bucket, low, high in zip(BUCKETS, (0, *BOUNDS), BOUNDS, strict=False):
            count = self.get(bucket, 0)
            if rank <= count:
                if low < self.get(SLOWEST, 0) < high:
                    high = self[SLOWEST]
                return low + (high - low) * rank / count
            rank -= count
        return BOUNDS[-1]

    @property
    def suggested_timeout(self) -> float | None:
        slow = self.quantile(0.99)
        return 1.5 * slow if slow else None


@dataclass
class History:
    steps: list[Figures]
    total: Figures = field(default_factory=Figures)


def starts(period: str) -> range:
    """When each step of the period began. The last is still under way."""
    step, steps = PERIODS[period]
    last = int(time.time()) // step * step
    return range(last - step * (steps - 1), last + 1, step)


def load(systems: Collection[str], moments: range) -> tuple[dict[str, History], History]:
    """The history of each system, and of all of them together."""
    each = {system: History([Figures() for _ in moments]) for system in systems}
    together = History([Figures() for _ in moments])
    rows = Tally.objects.filter(step=moments.step, start__range=(moments[0], moments[-1]), system__in=systems)
    for start, system, series, value in rows.values_list("start", "system", "series", "value"):
        for history in (each[system], together):
            for figures in (history.steps[moments.index(start)], history.total):
                figures[series] = combine(series, figures[series], value)
    return each, together
