"""What a connection can do, and the few things that its failures can mean."""

import os
import socket
import time
from abc import ABC, abstractmethod
from collections.abc import Generator, Sequence
from contextlib import suppress
from enum import Enum
from typing import Any, NamedTuple

from registry.adapters.base import Business, Fault, Limits, NotDelivered, Permanent, Temporary
from registry.adapters.pools import is_quiet, shut_down
from registry.adapters.sql.queries import Query
from registry.adapters.sql.urls import Target


class Cause(Enum):
    """A database's own messages quote values and name hidden columns, so agents get these instead."""

    UNIQUE = Business, "Another row already has this key, or another value that must be unique."
    FOREIGN_KEY = Business, "A foreign key forbids it: a row that it refers to is missing, or other rows refer to it."
    NOT_NULL = Business, "A column that needs a value would have none."
    CHECK = Business, "A rule of the database forbids these values."
    DATA = Business, "A value does not fit its column or its operation."
    BUSY = Temporary, "The database is busy, or another transaction holds these rows."
    TIMEOUT = Temporary, "The database did not finish in time."
    LOST = NotDelivered, "The connection to the database was lost."
    UNREACHABLE = NotDelivered, "The database cannot be reached."
    TLS = Permanent, "No TLS connection could be made as the URL asks, or the certificate is not trusted."
    LOGIN = Permanent, "The database refused the connector's account or password."
    NO_DATABASE = Permanent, "The server has no such database, or the connector's account may not use it."
    READ_ONLY = Permanent, "The statement tried to write where only reading is allowed."
    DENIED = Permanent, "The connector's database account has no right to do this."
    INVALID = Permanent, "The statement does not fit the database. If a table has changed, staff must import it again."
    OTHER = Permanent, "The database could not run the statement."

    def fault(self) -> Fault:
        kind, message = self.value
        if kind is Business:
            return Business(message, {"cause": self.name.lower()})
        fault: Fault = kind(message, timed_out=self is Cause.TIMEOUT)
        return fault


class Written(NamedTuple):
    rows_touched: int
    names: list[str]
    rows: Sequence[Sequence[Any]]
    new_id: int | None = None


class Connection(ABC):
    """Used by one thread at a time. Only `interrupt` may come from another."""

    errors: tuple[type[Exception], ...]
    locks_rows = False  # Whether a write's rows are held still by FOR UPDATE, for want of a snapshot or a file lock.

    def __init__(self, target: Target, limits: Limits) -> None:
        self.opened = self.used = time.monotonic()
        self.spent = False  # It must not be used again.
        self.names: list[str] = []  # Of the columns that `read` is yielding.
        self._socket: socket.socket | None = None
        self.driver = self.dial(target, limits)

    @classmethod
    @abstractmethod
    def dial(cls, target: Target, limits: Limits) -> Any:
        """The driver's own connection, after one try."""

    @classmethod
    @abstractmethod
    def cause(cls, error: Exception) -> Cause: ...

    @abstractmethod
    def prepare(self) -> None:
        """Set up a new connection, or raise a `Fault`."""

    @abstractmethod
    def begin(self, seconds: float, *, writes: bool, steady: bool) -> None:
        """Start a transaction. In a `steady` one, a write meets the rows that a read before it saw."""

    @abstractmethod
    def read(self, query: Query) -> Generator[Sequence[Any], None, None]:
        """Rows as they arrive."""

    @abstractmethod
    def write(self, query: Query) -> Written: ...

    @abstractmethod
    def rollback(self) -> bool:
        """False where the database says that something could not be undone."""

    def watch(self, descriptor: int) -> None:
        # A copy, since a driver that fails closes its own, and the number may then be anybody's.
        self._socket = socket.socket(fileno=os.dup(descriptor))

    def is_alive(self) -> bool:
        assert self._socket
        return is_quiet(self._socket)

    def interrupt(self) -> None:
        """Free the thread at once. The server rolls back when it finds the connection gone."""
        self.spent = True
        shut_down(self._socket)

    def close(self) -> None:
        with suppress(*self.errors):
            self.driver.close()
        if self._socket:
            self._socket.close()
