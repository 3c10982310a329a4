"""One suite on a real sample database, in each engine, against direct queries."""

import re
from datetime import datetime
from decimal import Decimal

import pytest

from registry.adapters.base import Business
from tests import providers
from tests.registry.adapters.sql.conftest import EVERYTHING, Connector

TABLES = "Album Artist Customer Employee Genre Invoice InvoiceLine MediaType Playlist PlaylistTrack Track".split()  # noqa: SIM905
REPORT = """
SELECT a.Name, t.Name FROM Track t JOIN Album USING (AlbumId) JOIN Artist a USING (ArtistId)
WHERE a.Name = :artist AND t.Name LIKE '%o%' ORDER BY t.TrackId;"""


class Chinook(Connector):
    """PostgreSQL's copy spells `InvoiceLine` as `invoice_line`."""

    def __init__(self, database):
        self.database = database
        report = {"sql": self.spell(REPORT), "params": {"artist": "string"}}
        tables = {self.spell(name): {"allow": EVERYTHING, "max_rows": 9000} for name in TABLES}
        super().__init__(database, tables=tables, statements={"tracks_of": report})

    def spell(self, given):
        if isinstance(given, dict):
            return {self.spell(key): each if key in ("like", "in") else self.spell(each) for key, each in given.items()}
        if isinstance(given, list):
            return [self.spell(each) for each in given]
        if self.database.kind != "postgresql" or not isinstance(given, str):
            return given
        return re.sub(r"\b(?:[A-Z][a-z]+)+(?=\b|_)", lambda name: re.sub(r"\B(?=[A-Z])", "_", name[0]).lower(), given)

    def invocation(self, tool, params=None, **more):
        return super().invocation(self.spell(tool), self.spell(params), **more)

    def direct(self, statement):
        return [tuple(map(comparable, row)) for row in self.database.sql(self.spell(statement))]


def comparable(value):
    if isinstance(value, datetime) or re.fullmatch(r"\d{4}-\d\d-\d\d 00:00:00", str(value)):
        return str(value).replace(" ", "T")
    return f"{value:.2f}" if isinstance(value, Decimal | float) else value


@pytest.fixture(scope="module")
def chinook(database, corpus):
    name = database.pick(postgresql="postgresql", mariadb="mysql", sqlite="sqlite")
    script = (corpus / "sql" / f"chinook-{name}.sql").read_text(encoding="utf-8-sig")
    database.script(script[script.index("CREATE TABLE") :])  # What comes before drops a database.
    connector = Chinook(database)
    yield connector.describe()
    connector.close()


def test_every_table_comes_back_as_a_direct_query_gives_it(chinook):
    for table in TABLES:
        assert chinook.rows(f"{table}_select") == chinook.direct(f"SELECT * FROM {table} ORDER BY 1, 2")


def test_every_tool_is_offered_in_a_form_that_all_providers_accept(chinook):
    assert chinook.tools
    for name, spec in chinook.tools.items():
        assert providers.problems(name, providers.offer(spec.input_schema)) == [], name


def test_filters_match_what_a_direct_query_matches(chinook):
    cases = [
        ("Track", {"GenreId": 5}, "GenreId = 5"),
        ("Track", {"GenreId": {"ne": 1, "lt": 4}, "Bytes": {"gte": 9000000}}, "GenreId IN (2, 3) AND Bytes >= 9000000"),
        ("Track", {"UnitPrice": "1.99", "AlbumId": {"lte": 228}}, "UnitPrice = 1.99 AND AlbumId <= 228"),
        ("Track", {"UnitPrice": {"in": [Decimal("1.99"), "7"]}}, "UnitPrice = 1.99"),
        ("Track", {"Name": {"like": "%'t %"}}, "Name LIKE '%''t %'"),
        ("Track", {"Name": {"like": "%\\%%"}}, "Name LIKE '%!%%' ESCAPE '!'"),
        ("Track", {"Composer": None}, "Composer IS NULL"),
        ("Track", {"Composer": {"ne": None}}, "Composer IS NOT NULL"),
        ("Track", {"Composer": {"is_null": False}}, "Composer IS NOT NULL"),
        ("Track", {"Composer": {"in": [None]}}, "Composer IS NULL"),
        ("Track", {"Composer": {"in": ["U2", None]}, "GenreId": 1}, "coalesce(Composer, 'U2') = 'U2' AND GenreId = 1"),
        ("Track", {"TrackId": {"in": list(range(3000, 73000))}}, "TrackId >= 3000"),
        ("Invoice", {"Total": {"gt": Decimal("13.86")}}, "Total > 13.86"),
        ("Invoice", {"InvoiceDate": "2021-01-02T00:00:00"}, "InvoiceId = 2"),
        ("Invoice", {"InvoiceDate": {"lte": "2021-01-03", "in": ["2021-01-03", "2021-01-06"]}}, "InvoiceId = 3"),
    ]
    for table, where, condition in cases:
        expected = chinook.direct(f"SELECT * FROM {table} WHERE {condition} ORDER BY 1")
        assert expected and chinook.rows(f"{table}_select", {"where": where}) == expected, condition
    assert chinook.rows("Track_select", {"where": {"TrackId": {"in": []}}}) == []
    assert chinook.rows("Track_select", {"where": {"Name": "x' OR '1'='1"}}) == []


def test_pages_follow_each_other_and_say_whether_more_are_left(chinook):
    asked = {"columns": ["InvoiceId", "Total"], "order_by": ["-Total"], "limit": 206}
    pages = [chinook.call("Invoice_select", asked | {"offset": offset}) for offset in (0, 206)]
    assert [page["truncated"] for page in pages] == [True, False]
    expected = chinook.direct("SELECT InvoiceId, Total FROM Invoice ORDER BY Total DESC, InvoiceId")
    assert [tuple(row.values()) for page in pages for row in page["rows"]] == expected


def test_aggregates_equal_a_direct_query(chinook):
    figures = [{"fn": "sum", "column": "Total", "order": "desc"}, {"fn": "count"}]
    figures += [{"fn": "max", "column": "InvoiceDate"}, {"fn": "count_distinct", "column": "CustomerId"}]
    assert chinook.rows("Invoice_select", {"group_by": ["BillingCountry"], "aggregates": figures, "limit": 6}) == (
        chinook.direct("""SELECT BillingCountry, sum(Total), count(*), max(InvoiceDate), count(DISTINCT CustomerId)
                          FROM Invoice GROUP BY 1 ORDER BY 2 DESC LIMIT 6""")
    )
    figures = [{"fn": "sum", "column": "UnitPrice"}, {"fn": "sum", "column": "Quantity"}]
    figures += [{"fn": "avg", "column": "Quantity"}]
    ((total, quantity, mean),) = chinook.rows("InvoiceLine_select", {"aggregates": figures})
    assert (total, quantity, Decimal(mean)) == ("2328.60", 2240, 1)


def test_a_named_join_keeps_both_columns_of_one_name(chinook):
    rows = chinook.call("tracks_of", {"artist": "AC/DC"})["rows"]
    assert list(rows[0]) == chinook.spell(["Name", "Name_2"])
    assert [tuple(row.values()) for row in rows] == chinook.direct(REPORT.replace(":artist", "'AC/DC'"))


def test_a_row_is_added_changed_and_deleted_and_a_foreign_key_holds(chinook):
    row = "SELECT Name FROM Genre WHERE GenreId = 99"
    added = chinook.call("Genre_insert", {"values": {"GenreId": 99, "Name": "京剧"}})
    assert (added, chinook.direct(row)) == (chinook.spell({"count": 1, "key": {"GenreId": 99}}), [("京剧",)])
    for _ in range(2):
        assert chinook.call("Genre_update", {"where": {"GenreId": 99}, "set": {"Name": "it's 100%\\"}}) == {"count": 1}
    assert chinook.direct(row) == [("it's 100%\\",)]
    assert (chinook.call("Genre_delete", {"where": {"GenreId": 99}}), chinook.direct(row)) == ({"count": 1}, [])
    with pytest.raises(Business, match="foreign key"):
        chinook.call("Genre_delete", {"where": {"GenreId": 1}})
