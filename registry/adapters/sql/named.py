"""Statements that staff wrote. The agent chooses only the values."""

import re
from collections.abc import Collection

from registry.adapters.base import JSON, BadConfig, Risk, ToolSpec
from registry.adapters.schemas import described
from registry.adapters.sql import schemas, values
from registry.adapters.sql.config import Statement
from registry.adapters.sql.queries import Query
from registry.adapters.sql.requests import fitted
from registry.adapters.sql.urls import MYSQL, POSTGRESQL, SQLITE

_QUOTED = {
    POSTGRESQL: r"""\b[Ee]'(?:[^'\\]|\\.)*'|'[^']*'|"[^"]*"|(?<!\w)(?P<tag>\$\w*\$).*?(?P=tag)|::""",
    MYSQL: r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|`[^`]*`""",
    SQLITE: r"""'[^']*'|"[^"]*"|`[^`]*`|\[[^\]]*\]""",
}
_COMMENT = {MYSQL: r"(?:--\s|#)[^\n]*", POSTGRESQL: r"--[^\n]*", SQLITE: r"--[^\n]*"}
_READS = ("select", "with", "values")
_WRITES = (*_READS, "insert", "update", "delete", "merge", "replace", "call")
_CASTS = {"text": "text", "integer": "bigint", "number": "float8", "decimal": "numeric", "datetime": "timestamp"}
_EXAMPLES = {"date": "2000-01-01", "datetime": "2000-01-01T00:00:00", "text": "1", "boolean": True}
_EXAMPLES["uuid"] = "00000000-0000-0000-0000-000000000000"


def describe(
    name: str, statement: Statement, traits: JSON, tenant: JSON | None, hide: Collection[str], generated: JSON
) -> ToolSpec:
    """Raises `BadConfig`.

    From the connector's tables come `tenant`, the column that they are scoped by, `hide`, their hidden columns, and
    `generated`, the sources of their generated ones.
    """
    columns: JSON = {
        key: {"kind": "text" if each.type == "string" else each.type, "exact": each.exact}
        for key, each in statement.params.items()
    }
    slots = columns | {"tenant": (tenant or {"kind": "text"}) | {"exact": True}}
    reads = statement.risk == Risk.READ
    main = _read(statement.sql, _READS if reads else _WRITES, slots, traits)
    preview = _read(statement.preview, _READS, slots, traits) if statement.preview else None
    if tenant and any("tenant" not in text["uses"] for text in (main, preview) if text):
        raise BadConfig("it must bind `:tenant`, in its preview too, since a table of this connector is tenant-scoped")
    if unused := [key for key in columns if key not in main["uses"]]:
        raise BadConfig(f"it does not use its parameter `{unused[0]}`")
    operation = {
        "action": "read" if reads else "write",
        "dialect": traits["dialect"],
        "name": name,
        "statement": main,
        "preview": preview,
        "params": columns,
        "tenant": slots["tenant"] if any("tenant" in text["uses"] for text in (main, preview) if text) else None,
        "hide": sorted(hide),
        "max_rows": statement.max_rows,
        "max_changes": statement.max_changes,
        # A MySQL procedure may commit by itself.
        "atomic": not traits["without_rollback"] and (traits["dialect"], main["verb"]) != (MYSQL, "call"),
    }
    if generated:
        operation["generated"] = generated
    properties = {
        key: described(values.schema(columns[key]), each.description) for key, each in statement.params.items()
    }
    schema = schemas.closed(properties, [key for key, each in statement.params.items() if each.required])
    description = statement.description or f"Runs the statement {name}."
    return ToolSpec(name, description, statement.risk, schema, operation, method=main["verb"].upper())


def query(operation: JSON, part: str, params: JSON, tenant: str | None) -> Query:
    """The `statement` or the `preview`, with its values. Raises `Refused`."""
    dialect, text = operation["dialect"], operation[part]
    bound = {
        name: fitted(name, values.encode, params.get(name), column, dialect)
        for name, column in operation["params"].items()
    }
    if operation["tenant"] and tenant is not None:
        bound["tenant"] = fitted("tenant", values.tenant, tenant, operation["tenant"])
    return Query(text["sql"], text["shown"], bound)


def rehearsal(operation: JSON, part: str) -> Query:
    """Asks the database how it would run the statement, which finds a misspelt name and runs nothing."""
    params = {name: _EXAMPLES.get(column["kind"], 1) for name, column in operation["params"].items()}
    found = query(operation, part, params, None)
    return Query(f"EXPLAIN {found.sql}", found.shown, found.values | {"tenant": None})


def _read(sql: str, verbs: Collection[str], slots: JSON, traits: JSON) -> JSON:
    """Find the parameters. One inside quotes or a comment is none: a value put there could become SQL."""
    dialect, sql = traits["dialect"], sql.strip().rstrip(";")
    tokens = rf"(?P<comment>/\*.*?\*/|{_COMMENT[dialect]})|(?P<quoted>{_QUOTED[dialect]})|:(?P<name>[A-Za-z_]\w*)|."
    sent, code, uses = [], "", []
    for token in re.finditer(tokens, sql, re.DOTALL):
        if name := token["name"]:
            if name not in slots:
                raise BadConfig(f"`:{name}` is not one of its `params`")
            uses.append(name)
            sent.append(_placeholder(name, slots[name], traits))
        elif token["comment"]:
            sent.append(" ")  # MySQL runs what some comments hold.
        else:
            sent.append(token[0] if dialect == SQLITE else token[0].replace("%", "%%"))
        code += " " if token.lastgroup else token[0].lower()
    verb = next(iter(re.findall(r"\w+", code)), "")
    if ";" in code.rstrip("; \n"):
        raise BadConfig("it must be a single statement")
    if verb not in verbs:
        hint = ", or have a `risk` of `write` or `high`" if verb in _WRITES else ""
        raise BadConfig(f"it must begin with one of {', '.join(verbs).upper()}{hint}")
    if re.search(r"\binto\s+(outfile|dumpfile)\b", code):
        raise BadConfig("it must not write a file")
    return {"sql": "".join(sent), "shown": sql, "uses": uses, "verb": verb}


def _placeholder(name: str, column: JSON, traits: JSON) -> str:
    kind, dialect = column["kind"], traits["dialect"]
    exact = kind == "text" and column["exact"]
    if dialect == SQLITE:
        return (
            f"CAST(:{name} AS NUMERIC)" if kind == "decimal" else f"(:{name} COLLATE BINARY)" if exact else f":{name}"
        )
    if dialect == MYSQL:
        collation = "utf8mb4_nopad_bin" if traits["mariadb"] else "utf8mb4_0900_bin"
        return f"(CONVERT(%({name})s USING utf8mb4) COLLATE {collation})" if exact else f"%({name})s"
    if kind in ("enum", "other") or (kind == "text" and not exact):
        return f"%({name})s"
    return f"CAST(%({name})s AS {_CASTS.get(kind, kind)})"
