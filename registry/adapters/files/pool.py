"""A connector's own threads and connections, so that a store that hangs holds up nobody else."""

import asyncio
import importlib
import ssl
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import TypeVar

from registry.adapters.base import Business, Fault, Limits, NotDelivered, OutcomeUnknown, Permanent
from registry.adapters.files.config import FilesConfig, parse
from registry.adapters.files.stores.base import Commit, Store

T = TypeVar("T")

PATIENCE = 1.0
_LATE = "The store did not answer in time."


def store_class(config: FilesConfig) -> type[Store]:
    """Raises `Permanent` where the store's driver is not installed."""
    kind = parse(config.root).kind.replace("ftps", "ftp")
    try:
        module = importlib.import_module(f"registry.adapters.files.stores.{kind}")
    except ModuleNotFoundError as missing:
        raise Permanent(f"This root needs {missing.name}: pip install 'django-agent-reach[{kind}]'") from None
    found: type[Store] = getattr(module, f"{kind.title()}Store")
    return found


class _Attempt:
    """Either the thread commits or the caller gives up, whichever is first. So a late thread changes nothing."""

    def __init__(self, seconds: float) -> None:
        self.deadline = time.monotonic() + seconds
        self._lock = threading.Lock()
        self._committed = self._given_up = False
        self._store: Store | None = None

    @contextmanager
    def using(self, store: Store) -> Iterator[None]:
        with self._lock:
            store.deadline, self._store = 0 if self._given_up else self.deadline, store
        try:
            store.left()
            yield
        finally:
            with self._lock:
                self._store = None

    def commit(self) -> None:
        with self._lock:
            if self._given_up:
                raise TimeoutError
            self._committed = True

    def give_up(self) -> None:
        with self._lock:
            self._given_up = True
            if self._store:
                self._store.interrupt()

    def lost(self, *, timed_out: bool) -> Fault:
        kind = OutcomeUnknown if self._committed else NotDelivered
        return kind(_LATE if timed_out else "The store cannot be reached, or it failed.", timed_out=timed_out)


class Pool:
    def __init__(self, config: FilesConfig, secrets: Mapping[str, str], limits: Limits) -> None:
        self._new: Callable[[], Store] = lambda: store_class(config)(config, secrets, limits)
        self._threads = ThreadPoolExecutor(config.connections, "files")
        self._free = asyncio.Semaphore(config.connections)
        self._idle: list[Store] = []
        self._closed = False

    async def run(self, work: Callable[[Store, Commit], T], seconds: float) -> T:
        """Run `work` once. A failure is `OutcomeUnknown` only if it came after `work` called its `Commit`."""
        attempt = _Attempt(seconds)
        try:
            async with asyncio.timeout(min(PATIENCE, seconds)):
                await self._free.acquire()
        except TimeoutError:
            raise NotDelivered("All connections to the store are busy.", timed_out=seconds < PATIENCE) from None
        running = asyncio.get_running_loop().run_in_executor(self._threads, self._work, work, attempt)
        running.add_done_callback(self._release)  # The place is taken for as long as the thread is.
        try:
            await asyncio.wait([running], timeout=attempt.deadline - time.monotonic())
        finally:
            attempt.give_up()
        if running.done():
            return running.result()
        raise attempt.lost(timed_out=True)

    def _release(self, running: asyncio.Future[T]) -> None:
        self._free.release()
        running.exception()  # Seen, in case the caller has left.

    def _work(self, work: Callable[[Store, Commit], T], attempt: _Attempt) -> T:
        try:
            store = self._idle.pop()
        except IndexError:
            store = self._new()
        try:
            with attempt.using(store):
                store.ready()
                return work(store, attempt.commit)
        except BaseException as error:
            if not isinstance(error, Business):
                store.close()
            if isinstance(error, ssl.SSLCertVerificationError):
                raise Permanent("The store's TLS certificate is not trusted.") from None
            if isinstance(error, store.breaks):
                raise attempt.lost(timed_out=isinstance(error, TimeoutError)) from None
            raise
        finally:
            self._idle.append(store)
            if self._closed:
                self._drain()

    def _drain(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    async def aclose(self) -> None:
        """A thread that is still at work closes its own connection."""
        self._closed = True
        self._threads.shutdown(wait=False)
        await asyncio.to_thread(self._drain)
