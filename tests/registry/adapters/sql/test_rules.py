"""Rules on a database mean what they say: one form for each value, generated columns, and foreign keys."""

import importlib
from decimal import Decimal
from types import SimpleNamespace

import pytest
from django.apps import apps
from django.db import connection

from gateway.models import Call
from permissions.models import Grant
from permissions.services import save_grant
from registry import services
from registry.adapters.base import BadConfig, Business
from registry.adapters.sql import normal
from registry.adapters.sql.adapter import SqlAdapter
from registry.validation import Invalid
from tests.harness import work
from tests.registry.adapters.sql.conftest import EVERYTHING

SCOPED = {"allow": EVERYTHING, "tenant_column": "region"}
UUID = "c0a8012e-7f00-4000-8000-00000000000a"


@pytest.mark.parametrize(
    ("column", "spellings", "form"),
    [
        ({"kind": "text"}, ["US", {"eq": "US"}, {"in": ["US"]}, {"in": ["US", "US"]}], "US"),
        ({"kind": "text", "padded": True}, ["US  ", {"eq": "US "}], "US"),
        ({"kind": "text"}, [None, {"eq": None}, {"in": [None]}, {"is_null": True}], None),
        ({"kind": "text"}, [{"ne": None}], {"is_null": False}),
        ({"kind": "decimal"}, ["19.90", Decimal("19.9"), {"in": ["19.9", "19.900"]}], Decimal("19.9")),
        ({"kind": "decimal"}, [{"gte": "100", "in": ["1", 2]}], {"gte": 100, "in": [1, 2]}),
        ({"kind": "uuid"}, [UUID.upper()], UUID),
        ({"kind": "bytes"}, ["QR=="], "QQ=="),
        ({"kind": "datetime"}, ["2026-01-31", "2026-01-31 00:00", "20260131t000000.0"], "2026-01-31T00:00:00"),
        ({"kind": "datetime", "zoned": True}, ["2026-01-31T10:30:00+01:00"], "2026-01-31T09:30:00Z"),
    ],
)
def test_spellings_of_one_filter_get_one_form(column, spellings, form):
    operation = {"dialect": "postgresql", "columns": {"a": column}}
    for spelling in (*spellings, form):
        assert SqlAdapter.normalise(operation, {"where": {"a": spelling}}) == {"where": {"a": form}}
    for invalid in ({"where": 1}, {"where": {"a": {"eq": {"ne": "x"}}, "b": "1"}}, {"set": {"a": ["1"]}}):
        assert SqlAdapter.normalise(operation, invalid) == invalid


def make_people(database):
    generated = database.pick(postgresql="GENERATED ALWAYS AS", mariadb="AS", sqlite="AS")
    database.script(f"""
        DROP TABLE IF EXISTS person;
        CREATE TABLE person (id INT PRIMARY KEY, pin VARCHAR(9), name VARCHAR(9), pay DECIMAL(9, 2),
            hint VARCHAR(9) {generated} (substr(pin, 1, 6)) STORED, shout VARCHAR(9) {generated} (upper(name)) STORED);
        INSERT INTO person (id, pin, name, pay) VALUES (1, 's3cret-1', 'ana', 10)""")
    return database


def test_a_column_generated_from_a_hidden_one_is_hidden(database, connect):
    make_people(database)
    keys = {"statements": {"everyone": {"sql": "SELECT * FROM person"}}}
    for table, grant in (({"hide": ["pin"]}, []), ({}, ["PIN"]), ({}, ["rows.pin"])):
        shop = connect(database, tables={"person": table | {"allow": EVERYTHING}}, **keys)
        for tool in ("person_select", "everyone"):
            assert list(shop.call(tool, hidden=grant)["rows"][0]) == ["id", "name", "pay", "shout"]
        assert "s3cret" not in str(shop.preview("person_delete", {"where": {"id": 1}}, hidden=grant))
        for asked in ({"where": {"hint": {"like": "s%"}}}, {"order_by": ["hint"]}, {"group_by": ["hint"]}):
            with pytest.raises(Invalid):
                shop.call("person_select", asked, hidden=grant)


def test_a_generated_column_that_was_imported_without_its_sources_is_hidden(sqlite, connect):
    shop = connect(make_people(sqlite), tables={"person": {"hide": ["pin"]}})
    shop.tools["person_select"].operation["columns"]["hint"] = {"kind": "text", "generated": True, "fixed": True}
    assert list(shop.call("person_select")["rows"][0]) == ["id", "name", "pay", "shout"]


@pytest.fixture
def staff(company, sqlite, settings):
    settings.REACH_FILE_ROOTS = [str(root) for root in sqlite.limits.file_roots]
    config = make_people(sqlite).config | {"tables": {"person": {"allow": EVERYTHING}}}
    services.save_connector("hr", "sql", config, {}, by="operator")
    return sqlite


def test_a_kept_result_loses_the_generated_column_too(company, staff):
    agent = company.agent("hr.person_select")
    call = agent.call("hr.person_select", mode="async")
    work()
    assert "s3cret" in agent.poll(call).response.text
    grant = Grant.objects.get()
    save_grant(grant.role, ["hr.person_select"], {"hide": ["pin"]}, grant=grant, by="operator")
    assert list(agent.poll(call)["result"]["rows"][0]) == ["id", "name", "pay", "shout"]


@pytest.mark.parametrize("tool", ["hr.person_select", "hr.person_update"])
def test_a_generated_column_does_not_excuse_a_path_that_misses_its_source(company, staff, tool):
    company.agent(tool, hide=["pin", "rows.pay"])
    for number, path in enumerate(["person.pin", "result.rows.pin", "rows[*].pin", "*.pin", "row.pin", "where.pin"]):
        with pytest.raises(BadConfig, match="hide: "):
            company.agent(tool, name=f"a{number}", hide=[path])


def test_a_foreign_key_stays_within_the_tenant(database, connect):
    database.script("""
        DROP TABLE IF EXISTS sale; DROP TABLE IF EXISTS client; DROP TABLE IF EXISTS shelf; DROP TABLE IF EXISTS unit;
        CREATE TABLE client (id INT PRIMARY KEY, home VARCHAR(9));
        CREATE TABLE shelf (aisle INT, place INT, region VARCHAR(9), PRIMARY KEY (aisle, place));
        CREATE TABLE unit (id INT PRIMARY KEY);
        CREATE TABLE sale (id INT PRIMARY KEY, region VARCHAR(9), client_id INT, aisle INT, place INT, unit_id INT,
            first_id INT, FOREIGN KEY (client_id) REFERENCES client (id), FOREIGN KEY (unit_id) REFERENCES unit (id),
            FOREIGN KEY (aisle, place) REFERENCES shelf (aisle, place), FOREIGN KEY (first_id) REFERENCES sale (id));
        INSERT INTO client VALUES (1, 'north'), (2, 'south'), (3, 'North'), (4, NULL);
        INSERT INTO shelf VALUES (1, 1, 'north'), (1, 2, 'south'), (1, 3, 'north');
        INSERT INTO unit VALUES (1);
        INSERT INTO sale (id, region) VALUES (9, 'south')""")
    shop = connect(database, tables={"sale": SCOPED, "client": {"tenant_column": "home"}})

    def refusal(tool, params):
        with pytest.raises(Business) as caught:
            shop.call(tool, params, tenant="north")
        return str(caught.value), caught.value.body

    own = {"id": 1, "client_id": 1, "aisle": 1, "place": 1, "unit_id": 1, "first_id": 1}
    assert shop.call("sale_insert", {"values": own}, tenant="north")["count"] == 1
    missing = refusal("sale_insert", {"values": {"id": 2, "client_id": 99}})
    for change in ({"client_id": 2}, {"client_id": 3}, {"place": 2}, {"first_id": 9}):
        assert refusal("sale_insert", {"values": own | {"id": 2} | change}) == missing
        assert refusal("sale_update", {"where": {"id": 1}, "set": change}) == missing
    shop.call("sale_update", {"where": {"id": 1}, "set": {"client_id": 4, "place": 3}}, tenant="north")
    assert database.sql("SELECT * FROM sale WHERE id < 9") == [(1, "north", 4, 1, 3, 1, 1)]


@pytest.mark.parametrize("renamed", [False, True])
def test_a_foreign_key_stays_within_the_tenant_that_a_grant_binds(company, sqlite, settings, renamed):
    sqlite.script("""
        DROP TABLE IF EXISTS item; DROP TABLE IF EXISTS deal; DROP TABLE IF EXISTS buyer; DROP TABLE IF EXISTS depot;
        CREATE TABLE buyer (id INT PRIMARY KEY, region TEXT);
        CREATE TABLE depot (id INT PRIMARY KEY, home TEXT);
        CREATE TABLE deal (id INT PRIMARY KEY, region TEXT,
            buyer_id INT REFERENCES buyer, depot_id INT REFERENCES depot);
        CREATE TABLE item (id INT PRIMARY KEY, deal_id INT REFERENCES deal);
        INSERT INTO buyer VALUES (1, 'north'), (2, 'south');
        INSERT INTO depot VALUES (1, 'north'), (2, 'south');
        INSERT INTO deal VALUES (9, 'south', 2, 2)""")
    settings.REACH_FILE_ROOTS = [str(root) for root in sqlite.limits.file_roots]
    config = sqlite.config | {"tables": {name: {"allow": EVERYTHING} for name in ("buyer", "depot", "deal", "item")}}
    if renamed:
        config["mapping"] = {"depot_select": {"params": {"where.home": "area"}}}
    services.save_connector("shop", "sql", config, {}, by="operator")
    bind = {"region": "session.tenant"}
    agent = company.agent("shop.deal_insert", "shop.deal_update", session={"tenant": "north"}, bind=bind)
    company.grant("helpdesk", "shop.depot_select", bind={"area" if renamed else "home": "session.tenant"})
    company.grant("helpdesk", "shop.item_insert")

    def insert(table, **row):
        return agent.call(f"shop.{table}_insert", {"values": row})["status"]

    assert insert("deal", id=1, buyer_id=1, depot_id=1) == insert("item", id=1, deal_id=1) == "succeeded"
    refused = {insert("item", id=2, deal_id=9)}
    for change in ({"buyer_id": 2}, {"depot_id": 2}):
        refused.add(insert("deal", id=2, **change))
        refused.add(agent.call("shop.deal_update", {"where": {"id": 1}, "set": change})["status"])
    assert refused == {insert("deal", id=3, buyer_id=99)} != {"succeeded"}
    assert sqlite.sql("SELECT * FROM deal WHERE id < 9") == [(1, "north", 1, 1)]
    assert sqlite.sql("SELECT * FROM item") == [(1, 1)]


def test_a_bound_primary_key_does_not_make_every_id_a_tenant(database, connect):
    database.script("""
        DROP TABLE IF EXISTS firm; DROP TABLE IF EXISTS tariff;
        CREATE TABLE tariff (id INT PRIMARY KEY);
        CREATE TABLE firm (id INT PRIMARY KEY, tariff_id INT, parent_id INT,
            FOREIGN KEY (tariff_id) REFERENCES tariff (id), FOREIGN KEY (parent_id) REFERENCES firm (id));
        INSERT INTO tariff VALUES (5);
        INSERT INTO firm (id) VALUES (1), (2)""")
    shop = connect(database, tables={"firm": {"allow": ["update"]}})
    bound = {"tenant": "1", "tenant_binds": [(shop.tools["firm_update"].operation, ["where", "id"])]}
    shop.call("firm_update", {"where": {"id": 1}, "set": {"tariff_id": 5}}, **bound)
    with pytest.raises(Business):
        shop.call("firm_update", {"where": {"id": 1}, "set": {"parent_id": 2}}, **bound)
    assert database.sql("SELECT * FROM firm WHERE id = 1") == [(1, 5, None)]


def test_a_foreign_keys_default_cannot_reach_another_tenant(database, connect):
    database.script("""
        DROP TABLE IF EXISTS visit; DROP TABLE IF EXISTS desk;
        CREATE TABLE desk (id INT PRIMARY KEY, region VARCHAR(9));
        CREATE TABLE visit (id INT PRIMARY KEY, desk_id INT DEFAULT 1, FOREIGN KEY (desk_id) REFERENCES desk (id));
        INSERT INTO desk VALUES (1, 'south'), (2, 'north')""")
    shop = connect(database, tables={"visit": {"allow": ["insert"]}, "desk": SCOPED})
    for row, tenant in (({"id": 1}, "north"), ({"id": 1, "desk_id": 2}, "")):
        with pytest.raises(Business):
            shop.call("visit_insert", {"values": row}, tenant=tenant)
    shop.call("visit_insert", {"values": {"id": 2, "desk_id": 2}}, tenant="north")
    assert database.sql("SELECT * FROM visit") == [(2, 2)]


def test_conditions_and_budgets_read_every_spelling(company, staff):
    budget = {"sum": "params.set.pay", "max": 600, "per": "agent", "every": "1d"}
    agent = company.agent("hr.person_update", when='params.where.name != "ben" && params.set.pay <= 500', budget=budget)

    def update(name, pay):
        return agent.call("hr.person_update", {"where": {"name": name}, "set": {"pay": pay}})["status"]

    assert {update(name, 1) for name in ("ben", {"eq": "ben"}, {"in": ["ben"]}, {"like": "b%"})} == {"refused"}
    assert {update("ana", pay) for pay in (501, "500.01")} == {"refused"}
    assert (update({"eq": "ana"}, "499.50"), update("ana", "101")) == ("succeeded", "pending_approval")
    assert staff.sql("SELECT pay FROM person") == [(499.5,)]


def test_calls_that_were_stored_in_another_spelling_still_run_and_match(company, staff, ben, monkeypatch):
    company.tool("hr.person_insert", idempotency={"fields": ["values.pay"]})
    agent = company.agent("hr.person_insert", "hr.person_update", "hr.person_delete")

    def calls():
        return [
            agent.call("hr.person_insert", {"values": {"id": 2, "pay": "19.90"}}),
            agent.call("hr.person_update", {"where": {"id": {"eq": 2}}, "set": {"name": "ben"}}, idempotency_key="k"),
            agent.call("hr.person_delete", {"where": {"pay": {"in": ["10.00"]}}}, idempotency_key="d"),
        ]

    with monkeypatch.context() as released:
        released.setattr(normal, "params", lambda operation, given: given)
        first = calls()
    migration = importlib.import_module("gateway.migrations.0004_sql_fingerprints")
    migration.digest_normal_forms(apps, SimpleNamespace(connection=connection))

    # The migration calls live code. If this fails, freeze the earlier normal forms in the migration.
    normal_forms = [
        {"values": {"id": 2, "pay": Decimal("19.9")}},
        {"where": {"id": 2}, "set": {"name": "ben"}},
        {"where": {"pay": 10}},
    ]
    for answer, params in zip(first, normal_forms, strict=True):
        call = Call.objects.get(pk=answer["id"])
        assert call.fingerprint == migration._digest(call, "fingerprint", params), params
    assert [(call["id"], call["status"]) for call in calls()] == [(call["id"], call["status"]) for call in first]
    company.approve(first[2], ben)
    work()
    assert staff.sql("SELECT id, name FROM person") == [(2, "ben")]
