"""The ledger on the call path: no ORM, and no connection held between admit and finish."""

import asyncio
import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import psycopg
from django.db import connection as django_connection
from msgspec import structs
from psycopg_pool import AsyncConnectionPool, PoolTimeout

from audit import exactjson
from gateway.ledger import verdicts
from gateway.ledger.batching import Batcher, Unavailable, Unstorable
from gateway.ledger.commands import LEASE_SECONDS, Command, Finish
from gateway.ledger.verdicts import No, Verdict

CONNECT_SECONDS = 2
STATEMENT_SECONDS = 10
FINISH_SECONDS = 30

logger = logging.getLogger(__name__)

RENEW = f"""
UPDATE gateway_call SET lease_until = now() + interval '{LEASE_SECONDS} seconds'
WHERE id = ANY (ARRAY(
    SELECT id FROM gateway_call WHERE id = ANY (%s::uuid[]) AND status = 'running' FOR UPDATE SKIP LOCKED))
RETURNING NULL
"""


class Ledger:
    def __init__(self) -> None:
        params = django_connection.get_connection_params()
        params = {key: value for key, value in params.items() if key not in ("cursor_factory", "context")}
        self._pool = AsyncConnectionPool(
            kwargs=params | {"autocommit": True},
            min_size=0,
            max_size=2,  # One for the commands of calls, and one for the renewal of leases.
            timeout=CONNECT_SECONDS,
            reconnect_timeout=CONNECT_SECONDS,
            open=False,
        )
        self._commands: Batcher[Command, str] = Batcher(self._send)
        self.leases: dict[str, float] = {}  # The calls that this process is running, and since when.

    async def open(self) -> None:
        await self._pool.open()

    async def close(self) -> None:
        await self._pool.close()

    async def commit(self, command: Command) -> Verdict:
        """Raises `Stale`, `SessionEnded` or `Unavailable`."""
        return verdicts.parse(await self._commands.submit(command))

    async def finish(self, command: Finish) -> bool:
        """Commit a call's outcome, waiting out a short outage. False where the call has been ended otherwise."""
        give_up = time.monotonic() + FINISH_SECONDS
        while True:
            try:
                return await self.commit(command) is not No.GONE
            except Unavailable:
                if time.monotonic() > give_up:
                    raise
                await asyncio.sleep(0.2)

    @contextmanager
    def renewing(self, call_id: str) -> Iterator[None]:
        """Keep the call's lease alive inside the block."""
        self.leases[call_id] = time.monotonic()
        try:
            yield
        finally:
            del self.leases[call_id]

    async def renew_leases(self) -> None:
        """A lease is short, so that a crash shows soon; a long call keeps it by renewal."""
        old = time.monotonic() - LEASE_SECONDS / 5
        if ids := [call_id for call_id, since in self.leases.items() if since < old]:
            await self._execute(RENEW, ids)

    async def _send(self, items: list[Command]) -> Sequence[str]:
        # In the order of their ids, so that two batches cannot deadlock on rows.
        order = sorted(range(len(items)), key=lambda at: getattr(items[at], "id", ""))
        batch, statement = [items[at] for at in order], "SELECT gateway_commit(%s::jsonb)"
        try:
            results = await self._execute(statement, exactjson.dumps(batch).decode())
        except Unavailable as first:
            if not first.uncertain:
                raise
            # Most often the connection had gone stale. The function recognises what it has done already.
            try:
                again = [structs.replace(command, again=True) for command in batch]
                results = await self._execute(statement, exactjson.dumps(again).decode())
            except Unavailable:
                raise first from None
        return [result for _, result in sorted(zip(order, results, strict=True))]

    async def _execute(self, statement: str, argument: object) -> Any:
        try:
            connection = await self._pool.getconn()
        except PoolTimeout:
            raise Unavailable from None
        try:
            async with asyncio.timeout(STATEMENT_SECONDS):
                row = await (await connection.execute(statement, [argument])).fetchone()
            return row and row[0]
        except (psycopg.Error, TimeoutError) as exc:
            if isinstance(exc, psycopg.Error) and not connection.broken:
                logger.error("The database refused a statement of the ledger: %s.", type(exc).__name__)
                raise Unstorable from None
            logger.warning("Lost the connection to the database.")
            await connection.close()
            await self._pool.drain()
            raise Unavailable(uncertain=True) from None
        finally:
            await self._pool.putconn(connection)
