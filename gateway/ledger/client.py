"""The ledger on the call path: no ORM, and no connection held between admit and finish.

Commands travel in three lanes, each with one batch in flight: one for large commands, one for those whose lock was
held elsewhere, and one for all others. So neither a large value nor a held lock keeps another call waiting.
"""

import asyncio
import logging
import os
import socket
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import psycopg
from django.db import connection as django_connection
from msgspec import structs
from psycopg.types.json import Jsonb
from psycopg_pool import AsyncConnectionPool, PoolTimeout

from audit import exactjson
from gateway.ledger import verdicts
from gateway.ledger.batching import Batcher, Unavailable, Unstorable
from gateway.ledger.commands import LEASE_SECONDS, Command, Finish
from gateway.ledger.verdicts import No, Verdict

CONNECT_SECONDS = 2
STATEMENT_SECONDS = 5  # And one more for each megabyte.
LOCK_SECONDS = 10
FINISH_SECONDS = 30
OUT_OF_ROOM_SECONDS = 10

SHARED_BYTES = 64_000  # A command that is larger goes in the lane for large ones.
BATCH_BYTES = 1_000_000
BATCH_COMMANDS = 100

logger = logging.getLogger(__name__)

COMMIT = "SELECT gateway_try_commit(%s, %s)"
RENEW = f"""
UPDATE gateway_call SET lease_until = now() + interval '{LEASE_SECONDS} seconds'
WHERE id = ANY (ARRAY(
    SELECT id FROM gateway_call WHERE id = ANY (%s::uuid[]) AND status = 'running' FOR UPDATE SKIP LOCKED))
RETURNING NULL
"""


@dataclass(slots=True)
class _Entry:
    command: Command
    size: int
    awaited: str = ""  # The lock that it missed in its last try.


def _weight(entry: _Entry) -> int:
    return max(entry.size, BATCH_BYTES // BATCH_COMMANDS)


class Ledger:
    def __init__(self) -> None:
        params = django_connection.get_connection_params()
        params = {key: value for key, value in params.items() if key not in ("cursor_factory", "context")}
        self._pool = AsyncConnectionPool(
            kwargs=params | {"autocommit": True},
            min_size=0,
            max_size=4,  # One for each lane and one for the renewal of leases, so that none waits for another.
            timeout=CONNECT_SECONDS,
            reconnect_timeout=CONNECT_SECONDS,
            open=False,
        )
        self._shared = Batcher(self._send, BATCH_BYTES, _weight)
        self._large = Batcher(self._send, BATCH_BYTES, _weight)
        self._contended = Batcher(self._send, BATCH_BYTES, _weight)
        self._awaited: Counter[str] = Counter()  # How many commands wait for each lock.
        self.leases: dict[str, float] = {}  # The calls whose leases this process renews, and since when.
        self._out_of_room_until = 0.0

    @property
    def is_out_of_room(self) -> bool:
        """Whether a write has just met a full disk. A probe may still find room, in another table."""
        return time.monotonic() < self._out_of_room_until

    async def open(self) -> None:
        await self._pool.open()

    async def close(self) -> None:
        await self._pool.close()

    async def commit(self, command: Command) -> Verdict:
        """Raises `Stale`, `SessionEnded` or `Unavailable`."""
        entry = _Entry(command, command.size)
        try:
            return verdicts.parse(await self._submit(entry))
        except Unavailable:
            if entry.command.again:  # Whatever became of later tries, the one whose reply was lost may have counted.
                raise Unavailable(uncertain=True) from None
            raise

    async def finish(self, command: Finish, patience: float = FINISH_SECONDS) -> bool:
        """Commit a call's outcome, waiting out a short outage. False where the call has been ended otherwise."""
        give_up = None
        while True:
            try:
                return await self.commit(command) is not No.GONE
            except Unavailable:
                give_up = give_up or time.monotonic() + patience  # The wait for its turn was no outage.
                if time.monotonic() > give_up:
                    raise
                await asyncio.sleep(0.2)

    async def renew_leases(self) -> None:
        """A lease is short, so that a crash shows soon; a long call keeps it by renewal."""
        old = time.monotonic() - LEASE_SECONDS / 5
        if ids := [call_id for call_id, since in self.leases.items() if since < old]:
            await self._execute(RENEW, [ids], STATEMENT_SECONDS)

    async def _submit(self, entry: _Entry) -> str:
        give_up = time.monotonic() + LOCK_SECONDS
        large = entry.size > SHARED_BYTES
        # A lock that others wait for would only be missed in the shared lane.
        awaited = next(filter(self._awaited.get, entry.command.locks), None)
        if awaited is None:
            text = await (self._large if large else self._shared).submit(entry)
            awaited = verdicts.missed_lock(text)
        while awaited is not None:
            if time.monotonic() > give_up:
                raise Unavailable
            entry.awaited = awaited
            with self._awaiting(awaited):
                text = await (self._large if large else self._contended).submit(entry)
            awaited = verdicts.missed_lock(text)
        return text

    @contextmanager
    def _awaiting(self, lock: str) -> Iterator[None]:
        self._awaited[lock] += 1
        try:
            yield
        finally:
            self._awaited[lock] -= 1
            if not self._awaited[lock]:
                del self._awaited[lock]

    async def _send(self, entries: list[_Entry]) -> Sequence[str]:
        try:
            return await self._commit(entries)
        except Unavailable as failure:
            if not failure.uncertain:
                raise
        # The connection had gone stale, or the batch is slow and still runs. The SQL recognises what it has done.
        for entry in entries:
            entry.command = structs.replace(entry.command, again=True)
        return await self._commit(entries)

    async def _commit(self, entries: list[_Entry]) -> Sequence[str]:
        batch = Jsonb([entry.command for entry in entries], exactjson.dumps)
        seconds = STATEMENT_SECONDS + sum(entry.size for entry in entries) / 1_000_000
        found: Sequence[str] = await self._execute(COMMIT, [batch, entries[0].awaited], seconds)
        return found

    async def _execute(self, statement: str, arguments: Sequence[object], seconds: float) -> Any:
        try:
            connection = await self._pool.getconn()
        except PoolTimeout:
            raise Unavailable from None
        deadline = asyncio.get_running_loop().call_later(seconds, _hang_up, connection)
        try:
            row = await (await connection.execute(statement, arguments)).fetchone()
            return row and row[0]
        except psycopg.Error as exc:
            if not connection.broken:
                logger.error("The database refused a statement of the ledger: %s.", type(exc).__name__)
                if isinstance(exc, psycopg.errors.DiskFull):
                    self._out_of_room_until = time.monotonic() + OUT_OF_ROOM_SECONDS
                elif isinstance(exc, psycopg.errors.ReadOnlySqlTransaction):
                    await connection.close()  # After a failover, a new connection may reach the new primary.
                raise Unstorable from None
            logger.warning("The database did not answer, so the connection was closed.")
            await connection.close()
            await self._pool.drain()
            raise Unavailable(uncertain=True) from None
        finally:
            deadline.cancel()
            await self._pool.putconn(connection)


def _hang_up(connection: psycopg.AsyncConnection[Any]) -> None:
    """Ends the wait for a statement. Cancelling it would wait for a frozen server, and waste a slow one's work."""
    with suppress(OSError, psycopg.Error), socket.socket(fileno=os.dup(connection.fileno())) as line:
        line.shutdown(socket.SHUT_RDWR)
