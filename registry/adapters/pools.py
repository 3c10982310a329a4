"""Runs a connector's blocking calls on threads of its own, so that a system that hangs holds up nobody else."""

import asyncio
import select
import socket
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Generic, Protocol, TypeVar

from registry.adapters.base import Fault


class Interruptible(Protocol):
    def interrupt(self) -> None:
        """From any thread: make whatever waits on the system fail now."""

    def close(self) -> None: ...


C = TypeVar("C", bound=Interruptible)
T = TypeVar("T")


class Attempt(ABC):
    """Either the thread commits or the caller abandons it, whichever is first. So a late thread changes nothing."""

    def __init__(self, seconds: float) -> None:
        self.seconds, self.deadline = seconds, time.monotonic() + seconds
        self.committed = self._abandoned = False
        self._lock = threading.Lock()
        self._attached: Interruptible | None = None

    @abstractmethod
    def late(self) -> Fault:
        """What is known of the call's effect once its time has run out."""

    def busy(self) -> Fault:
        """The fault when no connection became free."""
        return self.late()

    def attach(self, connection: Interruptible | None) -> None:
        """Name the connection that `abandon` interrupts, or none once another call may take it."""
        with self._lock:
            if self._abandoned and connection:
                raise self.late()
            self._attached = connection

    def commit(self) -> None:
        """Call this just before the step that cannot be taken back."""
        with self._lock:
            if self._abandoned:
                raise self.late()
            self.committed = True

    def abandon(self) -> None:
        with self._lock:
            self._abandoned = True
            if self._attached:
                self._attached.interrupt()


class ThreadedPool(Generic[C]):
    patience = 1.0  # Seconds to wait for a free connection.

    def __init__(self, size: int, name: str) -> None:
        self._threads, self._free = ThreadPoolExecutor(size, name), asyncio.Semaphore(size)
        self._idle: list[C] = []
        self._closed = False

    async def aclose(self, *, wait: bool = True) -> None:
        """Without `wait`, a thread that is still at work closes its own connection."""
        self._closed = True
        await asyncio.to_thread(self._threads.shutdown, wait)
        await asyncio.to_thread(self._drain)

    async def _run(self, attempt: Attempt, work: Callable[[], T]) -> T:
        try:
            async with asyncio.timeout(min(self.patience, attempt.seconds)):
                await self._free.acquire()
        except TimeoutError:
            raise attempt.busy() from None
        if self._closed:
            self._free.release()
            raise attempt.busy()
        running = asyncio.get_running_loop().run_in_executor(self._threads, work)
        running.add_done_callback(self._release)  # The place is taken for as long as the thread is.
        try:
            await asyncio.wait([running], timeout=attempt.deadline - time.monotonic())
        finally:
            attempt.abandon()
        if running.done():
            return running.result()
        raise attempt.late()

    def _release(self, running: asyncio.Future[T]) -> None:
        self._free.release()
        running.exception()  # Seen, in case the caller has left.

    def _reuse(self, is_sound: Callable[[C], bool]) -> C | None:
        """The newest idle connection that is still sound. The others on the way to it are closed."""
        with suppress(IndexError):
            while not is_sound(connection := self._idle.pop()):
                connection.close()
            return connection
        return None

    def _give_back(self, connection: C) -> None:
        self._idle.append(connection)
        if self._closed:
            self._drain()

    def _drain(self) -> None:
        self._reuse(lambda connection: False)


def is_quiet(connection: socket.socket) -> bool:
    """A server says nothing to an idle connection unless it is closing or blocking it, so this takes no round trip."""
    poll = select.poll()
    poll.register(connection, select.POLLIN)
    return not poll.poll(0)


def shut_down(connection: socket.socket | None) -> None:
    """End every wait on a socket, from any thread."""
    if connection:
        with suppress(OSError):
            socket.socket.shutdown(connection, socket.SHUT_RDWR)  # TLS's own would unwrap it under the other thread.
