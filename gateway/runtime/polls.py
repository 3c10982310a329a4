"""Finds calls for those who poll. However many poll at once, they share a few queries."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from typing import Any
from uuid import UUID

from django.db import connection
from django.db.models import BinaryField, Case, OuterRef, QuerySet, Subquery, When
from django.db.models.functions import Coalesce, Length

from approvals.models import Approval
from gateway.domain.states import OPEN
from gateway.ledger.batching import Batcher
from gateway.models import Call
from registry.adapters.shares import LARGE_BYTES

WATCH_SECONDS = 0.05
WATCHED_EACH_SECOND = 10_000
LOOKUPS_EACH_SECOND = 800  # For each agent.
LOOKUPS_AT_ONCE = 40
SIZE = Coalesce(Length("request"), 0) + Coalesce(Length("outcome"), 0)

_ENDED = """
SELECT watched FROM unnest(%s::text::uuid[]) watched
WHERE NOT EXISTS (SELECT FROM gateway_call WHERE id = watched AND status = ANY (%s) OFFSET 0)
"""


def to_answer() -> QuerySet[Call]:
    """Calls with what an answer needs."""
    approval = Approval.objects.filter(pk=OuterRef("pk"))
    return Call.objects.annotate(
        waits_until=Subquery(approval.values("expires_at")), waits_as=Subquery(approval.values("kind"))
    ).defer("facts")


class Polls:
    def __init__(self, orm: Callable[..., Awaitable[Any]], is_stopping: Callable[[], bool]) -> None:
        self._orm, self._is_stopping = orm, is_stopping
        self._lookups: Batcher[UUID, Call | None] = Batcher(lambda ids: orm(_find, ids), most=32)
        self._waiting: dict[asyncio.Future[None], UUID] = {}
        self._watcher: asyncio.Task[None] | None = None
        self._next_turn: dict[int, float] = {}

    async def find(self, call_id: UUID, agent_id: int) -> Call | None:
        """Anyone's call, with its `size`. Where that is large, its request and outcome are left unread."""
        await self._wait_for_turn(agent_id)
        return await self._lookups.submit(call_id)

    async def _wait_for_turn(self, agent_id: int) -> None:
        """Spread an agent's burst of polls over time, or it would fill the event loop ahead of others' calls."""
        now = time.monotonic()
        turn = max(self._next_turn.get(agent_id, 0), now - LOOKUPS_AT_ONCE / LOOKUPS_EACH_SECOND)
        self._next_turn[agent_id] = turn + 1 / LOOKUPS_EACH_SECOND
        if turn > now:
            await asyncio.sleep(turn - now)

    async def wait(self, call_id: UUID, seconds: float) -> None:
        """Until the call has ended, the time is up or the process stops. Raises `Unavailable`."""
        ended: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._waiting[ended] = call_id
        if self._watcher is None or self._watcher.done():
            self._watcher = asyncio.create_task(self._watch())
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await ended
        finally:
            del self._waiting[ended]

    async def _watch(self) -> None:
        while self._waiting:
            await asyncio.sleep(max(WATCH_SECONDS, len(self._waiting) / WATCHED_EACH_SECOND))
            try:
                ended = await self._orm(_ended, set(self._waiting.values()))
            except Exception as failure:
                for future in self._waiting:
                    if not future.done():
                        future.set_exception(failure)
                continue
            for future, call_id in self._waiting.items():
                if (call_id in ended or self._is_stopping()) and not future.done():
                    future.set_result(None)


def _find(ids: list[UUID]) -> list[Call | None]:
    small = {
        f"small_{part}": Case(When(size__lte=LARGE_BYTES, then=part), output_field=BinaryField())
        for part in ("request", "outcome")
    }
    found = to_answer().defer("request", "outcome").annotate(size=SIZE, **small).in_bulk(set(ids))
    for call in found.values():
        call.request, call.outcome = vars(call)["small_request"], vars(call)["small_outcome"]
    return [found.get(call_id) for call_id in ids]


def _ended(ids: Collection[UUID]) -> set[UUID]:
    with connection.cursor() as cursor:
        cursor.execute(_ENDED, ["{" + ",".join(map(str, ids)) + "}", list(map(str, OPEN))])
        return {call_id for (call_id,) in cursor.fetchall()}
