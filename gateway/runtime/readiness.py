"""Whether a call could be recorded now."""

import asyncio
import os
import socket
from collections.abc import Sequence

from django.db import transaction

from audit import events
from gateway.ledger.batching import Batcher, Unavailable
from gateway.ledger.client import Ledger
from gateway.ledger.commands import Count, Meter
from gateway.runtime.database import OrmThreads

SECONDS = 3


def try_an_event() -> None:
    """Store an event and take it back, so that probes do not fill the log. It is large, to need new room on disk."""
    with transaction.atomic():
        events.record("probe", actor="system", filler=os.urandom(4000).hex())
        transaction.set_rollback(True)


class Readiness:
    """Anyone may ask, so those who ask together share one probe. It has its own thread, which no agent can occupy."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self._thread = ledger, OrmThreads(1)
        self._probes: Batcher[None, None] = Batcher(self._probe, most=1_000_000)

    def close(self) -> None:
        self._thread.close()

    async def check(self) -> None:
        """Raises `Unavailable`."""
        try:
            async with asyncio.timeout(SECONDS):
                await self._probes.submit(None)
        except TimeoutError:
            raise Unavailable from None

    async def _probe(self, askers: list[None]) -> Sequence[None]:
        # Only a commit that has written something waits for the disk and for synchronous standbys.
        meter = Meter(f"ready:{socket.gethostname()}/{os.getpid()}", most=1, seconds=0)
        try:
            await self._ledger.commit(Count(meters=[meter]))
        except Unavailable:  # Of a kind for which the batcher would try each asker alone.
            raise Unavailable from None
        if self._ledger.is_out_of_room:
            raise Unavailable
        await self._thread.run(try_an_event, [])
        return askers
