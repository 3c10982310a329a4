"""Statements for tables, built with SQLAlchemy Core and compiled once for each shape. Every value is bound."""

import itertools
import operator
import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import sqlalchemy as sa
from sqlalchemy.dialects import mysql, postgresql, sqlite

from registry.adapters.base import JSON
from registry.adapters.sql.urls import MYSQL, POSTGRESQL, SQLITE

Expression = sa.ColumnElement[Any]

_DIALECTS: dict[str, Any] = {
    POSTGRESQL: postgresql.base.PGDialect,
    MYSQL: mysql.pymysql.dialect,
    SQLITE: sqlite.dialect,
}
_COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    **dict.fromkeys(["eq", "exact"], operator.eq),
    "ne": operator.ne,
    "lt": operator.lt,
    "lte": operator.le,
    "gt": operator.gt,
    "gte": operator.ge,
}


class Query(NamedTuple):
    sql: str  # For the driver.
    shown: str  # For people: the same, with `:name` for each value.
    values: JSON


class Term(NamedTuple):
    column: str
    operator: str
    kind: str


class Figure(NamedTuple):
    fn: str
    column: str
    order: str
    places: int | None = None


class Shape(NamedTuple):
    """A statement without its values. Those are the terms', then the written ones or the limit and the offset."""

    dialect: str
    schema: str | None
    table: str
    action: str
    terms: tuple[Term, ...]
    columns: tuple[str, ...] = ()
    written: tuple[str, ...] = ()
    figures: tuple[Figure, ...] = ()
    order: tuple[tuple[str, bool], ...] = ()  # Each column, and whether it descends.
    grouped: bool = False
    lock: bool = False
    replaces: bool = False  # The table says ON CONFLICT REPLACE, which would delete a row that no filter matched.

    def bind(self, values: list[Any]) -> Query:
        sql, shown, prefix = _compile(self)
        return Query(sql, shown, {f"{prefix}{number}": value for number, value in enumerate(values, 1)})


@lru_cache(maxsize=1024)
def _compile(shape: Shape) -> tuple[str, str, str]:
    prefix = "v"
    while any(re.fullmatch(rf"{prefix}\d+", name) for name in shape.written):  # SQLAlchemy reserves these names.
        prefix += "v"
    statement = _statement(shape, (sa.bindparam(f"{prefix}{number}") for number in itertools.count(1)))
    sql, shown = (
        str(statement.compile(dialect=_DIALECTS[shape.dialect](paramstyle=style)))
        for style in ("named" if shape.dialect == SQLITE else "pyformat", "named")
    )
    return sql, shown, prefix


def _statement(shape: Shape, slots: Iterator[Expression]) -> sa.ClauseElement:
    named = [*shape.columns, *shape.written, *(term.column for term in shape.terms), *dict(shape.order)]
    named += [figure.column for figure in shape.figures if figure.column]
    # Everything is quoted, since no list of reserved words keeps up with every server.
    columns: dict[str, sa.ColumnClause[Any]] = {name: sa.column(sa.quoted_name(name, True)) for name in named}
    schema = shape.schema and sa.quoted_name(shape.schema, True)
    table = sa.table(sa.quoted_name(shape.table, True), *columns.values(), schema=schema)
    where = [_condition(columns[term.column], term, shape.dialect, slots) for term in shape.terms]
    written = {name: next(slots) for name in shape.written}
    chosen: list[Expression] = [columns[name] for name in shape.columns]
    cautious = ["OR ABORT"] if shape.replaces else []
    if shape.action == "insert":
        insert = sa.insert(table).prefix_with(*cautious).values(written)
        return insert.returning(*chosen) if chosen else insert
    if shape.action == "update":
        return sa.update(table).prefix_with(*cautious).where(*where).values(written)
    if shape.action == "delete":
        return sa.delete(table).where(*where)

    figures = [_figure(figure, columns.get(figure.column)) for figure in shape.figures]
    order = [(each, asked.order == "desc") for each, asked in zip(figures, shape.figures, strict=True) if asked.order]
    order += [(columns[name], descends) for name, descends in shape.order]
    select = sa.select(*(chosen + figures or [sa.literal_column("1")])).select_from(table).where(*where)
    select = select.group_by(*(chosen if shape.grouped else ()))
    select = select.order_by(*(each.desc() if descends else each for each, descends in order))
    select = select.limit(next(slots)).offset(next(slots))
    return select.with_for_update() if shape.lock else select


def _figure(figure: Figure, column: Expression | None) -> Expression:
    if column is None:
        return sa.func.count()
    if figure.fn == "count_distinct":
        return sa.func.count(column.distinct())
    found: Expression = getattr(sa.func, figure.fn)(column)
    return sa.func.round(found, sa.literal_column(str(figure.places))) if figure.places else found


def _condition(column: Expression, term: Term, dialect: str, slots: Iterator[Expression]) -> Expression:
    if term.operator == "never":
        return sa.false()
    if term.operator in ("null", "not_null"):
        return column.is_(None) if term.operator == "null" else column.is_not(None)
    value = next(slots)
    if term.operator == "like":
        return column.like(value, escape="\\" if dialect == SQLITE else None)
    if term.operator in ("in", "in_or_null"):
        among = _among(column, value, term.kind, dialect)
        return among if term.operator == "in" else sa.or_(among, column.is_(None))
    if (dialect, term.kind) == (SQLITE, "datetime"):  # It keeps times as text, in any of several spellings.
        column, value = sa.func.julianday(column), sa.func.julianday(value)
    compared: Expression = _COMPARISONS[term.operator](column, value)
    if term.operator == "exact" and term.kind in ("text", "untyped"):
        # The first comparison lets an index find the rows. The second keeps `North` and `north ` from being `north`.
        return sa.and_(compared, _identical(column, value, dialect))
    return compared


def _identical(column: Expression, value: Expression, dialect: str) -> Expression:
    if dialect == MYSQL:
        text = sa.cast(column, mysql.CHAR(charset="utf8mb4"))
        return sa.cast(text, sa.BINARY) == sa.cast(value, sa.BINARY)
    if dialect == POSTGRESQL:
        return sa.cast(column, sa.Text).collate("C") == sa.cast(value, sa.Text)
    return column.collate("binary") == value


def _among(column: Expression, listed: Expression, kind: str, dialect: str) -> Expression:
    if dialect == POSTGRESQL:
        return column == sa.func.any(listed)
    if dialect == MYSQL:
        return column.bool_op("IN")(listed)
    item: Expression = sa.column("value")
    if kind == "datetime":
        column, item = sa.func.julianday(column), sa.func.julianday(item)
    items = sa.select(item).select_from(sa.func.json_each(listed))
    return (sa.func.hex(column) if kind == "bytes" else column).in_(items)
