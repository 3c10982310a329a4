"""The traffic on the admin's home, drawn as SVG paths in a box of 100 by 100."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from django.utils import timezone
from django.utils.dateformat import format as date
from django.utils.http import urlencode
from django.utils.translation import gettext as _

from gateway.telemetry import counters, history
from gateway.telemetry.history import Figures, History
from registry.models import Connector

Values = Sequence[float | None]
QUANTILES = {"P50": 0.5, "P95": 0.95, "P99": 0.99}
TARGET = 0.99
NONE = "–"


@dataclass
class Chart:
    title: str
    figures: list[tuple[str, str]]  # Each line's name, and its value over the whole period.
    paths: list[str]
    scale: list[str]  # From the top down.
    hints: list[str]  # One for each step.
    bars: bool


def count(value: float | None) -> str:
    return f"{value or 0:,.0f}"


def percent(value: float | None) -> str:
    """Never rounded to none or to all."""
    if value is None:
        return NONE
    return f"{min(max(value * 100, 0.1), 99.9) if 0 < value < 1 else value * 100:.1f}".removesuffix(".0") + "%"


def duration(value: float | None) -> str:
    if value is None:
        return NONE
    return f"{value * 1000:.3g} ms" if value < 0.9995 else f"{value:.3g} s"


def traffic(connectors: Iterable[Connector], query: Mapping[str, Any]) -> dict[str, Any] | None:
    """What the template shows of these connectors. The query picks the period, and one of them to chart alone."""
    systems = {system: row for row in connectors for system in counters.systems_of(row)}
    if not systems:
        return None
    period = query["period"] if query.get("period") in counters.PERIODS else "1h"
    chosen = query["connector"] if query.get("connector") in systems else ""
    moments = history.starts(period)
    each, together = history.load(systems, moments)
    times = [
        date(timezone.localtime(datetime.fromtimestamp(moment, UTC)), "H:i" if period == "1h" else "D H:i")
        for moment in moments
    ]

    def link(**changes: str) -> str:
        wanted = {"period": period, "connector": chosen} | changes
        return f"?{urlencode({key: value for key, value in wanted.items() if value})}#traffic"

    names = {"1h": _("Last hour"), "24h": _("24 hours"), "7d": _("7 days")}
    shown = each[chosen] if chosen else together
    busiest = sorted(each, key=lambda system: -each[system].total.volume)
    return {
        "chosen": chosen,
        "all": link(connector=""),
        "periods": [(name, link(period=key), key == period) for key, name in names.items()],
        "times": [times[0], times[len(times) // 2], times[-1]],
        "charts": _charts(shown, times, moments.step) if shown.total else [],
        "rows": [_row(system, systems[system], each[system]) | {"link": link(connector=system)} for system in busiest],
    }


def _row(system: str, connector: Connector, past: History) -> dict[str, Any]:
    total, volumes = past.total, [step.volume for step in past.steps]
    return {
        "name": system,
        "spark": _bars(volumes, max(volumes)),
        "volume": count(total.volume),
        "success": percent(total.success),
        "failing": total.success is not None and total.success < TARGET,
        "more": [
            percent(total.retry_rate),
            *(duration(total.quantile(share)) for share in QUANTILES.values()),
            duration(connector.settings.timeout),
            duration(total.suggested_timeout),
        ],
    }


def _charts(past: History, times: list[str], step_seconds: int) -> list[Chart]:
    def chart(
        title: str,
        lines: Mapping[str, Callable[[Figures], float | None]],
        say: Callable[[float | None], str],
        least: float,
        *,
        from_top: bool = False,
    ) -> Chart:
        values = {name: [read(step) for step in past.steps] for name, read in lines.items()}
        known = [1 - value if from_top else value for line in values.values() for value in line if value is not None]
        reach, bars = _round_up(max([least, *known])), say is count
        low, high = (1 - reach, 1.0) if from_top else (0.0, reach)
        return Chart(
            title,
            [(name, say(read(past.total))) for name, read in lines.items()],
            [_bars(line, high) if bars else _line(line, low, high) for line in values.values()],
            [say(high), say((low + high) / 2), say(low)],
            [
                f"{time}: " + ", ".join(f"{name} {say(line[at])}".strip() for name, line in values.items())
                for at, time in enumerate(times)
            ],
            bars,
        )

    def quantile(share: float) -> Callable[[Figures], float | None]:
        return lambda step: step.quantile(share)

    volume = {60: _("Calls, by the minute"), 1800: _("Calls, by the half hour"), 14400: _("Calls, by four hours")}
    return [
        chart(volume[step_seconds], {"": lambda step: step.volume}, count, 2),
        chart(_("Success"), {"": lambda step: step.success}, percent, 0.02, from_top=True),
        chart(_("Retry rate"), {"": lambda step: step.retry_rate}, percent, 0.02),
        chart(_("Latency"), {name: quantile(share) for name, share in QUANTILES.items()}, duration, 0.01),
    ]


def _round_up(value: float) -> float:
    """To a number whose half is round too."""
    unit = 10.0 ** math.floor(math.log10(value))
    return next(unit * digit for digit in (1, 2, 4, 6, 8, 10) if unit * digit >= value * 0.999999)


def _bars(values: Values, high: float) -> str:
    width = 100 / len(values)
    return "".join(
        f"M{(at + 0.1) * width:.2f} 100v-{max(1, 100 * value / high):.1f}h{0.8 * width:.2f}V100z"
        for at, value in enumerate(values)
        if value
    )


def _line(values: Values, low: float, high: float) -> str:
    """It breaks where there were no calls. A lone value is a short dash."""
    width, parts = 100 / len(values), []
    for at, value in enumerate(values):
        if value is not None:
            x, y = (at + 0.5) * width, 100 * (high - value) / (high - low)
            joined = at and values[at - 1] is not None
            parts.append(f"L{x:.2f} {y:.1f}" if joined else f"M{x - width / 2:.2f} {y:.1f}H{x:.2f}")
    return "".join(parts)
