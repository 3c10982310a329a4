"""Asks a database what the listed tables look like, and makes a tool of each thing that is allowed."""

import difflib
import hashlib
import re
import warnings
from collections.abc import Callable
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import mysql, postgresql

from registry.adapters.base import JSON, BadConfig, Description, Risk, ToolSpec
from registry.adapters.sql import generated, named, schemas
from registry.adapters.sql.config import SqlConfig, Table
from registry.adapters.sql.urls import MYSQL, POSTGRESQL, SQLITE

_DRIVERS = {POSTGRESQL: "postgresql+psycopg://", MYSQL: "mysql+pymysql://", SQLITE: "sqlite://"}
_RISKS = {"select": Risk.READ, "insert": Risk.WRITE, "update": Risk.WRITE, "delete": Risk.HIGH}
_SENTENCES = {
    "select": "Reads, counts or sums rows of {table}. `truncated` says that more rows match.",
    "insert": "Adds one row to {table}.",
    "update": "Changes the rows of {table} that match `where`, if they are at most {most}.",
    "delete": "Deletes the rows of {table} that match `where`, if they are at most {most}.",
}
_BINARY = (sa.LargeBinary, sa.BINARY, sa.VARBINARY, mysql.TINYBLOB, mysql.MEDIUMBLOB, mysql.LONGBLOB)
_KINDS: list[tuple[Any, str]] = [
    (sa.Boolean, "boolean"),
    ((sa.Integer, mysql.YEAR), "integer"),
    (mysql.BIT, "bits"),
    (sa.Float, "number"),
    (sa.Numeric, "decimal"),
    (sa.DateTime, "datetime"),
    (sa.Date, "date"),
    (sa.Uuid, "uuid"),
    (sa.JSON, "json"),
    (sa.ARRAY, "array"),
    (sa.Enum, "enum"),
    (_BINARY, "bytes"),
    (sa.String, "text"),
]
_WITHOUT_ROLLBACK = """
SELECT table_schema, table_name FROM information_schema.tables JOIN information_schema.engines USING (engine)
WHERE transactions <> 'YES' AND table_schema NOT IN ('mysql', 'sys', 'information_schema', 'performance_schema')
"""
_CHECKS = """
SELECT check_clause FROM information_schema.check_constraints
WHERE constraint_schema = coalesce(:schema, database()) AND table_name = :table
"""
_DECLARED_UUID = "SELECT name FROM pragma_table_xinfo(:table) WHERE upper(type) IN ('UUID', 'GUID', 'UNIQUEIDENTIFIER')"
_DEFINITION = "SELECT sql FROM sqlite_master WHERE type = 'table' AND name = :table"


def describe(config: SqlConfig, dialect: str, dial: Callable[[], Any]) -> Description:
    """Raises `BadConfig`."""
    engine = sa.create_engine(_DRIVERS[dialect], creator=dial, poolclass=sa.NullPool)
    with engine.connect() as connection, warnings.catch_warnings():
        warnings.simplefilter("ignore", sa.exc.SAWarning)  # About types that it does not know, which pass as text.
        database = _Database(connection, dialect)
        if not config.tables and not config.statements:
            names = ", ".join(database.names(None)[:50])
            return Description([], warnings=[f"Nothing is offered until `tables` lists some of: {names}."])
        tools: list[ToolSpec] = []
        for name, table in config.tables.items():
            try:
                tools += database.tools(name, table)
            except BadConfig as bad:
                raise BadConfig(f"tables.{name}: {bad}.") from None
    tenants = [tool.operation["tenant"] for tool in tools if tool.operation["tenant"]]
    # Where the tables disagree, a number is the stricter reading.
    tenant = min(tenants, key=lambda column: column["kind"] not in ("integer", "decimal"), default=None)
    for name, statement in config.statements.items():
        try:
            if any(tool.name == name for tool in tools):
                raise BadConfig("a table's tool has this name")
            tools.append(named.describe(name, statement, database.traits, tenant, database.hidden, database.generated))
        except BadConfig as bad:
            raise BadConfig(f"statements.{name}: {bad}.") from None
    notes = [
        f"{tool.name} may write what cannot be rolled back, so a failure leaves its outcome unknown."
        for tool in tools
        if tool.risk != Risk.READ and not tool.operation["atomic"]
    ]
    return Description(tools, warnings=notes)


def table_names(dialect: str, dial: Callable[[], Any]) -> list[str]:
    """The tables and views of the account's own schema."""
    engine = sa.create_engine(_DRIVERS[dialect], creator=dial, poolclass=sa.NullPool)
    with engine.connect() as connection:
        return _Database(connection, dialect).names(None)


def stem(name: str) -> str:
    """The start of a table's tool names. It depends on no other table, so a grant can never move to one."""
    if re.fullmatch(r"[A-Za-z0-9_-]{1,57}", name) and "__" not in name:
        return name
    if re.fullmatch(r"(?=.{3,56}$)[A-Za-z0-9]+(_[A-Za-z0-9]+)*\.[A-Za-z0-9]+(_[A-Za-z0-9]+)*", name):
        return name.replace(".", "__")
    readable = re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")[:46] or "table"
    return f"{readable}__-{hashlib.sha256(name.encode()).hexdigest()[:8]}"


class _Database:
    def __init__(self, connection: sa.Connection, dialect: str) -> None:
        self._connection, self._dialect, self._inspector = connection, dialect, sa.inspect(connection)
        self._names: dict[str | None, list[str]] = {}
        self.hidden: set[str] = set()  # Of all the tables that have been read, as is `generated`.
        self.generated: dict[str, list[str]] = {}
        self.traits: JSON = {
            "dialect": dialect,
            "mariadb": getattr(connection.dialect, "is_mariadb", False),
            "without_rollback": dialect == MYSQL and [*map(tuple, connection.execute(sa.text(_WITHOUT_ROLLBACK)))],
        }

    def names(self, schema: str | None) -> list[str]:
        if schema not in self._names:
            found = self._inspector.get_table_names(schema) + self._inspector.get_view_names(schema)
            if self._dialect == POSTGRESQL:
                found += self._inspector.get_materialized_view_names(schema)
                found += self._inspector.get_foreign_table_names(schema)  # type: ignore[attr-defined]
            self._names[schema] = sorted(found)
        return self._names[schema]

    def tools(self, given: str, config: Table) -> list[ToolSpec]:
        schema, table = self._find(given)
        reflected = {each["name"]: each for each in self._inspector.get_columns(table, schema)}
        if self._dialect == MYSQL:  # SQLAlchemy leaves a backtick as SHOW CREATE TABLE doubles it.
            reflected = {name.replace("``", "`"): each for name, each in reflected.items()}
        for name in filter(None, (config.tenant_column, *config.hide)):
            if name not in reflected:
                raise BadConfig(f"it has no column `{name}`{_suggestion(name, list(reflected))}")
        key = self._inspector.get_pk_constraint(table, schema)["constrained_columns"]
        disguised = self._disguised(schema, table)
        columns = {
            name: self._column(dict(each), key) | ({"kind": disguised[name]} if name in disguised else {})
            for name, each in reflected.items()
        }
        for name, expression in self._expressions(table, reflected).items():
            columns[name]["sources"] = generated.sources(name, expression, columns)
            self.generated[name] = [*self.generated.get(name, ()), *columns[name]["sources"]]
        hidden = {*config.hide, *generated.hidden_with(config.hide, generated.of_columns(columns))}
        self.hidden |= hidden
        tenant = None
        if config.tenant_column:
            columns[config.tenant_column]["fixed"] = True
            tenant = columns[config.tenant_column] | {"name": config.tenant_column}
            if tenant["kind"] not in ("text", "integer", "decimal", "uuid", "enum", "untyped"):
                raise BadConfig("its `tenant_column` must hold text, integers or UUIDs")
            if tenant.get("generated") and {"insert", "update"} & set(config.allow):
                raise BadConfig("its `tenant_column` is generated, so an insert or update could choose another tenant")
        operation = {
            "dialect": self._dialect,
            "schema": schema,
            "table": table,
            "columns": {name: column for name, column in columns.items() if name not in hidden},
            "key": key,
            "tenant": tenant,
            "readable": "select" in config.allow,
            "max_rows": config.max_rows,
            "max_changes": config.max_changes,
            "atomic": self._rolls_back(schema, table),
        } | ({"replaces": True} if self._replaces(table) else {})
        about = config.description or (self._dialect != SQLITE and self._comment(schema, table)) or ""
        comments = {name: each.get("comment") or "" for name, each in reflected.items()}
        tools = []
        for action in dict.fromkeys(config.allow):
            does = operation | {"action": action}
            description = f"{_SENTENCES[action].format(table=given, most=config.max_changes)} {about}".strip()
            takes, gives = schemas.takes(does, comments), schemas.gives(does)
            name = f"{stem(given)}_{action}"
            tools.append(ToolSpec(name, description, _RISKS[action], takes, does, gives, action.upper(), given))
        return tools

    def _find(self, given: str) -> tuple[str | None, str]:
        if given in self.names(None):
            return None, given
        schema, _, table = given.partition(".")
        if table and schema in self._inspector.get_schema_names() and table in self.names(schema):
            return schema, table
        raise BadConfig(f"the database shows this account no such table or view{_suggestion(given, self.names(None))}")

    def _comment(self, schema: str | None, table: str) -> str | None:
        return self._inspector.get_table_comment(table, schema)["text"]

    def _rolls_back(self, schema: str | None, table: str) -> bool:
        if not (others := self.traits["without_rollback"]):
            return True
        place = (schema or self._inspector.default_schema_name, table)
        return place not in others and table not in self._inspector.get_view_names(schema)

    def _replaces(self, table: str) -> bool:
        definition = self._dialect == SQLITE and self._connection.scalar(sa.text(_DEFINITION), {"table": table})
        return bool(definition and re.search(r"\bconflict\b.*\breplace\b", definition, re.IGNORECASE | re.DOTALL))

    def _expressions(self, table: str, reflected: JSON) -> dict[str, str]:
        """The expression of each generated column."""
        found = {name: each["computed"]["sqltext"] for name, each in reflected.items() if "computed" in each}
        if found and self._dialect == SQLITE:  # SQLAlchemy misses the short form, `AS (...)`.
            definitions = generated.sqlite_definitions(self._connection.scalar(sa.text(_DEFINITION), {"table": table}))
            return {name: text for name, text in zip(reflected, definitions, strict=False) if name in found}
        return found

    def _disguised(self, schema: str | None, table: str) -> dict[str, str]:
        """The real kinds of some columns: SQLite's UUID is reflected as a number, and MariaDB's JSON as text."""
        if self._dialect == SQLITE:
            return dict.fromkeys(self._connection.scalars(sa.text(_DECLARED_UUID), {"table": table}), "uuid")
        if not self.traits["mariadb"]:
            return {}
        checks = self._connection.scalars(sa.text(_CHECKS), {"schema": schema, "table": table})
        return {found[1]: "json" for check in checks if (found := re.fullmatch(r"json_valid\(`([^`]+)`\)", check))}

    def _column(self, reflected: JSON, key: list[str]) -> JSON:
        column = self._type(reflected["type"])
        row_id = self._dialect == SQLITE and key == [reflected["name"]] and str(reflected["type"]) == "INTEGER"
        counted = row_id or reflected.get("autoincrement") is True or "identity" in reflected
        flags = {
            "nullable": reflected["nullable"],
            "counted": counted,
            "required": not (reflected["nullable"] or counted or reflected.get("default") is not None),
            "generated": "computed" in reflected,
            "fixed": "computed" in reflected or reflected.get("identity", {}).get("always"),
        }
        return column | {name: True for name, holds in flags.items() if holds}

    def _type(self, found: Any) -> JSON:
        while isinstance(found, postgresql.DOMAIN):
            found = found.data_type
        unknown = "untyped" if self._dialect == SQLITE and isinstance(found, sa.types.NullType) else "other"
        kind = next((kind for types, kind in _KINDS if isinstance(found, types)), unknown)
        column: JSON = {"kind": kind}
        if kind == "enum":
            column["choices"] = list(found.enums)
        elif kind == "array":
            column["items"] = self._type(found.item_type)
        elif kind == "decimal" and found.precision is not None:
            column["scale"] = max(found.scale or 0, 0)
        elif kind == "datetime" and found.timezone:
            column["zoned"] = True
        elif kind == "text" and self._dialect != SQLITE and not isinstance(found, mysql.SET):
            column |= {"length": found.length} if found.length else {}
            column |= {"padded": True} if isinstance(found, sa.CHAR | sa.NCHAR) else {}
        return column


def _suggestion(name: str, known: list[str]) -> str:
    folded = {each.casefold(): each for each in known}
    close = difflib.get_close_matches(name.casefold(), folded, 1)
    return f" (there is `{folded[close[0]]}`)" if close else ""
