"""The Prometheus metrics. All come from the database, so every node gives the same figures for the whole gateway."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from datetime import datetime
from itertools import accumulate

from django.db.models import Count, Min, Q
from django.db.models.functions import Now
from django.utils import timezone
from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric

from approvals import notifications
from approvals.models import Approval, Delivery, Message, State
from audit.models import Event, Pending
from gateway.domain.states import Status
from gateway.ledger.transitions import START_WITHIN
from gateway.models import Call, Circuit
from gateway.telemetry import counters
from gateway.telemetry.models import Tally
from registry.models import Connector, Tool
from registry.settings import PRODUCTION

SYSTEM = ["connector", "environment"]
# Prometheus sees no increase in a series that is born at 1, so those that alerts watch begin at 0.
FROM_ZERO = (*counters.WORKED, *counters.FAULTS, "calls:expired:expired", "answers:refused:unavailable")


def render() -> bytes:
    return generate_latest(_Snapshot())


def _labels(system: str) -> list[str]:
    connector, _, environment = system.partition("@")
    return [connector, environment or (PRODUCTION if connector else "")]


def _age(since: datetime | None) -> float:
    return max(0, (timezone.now() - since).total_seconds()) if since else 0


class _Snapshot:
    def __init__(self) -> None:
        self.systems = {system: row for row in Connector.objects.all() for system in counters.systems_of(row)}

    def collect(self) -> Iterator[Metric]:
        yield from self._counters()
        yield from self._protections()
        yield from self._ledger()
        yield from _backlogs()

    def _counters(self) -> Iterator[Metric]:
        totals = {system: defaultdict(float, dict.fromkeys(FROM_ZERO, 0.0)) for system in self.systems}
        totals[""] = defaultdict(float)
        for row in Tally.objects.filter(step=0, system__in=totals):
            totals[row.system][row.series] = row.value

        ending = [*SYSTEM, "status", "code"]
        by_ending = {
            "answers": CounterMetricFamily("reach_answers", "What agents were told when they called.", labels=ending),
            "calls": CounterMetricFamily("reach_calls", "How accepted calls ended.", labels=ending),
        }
        retried = CounterMetricFamily("reach_retried_calls", "Calls that were tried more than once.", labels=SYSTEM)
        cached = CounterMetricFamily("reach_cache_hits", "Reads answered from the cache.", labels=SYSTEM)
        took = HistogramMetricFamily("reach_upstream_seconds", "Time at the system, with retries.", labels=SYSTEM)
        bounds = [bucket.partition(":")[2] for bucket in counters.BUCKETS]
        for system, counts in totals.items():
            labels = _labels(system)
            for series, value in sorted(counts.items()):
                kind, *more = series.split(":")
                if kind in by_ending:
                    by_ending[kind].add_metric(labels + more, value)
            if system:
                retried.add_metric(labels, counts["retried"])
                cached.add_metric(labels, counts["cached"])
                below = accumulate(counts[bucket] for bucket in counters.BUCKETS)
                took.add_metric(labels, list(zip(bounds, below, strict=True)), counts["seconds"])
        yield from (*by_ending.values(), retried, cached, took)

    def _gauge(self, name: str, about: str, values: Mapping[str, float], otherwise: float | None = 0) -> Metric:
        gauge = GaugeMetricFamily(name, about, labels=SYSTEM)
        for system in self.systems:
            if (value := values.get(system, otherwise)) is not None:
                gauge.add_metric(_labels(system), value)
        return gauge

    def _protections(self) -> Iterator[Metric]:
        # Nothing is sent to a connector that is off or in shadow mode, so its last state would stand for ever.
        live = [system for system, row in self.systems.items() if row.enabled and row.settings.mode == "live"]
        circuits, now = list(Circuit.objects.filter(system__in=live)), timezone.now()
        breakers = {row.system: 2 if row.open_until > now else 1 for row in circuits if row.open_until}
        yield self._gauge("reach_breaker_state", "0 closed, 1 waiting for probes, 2 open.", breakers)
        degraded = {row.system: row.degraded for row in circuits}
        yield self._gauge("reach_degraded", "1 while the system fails its health check.", degraded)
        caps = {system: cap for system, row in self.systems.items() if (cap := row.settings.limits.concurrency)}
        yield self._gauge("reach_concurrency_limit", "The cap on calls in flight, where one is set.", caps, None)
        drifted = GaugeMetricFamily("reach_drifted_tools", "Tools that no longer match.", labels=["connector"])
        counts = Counter(Tool.objects.filter(removed=False).exclude(drift="").values_list("connector", flat=True))
        for connector in set(self.systems.values()):
            drifted.add_metric([connector.name], counts[connector.pk])
        yield drifted

    def _ledger(self) -> Iterator[Metric]:
        def count(condition: Q) -> dict[str, int]:
            return dict(Call.objects.filter(condition).values_list("system").annotate(Count("id")))

        running = count(Q(status=Status.RUNNING, lease_until__gt=Now()))
        yield self._gauge("reach_calls_in_flight", "Calls that are running now.", running)
        yield self._gauge("reach_queued_calls", "Calls that wait for a worker.", count(Q(status=Status.QUEUED)))
        yield self._gauge("reach_dead_letters", "Failed or unknown calls that wait for a person.", count(Q(dead=True)))
        # A held call joins the queue when it is approved, which is a fixed time before it must start.
        first = Call.objects.filter(status=Status.QUEUED).values_list("system").annotate(Min("start_by"))
        ages = {system: _age(start_by - START_WITHIN) for system, start_by in first}
        yield self._gauge("reach_queue_age_seconds", "How long the oldest queued call has waited.", ages)


def _backlogs() -> Iterator[Metric]:
    approvals = Approval.objects.filter(state=State.OPEN).count()
    yield GaugeMetricFamily("reach_open_approvals", "Approvals that wait for a decision.", approvals)
    yield GaugeMetricFamily("reach_unsealed_events", "Events that wait for the sealer.", Pending.objects.count())
    oldest = Event.objects.filter(pk__in=Pending.objects.order_by("pk").values("pk")[:1]).aggregate(at=Min("at"))["at"]
    yield GaugeMetricFamily("reach_unsealed_age_seconds", "How long the oldest of them has waited.", _age(oldest))
    outbox = GaugeMetricFamily("reach_outbox_messages", "Notifications and callbacks not delivered.", labels=["state"])
    for state in (Delivery.PENDING, Delivery.DEAD):
        outbox.add_metric([state.value], Message.objects.filter(state=state).count())
    yield outbox
    failed = GaugeMetricFamily("reach_failed_alerts", "Alerts that have not arrived.", labels=["channel"])
    failures = notifications.failures()
    for channel in (notifications.Email.name, notifications.Chat.name):
        failed.add_metric([channel], sum(failure.count for failure in failures if failure.channel == channel))
    yield failed
