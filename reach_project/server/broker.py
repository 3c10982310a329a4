"""The broker when BROKER_URL is unset: a pgmq queue inside our own database.

kombu's transport rebuilds the connection string without quoting or TLS options, waits on a pool while the database
is down, has every publisher LISTEN on a connection that it never reads, and listens through a pooler, which hands
the notifications to other clients. This one mends those four.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from typing import Any, cast
from urllib.parse import urlsplit

import psycopg
from django.conf import settings
from kombu.transport import pgmq as stock
from pgmq import PGMQueue, install_pgmq_from_sql

from gateway.runtime.database import STATEMENT_SECONDS, limit_waits, patience
from reach_project.celery import app
from reach_project.conf.home import StartError
from reach_project.server import database

POLL_SECONDS = 0.2


def check_address() -> None:
    """Raise unless BROKER_URL names a broker that this installation can talk to. It connects to nothing."""
    if not (url := settings.REACH_BROKER_URL):
        return
    if url.startswith(("redis", "sentinel")) and not find_spec("redis"):
        raise StartError("BROKER_URL names Redis, which needs an extra: pip install 'django-agent-reach[redis]'.")
    with suppress(KeyError, ValueError):
        parts = urlsplit(url)
        # A bare / or # in the password would turn a part of it into the host, which log lines name.
        if "://" in url and "@" not in parts.path.partition(";")[0] + parts.fragment:
            app.connection_for_write().get_transport_cls()
            return
    raise StartError(
        "BROKER_URL must look like redis://:password@host:6379/0 or amqp://user:password@host:5672/vhost, "
        "with the password percent-encoded."
    )


def install() -> None:
    with psycopg.connect(database.conninfo(), prepare_threshold=None) as connection:
        if connection.execute("SELECT to_regclass('pgmq.meta')").fetchone() == (None,):
            install_pgmq_from_sql(conn=connection)


class _OneConnection:
    """Stands in for pgmq's pool: one connection for the whole process, and an error at once when it cannot be had."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._connection: psycopg.Connection[Any] | None = None

    @contextmanager
    def connection(self) -> Iterator[psycopg.Connection[Any]]:
        with self._lock, patience(STATEMENT_SECONDS):
            if self._connection is not None:
                with suppress(psycopg.OperationalError):
                    self._connection.execute("")  # Finds out that the database has restarted.
            if self._connection is None or self._connection.closed:
                self._connection = psycopg.connect(
                    database.conninfo(), autocommit=True, prepare_threshold=None, connect_timeout=2
                )
                limit_waits(self._connection)
            yield self._connection


_shared = _OneConnection()


class _Channel(stock.Channel):
    def _maybe_enable_notify(self, queue: str, queue_name: str | None = None) -> None:
        """Declaring a queue, as publishers do, does not listen to it."""

    def basic_consume(self, queue: str, *args: Any, **kwargs: Any) -> Any:
        super()._maybe_enable_notify(queue)  # type: ignore[no-untyped-call]
        return super().basic_consume(queue, *args, **kwargs)  # type: ignore[no-untyped-call]


class _Poller:
    """Stands in for the listener behind a pooler."""

    def register(self, queue_name: str) -> None:
        pass

    def wait(self, timeout: float) -> None:
        time.sleep(min(timeout, POLL_SECONDS))

    def close(self) -> None:
        pass


class Transport(stock.Transport):
    Channel = _Channel
    _notify_waiter: Any

    def _create_pgmq_client(self) -> PGMQueue:
        return PGMQueue(pool=cast(Any, _shared), conn_string=None, init_extension=False)

    def _get_notify_waiter(self) -> Any:
        if self._notify_waiter is None:
            with _shared.connection() as connection:
                pooled = database.is_pooled(connection)
            self._notify_waiter = _Poller() if pooled else stock._NotifyWaiter(database.conninfo())
        return self._notify_waiter
