"""One process's own guards: its cap on calls in flight, and its cache of reads."""

import asyncio
import time
from collections import Counter, OrderedDict

from django.conf import settings

from audit import exactjson
from gateway.domain.answers import Refusal
from gateway.domain.job import Job
from registry.adapters.base import Result

WAIT_SECONDS = 1
CACHE_BYTES = 64_000_000


async def patiently(since: float) -> bool:
    """Pause before another try for a slot. False once the wait is over."""
    left = since + WAIT_SECONDS - time.monotonic()
    if left > 0:
        await asyncio.sleep(min(left, 0.05))
    return left > 0


class Slots:
    """One connector can have half of them, so that a system that hangs leaves room for the others."""

    def __init__(self) -> None:
        self.most: int = settings.REACH_MAX_CALLS_IN_FLIGHT
        self.taken: Counter[str] = Counter()
        self._total = 0

    async def take(self, job: Job) -> None:
        """Raises `Refusal`."""
        self.give_back(job)
        system, since = job.tool.connector.key, time.monotonic()
        while self._total >= self.most or self.taken[system] * 2 >= self.most:
            if self._total >= self.most or not await patiently(since):
                raise Refusal("unavailable", "The gateway has as many calls in flight as it may.", retry_after=1)
        job.slot = system
        self.taken[system] += 1
        self._total += 1

    def give_back(self, job: Job) -> None:
        if job.slot:
            self.taken[job.slot] -= 1
            self._total -= 1
            job.slot = ""


class ReadCache:
    """Results before shaping, in memory only. The oldest go first when it is full."""

    def __init__(self) -> None:
        self._entries: OrderedDict[object, tuple[float, bytes, tuple[str, ...]]] = OrderedDict()
        self._bytes = 0

    def get(self, job: Job) -> Result | None:
        if (key := _key(job)) and (entry := self._entries.get(key)):
            stored_at, value, notices = entry
            if (age := time.monotonic() - stored_at) < (job.tool.settings.cache or 0):
                return Result(exactjson.loads(value), (*notices, f"From the cache, {age:.0f} s old."))
        return None

    def put(self, job: Job, result: Result) -> None:
        if (key := _key(job)) and len(value := exactjson.dumps(result.value)) < CACHE_BYTES // 64:
            self._drop(key)
            self._entries[key] = time.monotonic(), value, result.notices
            self._bytes += _size(value)
            while self._bytes > CACHE_BYTES:
                self._drop(next(iter(self._entries)))

    def _drop(self, key: object) -> None:
        if entry := self._entries.pop(key, None):
            self._bytes -= _size(entry[1])


def _size(value: bytes) -> int:
    return len(value) + 600


def _key(job: Job) -> object:
    """The digest covers agent, user, tenant, environment, tool, parameters, context, destination, mode and version."""
    if not job.tool.settings.cache or job.tool.writes or job.lookup_for or job.background:
        return None
    return job.digest(), job.allowed.hide
