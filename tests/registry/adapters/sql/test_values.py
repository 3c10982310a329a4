"""Values and names go in and come out as they are."""

from decimal import Decimal

import pytest

from audit import exactjson
from registry.adapters.sql.reflection import stem
from registry.validation import Invalid
from tests.registry.adapters.sql.conftest import EVERYTHING

DOCUMENT = {"big": 2**63 + 1, "exact": Decimal("0.10000000000000000001"), "list": [None, "é"]}
COMMON = [
    ("BIGINT", 2**63 - 1),
    ("DECIMAL(12, 4)", "-0.0100"),
    ("DOUBLE PRECISION", Decimal("0.1")),
    ("DATE", "2024-02-29"),
    ("TEXT", "'; -- %s :v1 \\ 😀"),
    ("JSON", DOCUMENT),
]
WIDE, UUID = "12345678901234567890.0123456789", "0e984725-c51c-4bf4-9960-e1c80e27aba0"
OWN = {
    "postgresql": [
        ("NUMERIC", WIDE),
        ("REAL", Decimal("0.1")),
        ("BOOLEAN", False),
        ("TIMESTAMP", "2024-02-29T01:02:03.000004"),
        ("TIMESTAMPTZ", "2024-02-29T01:02:03+00:00"),
        ("TIME", "24:00:00"),
        ("INTERVAL", "P1Y2M3DT4S"),
        ("UUID", UUID),
        ("BYTEA", "AP8n"),
        ("JSONB", [1, "two"]),
        ("mood", "sad"),
        ("mood[]", ["sad", "glad"]),
        ("TEXT[]", ['a"b\\', None, "NULL", "{,}"]),
        ("NUMERIC[]", [["1.50", WIDE]]),
        ("INET", "10.0.0.1"),
        ("INT4RANGE", "[1,5)"),
    ],
    "mariadb": [
        ("DECIMAL(30, 10)", WIDE),
        ("BIGINT UNSIGNED", 2**64 - 1),
        ("DATETIME(6)", "2024-02-29T01:02:03.000004"),
        ("TIME", "-100:00:01"),
        ("YEAR", 2024),
        ("BIT(9)", 257),
        ("UUID", UUID),
        ("VARBINARY(9)", "AP8n"),
        ("ENUM('sad', 'glad')", "sad"),
        ("SET('a', 'b')", "a,b"),
    ],
    "sqlite": [("BOOLEAN", False), ("DATETIME", "2024-02-29T01:02:03+08:00"), ("BLOB", "AP8n"), ("", 7), ("", "7")],
}


def test_each_type_is_written_read_and_found_exactly(database, connect):
    types, given = zip(*COMMON, *OWN[database.kind], strict=True)
    row = {f"c{number}": value for number, value in enumerate(given)}
    if database.kind == "postgresql":
        database.sql("CREATE TYPE mood AS ENUM ('sad', 'glad')")
    database.sql(f"CREATE TABLE typed ({', '.join(map(' '.join, zip(row, types, strict=True)))})")
    shop = connect(database, tables={"typed": {"allow": EVERYTHING}})
    shop.call("typed_insert", {"values": row})
    shop.call("typed_insert", {"values": {}})

    full, empty = shop.call("typed_select")["rows"]
    assert {name: exactjson.canonical(value) for name, value in full.items()} == {
        name: exactjson.canonical(value) for name, value in row.items()
    }
    assert empty == dict.fromkeys(row)
    for name, value in row.items():
        if not isinstance(value, dict | list):
            for condition in (value, {"in": [value]}, {"gte": value}):
                assert shop.call("typed_select", {"where": {name: condition}})["rows"] == [full], (name, condition)
    for altered in ({"c0": 2**64}, {"c1": "0.00001"}, {"c3": "2023-02-29"}, {"c0": "7abc"}):
        with pytest.raises(Invalid):
            shop.call("typed_insert", {"values": altered})
    shown = shop.preview("typed_delete", {"where": {"c0": {"gt": 0}}})
    assert shop.call("typed_delete", {"where": {"c0": {"gt": 0}}}, approved=shown) == {"count": 1}


def test_odd_names_work(database, connect):
    names = ["select", "Order Date", "金额", 'a"b`c', "100%", "%(v1)s", ":v1", "v1", "a.b", "-x", "items"]
    quoted = ", ".join('"{}" INT'.format(name.replace('"', '""')) for name in names)
    tables = ["订单", "客户", "Order Details", "order", "a.b%"]
    for table in tables:
        database.sql(f'CREATE TABLE "{table}" ({quoted})')
    shop = connect(database, tables={table: {"allow": EVERYTHING} for table in tables})
    assert len(shop.tools) == 4 * len(tables)
    row, other = dict(zip(names, range(99), strict=False)), dict.fromkeys(names, 77)
    for table in map(stem, tables):
        shop.call(f"{table}_insert", {"values": row})
        assert shop.call(f"{table}_select", {"where": row, "order_by": names, "group_by": names})["rows"] == [row]
        assert shop.call(f"{table}_update", {"where": row, "set": other}) == {"count": 1}
        assert shop.call(f"{table}_delete", {"where": other}) == {"count": 1}


def test_tool_names_are_safe_and_never_shared():
    tables = ["a_b", "a.b", "a__b", "a b", "a_.b", "a._b", "A_b", "订单", "客户", "x" * 63, "x" * 64, stem("a b")]
    stems = [stem(table) for table in tables]
    assert len(set(stems)) == len(tables) and stems[:2] == ["a_b", "a__b"]
    assert all(name.isascii() and name.replace("-", "_").isidentifier() and len(name) <= 57 for name in stems)


def test_views_other_schemas_and_comments_are_reflected(postgresql, connect):
    postgresql.script("""
        CREATE SCHEMA sales; CREATE TABLE sales.lead (id INT, twice INT GENERATED ALWAYS AS (id * 2) STORED, at DATE);
        INSERT INTO sales.lead (id, at) VALUES (4, 'infinity'); CREATE VIEW leads AS SELECT twice, at FROM sales.lead;
        COMMENT ON TABLE sales.lead IS 'Who may buy.'; COMMENT ON COLUMN sales.lead.id IS 'Its number.'""")
    shop = connect(postgresql, tables={"sales.lead": {"allow": ["insert"]}, "leads": None})
    insert = shop.tools["sales__lead_insert"]
    written = insert.input_schema["properties"]["values"]["properties"]
    assert insert.description.endswith("Who may buy.") and written["id"]["description"] == "Its number."
    assert list(written) == ["id", "at"]
    assert shop.call("sales__lead_insert", {"values": {"id": 5}}) == {"count": 1}
    assert shop.rows("leads_select") == [(8, "infinity"), (10, None)]
