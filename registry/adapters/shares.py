"""Each agent's share of one process: of the large values in its memory, and of its threads.

A request runs inside a `Claim`, which the functions here find through the task's context. So an adapter takes part
by calling `compute` and `hold`, and knows nothing of agents. A small value touches no account.
"""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, contextmanager
from contextvars import ContextVar
from typing import Any, Self, TypeVar
from weakref import WeakValueDictionary

T = TypeVar("T")
Account = tuple[str, ...]  # Empty for the process, then an agent's name, then a person of that agent.

LARGE_BYTES = 32_000  # Past this, a value counts as bytes in flight, and work on it moves to a thread.
THREADS = 3
OVERDRAFTS = 2

_claim: ContextVar["Claim | None"] = ContextVar("claim", default=None)
_deadlines: ContextVar[tuple["deadline", ...]] = ContextVar("deadlines", default=())


class Turns:
    """A few places, taken in order of arrival. An agent never has all of them, and one of its people has one."""

    def __init__(self, places: int, per_agent: int) -> None:
        self._sizes = (places, per_agent, 1)
        self._queues: WeakValueDictionary[Account, asyncio.Semaphore] = WeakValueDictionary()

    @asynccontextmanager
    async def take(self, accounts: list[Account]) -> AsyncIterator[None]:
        async with AsyncExitStack() as taken:
            for account in accounts:
                queue = self._queues.setdefault(account, asyncio.Semaphore(self._sizes[len(account)]))
                await taken.enter_async_context(queue)
            yield


class Shares:
    """The process may hold `most_bytes`, an agent half of that, and one of its people a quarter.

    Replies that are partly read could fill a share and then wait for each other. So one request of an agent may
    overdraw: it leaves the accounts, and never waits again.
    """

    def __init__(self, most_bytes: int) -> None:
        self.most_bytes = most_bytes
        self.used: Counter[Account] = Counter()
        self.waiting: Counter[Account] = Counter()
        self.overdrawn: set[str] = set()
        self.freed = asyncio.Event()
        self.threads = Turns(THREADS, per_agent=THREADS - 1)

    def most(self, account: Account) -> int:
        return self.most_bytes >> len(account)


class Claim:
    """What one request holds. It is all given back on exit."""

    __slots__ = ("_held", "_open", "_overdrawn", "_shares", "_token", "agent", "person")

    def __init__(self, shares: Shares, agent: str = "", person: str = "") -> None:
        self._shares, self.agent, self.person = shares, agent, person
        self._held: dict[Account, int] = {}
        self._open, self._overdrawn = True, False

    def __enter__(self) -> Self:
        self._token = _claim.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        _claim.reset(self._token)
        self._open = False  # A task that it started may outlive it.
        if self._overdrawn:
            self._shares.overdrawn.remove(self.agent)
        if self.holds_large:
            self._give_back()

    @property
    def accounts(self) -> list[Account]:
        """The narrowest first."""
        if self.person:
            return [(self.agent, self.person), (self.agent,), ()]
        return [(self.agent,), ()]

    @property
    def holds_large(self) -> bool:
        return bool(self._held) or self._overdrawn

    @property
    def is_past_share(self) -> bool:
        """Whether its owner's earlier calls wait for room. Other owners' never count."""
        if self._overdrawn:  # Those calls wait for this request, so its next step or lookup must not wait for them.
            return False
        return bool(self._shares.waiting) and self.accounts[0] in self._shares.waiting

    async def reserve(self, size: int) -> None:
        """Wait for room for a value that can still be refused. The caller sets the deadline."""
        while not self._has_room(size):
            await self._shares.freed.wait()
        self._count(size)

    async def hold(self, size: int) -> None:
        """Wait for room for a value that must be taken. Those ahead all have deadlines, so this needs none."""
        shares = self._shares
        while self._open and not self._overdrawn:
            if self._has_room(size):
                self._count(size)
                return
            if self.agent not in shares.overdrawn and len(shares.overdrawn) < OVERDRAFTS:
                shares.overdrawn.add(self.agent)
                self._overdrawn = True
                self._give_back()
                return
            owner = Counter(self.accounts[:1])
            shares.waiting += owner
            try:
                with _clock_stopped():
                    await shares.freed.wait()
            finally:
                shares.waiting -= owner

    async def compute(self, work: Callable[..., T], *args: Any) -> T:
        # Threads share the GIL, so a second one would gain an agent nothing. Only its people get one each.
        accounts: list[Account] = [(self.agent, self.person), (self.agent,), ()]
        with _clock_stopped():
            async with self._shares.threads.take(accounts):
                return await asyncio.to_thread(work, *args)

    def _has_room(self, size: int) -> bool:
        """An empty account takes a value of any size, or one larger than a share could never pass."""
        used = self._shares.used
        if used[self.accounts[0]] + size <= self._shares.most_bytes // 128:
            return True  # However full others have made the process, a modest value does not queue behind theirs.
        return all(not used[each] or used[each] + size <= self._shares.most(each) for each in self.accounts)

    def _count(self, size: int) -> None:
        for account in self.accounts:
            self._held[account] = self._held.get(account, 0) + size
            self._shares.used[account] += size

    def _give_back(self) -> None:
        self._shares.used -= Counter(self._held)
        self._held = {}
        self._shares.freed.set()
        self._shares.freed.clear()


def current() -> Claim | None:
    return _claim.get()


def holds_large() -> bool:
    """Whether the request has taken in a large value, so that its answer may be large too."""
    claim = _claim.get()
    return claim is not None and claim.holds_large


async def hold(size: int) -> None:
    """Count so many more bytes as in flight until the request ends. It may wait for room."""
    if claim := _claim.get():
        await claim.hold(size)


async def compute(large: bool, work: Callable[..., T], *args: Any) -> T:
    """Do pure work: on the event loop if its value is small, and otherwise in a thread, when it is the agent's turn.

    A thread keeps the event loop free only if no single C call in the work holds the GIL for long.
    """
    if not large:
        # Calls that are ready together then take each step in a row, while its code is in the processor's caches.
        if not _deadlines.get():  # A system's clock would run meanwhile.
            await asyncio.sleep(0)
        return work(*args)
    if claim := _claim.get():
        return await claim.compute(work, *args)
    return await asyncio.to_thread(work, *args)


class deadline:
    """`asyncio.timeout_at` for the wait on a system. Time spent in `hold` and `compute` is ours, and does not count.

    Otherwise a write that had succeeded would end `unknown`, only because its reply had to wait.
    """

    __slots__ = ("_cancels", "_expired", "_stops", "_task", "_timer", "_token", "_when")

    def __init__(self, when: float) -> None:
        task = asyncio.current_task()
        assert task
        self._when, self._task, self._cancels = when, task, task.cancelling()
        self._expired, self._stops = False, 0

    def __enter__(self) -> None:
        self._timer = self._task.get_loop().call_at(self._when, self._expire)
        self._token = _deadlines.set((*_deadlines.get(), self))

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        _deadlines.reset(self._token)
        self._timer.cancel()
        self._stops += 1  # For good: a task that was started inside the block may outlive it.
        if self._expired and self._task.uncancel() <= self._cancels and kind is asyncio.CancelledError:
            raise TimeoutError

    @contextmanager
    def stopped(self) -> Iterator[None]:
        loop = self._task.get_loop()
        if not self._stops:
            self._timer.cancel()
            self._when -= loop.time()
        self._stops += 1
        try:
            yield
        finally:
            self._stops -= 1
            if not (self._stops or self._expired):
                self._when += loop.time()
                self._timer = loop.call_at(self._when, self._expire)

    def _expire(self) -> None:
        self._expired = True
        self._task.cancel()


@contextmanager
def _clock_stopped() -> Iterator[None]:
    with ExitStack() as stack:
        for each in _deadlines.get():
            stack.enter_context(each.stopped())
        yield
