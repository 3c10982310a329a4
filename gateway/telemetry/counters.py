"""Counts in PostgreSQL, where they add up across processes and nodes, and outlive both.

A series is a kind and its labels, joined by colons:

    answers:<status>:<code>    what agents were told
    calls:<status>:<code>      how accepted calls ended
    took:<bound>               calls sent that took at most this long, and longer than the bound before
    seconds, retried, cached
    slowest                    the seconds of the slowest call sent: a maximum, where all the others are sums
"""

import logging
import time
from collections import Counter
from collections.abc import Mapping

from django.db import connection
from django.db.models import Q

from audit import bookmarks
from gateway.domain.states import Status
from gateway.telemetry.models import Tally
from registry.models import Connector
from registry.settings import PRODUCTION

Counts = Mapping[tuple[str, str], float]  # By system and series.

BOUNDS = (0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.15, 0.25, 0.35, 0.5, 0.75, 1, 1.5, 2, 3, 5, 7.5, 10, 15, 30, 60, 300)
BUCKETS = (*(f"took:{bound:g}" for bound in BOUNDS), "took:+Inf")
SLOWEST = "slowest"
# A system that says no to a request is working, so that is no fault.
FAULTS = ("calls:failed:upstream_error", "calls:failed:timeout", "calls:unknown:outcome_unknown")
WORKED = ("calls:succeeded:", "calls:failed:upstream_rejected")
# The charts' periods: the seconds in a step, and the number of steps.
PERIODS = {"1h": (60, 60), "24h": (1800, 48), "7d": (14400, 42)}
BOOKMARK = "endings"

# Rows are written in key order, so that two processes cannot deadlock.
ADD = f"""
INSERT INTO gateway_tally AS t (step, start, system, series, value)
SELECT step, coalesce(floor(extract(epoch FROM now()))::bigint / nullif(step, 0) * step, 0), system, series, value
FROM unnest(%s::int[]) step, unnest(%s::text[], %s::text[], %s::float[]) AS counted(system, series, value)
ORDER BY 1, 2, 3, 4
ON CONFLICT (step, start, system, series) DO UPDATE SET value = CASE t.series
    WHEN '{SLOWEST}' THEN greatest(t.value, excluded.value)
    ELSE t.value + excluded.value
END
"""

logger = logging.getLogger(__name__)


def combine(series: str, first: float, second: float) -> float:
    return max(first, second) if series == SLOWEST else first + second


def add(counts: Counts) -> None:
    steps = [0, *(step for step, _ in PERIODS.values())]
    systems, series = zip(*counts, strict=True)
    with connection.cursor() as cursor:
        cursor.execute(ADD, [steps, list(systems), list(series), list(map(float, counts.values()))])


def system_of(connector: str, environment: str) -> str:
    return connector if environment == PRODUCTION else f"{connector}@{environment}"


def systems_of(connector: Connector) -> list[str]:
    return [system_of(connector.name, name) for name in (PRODUCTION, *connector.settings.environments)]


def log_failure(call_id: object, trace_id: str, tool: str, status: str, code: str) -> None:
    """The error's message stays out, since a system may quote what it was sent."""
    level = logging.INFO if code == "upstream_rejected" else logging.WARNING
    fields = {"call_id": str(call_id), "trace_id": trace_id, "tool": tool, "status": status, "code": code}
    logger.log(level, "Call %s to %s: %s (%s). Trace %s.", call_id, tool, status, code, trace_id, extra=fields)


def count_endings() -> None:
    """Count the calls that a person, a deadline or a lost lease has ended: once each, by the audit log's sequence."""
    elsewhere = Q(actor="system") | Q(status__in=[Status.REJECTED, Status.EXPIRED, Status.CANCELLED])
    counts: Counter[tuple[str, str]] = Counter()
    with bookmarks.next_events(BOOKMARK) as events:
        for event in events.filter(elsewhere, type__in=["call.finished", "call.refused"]).iterator():
            code = event.details["error"]["code"]
            system = system_of(event.connector, event.details.get("environment", PRODUCTION))
            counts[system, f"calls:{event.status}:{code}"] += 1
            if event.status in (Status.FAILED, Status.UNKNOWN):
                log_failure(event.call_id, event.trace_id, event.tool, event.status, code)
        if counts:
            add(counts)


def prune() -> None:
    for step, steps in PERIODS.values():
        Tally.objects.filter(step=step, start__lt=time.time() - step * steps).delete()
