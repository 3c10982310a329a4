"""The broker when BROKER_URL is unset: a pgmq queue inside our own database.

kombu's transport rebuilds the connection string without quoting or TLS options, waits on a pool while the database
is down, and has every publisher LISTEN on a connection that it never reads. This one mends those three.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, cast

import psycopg
from kombu.transport import pgmq as stock
from pgmq import PGMQueue, install_pgmq_from_sql

from reach_project import database


def install() -> None:
    with psycopg.connect(database.conninfo()) as connection:
        if connection.execute("SELECT to_regclass('pgmq.meta')").fetchone() == (None,):
            install_pgmq_from_sql(conn=connection)


class _OneConnection:
    """Stands in for pgmq's pool: one connection for the whole process, and an error at once when it cannot be had."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._connection: psycopg.Connection[Any] | None = None

    @contextmanager
    def connection(self) -> Iterator[psycopg.Connection[Any]]:
        with self._lock:
            if self._connection is not None:
                with suppress(psycopg.OperationalError):
                    self._connection.execute("")  # Finds out that the database has restarted.
            if self._connection is None or self._connection.closed:
                self._connection = psycopg.connect(
                    database.conninfo(), autocommit=True, prepare_threshold=None, connect_timeout=2
                )
            yield self._connection


_shared = _OneConnection()


class _Channel(stock.Channel):
    def _maybe_enable_notify(self, queue: str, queue_name: str | None = None) -> None:
        """Declaring a queue, as publishers do, does not listen to it."""

    def basic_consume(self, queue: str, *args: Any, **kwargs: Any) -> Any:
        super()._maybe_enable_notify(queue)  # type: ignore[no-untyped-call]
        return super().basic_consume(queue, *args, **kwargs)  # type: ignore[no-untyped-call]


class Transport(stock.Transport):
    Channel = _Channel
    _notify_waiter: Any

    def _create_pgmq_client(self) -> PGMQueue:
        return PGMQueue(pool=cast(Any, _shared), conn_string=None, init_extension=False)

    def _get_notify_waiter(self) -> Any:
        if self._notify_waiter is None:
            self._notify_waiter = stock._NotifyWaiter(database.conninfo())
        return self._notify_waiter
