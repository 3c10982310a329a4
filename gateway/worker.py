"""Runs queued calls on an event loop inside the Celery worker, so that a slow call holds no thread and no message."""

import asyncio
import contextlib
import threading
import time
from collections import Counter
from collections.abc import Callable, Coroutine
from datetime import UTC, datetime
from functools import partial

import uvloop
from django.conf import settings

from gateway import pipeline
from gateway.calls.lookups import LookupFailed
from gateway.domain.answers import Outcome, Refusal
from gateway.domain.calls import Request, Resumed
from gateway.domain.states import Status
from gateway.ledger import transitions
from gateway.ledger.stored import Stored
from gateway.ledger.verdicts import SessionEnded
from gateway.limits import in_flight
from gateway.models import Call
from gateway.runtime.process import Gateway, attempt
from gateway.services import kill_switches
from permissions.live import Caller
from permissions.models import Session
from registry.adapters.shares import LARGE_BYTES, Claim

CALLS_PER_CONNECTOR = 50
LOOK_SECONDS = 1
WAIT_SECONDS = 0.5


class Dispatcher:
    def __init__(self, gateway: Gateway) -> None:
        self.gateway, self.wakeup = gateway, asyncio.Event()
        self.running: dict[asyncio.Task[None], str] = {}

    async def run(self) -> None:
        while not self.gateway.stopping:
            self.wakeup.clear()
            await attempt(self.dispatch, "Could not pick up queued calls.")
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self.wakeup.wait(), LOOK_SECONDS)
        if self.running:
            await asyncio.wait(self.running, timeout=settings.REACH_DRAIN_SECONDS)

    async def dispatch(self) -> None:
        for call, caller in await self.gateway.orm(_pick, Counter(self.running.values())):
            # If the database is lost meanwhile, the call is still queued, or its lease will run out.
            resume = attempt(partial(self._resume, call, caller), f"Could not run the call {call.id}.")
            task = asyncio.create_task(resume)
            self.running[task] = call.connector
            task.add_done_callback(self._done)

    async def _resume(self, call: Call, caller: Caller | None) -> None:
        with Claim(self.gateway.shares) as claim:
            if caller:
                in_flight.assign(claim, caller)
            ran = await _run(self.gateway, call, caller)
        if not ran:
            await asyncio.sleep(WAIT_SECONDS)  # It keeps its place, or the whole queue would be tried in turn.

    def _done(self, task: asyncio.Task[None]) -> None:
        del self.running[task]
        self.wakeup.set()


async def _run(gateway: Gateway, call: Call, caller: Caller | None) -> bool:
    """Run the call, or end it if it may not run any more. False where it must wait."""
    queued, stored = Call.objects.filter(pk=call.pk, status=Status.QUEUED), Stored.of(call)
    origin = Resumed(transitions.event_fields(call), stored.upstream_key, stored.preview, stored.answer)
    began = time.monotonic() - (datetime.now(UTC) - call.created_at).total_seconds()
    large = len(call.request or b"") > LARGE_BYTES
    try:
        if caller is None:
            raise SessionEnded
        if gateway.kept_results.seconds_to_wait(caller):
            return False
        # Its parameters were fixed when it was accepted, so what the session has read since cannot be in them.
        caller = caller.knowing(stored.labels)
        request = Request(caller, stored.request, stored.trace, origin, large, id=str(call.id), began=began)
        return await pipeline.resume(gateway, request, stored.terms, call)
    except LookupFailed:
        return False  # It stays queued, and is picked up again until it expires.
    except SessionEnded:
        why = "Its session was ended."
        await gateway.orm(kill_switches.cancel, queued, by="system", why=why)
    except Refusal as refusal:
        why = str(refusal)
        error = refusal.error | {"message": f"The call did not run. {why}", "retryable": False}
        outcome = Outcome(Status.REFUSED, error=error)
        await gateway.orm(transitions.end, queued, outcome, by="system", why=refusal.why or None)
    await gateway.orm(kill_switches.cut_short, call, why)
    return True


def _pick(busy: Counter[str]) -> list[tuple[Call, Caller | None]]:
    calls = transitions.pick(CALLS_PER_CONNECTOR, dict(busy))
    sessions = Session.objects.select_related("agent").in_bulk({call.session_id for call in calls})
    return [(call, session.as_caller() if (session := sessions.get(call.session_id)) else None) for call in calls]


class WorkerThread(threading.Thread):
    def __init__(self) -> None:
        super().__init__(name="calls", daemon=True)
        self._ready = threading.Event()

    def run(self) -> None:
        uvloop.run(self._serve())

    async def _serve(self) -> None:
        gateway = Gateway(threads=2)
        await gateway.start()
        self._loop, self._dispatcher = asyncio.get_running_loop(), Dispatcher(gateway)
        self._ready.set()
        await self._dispatcher.run()
        await gateway.stop()

    def wake(self) -> None:
        if self._ready.is_set():
            self._loop.call_soon_threadsafe(self._dispatcher.wakeup.set)

    def begin(self, chore: Callable[[Gateway], Coroutine[None, None, None]]) -> None:
        """Start work that needs the adapters, and do not wait for it."""
        if self._ready.wait(5):
            gateway = self._dispatcher.gateway
            self._loop.call_soon_threadsafe(lambda: gateway.in_background(attempt(partial(chore, gateway))))

    def stop(self) -> None:
        """Take no more calls, and give those in flight time to finish."""
        if self._ready.is_set():
            self._dispatcher.gateway.stopping = True
            self.wake()
            self.join()
