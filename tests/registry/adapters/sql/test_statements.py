"""Named statements."""

import pytest

from registry.adapters.base import BadConfig, Business, Permanent
from registry.adapters.sql.adapter import SqlAdapter
from tests.registry.adapters.sql.conftest import ACCOUNTS, make_accounts, stored

SCOPED = {"account": {"tenant_column": "region", "hide": ["pin"]}}


def test_the_tenant_and_parameters_are_bound_exactly_and_hidden_columns_stay_out(accounts, connect):
    sql = """SELECT id, pin, balance, balance, ':owner 5%' AS note FROM account -- :nothing
             WHERE region = :tenant AND (:owner IS NULL OR owner = :owner) AND balance > :least ORDER BY id"""
    params = {"owner": {"type": "string", "required": False}, "least": "decimal"}
    shop = connect(accounts, tables=SCOPED, statements={"mine": {"sql": sql, "params": params}})
    session = {"tenant": "north", "hidden": {"balance"}}
    assert shop.call("mine", {"owner": "ana", "least": 0}, **session)["rows"] == [{"id": 1, "note": ":owner 5%"}]
    assert [row[0] for row in shop.rows("mine", {"least": "10.5"}, **session)] == [2, 7]
    operation = shop.tools["mine"].operation
    assert SqlAdapter.needs(operation) == ("tenant",) and SqlAdapter.bound_at(operation, "owner") == [["owner"]]


def test_a_mistake_in_a_statement_is_named_when_it_is_saved(accounts, connect):
    mistakes = {
        "SELECT * FROM account /* :tenant */ WHERE owner = ':tenant'": "must bind `:tenant`",
        "SELECT :tenant; DELETE FROM account": "single statement",
        "DELETE FROM account WHERE region = :tenant": "risk",
        "ATTACH :tenant AS other": "must begin with",
        "PRAGMA query_only = 0": "must begin with",
        "SELECT :tenant INTO OUTFILE 'x'": "must not write a file",
        "SELECT :tenant, :other": "`:other` is not one of",
        "SELECT ballance FROM account WHERE region = :tenant": "ballance",
    }
    for sql, cause in mistakes.items():
        with pytest.raises(BadConfig, match=f"statements.report: .*{cause}"):
            connect(accounts, tables=SCOPED, statements={"report": {"sql": sql}})
    assert stored(accounts) == ACCOUNTS


def test_a_read_that_tries_to_write_changes_nothing(accounts, connect):
    body = "DELETE FROM account;"
    if function := accounts.pick(
        postgresql=f"CREATE FUNCTION wipe() RETURNS INT LANGUAGE sql AS '{body} SELECT 1'",
        mariadb=f"CREATE FUNCTION wipe() RETURNS INT BEGIN {body} RETURN 1; END",
        sqlite="",
    ):
        accounts.sql(function)
    tries = accounts.pick(
        postgresql=["SELECT wipe()", "WITH gone AS (DELETE FROM account RETURNING id) SELECT * FROM gone"],
        mariadb=["SELECT wipe()"],
        sqlite=["WITH one AS (SELECT 1) DELETE FROM account"],
    )
    for sql in tries:
        shop = connect(accounts, tables={"account": {"allow": ["delete"]}}, statements={"report": {"sql": sql}})
        shop.call("account_delete", {"where": {"id": 99}})  # The same connection has just been allowed to write.
        with pytest.raises(Permanent, match="only reading is allowed"):
            shop.call("report")
    assert stored(accounts) == ACCOUNTS


def test_a_write_is_capped_and_held_to_its_own_preview(accounts, connect):
    rows = "WHERE balance > :least"
    write = {"sql": f"UPDATE account SET balance = 0 {rows}", "params": {"least": "integer"}, "risk": "high"}
    previewed = write | {"preview": f"SELECT id FROM account {rows}"}
    shop = connect(accounts, statements={"blind": write | {"max_changes": 3}, "seen": previewed})
    with pytest.raises(Business, match="more than 3 rows"):
        shop.call("blind", {"least": 0})
    assert list(shop.preview("blind", {"least": 0}).data) == ["statement"]
    shown = shop.preview("seen", {"least": 60})
    assert shown.data["rows"] == [{"before": {"id": 7}}] and stored(accounts) == ACCOUNTS
    assert shop.call("seen", {"least": 60}, approved=shown) == {"count": 1}
    with pytest.raises(Permanent, match="Other rows"):
        shop.call("seen", {"least": 60}, approved=shown)


def test_a_write_gives_back_what_it_returns(postgresql, connect):
    write = {"sql": "DELETE FROM account WHERE id = 1 RETURNING id::text, pin", "risk": "write"}
    shop = connect(make_accounts(postgresql), tables={"account": {"hide": ["pin"]}}, statements={"close": write})
    assert shop.call("close") == {"count": 1, "rows": [{"id": "1"}], "truncated": False}
