"""Turns a table tool's parameters into the shape of a statement, and the values to bind to it. Pure."""

from collections.abc import Callable, Collection, Iterable
from typing import Any

from audit import exactjson
from registry.adapters.base import JSON, Problem
from registry.adapters.sql import values
from registry.adapters.sql.queries import Figure, Query, Shape, Term
from registry.adapters.sql.schemas import OPAQUE, is_hidden
from registry.adapters.sql.urls import MYSQL, POSTGRESQL, SQLITE

_NUMERIC = ("integer", "decimal", "number", "untyped")


class Refused(Exception):
    def __init__(self, param: str, problem: str, expected: str) -> None:
        self.problem = Problem(param, problem, expected)


def fitted(param: str, convert: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return convert(*arguments)
    except values.Unfit as unfit:
        raise Refused(param, "cannot be given to the database as it is", str(unfit)) from None


def distinct(names: Iterable[str]) -> list[str]:
    """The second `name` becomes `name_2`, unless another column is called that."""
    names = list(names)
    found: dict[str, None] = {}
    for name in names:
        candidate, number = name, 1
        while candidate in found or (number > 1 and candidate in names):
            number += 1
            candidate = f"{name}_{number}"
        found[candidate] = None
    return list(found)


class Request:
    """One call. Raises `Refused`. With `tenant=None` it only checks the parameters."""

    def __init__(self, operation: JSON, params: JSON, tenant: str | None, hidden: Collection[str] = ()) -> None:
        self.operation, self.params, self.dialect = operation, params, operation["dialect"]
        self.columns: JSON = operation["columns"]
        self.visible = {name: column for name, column in self.columns.items() if not is_hidden(name, hidden)}
        scope = operation["tenant"]
        # Among one tenant's rows, a key does without a hidden tenant column.
        key = [name for name in operation["key"] if name in self.visible or not scope or name != scope["name"]]
        self.key: list[str] = key if all(name in self.visible for name in key) else []
        most: int = operation["max_rows"]
        self.limit = min(int(params.get("limit", most)), most)
        self._terms: list[Term] = []
        self._values: list[Any] = []
        self.written: JSON = {}  # By column, as the driver takes them.
        for name, condition in params.get("where", {}).items():
            self._filter(name, condition)
        if scope and tenant is not None:
            value = fitted("tenant", values.tenant, tenant, scope)
            if operation["action"] == "insert":
                self.written[scope["name"]] = fitted("tenant", values.store, value, scope, self.dialect)
            else:
                self._add(scope["name"], "exact", scope, fitted("tenant", values.encode, value, scope, self.dialect))
        self.changes = self._changes()
        self.query, self.returns = self._select() if operation["action"] == "select" else self._write()

    def matching(self, columns: Iterable[str], *, lock: bool = False) -> Query:
        """The rows that an update or a delete would touch, up to one more than it may."""
        order = tuple((name, False) for name in self.key)
        shape = self._shape("select", columns=tuple(columns), order=order, lock=lock)
        return shape.bind([*self._values, self.operation["max_changes"] + 1, 0])

    def _shape(self, action: str, **parts: Any) -> Shape:
        return Shape(self.dialect, self.operation["schema"], self.operation["table"], action, (*self._terms,), **parts)

    def _seen(self, param: str, name: str) -> JSON:
        if name not in self.visible:
            raise Refused(param, "names a column that the tool does not have", "a column in the tool's input schema")
        column: JSON = self.visible[name]
        return column

    def _add(self, name: str, operator: str, column: JSON, *bound: Any) -> None:
        self._terms.append(Term(name, operator, column["kind"]))
        self._values += bound

    def _filter(self, name: str, condition: Any) -> None:
        # A grant may bind a column that it also hides, and a bound value is always a bare one.
        bare, param = not isinstance(condition, dict), f"where.{name}"
        column = self.columns[name] if bare else self._seen("where", name)
        for operator, value in ({"exact": condition} if bare else condition).items():
            if operator == "is_null" or value is None:
                self._add(name, "not_null" if value is False or operator == "ne" else "null", column)
            elif operator == "in":
                items = [fitted(param, values.encode, each, column, self.dialect) for each in value if each is not None]
                if items:
                    self._add(name, "in_or_null" if len(items) < len(value) else "in", column, self._listed(items))
                else:
                    self._add(name, "null" if value else "never", column)
            else:
                self._add(name, operator, column, fitted(param, values.encode, value, column, self.dialect))

    def _listed(self, items: list[Any]) -> Any:
        """A list is one bound value, so its length meets no driver's limit and makes no new statement."""
        if self.dialect == SQLITE:
            return exactjson.dumps([item.hex().upper() if isinstance(item, bytes) else item for item in items]).decode()
        return tuple(items) if self.dialect == MYSQL else items

    def _changes(self) -> JSON:
        part = "set" if "set" in self.params else "values"
        given: JSON = self.params.get(part, {})
        # A bound column is in both `where` and `set`. It is left alone, as the account may have no right to write it.
        where = {name: value for name, value in self.params.get("where", {}).items() if not isinstance(value, dict)}
        changes = {name: value for name, value in given.items() if name not in where or where[name] != value} or given
        for name, value in changes.items():
            self.written[name] = fitted(f"{part}.{name}", values.store, value, self.columns[name], self.dialect)
        return changes

    def _write(self) -> tuple[Query, JSON]:
        action = self.operation["action"]
        if action != "insert" and not self.params.get("where"):
            raise Refused("where", "is empty", "at least one filter")
        key = self.key if action == "insert" and self.operation["readable"] else []
        returned = () if self.dialect == MYSQL else tuple(key)
        shape = self._shape(action, written=(*self.written,), columns=returned, replaces="replaces" in self.operation)
        return shape.bind([*self._values, *self.written.values()]), {name: self.columns[name] for name in key}

    def _select(self) -> tuple[Query, JSON]:
        groups, asked = self.params.get("group_by", []), self.params.get("aggregates", [])
        grouped = bool(groups or asked)
        if grouped and not set(self.params.get("columns", ())) <= set(groups):
            raise Refused("columns", "cannot go with `group_by` or `aggregates`", "only columns of `group_by`")
        names = groups if grouped else self.params.get("columns", list(self.visible))
        columns = [self._seen("group_by" if grouped else "columns", name) for name in names]
        figures = [self._figure(each) for each in asked]

        order: dict[str, bool] = {}
        for item in self.params.get("order_by", ()):
            name = item if item in self.visible else item.removeprefix("-")
            self._seen("order_by", name)
            if grouped and name not in groups:
                raise Refused("order_by", "names a column that is not grouped", "columns of `group_by`")
            order.setdefault(name, name != item)
        ties = groups if grouped else self.key
        if order and not ties:  # Without an order this would sort a whole table for its first page.
            ties = [name for name in names if self.visible[name]["kind"] not in (*OPAQUE, "other")]
        for name in ties:  # Ties are broken, so that pages neither overlap nor skip.
            order.setdefault(name, False)

        parts = {"columns": tuple(names), "figures": tuple(figure for figure, _ in figures), "grouped": grouped}
        shape = self._shape("select", order=tuple(order.items()), **parts)
        labels = [*names, *("_".join(filter(None, (figure.fn, figure.column))) for figure, _ in figures)]
        returns = dict(zip(distinct(labels), [*columns, *(column for _, column in figures)], strict=True))
        return shape.bind([*self._values, self.limit + 1, self.params.get("offset", 0)]), returns

    def _figure(self, asked: JSON) -> tuple[Figure, JSON]:
        fn, name, order = asked["fn"], asked.get("column", ""), asked.get("order", "")
        if not name and fn != "count":
            raise Refused("aggregates", f"has a `{fn}` without a column", "a `column`")
        column = self._seen("aggregates", name) if name else {}
        if fn.startswith("count"):
            return Figure(fn, name, order), {"kind": "integer"}
        if fn in ("sum", "avg") and column["kind"] not in _NUMERIC:
            raise Refused("aggregates", f"has a `{fn}` of a column that holds no numbers", "a numeric column")
        if self.dialect == POSTGRESQL and column["kind"] in ("boolean", "uuid"):
            raise Refused("aggregates", f"has a `{fn}` of a column that has none", "numbers, text or times")
        if fn == "avg" and column["kind"] != "number":
            return Figure(fn, name, order), {"kind": "decimal"}
        # SQLite adds decimals as doubles, which leaves noise past the last place.
        return Figure(fn, name, order, column.get("scale") if (self.dialect, fn) == (SQLITE, "sum") else None), column
