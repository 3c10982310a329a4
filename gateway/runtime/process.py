"""What one process shares between its calls: the policy snapshot, the ledger, the adapters and known sessions."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from functools import partial
from typing import Any, ParamSpec, TypeVar

from django.conf import settings

from audit import events
from gateway.domain import answers
from gateway.domain.answers import Mark
from gateway.ledger.batching import Batcher, Unavailable
from gateway.ledger.client import Ledger
from gateway.ledger.commands import LEASE_SECONDS, Count, Verify, VerifyPolicy, spell_labels
from gateway.ledger.verdicts import LabelsChanged, Ok, Stale
from gateway.limits import rates
from gateway.limits.cache import ReadCache
from gateway.limits.in_flight import Slots
from gateway.limits.kept_results import KeptResults
from gateway.runtime.adapter_pool import AdapterPool
from gateway.runtime.database import OrmThreads
from gateway.runtime.known_labels import KnownLabels
from gateway.runtime.polls import Polls
from gateway.runtime.readiness import Readiness
from gateway.telemetry.recorder import FLUSH_SECONDS, Recorder
from permissions import snapshot
from permissions.claims import no_later_than_jwt
from permissions.live import Caller, Policy
from permissions.models import Session
from permissions.user_tokens import Verifier
from registry import secrets
from registry.adapters import shares
from registry.catalogue import Catalogue

P = ParamSpec("P")
T = TypeVar("T")
KnownSession = tuple[Caller, float]

MAX_KNOWN_SESSIONS = 50_000

logger = logging.getLogger(__name__)


class Gateway:
    """Build it inside the event loop that will use it."""

    def __init__(self, threads: int = 3) -> None:
        self.ledger, self.adapters = Ledger(), AdapterPool()
        self.policy = Policy(-1, {}, Catalogue({}, {}, {}, {}))
        self.slots, self.cache, self.verifier = Slots(), ReadCache(), Verifier()
        self.labels, self.kept_results = KnownLabels(), KeptResults()
        self.shares = shares.Shares(settings.REACH_MAX_BYTES_IN_FLIGHT)
        self.readiness = Readiness(self.ledger)
        self.polls = Polls(self._orm_for_all, lambda: self.stopping)
        self.telemetry = Recorder(self._orm_for_all)
        self.stopping = False
        self.strangers = 0  # Requests with no valid credentials. A flood of them is counted, not stored.
        self._floods: Counter[str] = Counter()
        self._threads = OrmThreads(threads)
        self._chores: set[asyncio.Task[None]] = set()
        self._unfinished: set[asyncio.Task[Any]] = set()
        self._sessions: dict[str, KnownSession] = {}
        self._lookups: Batcher[str, KnownSession | None] = Batcher(lambda ids: self._orm_for_all(_find_sessions, ids))
        self._reloads: Batcher[Policy, None] = Batcher(self._reload, most=1_000_000)

    async def start(self) -> None:
        await self.ledger.open()
        self.telemetry.start()
        self.in_background(_every(FLUSH_SECONDS, lambda: asyncio.shield(self.telemetry.flush())))
        self.in_background(_every(LEASE_SECONDS / 5, self.ledger.renew_leases))
        self.in_background(_every(60, self._record_floods))

    def in_background(self, chore: Coroutine[None, None, None]) -> None:
        task = asyncio.create_task(chore)
        self._chores.add(task)
        task.add_done_callback(self._chores.discard)

    def to_the_end(self, work: Coroutine[None, None, T]) -> asyncio.Task[T]:
        """Start work that `stop` waits for, and does not cancel."""
        task = asyncio.create_task(work)
        self._unfinished.add(task)
        task.add_done_callback(self._unfinished.discard)
        return task

    async def stop(self) -> None:
        await asyncio.gather(*self._unfinished, return_exceptions=True)
        for chore in self._chores:
            chore.cancel()
        await attempt(self._record_floods)
        await self.telemetry.stop()
        await self.adapters.close()
        await self.ledger.close()
        self.readiness.close()
        self._threads.close()

    async def orm(self, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Run ORM code on a thread, when it is the turn of the request's agent. Raises `Unavailable`."""
        claim = shares.current()
        return await self._threads.run(partial(function, *args, **kwargs), claim.accounts if claim else [])

    async def _orm_for_all(self, function: Callable[..., T], *args: Any) -> T:
        """For work that many requests share. It must not wait for the turn of whichever came first."""
        return await self._threads.run(partial(function, *args), [])

    async def authenticate(self, token: str) -> Caller:
        """Whose token this is. Whether the session is still live is for the ledger to say, with each answer."""
        digest = secrets.hash_of(token)
        known = self._sessions.get(digest)
        if known is None and token and (known := await self._lookups.submit(digest)):
            if len(self._sessions) >= MAX_KNOWN_SESSIONS:
                self._sessions.clear()
            self._sessions[digest] = known
        if known is None or known[1] <= time.time():
            self.strangers += 1
            raise answers.unauthenticated()
        return known[0]

    def forget(self, caller: Caller) -> None:
        self._sessions = {digest: known for digest, known in self._sessions.items() if known[0].id != caller.id}

    async def on_current_policy(self, attempt: Callable[[Policy], Awaitable[T]]) -> T:
        """Run `attempt` on the snapshot, and again whenever the ledger finds it or the labels stale."""
        for _ in range(20):
            policy = self.policy
            try:
                return await attempt(policy)
            except Stale:
                await self._reloads.submit(policy)
            except LabelsChanged as changed:
                self.labels.correct(changed.memory, changed.labels)
        raise Unavailable

    async def verify(self, policy: Policy, caller: Caller | None) -> None:
        """Raise unless the policy is current and the session live."""
        if caller:
            await self.ledger.commit(Verify(epoch=policy.epoch, session=caller.id))
        else:
            await self.ledger.commit(VerifyPolicy(epoch=policy.epoch))

    async def record(
        self,
        policy: Policy,
        caller: Caller,
        labels: frozenset[str] | None,
        marks: Sequence[Mark],
        event: events.Row | None = None,
    ) -> None:
        """The commit before the answer to a request that sent nothing.

        It verifies the policy, the session and its `labels`, and stores the marks and the event. A flood of events is
        refused, and counted.
        """
        log = rates.of_log(caller, event, sent=False) if event else []
        command = Verify(
            epoch=policy.epoch,
            session=caller.id,
            memory=caller.memory,
            labels=spell_labels(labels),
            marks=marks or None,
            event=event,
            meters=rates.of_refusals(caller) + log if event else [],
            locks=[rates.agent_lock(caller.agent_id), *(meter.key for meter in log)] if event else [],
        )
        verdict = await self.ledger.commit(command)
        if not isinstance(verdict, Ok):
            self._floods[caller.agent] += 1
            raise rates.refusal(verdict)
        self.labels.add(caller.memory, marks)

    async def current_policy(self, caller: Caller | None) -> Policy:
        async def verified(policy: Policy) -> Policy:
            await self.verify(policy, caller)
            return policy

        return await self.on_current_policy(verified)

    async def _reload(self, stale: list[Policy]) -> list[None]:
        if any(policy is self.policy for policy in stale):
            self.policy = await self._orm_for_all(snapshot.load, self.policy)
            self.adapters.keep_only(self.policy.catalogue)
        return [None] * len(stale)

    async def _record_floods(self) -> None:
        if count := self.strangers:
            await self.ledger.commit(Count(event=events.build("request.unauthenticated", actor="system", count=count)))
            self.strangers -= count
        for agent, count in (+self._floods).items():
            event = events.build("request.flood", actor=f"agent:{agent}", agent=agent, count=count)
            await self.ledger.commit(Count(event=event))
            self._floods[agent] -= count


def _find_sessions(digests: list[str]) -> list[KnownSession | None]:
    rows = Session.objects.filter(token_hash__in=digests, ended_at=None).select_related("agent")
    found = {row.token_hash: _known(row) for row in rows}
    return [found.get(digest) for digest in digests]


def _known(session: Session) -> KnownSession:
    caller, end = session.as_caller(), session.expires_at
    if not session.chain:  # A signed-in session outlasts each token, and version 0.1.0 ignored the JWT's expiry.
        end = no_later_than_jwt(end, caller.claims)
    return caller, end.timestamp()


async def _every(seconds: float, chore: Callable[[], Awaitable[None]]) -> None:
    while True:
        await asyncio.sleep(seconds)
        await attempt(chore)


async def attempt(chore: Callable[[], Awaitable[None]], failure: str = "A background chore failed.") -> None:
    try:
        await chore()
    except Unavailable:
        pass
    except Exception:
        logger.exception(failure)
