"""What the pipeline reports. It is counted in memory, and added to the database every few seconds."""

import asyncio
import logging
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from django.conf import settings

from gateway.domain.answers import Answer
from gateway.domain.calls import Admitted, Finished, Request
from gateway.ledger.batching import Unavailable
from gateway.telemetry import counters
from registry.catalogue import LiveTool

if TYPE_CHECKING:
    from gateway.telemetry.spans import Spans

FLUSH_SECONDS = 5

logger = logging.getLogger(__name__)


class Recorder:
    def __init__(self, orm: Callable[..., Awaitable[object]]) -> None:
        self._orm = orm
        self._counts: defaultdict[tuple[str, str], float] = defaultdict(float)
        self._flushing = asyncio.Lock()
        self._spans: Spans | None = None

    def start(self) -> None:
        if settings.REACH_TRACING:
            from gateway.telemetry import spans

            self._spans = spans.Spans()

    async def stop(self) -> None:
        await self.flush()
        if self._spans:
            await self._spans.close()

    def answered(self, request: Request, tool: LiveTool | None, answer: Answer) -> None:
        """A door is about to answer an authenticated call, whatever became of it."""
        code = answer.error["code"] if answer.error else ""
        self._counts[tool.connector.key if tool else "", f"answers:{answer.status}:{code}"] += 1
        if self._spans:
            self._spans.answered(request, tool, answer.status, code)

    def executed(self, admitted: Admitted, finished: Finished, seconds: float) -> None:
        """A call has run, here or on a worker."""
        request, tool, outcome = finished.call.request, finished.call.tool, finished.outcome
        counts, system, code = self._counts, tool.connector.key, outcome.error["code"] if outcome.error else ""
        counts[system, "cached" if admitted.cached and not code else f"calls:{outcome.status}:{code}"] += 1
        if code:
            counters.log_failure(request.id, request.trace.id, tool.name, outcome.status, code)
        if finished.attempts and admitted.sends:
            counts[system, counters.BUCKETS[bisect_left(counters.BOUNDS, seconds)]] += 1
            counts[system, "seconds"] += seconds
            counts[system, counters.SLOWEST] = max(counts[system, counters.SLOWEST], seconds)
            if finished.attempts > 1:
                counts[system, "retried"] += 1
            if self._spans:
                self._spans.sent(finished, code, seconds)

    async def flush(self) -> None:
        """Counts wait out an outage. Those that may have been stored already are not sent again."""
        async with self._flushing:
            counts, self._counts = self._counts, defaultdict(float)
            try:
                if counts:
                    await self._orm(counters.add, counts)
            except Unavailable as failure:
                if not failure.uncertain:
                    for (system, series), value in counts.items():
                        self._counts[system, series] = counters.combine(series, self._counts[system, series], value)
            except Exception:
                logger.exception("Could not store the metrics.")
