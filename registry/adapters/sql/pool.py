"""Runs one transaction on one thread, tries nothing twice, and always knows whether it may have had an effect."""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

from registry.adapters.base import Fault, Limits, NotDelivered, OutcomeUnknown, Temporary
from registry.adapters.pools import Attempt, ThreadedPool
from registry.adapters.sql import drivers
from registry.adapters.sql.drivers.base import Cause, Connection, Written
from registry.adapters.sql.queries import Query
from registry.adapters.sql.urls import CONNECT_SECONDS, Target

IDLE_SECONDS = 60  # Firewalls forget a quiet connection without telling either end.
LIFE_SECONDS = 1800

T = TypeVar("T")


class Transaction(Attempt):
    connection: Connection

    def __init__(self, seconds: float, *, writes: bool, steady: bool) -> None:
        super().__init__(seconds)
        self.writes, self.steady = writes, steady
        self.lasting = False  # Something was sent that no rollback would undo.
        self.committing = False

    def write(self, query: Query, *, atomic: bool) -> Written:
        if not atomic:
            self.commit()
            self.lasting = True
        return self.connection.write(query)

    def busy(self) -> Fault:
        return Temporary("Every connection to the database is in use.", retry_after=1)

    def late(self) -> Fault:
        if self.committed:
            return OutcomeUnknown("The database did not confirm the write in time.", timed_out=True)
        if not hasattr(self, "connection"):
            return NotDelivered("The database did not take a connection in time.", timed_out=True)
        return Cause.TIMEOUT.fault()


class Pool(ThreadedPool[Connection]):
    def __init__(self, target: Callable[[], Target], limits: Limits, size: int) -> None:
        super().__init__(size, "sql")
        self._target, self._limits = target, limits

    async def run(
        self, work: Callable[[Transaction], T], seconds: float, *, writes: bool = False, steady: bool = False
    ) -> T:
        """Commit after `work` if it `writes`, and otherwise roll back. Raises a `Fault`."""
        transaction = Transaction(seconds, writes=writes, steady=steady)
        return await self._run(transaction, lambda: self._transact(work, transaction))

    def _transact(self, work: Callable[[Transaction], T], transaction: Transaction) -> T:
        connection = self._take(transaction.deadline)
        try:
            transaction.attach(connection)
            transaction.connection = connection
            # Rounded up, so that most calls find the connection's timeout already set.
            seconds = max(math.ceil((transaction.deadline - time.monotonic()) * 10), 1) / 10
            connection.begin(seconds, writes=transaction.writes, steady=transaction.steady)
            result = work(transaction)
            if transaction.writes:
                transaction.commit()
                transaction.committing = True
                connection.driver.commit()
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
            transaction.attach(None)
            connection.used = time.monotonic()
            if connection.spent:
                connection.close()
            else:
                self._give_back(connection)

    def _take(self, deadline: float) -> Connection:
        now = time.monotonic()
        with suppress(IndexError):  # The newest is reused, so the oldest would otherwise stay open.
            while now - self._idle[0].used > IDLE_SECONDS:
                self._idle.pop(0).close()
        idle = self._reuse(lambda each: now - each.opened < LIFE_SECONDS and each.is_alive())
        return idle or self._open(math.ceil(max(deadline - now, 1)))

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
