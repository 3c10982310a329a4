"""Tables that are less tidy than Chinook's."""

import pytest

from registry.adapters.base import BadConfig, Business, Permanent
from registry.adapters.sql.adapter import SqlAdapter
from tests.registry.adapters.sql.conftest import EVERYTHING

SCOPED = {"allow": EVERYTHING, "tenant_column": "region"}


def test_a_table_that_replaces_on_conflict_loses_no_row_to_another_tenant(sqlite, connect):
    sqlite.script("""CREATE TABLE setting (name TEXT UNIQUE ON CONFLICT REPLACE, region TEXT);
                     INSERT INTO setting VALUES ('ours', 'north'), ('theirs', 'south')""")
    shop, theirs = connect(sqlite, tables={"setting": SCOPED}), {"name": "theirs"}
    for action, params in (("insert", {"values": theirs}), ("update", {"where": {"name": "ours"}, "set": theirs})):
        with pytest.raises(Business, match="unique"):
            shop.call(f"setting_{action}", params, tenant="north")
    assert sqlite.sql("SELECT * FROM setting") == [("ours", "north"), ("theirs", "south")]


def test_a_generated_tenant_column_allows_no_write_that_could_move_a_row(database, connect):
    database.script("""
        CREATE TABLE parcel (code VARCHAR(9), region VARCHAR(9) GENERATED ALWAYS AS (substr(code, 1, 1)) STORED);
        INSERT INTO parcel (code) VALUES ('n1'), ('s1')""")
    for action in ("insert", "update"):
        with pytest.raises(BadConfig, match="generated"):
            connect(database, tables={"parcel": SCOPED | {"allow": [action]}})
    shop = connect(database, tables={"parcel": SCOPED | {"allow": ["select", "delete"]}})
    assert shop.rows("parcel_select", tenant="n") == [("n1", "n")]
    tools = connect(database, tables={"parcel": {"allow": EVERYTHING}}).tools
    bindable = [name for name, tool in tools.items() if SqlAdapter.bound_at(tool.operation, "region")]
    assert bindable == ["parcel_select", "parcel_delete"]


@pytest.mark.parametrize("kind", ["postgresql", "mariadb"])
def test_a_tenant_that_the_column_would_trim_into_another_is_refused(request, connect, kind):
    database = request.getfixturevalue(kind)
    database.script("CREATE TABLE padded (region CHAR(6)); INSERT INTO padded VALUES ('north')")
    shop = connect(database, tables={"padded": SCOPED})
    for tool, params in (("padded_select", {}), ("padded_insert", {"values": {}})):
        with pytest.raises(Permanent, match="tenant"):
            shop.call(tool, params, tenant="north ")
    assert len(shop.rows("padded_select", tenant="north")) == 1


def test_sorted_pages_without_a_key_neither_overlap_nor_skip(postgresql, connect):
    postgresql.sql("CREATE VIEW tied AS SELECT n, n % 2 AS odd, point(n, n) AS spot FROM generate_series(1, 60) n")
    shop = connect(postgresql, tables=["tied"])
    pages = [shop.rows("tied_select", {"order_by": ["odd"], "limit": 6, "offset": at}) for at in range(0, 60, 6)]
    assert sorted(row[0] for page in pages for row in page) == list(range(1, 61))


def test_a_key_that_starts_with_a_hidden_tenant_column_still_names_a_row(database, connect):
    database.script("CREATE TABLE line (region VARCHAR(9), id INT, PRIMARY KEY (region, id))")
    shop = connect(database, tables={"line": SCOPED | {"hide": ["region"]}})
    assert shop.call("line_insert", {"values": {"id": 4}}, tenant="north") == {"count": 1, "key": {"id": 4}}


def test_sqlites_uuid_columns_are_not_taken_for_numbers(sqlite, connect):
    one, two = (f"0000000{n}-aaaa-4000-8000-00000000000a" for n in (1, 2))
    sqlite.sql("CREATE TABLE device (id UUID PRIMARY KEY, region UUID)")
    shop = connect(sqlite, tables={"device": SCOPED})
    shop.call("device_insert", {"values": {"id": one}}, tenant=two)
    assert shop.rows("device_select", {"where": {"id": one}}, tenant=two) == [(one, two)]
