"""Deadlines for Django's connections, and the threads on which async code uses them.

A frozen server enforces no `statement_timeout`, and its kernel still answers TCP's probes. Only the client can give up.
"""

import asyncio
import threading
import time
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

import psycopg
from django.db import InterfaceError, InternalError, OperationalError, connection
from django.db.backends.signals import connection_created
from django.dispatch import receiver

from gateway.ledger.batching import Unavailable
from registry.adapters.shares import Account, Turns

T = TypeVar("T")

START_SECONDS = 5  # For a thread and a connection that answers.
PING_SECONDS = 2
STATEMENT_SECONDS = 10

_patience: ContextVar[float | None] = ContextVar("patience", default=None)


@contextmanager
def patience(seconds: float) -> Iterator[None]:
    """Inside the block, a statement or commit that takes longer closes its connection and raises `OperationalError`."""
    token = _patience.set(seconds)
    try:
        yield
    finally:
        _patience.reset(token)


@receiver(connection_created)
def _limit_django_waits(connection: Any, **_: Any) -> None:
    limit_waits(connection.connection)


def limit_waits(client: Any) -> None:
    """Makes a psycopg connection heed `patience`.

    All that psycopg asks of a server passes through `wait`, which resumes its steps ten times a second.
    """
    wait = client.wait

    def wait_in_time(steps: Generator[Any, Any, T], *args: Any, **kwargs: Any) -> Any:
        if seconds := _patience.get():
            steps = _in_time(steps, client, seconds)
        return wait(steps, *args, **kwargs)

    client.wait = wait_in_time


def _in_time(steps: Generator[Any, Any, T], client: psycopg.Connection[Any], seconds: float) -> Generator[Any, Any, T]:
    give_up, ready = time.monotonic() + seconds, None
    while True:
        try:
            wanted = steps.send(ready)
        except StopIteration as done:
            result: T = done.value
            return result
        if time.monotonic() > give_up:
            client.pgconn.finish()
            raise psycopg.OperationalError(f"It did not answer within {seconds:g} s")
        ready = yield wanted


class OrmThreads:
    """A few threads, so that database connections stay few however many calls wait."""

    def __init__(self, count: int) -> None:
        self._threads = ThreadPoolExecutor(count, "orm")
        self._turns = Turns(count, per_agent=max(1, count - 1))

    def close(self) -> None:
        self._threads.shutdown(wait=False)

    async def run(self, work: Callable[[], T], accounts: list[Account]) -> T:
        """Raises `Unavailable`. Unless that is `uncertain`, the work has not begun and never will."""
        loop = asyncio.get_running_loop()
        decided = threading.Lock()  # The thread takes it to begin, or the caller to give up.

        def give_up() -> None:
            if decided.acquire(blocking=False):
                timeout.reschedule(0)

        timer = loop.call_later(START_SECONDS, give_up)
        try:
            async with asyncio.timeout(None) as timeout, self._turns.take(accounts):
                return await loop.run_in_executor(self._threads, _run, work, decided)
        except TimeoutError:
            if not timeout.expired():
                raise
            raise Unavailable from None
        finally:
            timer.cancel()


def _run(work: Callable[[], T], decided: threading.Lock) -> T:
    try:
        with patience(PING_SECONDS):
            if connection.connection is not None and not connection.is_usable():
                connection.close()
            connection.ensure_connection()
    except (OperationalError, InterfaceError):
        raise Unavailable from None
    if not decided.acquire(blocking=False):
        raise Unavailable
    try:
        with patience(STATEMENT_SECONDS):
            return work()
    except (OperationalError, InterfaceError):
        raise Unavailable(uncertain=True) from None
    except InternalError as error:
        if not isinstance(error.__cause__, psycopg.errors.ReadOnlySqlTransaction):
            raise
        connection.close()  # After a failover, a new connection may reach the new primary.
        raise Unavailable from None
