"""What the pipeline reports. It is counted in memory, and added to the database every few seconds."""

import asyncio
import logging
from bisect import bisect_left
from collections import defaultdict
from typing import TYPE_CHECKING

from django.conf import settings

from gateway.domain.job import Job
from gateway.domain.states import Status
from gateway.ledger.batching import Unavailable
from gateway.telemetry import counters
from registry.adapters.base import JSON

if TYPE_CHECKING:
    from gateway.runtime.process import Gateway
    from gateway.telemetry.spans import Spans

FLUSH_SECONDS = 5

logger = logging.getLogger(__name__)


class Recorder:
    def __init__(self, gateway: "Gateway") -> None:
        self._gateway = gateway
        self._counts: defaultdict[tuple[str, str], float] = defaultdict(float)
        self._flushing = asyncio.Lock()
        self._spans: Spans | None = None

    def start(self) -> None:
        self._gateway.in_background(self._keep_flushing())
        if settings.REACH_TRACING:
            from gateway.telemetry import spans

            self._spans = spans.Spans()

    async def stop(self) -> None:
        await self.flush()
        if self._spans:
            await self._spans.close()

    def answered(self, job: Job, status: Status, error: JSON | None) -> None:
        """A door is about to answer an authenticated call, whatever became of it."""
        code = error["code"] if error else ""
        self._counts[job.found.connector.key if job.found else "", f"answers:{status}:{code}"] += 1
        if self._spans:
            self._spans.answered(job, status, code)

    def executed(self, job: Job, status: Status, error: JSON | None, attempts: int, seconds: float) -> None:
        """A call has run, here or on a worker."""
        counts, system, code = self._counts, job.tool.connector.key, error["code"] if error else ""
        counts[system, "cached" if job.cached and not error else f"calls:{status}:{code}"] += 1
        if error:
            counters.log_failure(job.id, job.trace.id, job.tool.name, status, code)
        if attempts and job.sends:
            counts[system, counters.BUCKETS[bisect_left(counters.BOUNDS, seconds)]] += 1
            counts[system, "seconds"] += seconds
            if attempts > 1:
                counts[system, "retried"] += 1
            if self._spans:
                self._spans.sent(job, status, code, attempts, seconds)

    async def flush(self) -> None:
        """Counts wait out an outage. Those that may have been stored already are not sent again."""
        async with self._flushing:
            counts, self._counts = self._counts, defaultdict(float)
            try:
                if counts:
                    await self._gateway.orm(counters.add, counts)
            except Unavailable as failure:
                if not failure.uncertain:
                    for key, value in counts.items():
                        self._counts[key] += value
            except Exception:
                logger.exception("Could not store the metrics.")

    async def _keep_flushing(self) -> None:
        while True:
            await asyncio.sleep(FLUSH_SECONDS)
            await asyncio.shield(self.flush())  # A stop cancels this loop, and must not lose the counts on their way.
