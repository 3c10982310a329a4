"""Runs one transaction on one thread, tries nothing twice, and always knows whether it may have had an effect."""

import asyncio
import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import TypeVar

from registry.adapters.base import Fault, Limits, NotDelivered, OutcomeUnknown, Temporary
from registry.adapters.sql import drivers
from registry.adapters.sql.drivers.base import Cause, Connection, Written
from registry.adapters.sql.queries import Query
from registry.adapters.sql.urls import CONNECT_SECONDS, Target

WAIT_SECONDS = 1
IDLE_SECONDS = 60  # Firewalls forget a quiet connection without telling either end.
LIFE_SECONDS = 1800

T = TypeVar("T")


class Transaction:
    """Once it is abandoned it never commits."""

    connection: Connection

    def __init__(self, seconds: float, *, writes: bool, steady: bool) -> None:
        self.deadline, self.writes, self.steady = time.monotonic() + seconds, writes, steady
        self.lasting = False  # Something was sent that no rollback would undo.
        self.committing = False
        self._lock, self._abandoned, self._attached = threading.Lock(), False, False

    def write(self, query: Query, *, atomic: bool) -> Written:
        if not atomic:
            with self._lock:
                self._go_on()
                self.lasting = True
        return self.connection.write(query)

    def commit(self) -> None:
        with self._lock:
            self._go_on()
            self.committing = True
        self.connection.commit()

    def attach(self, connection: Connection) -> None:
        with self._lock:
            self._go_on()
            self.connection, self._attached = connection, True

    def detach(self) -> None:
        with self._lock:
            self._attached = False

    def abandon(self) -> Fault:
        """Stop it from another thread, and say what is known of its effect."""
        with self._lock:
            self._abandoned = True
            if self._attached:
                self.connection.interrupt()
            if self.lasting or self.committing:
                return OutcomeUnknown("The database did not confirm the write in time.", timed_out=True)
            if not hasattr(self, "connection"):
                return NotDelivered("The database did not take a connection in time.", timed_out=True)
            return Cause.TIMEOUT.fault()

    def _go_on(self) -> None:
        if self._abandoned:
            raise Cause.TIMEOUT.fault()


class Pool:
    def __init__(self, target: Callable[[], Target], limits: Limits, size: int) -> None:
        self._target, self._limits = target, limits
        self._threads = ThreadPoolExecutor(size, "sql")
        self._free = asyncio.Semaphore(size)
        self._idle: list[Connection] = []
        self._lock = threading.Lock()

    async def run(
        self, work: Callable[[Transaction], T], seconds: float, *, writes: bool = False, steady: bool = False
    ) -> T:
        """Commit after `work` if it `writes`, and otherwise roll back. Raises a `Fault`."""
        transaction, loop = Transaction(seconds, writes=writes, steady=steady), asyncio.get_running_loop()
        try:
            async with asyncio.timeout(min(WAIT_SECONDS, seconds)):
                await self._free.acquire()
        except TimeoutError:
            raise Temporary("Every connection to the database is in use.", retry_after=1) from None
        running = loop.run_in_executor(self._threads, self._transact, work, transaction)
        running.add_done_callback(self._ended)
        try:
            async with asyncio.timeout(transaction.deadline - time.monotonic()):
                return await asyncio.shield(running)
        except TimeoutError:
            raise transaction.abandon() from None
        except asyncio.CancelledError:
            transaction.abandon()
            raise

    async def close(self) -> None:
        def close() -> None:
            self._threads.shutdown()
            while self._idle:
                self._idle.pop().close()

        await asyncio.to_thread(close)

    def _ended(self, running: "asyncio.Future[T]") -> None:
        self._free.release()
        if not running.cancelled():
            running.exception()  # Nobody else looks at an abandoned one's.

    def _transact(self, work: Callable[[Transaction], T], transaction: Transaction) -> T:
        connection = self._take(transaction.deadline)
        try:
            transaction.attach(connection)
            # Rounded up, so that most calls find the connection's timeout already set.
            seconds = max(math.ceil((transaction.deadline - time.monotonic()) * 10), 1) / 10
            connection.begin(seconds, writes=transaction.writes, steady=transaction.steady)
            result = work(transaction)
            if transaction.writes:
                transaction.commit()
            else:
                _roll_back(connection)
            return result
        except connection.errors as error:
            cause = connection.cause(error)
            connection.spent |= cause is Cause.LOST
            if transaction.committing and cause in (Cause.LOST, Cause.TIMEOUT, Cause.OTHER):
                connection.spent = True
                raise OutcomeUnknown("The database did not confirm the commit.") from None
            raise _undone(connection, transaction, cause.fault()) from None
        except Fault as fault:
            raise _undone(connection, transaction, fault) from None
        except BaseException:
            connection.spent = True
            raise
        finally:
            transaction.detach()
            self._give_back(connection)

    def _take(self, deadline: float) -> Connection:
        now = time.monotonic()
        while True:
            with self._lock:
                if not self._idle:
                    break
                # The newest is the warmest, but a stale one is closed first.
                connection = self._idle.pop(0 if now - self._idle[0].used > IDLE_SECONDS else -1)
            if (
                now - connection.used <= IDLE_SECONDS
                and now - connection.opened < LIFE_SECONDS
                and connection.is_alive()
            ):
                return connection
            connection.close()
        return self._open(math.ceil(max(deadline - now, 1)))

    def _open(self, seconds: int) -> Connection:
        target = replace(self._target(), patience=min(seconds, CONNECT_SECONDS))
        driver = drivers.load(target.dialect)
        try:
            connection = driver(target, self._limits)
            try:
                connection.prepare()
            except BaseException:
                connection.close()
                raise
        except driver.errors as error:
            raise driver.cause(error).fault() from None
        return connection

    def _give_back(self, connection: Connection) -> None:
        if connection.spent:
            connection.close()
        else:
            connection.used = time.monotonic()
            with self._lock:
                self._idle.append(connection)


def _roll_back(connection: Connection) -> bool:
    """A connection that cannot be rolled back is closed, which does the same."""
    try:
        return connection.spent or connection.rollback()
    except connection.errors:
        connection.spent = True
        return True


def _undone(connection: Connection, transaction: Transaction, fault: Fault) -> Fault:
    if _roll_back(connection) and not transaction.lasting:
        return fault
    return OutcomeUnknown(f"The write failed, and not all of it could be rolled back. {fault}")
