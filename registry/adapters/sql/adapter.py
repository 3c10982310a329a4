"""The SQL adapter."""

import asyncio
from collections.abc import Callable, Collection, Mapping
from contextlib import closing
from functools import partial
from typing import Any, TypeVar

import sqlalchemy as sa

from registry.adapters import logins
from registry.adapters.base import (
    JSON,
    NOT_WHOLE,
    Adapter,
    BadConfig,
    Description,
    Document,
    Fault,
    Invocation,
    Limits,
    Permanent,
    Preview,
    Problem,
    Result,
)
from registry.adapters.http import rpc
from registry.adapters.sql import drivers, named, normal, reflection, schemas, urls
from registry.adapters.sql.calls import Call
from registry.adapters.sql.config import SqlConfig
from registry.adapters.sql.drivers.base import Cause
from registry.adapters.sql.pool import Pool, Transaction
from registry.adapters.sql.queries import Query
from registry.adapters.sql.requests import Refused, Request

T = TypeVar("T")
DESCRIBE_SECONDS = 30
CUT_SHORT = f"{NOT_WHOLE}: more rows match. Narrow the request, or ask for the next page."


class SqlAdapter(Adapter[SqlConfig]):
    config_class = SqlConfig

    def __init__(self, config: SqlConfig, secrets: Mapping[str, str], limits: Limits) -> None:
        super().__init__(config, secrets, limits)
        self._pool = Pool(self._target, limits, config.connections)

    @classmethod
    def normalise(cls, operation: JSON, params: JSON) -> JSON:
        return normal.params(operation, params)

    @classmethod
    def vet(cls, operation: JSON, params: JSON) -> list[Problem]:
        try:
            if "statement" in operation:
                named.query(operation, "statement", params, None)
            else:
                Request(operation, params, None)
        except Refused as refused:
            return [refused.problem]
        return []

    @classmethod
    def bound_at(cls, operation: JSON, name: str) -> list[list[str]]:
        if "statement" in operation:
            return [[name]] if operation["params"].get(name, {}).get("exact") else []
        column, action = operation["columns"].get(name), operation["action"]
        if column is None or column["kind"] in schemas.OPAQUE:
            return []
        if action == "update" and column.get("generated"):  # Setting its source would move the row past the bind.
            return []
        if action == "insert":
            return [] if column.get("fixed") else [["values", name]]
        return [["where", name], *([["set", name]] if action == "update" and not column.get("fixed") else [])]

    @classmethod
    def without(cls, operation: JSON, input_schema: JSON, hidden: frozenset[str]) -> JSON:
        return input_schema if "statement" in operation else schemas.without(operation, input_schema, hidden)

    @classmethod
    def also_hidden(cls, operation: JSON, hidden: frozenset[str]) -> frozenset[str]:
        return frozenset(schemas.also_hidden(operation, hidden))

    @classmethod
    def needs(cls, operation: JSON) -> Collection[str]:
        return ("tenant",) if operation["tenant"] else ()

    async def describe(self, document: Document | None) -> Description:
        rpc.require_secrets(self.config, self.secrets)
        try:
            await self.check()
            description = await asyncio.to_thread(self._reflect, partial(reflection.describe, self.config))
            await self._pool.run(lambda transaction: _rehearse(transaction, description), DESCRIBE_SECONDS)
        except Fault as fault:
            raise BadConfig(str(fault)) from None
        return description

    async def table_names(self) -> list[str]:
        rpc.require_secrets(self.config, self.secrets)
        try:
            await self.check()
        except Fault as fault:
            raise BadConfig(str(fault)) from None
        return await asyncio.to_thread(self._reflect, reflection.table_names)

    async def check(self) -> None:
        one = Query("SELECT 1", "", {})
        await self._pool.run(lambda each: list(each.connection.read(one)), urls.CONNECT_SECONDS + 1)

    async def preview(self, invocation: Invocation) -> Preview:
        call = self._call(invocation)
        return await self._pool.run(call.preview, invocation.timeout) if call.finds_rows else call.preview(None)

    async def execute(self, invocation: Invocation) -> Result:
        call = self._call(invocation)
        value = await self._pool.run(call.execute, invocation.timeout, writes=call.writes, steady=bool(call.approved))
        if value.get("truncated") and len(value["rows"]) != invocation.params.get("limit"):
            return Result(value, (CUT_SHORT,))
        return Result(value)

    async def aclose(self) -> None:
        await self._pool.aclose()

    def _call(self, invocation: Invocation) -> Call:
        if invocation.operation["tenant"] and not invocation.tenant:
            raise Permanent("This tool needs a session with a tenant.")
        try:
            return Call(invocation, self.limits, self.config.tables)
        except Refused as refused:
            found = refused.problem
            raise Permanent(f"`{found.param}` {found.problem}. Expected: {found.expected}.") from None

    def _target(self) -> urls.Target:
        return logins.read(urls.parse, self.config.url, self.config.password, self.secrets)

    def _reflect(self, read: Callable[[str, Callable[[], Any]], T]) -> T:
        target = self._target()
        driver = drivers.load(target.dialect)
        try:
            return read(target.dialect, lambda: driver.dial(target, self.limits))
        except sa.exc.SQLAlchemyError as error:
            cause = driver.cause(getattr(error, "orig", None) or error)
            raise BadConfig(f"The tables could not be read. {cause.fault()}") from None


def _rehearse(transaction: Transaction, description: Description) -> None:
    """Staff learn of a mistake in a named statement when they save it, in the database's own words."""
    connection = transaction.connection
    for tool in description.tools:
        for part in ("statement", "preview"):
            if not tool.operation.get(part) or tool.operation[part]["verb"] == "call":
                continue
            try:
                with closing(connection.read(named.rehearsal(tool.operation, part))) as plan:
                    list(plan)
            except connection.errors as error:
                if connection.cause(error) is Cause.INVALID:
                    raise BadConfig(f"statements.{tool.name}: {str(error.args[-1]).splitlines()[0]}") from None
                connection.rollback()  # It may only dislike the made-up values.
                connection.begin(DESCRIBE_SECONDS, writes=False, steady=False)
