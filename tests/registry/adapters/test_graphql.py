"""The GraphQL adapter, against graphql-core behind an HTTP server."""

import importlib
import json
from decimal import Decimal
from types import SimpleNamespace

import graphql as gql
import pytest
from django.apps import apps
from django.db import connection

from reach_project.acceptance import AdapterSuite, Subject
from reach_project.configuration import exporting
from registry import services
from registry.adapters.base import (
    Ambiguous,
    BadConfig,
    Business,
    Crashed,
    Document,
    Limits,
    NeedsSecret,
    OutcomeUnknown,
    Permanent,
)
from registry.adapters.graphql.adapter import GraphqlAdapter
from registry.adapters.graphql.config import GraphqlConfig
from registry.models import Connector
from tests.permissions.signers import sign
from tests.registry.adapters.conftest import accepts, add_in_admin, apply_yaml, call, tools_of, using

SDL = """
scalar Money
enum State { OPEN PAID }
interface Party { name: String! }
type Person implements Party { name: String!, age: Int! }
type Firm implements Party { name: String!, vat: String! }
type Order { id: ID!, state: State, total: Money, buyer: Party, broken: String, old: Int @deprecated(reason: "Gone.") }
input Filter { state: State, over: Float! = 0, any: [Filter!] }
type Query {
  "One order."
  order("Its number." id: ID!): Order
  orders(filter: Filter, first: Int, ids: [ID!]): [Order!]!
}
type Mutation { refund(id: ID!, amount: Money!): Order }
type Subscription { paid: Order }
"""
FILE = Document("shop.graphql", {"shop.graphql": SDL.encode()})
REFUND = "mutation ($id: ID!, $amount: Money!) { refund(id: $id, amount: $amount) { %s } }"
OPERATIONS = {
    "getOrder": "query ($id: ID!) { order(id: $id) { id state buyer { name ... on Firm { vat } } } }",
    "refund": REFUND % "id",
}
TEN = {"id": "7", "amount": 10}


@pytest.fixture
def shop(system):
    def order(info, id):
        if id != "7":
            raise gql.GraphQLError(f"No order {id}.", extensions={"code": "NOT_FOUND", "stacktrace": ["shop.py"]})
        return {"id": id, "state": "PAID", "buyer": {"__typename": "Person", "name": "Ana"}, "broken": lambda _: 1 / 0}

    def refund(info, id, amount):
        found = order(info, id)
        system.refunds.append(amount)
        return found if amount else 1 / 0

    def answer(seen):
        request, root = json.loads(seen.body, parse_float=Decimal), {"order": order, "refund": refund}
        result = gql.graphql_sync(system.schema, request["query"], root, variable_values=request["variables"])
        return 200, {}, json.dumps(result.formatted).encode()

    system.schema, system.refunds, system.answer = gql.build_schema(SDL), [], answer
    return system


def connector(url="http://127.0.0.1", operations=OPERATIONS, secrets=None, **config):
    config = GraphqlConfig.model_validate({"base_url": url, "operations": operations, **config})
    return GraphqlAdapter(config, secrets or {}, Limits())


def tool(text, **config):
    return tools_of(connector(operations={"it": text}, **config), FILE)["it"]


class TestGraphql(AdapterSuite):
    @pytest.fixture
    def subject(self, shop):
        keys = {"operations": OPERATIONS, "auth": {"type": "bearer", "secret": "token"}}
        return Subject(
            type="graphql",
            port=shop.server_port,
            config=lambda port: {"base_url": f"http://127.0.0.1:{port}/graphql", **keys},
            secrets={"token": "the-shops-token"},
            document=FILE,
            write=("refund", TEN),
            read=("getOrder", {"id": "7"}),
            refused=("refund", {"id": "8", "amount": 10}),
            crashing=("refund", {"id": "7", "amount": 0}),
            count=lambda: len(shop.refunds),
        )


def test_sdl_an_introspection_file_and_the_live_system_give_the_same_tools(shop):
    saved = json.dumps({"data": gql.introspection_from_schema(shop.schema)}).encode()
    tools = tools_of(connector(), FILE)
    assert tools == tools_of(connector(), Document("s.json", {"s.json": saved})) == tools_of(connector(shop.url))
    assert {name: spec.risk for name, spec in tools.items()} == {"getOrder": "read", "refund": "write"}
    assert tools["getOrder"].description == "One order."
    assert tools["getOrder"].input_schema["properties"] == {"id": {"type": "string", "description": "Its number."}}


def test_variables_are_typed_from_the_schema():
    spec = tool(
        "query ($filter: Filter = {over: 0.10000000000000000001}, $first: Int! = 5, $ids: [ID!] = 7) "
        "{ orders(filter: $filter, first: $first, ids: $ids) { id } }"
    )
    defaults = {name: part["default"] for name, part in spec.input_schema["properties"].items()}
    assert defaults == {"filter": {"over": Decimal("0.10000000000000000001")}, "first": 5, "ids": ["7"]}
    good = [{}, defaults, {"filter": None}, {"filter": {"any": [{"any": [{"state": "OPEN"}]}], "state": None}}]
    bad = [{"first": None}, {"first": 2**31}, {"filter": {"any": [{"state": "open"}]}}, {"filter": {"x": 1}}]
    bad += [{"ids": [None]}, {"query": "{ __schema }"}]
    assert [accepts(spec, params) for params in good + bad] == [True] * len(good) + [False] * len(bad)
    assert accepts(tool(REFUND % "id"), TEN) and not accepts(tool(REFUND % "id", scalars={"Money": "string"}), TEN)


def test_the_result_is_typed_through_aliases_and_fragments():
    spec = tool(
        "query ($all: Boolean!) { one: order(id: 7) { ...Who state @include(if: $all) buyer { __typename } } } "
        "fragment Who on Order { buyer { name ... on Person { age } } }"
    )
    order = spec.output_schema["properties"]["one"]
    buyer = order["properties"]["buyer"]
    assert (order["type"], list(order["properties"]), order["required"]) == (
        ["object", "null"],
        ["buyer", "state"],
        ["buyer"],
    )
    assert (list(buyer["properties"]), buyer["required"]) == (["name", "age", "__typename"], ["name", "__typename"])


def test_an_agents_text_stays_a_variable_and_numbers_stay_exact(shop):
    spec, amount = tool('"Pays back." ' + REFUND % "id"), Decimal("0.10000000000000000001")
    assert call(connector(shop.url), spec, {"id": "7", "amount": amount}) == call(connector(shop.url), spec, TEN)
    with pytest.raises(Business):
        call(connector(shop.url), spec, {"id": '7") { id } x: refund(id: "7', "amount": 1})
    assert shop.refunds == [amount, 10]
    (query,) = {json.loads(seen.body)["query"] for seen in shop.seen}
    assert spec.description == "Pays back." and query.startswith("mutation")


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("{ order(id: 7) { stat } }", r"operations.it: Cannot query field 'stat'.*'state'\? \(line 1, column 18\)"),
        ("{ order(", "Syntax Error"),
        ("query A { __typename } query B { __typename }", "exactly one"),
        ("subscription { paid { id } }", "subscription cannot"),
        ("query ($id: Int) { order(id: $id) { id } }", "expecting type 'ID!'"),
        ("{ order " * 2000, "nested too deep"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_operation_is_refused_with_its_place(text, complaint):
    with pytest.raises(BadConfig, match=complaint):
        tool(text)


@pytest.mark.parametrize(
    ("name", "data", "complaint"),
    [
        ("s.graphql", b"type Query {", "Syntax Error"),
        ("s.graphql", b"type Query { a: Missing }", "Missing"),
        ("s.graphql", b"\xff", "not UTF-8"),
        ("s.graphql", b" " * 101, "larger than"),
        ("s.json", b"[1]", "not a whole introspection"),
        ("s.json", b'{"__schema": {"types": [1]}}', "not a whole introspection"),
    ],
)
def test_a_bad_schema_is_refused(tmp_path, name, data, complaint):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(BadConfig, match=complaint):
        GraphqlAdapter.collect(tmp_path / name, Limits(document_bytes=100))


def test_a_deprecated_field_is_a_warning():
    adapter = connector(operations={"it": "{ order(id: 7) { old } }"})
    (warning,) = using(adapter, lambda: adapter.describe(FILE)).warnings
    assert "Order.old is deprecated" in warning


def test_live_introspection_waits_for_the_secret_and_says_when_it_is_off(system):
    class Unset(dict):
        def __missing__(self, name):
            raise Permanent("Not set.")

    with pytest.raises(NeedsSecret):
        tools_of(connector(system.url, secrets=Unset(other=""), auth={"type": "bearer", "secret": "token"}))
    assert system.seen == []
    system.answer = (200, {}, b'{"errors": [{"message": "Introspection is off."}]}')
    with pytest.raises(BadConfig, match="a `schema` file would do"):
        tools_of(connector(system.url))


def test_a_querys_errors_are_errors_without_partial_data_or_traces(shop):
    with pytest.raises(Business) as caught:
        call(connector(shop.url), tool("{ a: order(id: 7) { id } b: order(id: 8) { id } }"))
    error = {"message": "No order 8.", "path": ["b"], "code": "NOT_FOUND"}
    assert caught.value.body == {"message": "No order 8.", "errors": [error]}


@pytest.mark.parametrize(
    ("text", "params"),
    [
        (REFUND % "id broken", TEN),
        ("mutation { a: refund(id: 7, amount: 1) { id } b: refund(id: 8, amount: 1) { id } }", {}),
    ],
    ids=["its result fails", "its second step is refused"],
)
def test_a_mutation_that_ran_and_gave_errors_is_unknown(shop, text, params):
    with pytest.raises(OutcomeUnknown):
        call(connector(shop.url), tool(text), params)
    assert len(shop.refunds) == 1


def test_a_mutation_that_the_system_no_longer_knows_is_refused(shop):
    shop.schema = gql.build_schema(SDL.replace("refund(", "repay("))
    with pytest.raises(Business):
        call(connector(shop.url), tool(REFUND % "id"), TEN)


def error(code=None, **more):
    return [{"message": "No.", "extensions": {"code": code}, **more}]


@pytest.mark.parametrize(
    ("status", "body", "fault"),
    [
        (200, {"errors": error()}, Ambiguous),
        (200, {"errors": error("unexpected")}, Ambiguous),
        (200, {"errors": error(locations=[{"line": 1}]), "data": None}, Ambiguous),
        (200, {"errors": error(path=["refund"]) * 21, "data": None}, Crashed),
        (200, {"errors": error("validation-failed")}, Business),
        (400, {"errors": error(), "data": None}, Business),
        (200, {"errors": error("FORBIDDEN", path=["refund"]), "data": None}, Business),
        (200, {"errors": error("NOT_FOUND", path=["refund"]), "data": None}, Ambiguous),
        (200, {"errors": error("UNAUTHENTICATED")}, Permanent),
        (200, {"errors": error("FORBIDDEN", path=["refund", "id"]), "data": None}, Crashed),
        (400, {"errors": error(path=["refund"])}, Ambiguous),
        (200, {"errors": error(), "data": None}, Ambiguous),
        (200, {"errors": error("INTERNAL_SERVER_ERROR")}, Ambiguous),
        (200, {"errors": error("FORBIDDEN"), "data": {"refund": {"id": "7"}}}, Crashed),
        (500, {"errors": error()}, OutcomeUnknown),
        (200, "<html>", OutcomeUnknown),
        (404, "<html>", Permanent),
    ],
)
def test_which_replies_prove_that_a_mutation_had_no_effect(system, status, body, fault):
    system.answer = (status, {}, json.dumps(body).encode())
    with pytest.raises(fault) as caught:
        call(connector(system.url, refusal_codes=["FORBIDDEN"]), tool(REFUND % "id"), TEN)
    assert caught.type is fault


def declare(system, codes, by):
    keys = {"base_url": system.url, "operations": OPERATIONS, "refusal_codes": codes}
    services.save_connector("shop", "graphql", keys, {}, document=FILE, by=by)


@pytest.fixture
def out_of_stock(company, system):
    """Calls a budgeted mutation that answers OUT_OF_STOCK, and returns the call's status."""
    declare(system, [], "operator")
    company.tool("shop.refund", risk="write")
    agent = company.agent("shop.refund", budget={"max": 9, "every": "1d"})
    system.answer = (200, {}, json.dumps({"errors": error("OUT_OF_STOCK", path=["refund"]), "data": None}).encode())
    return lambda order: agent.call("shop.refund", TEN | {"id": order})["status"]


def test_a_refusal_code_counts_once_two_have_signed_and_is_dropped_at_once(company, system, out_of_stock):
    ana, sam = company.staff("ana", "security"), company.staff("sam", "security")
    with pytest.raises(BadConfig, match="refusal_codes: this would also match a crash"):
        declare(system, ["INTERNAL_SERVER_ERROR"], ana)

    declare(system, ["OUT_OF_STOCK"], ana)
    assert out_of_stock("1") == "unknown" and "OUT_OF_STOCK" not in exporting.export()[0]
    sign(ana, sam)
    assert out_of_stock("2") == "failed" and "OUT_OF_STOCK" in exporting.export()[0]
    declare(system, [], ana)
    assert [out_of_stock(order) for order in "13"] == ["unknown"] * 2
    assert len(system.seen) == 3


def test_the_upgrade_keeps_stored_refusal_codes_but_for_catch_alls(system, out_of_stock):
    stored = Connector.objects.get().stored_config
    Connector.objects.update(stored_config=stored | {"refusal_codes": ["OUT_OF_STOCK", "INTERNAL_SERVER_ERROR"]})

    migration = importlib.import_module("registry.migrations.0003_declare_refusal_codes")
    migration.declare(apps, SimpleNamespace(connection=connection))

    assert Connector.objects.get().stored_config["refusal_codes"] == ["OUT_OF_STOCK"]
    assert out_of_stock("1") == "failed" and len(system.seen) == 1


def test_it_is_made_from_reach_yaml_and_from_the_admin(company, client, shop, tmp_path):
    (tmp_path / "shop.graphql").write_text(SDL)
    keys = {"type": "graphql", "schema": "shop.graphql", "base_url": shop.url, "operations": OPERATIONS}
    apply_yaml(tmp_path, json.dumps({"connectors": {"shop": keys}}))
    add_in_admin(company, client, "graphql", "live", base_url=shop.url, operations=f"refund: |\n  {REFUND % 'id'}")
    company.tool("shop.refund", risk="write")
    company.tool("live.refund", risk="write")
    agent = company.agent("shop.getOrder", "shop.refund", "live.refund", hide=["buyer"])
    assert agent.call("shop.getOrder", {"id": 7})["result"] == {"order": {"id": "7", "state": "PAID"}}
    assert agent.call("live.refund", TEN)["result"] == {"refund": {"id": "7"}}
    assert agent.call("shop.refund", TEN | {"id": "8"})["error"]["upstream"]["message"] == "No order 8."
