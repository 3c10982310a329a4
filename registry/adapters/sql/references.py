"""Keeps an insert or an update from pointing a foreign key at another tenant's row.

The keys are read from the database inside each write, so one that was added since the import counts too.
"""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

from registry.adapters.base import JSON, Business, Invocation
from registry.adapters.sql import values
from registry.adapters.sql.config import Table
from registry.adapters.sql.drivers.base import Cause, Connection
from registry.adapters.sql.queries import Query, Shape, Term
from registry.adapters.sql.requests import Request
from registry.adapters.sql.urls import MYSQL, POSTGRESQL, SQLITE

# One row for each column of each key: the key, the other table's schema and name, whether the name alone finds that
# table, whether it has a column called :scope, our column, its column, and how the database fills ours by itself.
_KEYS = {
    POSTGRESQL: """
        SELECT k.oid, n.nspname, t.relname, pg_catalog.pg_table_is_visible(t.oid),
            EXISTS (SELECT FROM pg_catalog.pg_attribute WHERE attrelid = t.oid AND attname = %(scope)s),
            ours.attname, theirs.attname,
            CASE WHEN ours.attgenerated <> '' THEN 'generated' WHEN ours.atthasdef THEN 'default' END
        FROM pg_catalog.pg_constraint k
        CROSS JOIN unnest(k.conkey, k.confkey) AS pair (ours, theirs)
        JOIN pg_catalog.pg_class t ON t.oid = k.confrelid
        JOIN pg_catalog.pg_namespace n ON n.oid = t.relnamespace
        JOIN pg_catalog.pg_attribute ours ON (ours.attrelid, ours.attnum) = (k.conrelid, pair.ours)
        JOIN pg_catalog.pg_attribute theirs ON (theirs.attrelid, theirs.attnum) = (k.confrelid, pair.theirs)
        WHERE k.contype = 'f' AND (k.conparentid = 0 OR NOT t.relispartition) AND k.conrelid = pg_catalog.to_regclass(
            concat_ws('.', quote_ident(CAST(%(schema)s AS text)), quote_ident(CAST(%(table)s AS text))))
        """,
    MYSQL: """
        SELECT k.constraint_name, k.referenced_table_schema, k.referenced_table_name,
            k.referenced_table_schema = database(),
            EXISTS (SELECT 1 FROM information_schema.columns WHERE table_schema = k.referenced_table_schema
                AND table_name = k.referenced_table_name AND column_name = %(scope)s),
            k.column_name, k.referenced_column_name,
            CASE WHEN c.generation_expression <> '' THEN 'generated' WHEN c.column_default <> 'NULL' THEN 'default' END
        FROM information_schema.key_column_usage k
        JOIN information_schema.columns c ON c.column_name = k.column_name
        WHERE k.table_schema = coalesce(%(schema)s, database()) AND k.table_name = %(table)s
            AND c.table_schema = coalesce(%(schema)s, database()) AND c.table_name = %(table)s
            AND k.referenced_table_name IS NOT NULL
        """,
    SQLITE: """
        SELECT k.id, 'main', t.name, 1,
            EXISTS (SELECT 1 FROM pragma_table_xinfo(t.name) WHERE name = :scope COLLATE NOCASE),
            c.name, coalesce(k."to", (SELECT name FROM pragma_table_info(t.name) WHERE pk = k.seq + 1)),
            CASE WHEN c.hidden > 1 THEN 'generated' WHEN upper(c.dflt_value) <> 'NULL' THEN 'default' END
        FROM pragma_foreign_key_list(:table) k
        JOIN sqlite_master t ON t.type = 'table' AND t.name = k."table" COLLATE NOCASE
        JOIN pragma_table_xinfo(:table) c ON c.name = k."from" COLLATE NOCASE
        """,
}
_UNCHECKABLE = "The database would fill in a foreign key by itself, so its tenant cannot be checked. Give it a value."


@dataclass
class _Key:
    """A foreign key into a table whose rows belong to tenants."""

    schema: str
    table: str
    tenant_column: str
    columns: dict[str, str] = field(default_factory=dict)  # Ours, each with the one that it refers to.
    filled: dict[str, str] = field(default_factory=dict)  # Those of ours that are `generated` or have a `default`.


class References:
    """Make it before the write, and `check` after, when the database holds the rows that are referred to still."""

    def __init__(self, connection: Connection, request: Request, tables: Mapping[str, Table], call: Invocation) -> None:
        self._connection, self._request, self._tenant = connection, request, call.tenant
        # A column bound to the session's tenant serves as its table's `tenant_column`. This write's own bind wins.
        self._bound: dict[str, JSON] = {}
        for operation, steps in sorted(call.tenant_binds, key=lambda bind: bind[0] == request.operation):
            if "statement" not in operation:
                self._bound[_name(operation)] = operation["columns"][steps[-1]] | {"name": steps[-1]}
        self._scope: JSON = request.operation["tenant"] or self._bound.get(_name(request.operation), {})
        self._targets: list[tuple[_Key, Sequence[Any]]] = []
        for key in self._keys(tables):
            self._targets += [(key, row) for row in self._new_values(key) if None not in row]

    def check(self) -> None:
        """Another tenant's row is refused in the words of a missing one, so the answer does not show that it exists."""
        for key, row in self._targets:
            if not self._is_ours(key, row):
                raise Cause.FOREIGN_KEY.fault()

    def _keys(self, tables: Mapping[str, Table]) -> list[_Key]:
        operation = self._request.operation
        scope = self._scope.get("name", "")
        asked = {"schema": operation["schema"], "table": operation["table"], "scope": scope}
        keys: dict[Any, _Key] = {}
        for key, schema, table, visible, has_scope, ours, theirs, filled in self._read(
            Query(_KEYS[operation["dialect"]], "", asked)
        ):
            names = [f"{schema}.{table}", table] if visible else [f"{schema}.{table}"]
            listed = [tables[name].tenant_column for name in names if name in tables]
            bound = [self._bound[name]["name"] for name in names if name in self._bound]
            # Where the connector scopes its tables, one that it lists with no `tenant_column` is shared.
            is_shared = operation["tenant"] and listed
            # Where the table of tenants is bound by its `id`, the `id` of another table is no tenant.
            is_own_id = not operation["tenant"] and operation["key"] == [scope] and theirs == scope != ours
            tenant_column = next(filter(None, listed + bound), "")
            if not tenant_column and has_scope and not (is_shared or is_own_id):
                tenant_column = scope  # Only a column of the same name tells.
            if tenant_column:
                found = keys.setdefault(key, _Key(schema, table, tenant_column))
                found.columns[ours] = theirs
                if filled:
                    found.filled[ours] = filled
        # A key that pairs the two tenant columns cannot leave the tenant.
        return [key for key in keys.values() if key.columns.get(scope) != key.tenant_column]

    def _new_values(self, key: _Key) -> list[Sequence[Any]]:
        """What the key's columns will hold in the rows that are written, where the write changes any of them."""
        written, inserts = self._request.written, self._request.operation["action"] == "insert"
        others = [name for name in key.columns if name not in written]
        if any(key.filled.get(name) == "generated" or (inserts and name in key.filled) for name in others):
            raise Business(_UNCHECKABLE, {"cause": "foreign_key"})
        if inserts or not others:
            return [[written.get(name) for name in key.columns]]
        if len(others) == len(key.columns):
            return []
        rows = self._read(self._request.matching(others, lock=self._connection.locks_rows))
        kept: list[JSON] = [dict(zip(others, row, strict=True)) for row in rows]
        return [[(row | written)[name] for name in key.columns] for row in kept]

    def _is_ours(self, key: _Key, row: Sequence[Any]) -> bool:
        terms = tuple(Term(name, "eq", "other") for name in key.columns.values())
        shape = Shape(self._request.dialect, key.schema, key.table, "select", terms, columns=(key.tenant_column,))
        owners = [values.plain(owner) for (owner,) in self._read(shape.bind([*row, 100, 0]))]
        # A row with no tenant is shared. CHAR pads its values, and the session's tenant never ends in a space there.
        padded = self._scope.get("padded")
        spelt = {str(owner).rstrip(" ") if padded else str(owner) for owner in owners if owner is not None}
        return bool(owners) and spelt <= {self._tenant}

    def _read(self, query: Query) -> list[Sequence[Any]]:
        with closing(self._connection.read(query)) as rows:
            return list(rows)


def _name(operation: JSON) -> str:
    return ".".join(filter(None, [operation["schema"], operation["table"]]))
