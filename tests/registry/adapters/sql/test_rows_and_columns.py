"""Tenants, bound columns, hidden columns, caps and previews."""

import random
from contextlib import suppress
from dataclasses import replace

import pytest

from audit import exactjson
from permissions.binding import BindingRefused, bind
from registry.adapters.base import Business, Invocation, Permanent
from registry.adapters.sql.adapter import SqlAdapter
from registry.validation import Invalid
from tests.registry.adapters.sql.conftest import ACCOUNTS, EVERYTHING, stored

SCOPED = {"account": {"allow": EVERYTHING, "tenant_column": "region", "hide": ["pin"]}}
OPEN = {"account": {"allow": EVERYTHING}}
VALUES = {
    "id": [1, 2, 3, 4, 5, 6, 7, 0, "3"],
    "region": ["north", "North", "north ", "south", "%", "' OR ''='"],
    "owner": ["ana", "Ana", "ana ", "%", None, 0, "\\"],
    "balance": [0, 30, 70, None],
    "pin": ["s3cret-1", "s%"],
}


def generated(dice):
    def column():
        return dice.choices([*VALUES, "PIN", "*"], [9, 4, 6, 6, 1, 0.3, 0.3])[0]

    def value(name):
        return dice.choice(VALUES.get(name, ["x"]))

    def condition(name):
        operator = dice.choice(["", "eq", "ne", "ne", "lt", "gte", "gte", "in", "like", "is_null"])
        operand = {"in": [value(name) for _ in range(dice.randrange(5))], "is_null": dice.random() < 0.5}
        return {operator: operand.get(operator, value(name))} if operator else value(name)

    action = dice.choice(["select", "select", "select", "insert", "insert", "update", "update", "delete"])
    where = {"where": {name: condition(name) for name in [column() for _ in range(dice.choice([0, 1, 1, 1, 2]))]}}
    row = {name: value(name) for name in [column() for _ in range(dice.randrange(1, 3))]}
    more = [{}, {}, {"columns": [column()]}, {"order_by": [f"-{column()}"]}, {"group_by": [column()]}]
    more.append({"aggregates": [{"fn": dice.choice(["min", "max"]), "column": column()}]})
    parts = {"select": where | dice.choice(more), "insert": {"values": row}, "update": where | {"set": row}}
    return f"account_{action}", parts.get(action, where)


@pytest.mark.parametrize("by", ["table", "grant"])
def test_no_generated_request_reaches_another_tenants_row_or_a_hidden_column(accounts, connect, by):
    shop, dice, answered = connect(accounts, tables=SCOPED if by == "table" else OPEN), random.Random(8), set()
    session = {"tenant": "north"} if by == "table" else {"hidden": {"Pin"}}
    rows, others = ACCOUNTS, [row for row in ACCOUNTS if row[1] != "north"]
    for _ in range(100):
        tool, params = generated(dice)
        own, before = [row for row in rows if row[1] == "north"], rows
        with suppress(Invalid, Business, BindingRefused):
            for path in SqlAdapter.bound_at(shop.tools[tool].operation, "region") if by == "grant" else ():
                params = bind(params, path, "north")
            shown, result = shop.preview(tool, params, **session), shop.call(tool, params, **session)
            assert "pin" not in exactjson.dumps([params, result, shown]).decode().lower()
            for row in [*result.get("rows", ()), *(each["before"] or {} for each in shown.data.get("rows", ()))]:
                for name, value in row.items():
                    position = list(VALUES).index(name.split("_")[-1])
                    assert value is None or value in [each[position] for each in own], (tool, params)
            if result.get("rows") or stored(accounts) != before:
                answered.add(tool)
        rows = stored(accounts)
        assert [row for row in rows if row[1] != "north"] == others, (tool, params)
    assert answered == set(shop.tools)


def test_a_tenant_is_needed_and_only_its_own_spelling_counts(accounts, connect):
    shop = connect(accounts, tables=SCOPED)
    assert SqlAdapter.needs(shop.tools["account_select"].operation) == ("tenant",)
    with pytest.raises(Permanent, match="needs a session with a tenant"):
        shop.call("account_select")
    found = {name: shop.rows("account_select", {"columns": ["id"]}, tenant=name) for name in ("north", "north ", "N")}
    assert found == {"north": [(1,), (2,), (7,)], "north ": [(4,)], "N": []}
    assert shop.call("account_insert", {"values": {}}, tenant="east") == {"count": 1, "key": {"id": 8}}
    assert stored(accounts)[-1] == (8, "east", None, None, None)

    numbered = connect(accounts, tables={"account": {"tenant_column": "balance"}})
    assert numbered.rows("account_select", {"columns": ["id"]}, tenant="10") == [(1,)]
    for lookalike in ("10abc", "010", "1e1", "10 ", "10.0"):
        with pytest.raises(Permanent, match="tenant"):
            numbered.call("account_select", tenant=lookalike)


def test_a_hidden_column_is_in_no_schema_and_is_refused_even_unvalidated(accounts, connect):
    shop = connect(accounts, tables=OPEN)
    for tool in shop.tools.values():
        assert '"pin"' in exactjson.dumps(tool.input_schema).decode()
        assert "pin" not in str(SqlAdapter.without(tool.operation, tool.input_schema, frozenset(["rows.pin"])))
    asked = [{"where": {"pin": {"like": "s%"}}}, {"order_by": ["-pin"]}, {"group_by": ["pin"]}, {"columns": ["pin"]}]
    for params in [*asked, {"aggregates": [{"fn": "max", "column": "pin"}]}]:
        with pytest.raises(Permanent, match="does not have"):
            shop.run(shop.adapter.execute(Invocation(shop.tools["account_select"].operation, params, hidden={"pin"})))


def test_a_write_needs_a_filter_and_stays_under_its_cap(accounts, connect):
    shop = connect(accounts, tables={"account": {"allow": EVERYTHING, "max_changes": 2}})
    for params in ({}, {"where": {}}, {"where": {"id": {}}}):
        with pytest.raises(Invalid):
            shop.call("account_delete", params)
    everything = {"where": {"region": {"like": "%"}}}
    for ask in (shop.call, shop.preview):
        for tool, params in (("account_delete", everything), ("account_update", everything | {"set": {"balance": 0}})):
            with pytest.raises(Business, match="more than 2 rows"):
                ask(tool, params)
    assert shop.call("account_delete", {"where": {"id": {"in": []}}}) == {"count": 0}
    assert stored(accounts) == ACCOUNTS


def test_a_read_stays_under_its_caps_and_says_so(accounts, connect):
    config = {"tables": {"account": {"max_rows": 3}}, "statements": {"all": {"sql": "SELECT * FROM account"}}}
    assert [len(page["rows"]) for page in [connect(accounts, **config).call("account_select", {"limit": 99})]] == [3]
    small = connect(accounts, limits=replace(accounts.limits, reply_bytes=200), **config)
    for tool in ("all", "account_select", "all"):
        page = small.call(tool)
        assert page["truncated"] and len(page["rows"]) == 2 and len(exactjson.dumps(page)) <= 200


def test_a_preview_shows_before_and_after_and_other_rows_roll_the_call_back(accounts, connect):
    shop, params = connect(accounts, tables=SCOPED), {"where": {"balance": {"lt": 25}}, "set": {"owner": "eve"}}
    shown = shop.preview("account_update", params, tenant="north")
    first = {"id": 1, "region": "north", "owner": "ana", "balance": 10}
    assert (shown.summary, shown.data["count"]) == ("UPDATE account WHERE …", 2)
    assert shown.data["rows"][0] == {"before": first, "after": first | {"owner": "eve"}}
    assert shown.data["statement"].startswith("UPDATE") and stored(accounts) == ACCOUNTS

    accounts.sql("UPDATE account SET balance = 80 - balance WHERE id IN (1, 7)")  # As many rows, but others.
    with pytest.raises(Permanent, match="Other rows match"):
        shop.call("account_update", params, tenant="north", approved=shown)
    assert accounts.sql("SELECT id FROM account WHERE owner = 'eve'") == []
    accounts.sql("UPDATE account SET balance = 80 - balance WHERE id IN (1, 7)")
    assert shop.call("account_update", params, tenant="north", approved=shown) == {"count": 2}


def test_a_broken_constraint_is_named_without_values_or_columns(accounts, connect):
    shop = connect(accounts, tables=OPEN)
    for change, cause in (({"pin": "s3cret-2"}, "unique"), ({"balance": -12345}, "check")):
        with pytest.raises(Business) as refused:
            shop.call("account_update", {"where": {"id": 1}, "set": change})
        assert refused.value.body == {"cause": cause}
        assert not any(word in str(refused.value) for word in ("s3cret", "12345", "pin", "balance"))
    assert stored(accounts) == ACCOUNTS
