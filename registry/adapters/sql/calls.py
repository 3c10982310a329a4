"""What one call does inside its transaction, and what it would do."""

import hashlib
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from contextlib import closing
from typing import Any

from audit import exactjson
from registry.adapters.base import JSON, Business, Invocation, Limits, Permanent, Preview
from registry.adapters.sql import named, values
from registry.adapters.sql.config import Table
from registry.adapters.sql.drivers.base import Connection, Written
from registry.adapters.sql.pool import Transaction
from registry.adapters.sql.queries import Query
from registry.adapters.sql.references import References
from registry.adapters.sql.requests import Request, distinct
from registry.adapters.sql.schemas import also_hidden, is_hidden

SAMPLE_ROWS = 10
SAMPLE_CHARACTERS = 300
_ENVELOPE = len('{"rows":[],"truncated":false}')


class Call:
    """Raises `Refused` for parameters that cannot be sent."""

    def __init__(self, invocation: Invocation, limits: Limits, tables: Mapping[str, Table]) -> None:
        self.operation, self._limits = invocation.operation, limits
        self._tables, self._invocation = tables, invocation
        self._hidden = {*invocation.hidden, *also_hidden(self.operation, invocation.hidden)}
        self._hidden |= _from_hidden_columns(self.operation, tables)
        self.action = action = self.operation["action"]
        self.writes = action not in ("select", "read")
        self.approved: str | None = invocation.approved.data.get("digest") if invocation.approved else None
        self._request, self._finder = None, None
        if action in ("read", "write"):
            given = (invocation.params, invocation.tenant)
            self._query, self._most = named.query(self.operation, "statement", *given), self.operation["max_rows"]
            self._finder = self.operation["preview"] and named.query(self.operation, "preview", *given)
        else:
            self._request = Request(self.operation, invocation.params, invocation.tenant, self._hidden)
            self._query, self._most = self._request.query, self._request.limit
        self.finds_rows = bool(self._finder) or action in ("update", "delete")

    def execute(self, transaction: Transaction) -> JSON:
        connection = transaction.connection
        if not self.writes:
            columns = self._request.returns if self._request else None
            with closing(self._rows(connection, self._query, columns)) as rows:
                return self._page(rows)
        found = 0
        if self.finds_rows:
            found, digest, _ = self._match(connection, sample=False)
            if self.approved and digest != self.approved:
                raise Permanent("Other rows match now than when it was approved. Nothing was changed; ask again.")
        references = self._references(connection)
        written = transaction.write(self._query, atomic=self.operation["atomic"])
        self._within_cap(written.rows_touched)
        if references and written.rows_touched:
            references.check()
        if self.approved and written.rows_touched > found:
            raise Permanent("It touched more rows than were approved, and was rolled back. Ask again.")
        return {"count": written.rows_touched} | self._returned(written)

    def preview(self, transaction: Transaction | None) -> Preview:
        """It needs a transaction, which only reads, if it `finds_rows`."""
        data: JSON = {"statement": self._query.shown}
        changes = self._request.changes if self._request else {}
        if transaction:
            count, digest, sample = self._match(transaction.connection, sample=True)
            rows: list[JSON] = [{"before": row} for row in sample]
            if self.action != "write":
                for row in rows:
                    row["after"] = row["before"] | self._sampled(changes) if self.action == "update" else None
            data |= {"count": count, "rows": rows, "digest": digest}
        elif self.action == "insert":
            data |= {"count": 1, "rows": [{"before": None, "after": self._sampled(changes)}]}
        subject = self.operation.get("name") or ".".join(filter(None, map(self.operation.get, ("schema", "table"))))
        verb = {"select": "SELECT FROM", "insert": "INSERT INTO", "update": "UPDATE", "delete": "DELETE FROM"}
        bound = (f":{name} = {_json(values.plain(value))}" for name, value in self._query.values.items())
        narrowed = " WHERE …" if self.action in ("update", "delete") else ""  # Or it would read as the whole table.
        summary = f"{verb.get(self.action, 'Run')} {subject}{narrowed}"
        return Preview(summary, "\n".join([self._query.shown, "", *bound]), data)

    def _references(self, connection: Connection) -> References | None:
        has_tenants = any(table.tenant_column for table in self._tables.values())
        if self._request and self.action in ("insert", "update") and (has_tenants or self._invocation.tenant_binds):
            return References(connection, self._request, self._tables, self._invocation)
        return None

    def _match(self, connection: Connection, *, sample: bool) -> tuple[int, str, list[JSON]]:
        """How many rows a write would touch, what identifies them, and the first few.

        An agent may see the digest, so it covers nothing hidden: the key, or else every visible column.
        """
        query, columns, identity = self._finder, None, None
        if request := self._request:
            identity = request.key or list(request.visible)
            columns = request.visible if sample else {name: request.visible[name] for name in identity}
            query = request.matching(columns, lock=not sample and connection.locks_rows)
        assert query
        marks, first = [], []
        with closing(self._rows(connection, query, columns)) as rows:
            for row in rows:
                marks.append(hashlib.sha256(exactjson.canonical([row[name] for name in identity or row])).digest())
                self._within_cap(len(marks))
                if sample and len(marks) <= SAMPLE_ROWS:
                    first.append(self._sampled(row))
        return len(marks), hashlib.sha256(b"".join(sorted(marks))).hexdigest(), first

    def _rows(self, connection: Connection, query: Query, columns: JSON | None) -> Generator[JSON, None, None]:
        with closing(connection.read(query)) as rows:
            shape = None
            for row in rows:
                shape = shape or self._shaper(connection.names, columns)
                yield shape(row)

    def _shaper(self, names: list[str], columns: JSON | None) -> Callable[[Sequence[Any]], JSON]:
        if columns is not None:
            typed = [(n, *each) for n, each in enumerate(columns.items()) if not is_hidden(each[0], self._hidden)]
            return lambda row: {name: values.decode(row[n], column) for n, name, column in typed}
        # By the name that the database gave, or a second `phone` would get out as `phone_2`.
        hidden = [*self._hidden, *self.operation["hide"]]
        kept = [(n, label) for n, label in enumerate(distinct(names)) if not is_hidden(names[n], hidden)]
        return lambda row: {label: values.plain(row[n]) for n, label in kept}

    def _page(self, rows: Iterable[JSON]) -> JSON:
        page: list[JSON] = []
        room, rest = self._limits.reply_bytes - _ENVELOPE, iter(rows)
        for row in rest:
            room -= len(exactjson.dumps(row)) + 1
            if room < 0 or len(page) == self._most:
                next(rest, None)  # Where that was the last row, reaching the end keeps the connection usable.
                return {"rows": page, "truncated": True}
            page.append(row)
        return {"rows": page, "truncated": False}

    def _returned(self, written: Written) -> JSON:
        if not self._request:
            return self._page(map(self._shaper(written.names, None), written.rows)) if written.names else {}
        if not (key := self._request.returns):
            return {}
        if written.rows:
            return {"key": self._shaper([], key)(written.rows[0])}
        given = self._request.changes
        return {"key": {name: written.new_id if key[name].get("counted") else given.get(name) for name in key}}

    def _within_cap(self, count: int) -> None:
        if count > (most := self.operation["max_changes"]):
            message = f"It would touch more than {most} rows, which is this tool's limit. Narrow the filter."
            raise Business(message, {"cause": "too_many_rows", "max_changes": most})

    def _sampled(self, row: JSON) -> JSON:
        return {name: self._glimpse(name, value) for name, value in row.items() if not is_hidden(name, self._hidden)}

    def _glimpse(self, name: str, value: Any) -> Any:
        if isinstance(value, dict | list):  # Never cut into text, which the pipeline could not hide fields in.
            inner = any(path.casefold().startswith(f"rows.{name.casefold()}.") for path in self._hidden)
            return "…" if inner or len(_json(value)) > SAMPLE_CHARACTERS else value
        return f"{value[:SAMPLE_CHARACTERS]}…" if isinstance(value, str) and len(value) > SAMPLE_CHARACTERS else value


def _from_hidden_columns(operation: JSON, tables: Mapping[str, Table]) -> set[str]:
    """Generated columns that were imported without their sources, in a table that hides any of those that it has."""
    table = tables.get(".".join(filter(None, map(operation.get, ("schema", "table")))))
    if table is None or not table.hide:
        return set()
    columns = operation["columns"].items()
    return {name for name, column in columns if column.get("generated") and "sources" not in column}


def _json(value: Any) -> str:
    return exactjson.dumps(value).decode()
