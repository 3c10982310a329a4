"""An awkward API as agents, grants and staff meet it under a mapping."""

import asyncio
import json
from dataclasses import replace
from decimal import Decimal

import pytest

from registry import adapters
from registry.adapters.base import BadConfig, Document, Limits
from registry.adapters.rest.adapter import RestAdapter
from registry.models import Tool
from registry.secrets import digest_of
from registry.settings import read
from tests import system as systems
from tests.harness import events, work

TEXT, WHOLE = {"type": "string"}, {"type": "integer"}


def shape(*required, **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


def content(schema):
    return {"content": {"application/json": {"schema": schema}}}


PARTY = {"$ref": "#/components/schemas/Party"}
BODY = shape(
    "CUST_NO",
    "SRC",
    CUST_NO=TEXT,
    SRC=TEXT,
    AMT={"type": "number"},
    STAT=WHOLE | {"enum": [1, 2, 9]},
    LINES={"type": "array", "items": shape("CUR", SKU=TEXT, CUR=TEXT, QTY=WHOLE)},
    SHIP_TO=PARTY,
    BILL_TO=PARTY,
) | {"additionalProperties": True}
SAVE = {
    "operationId": "save",
    "parameters": [
        {"name": "ORD", "in": "path", "required": True, "schema": TEXT},
        {"name": "api.v", "in": "query", "required": True, "schema": {"type": "number"}},
    ],
    "requestBody": content(BODY) | {"required": True},
    "responses": {"200": content(shape(RC=WHOLE, MSG=TEXT, STAT=WHOLE, CUST=PARTY))},
}
API = {
    "openapi": "3.1.0",
    "paths": {"/orders/{ORD}": {"post": SAVE}, "/ping": {"get": {"operationId": "ping"}}},
    "components": {"schemas": {"Party": shape("TEL", TEL=TEXT, NAME=TEXT)}},
}
STATES = {"name": "state", "codes": {"open": 1, "paid": 2}}
MAPPING = {
    "params": {
        "ORD": "order",
        "api.v": {"constant": Decimal("2.5")},
        "body.CUST_NO": "customer",
        "body.SRC": {"constant": "AGENT"},
        "body.AMT": "amount",
        "body.STAT": STATES | {"default": "open"},
        "body.LINES": "lines",
        "body.LINES.CUR": {"constant": "EUR"},
        "body.LINES.QTY": {"name": "count", "default": 1},
        "body.SHIP_TO.TEL": "contact",
    },
    "result": {"STAT": STATES, "CUST": "customer", "CUST.TEL": "contact", "MSG": "message"},
    "error": {"field": "RC", "unless": [0]},
}
CALL = {"order": "7", "body": {"customer": "ana"}}


@pytest.fixture
def system():
    server = systems.System()
    server.reply = lambda seen: {"RC": 0, "STAT": "2", "CUST": {"TEL": "555-0100", "NAME": "Ana"}}
    yield server
    server.stop()


@pytest.fixture
def erp(company, system):
    company.connector("erp", system.url, API, mapping={"save": MAPPING})
    return system


def describe(kind=None, **config):
    kind = kind or adapters.load("rest")
    adapter = kind(read(kind.config_class, config), {}, Limits())
    return asyncio.run(adapter.describe(Document("api.json", {"api.json": json.dumps(API).encode()})))


def test_the_agent_speaks_the_mapped_names_and_the_system_its_own(company, erp):
    agent = company.agent("erp.save")
    body = {
        "customer": "ana",
        "lines": [{"SKU": "a"}, {"count": 3}],
        "SHIP_TO": {"contact": "1"},
        "BILL_TO": {"TEL": "2"},
    }
    answer = agent.call("erp.save", {"order": "7", "body": body})
    assert answer["result"] == {"RC": 0, "state": "paid", "customer": {"contact": "555-0100", "NAME": "Ana"}}
    (seen,) = erp.seen
    assert (seen.path, seen.query) == ("/orders/7", {"api.v": "2.5"})
    assert seen.json == {
        "CUST_NO": "ana",
        "SRC": "AGENT",
        "STAT": 1,
        "LINES": [{"SKU": "a", "CUR": "EUR", "QTY": 1}, {"CUR": "EUR", "QTY": 3}],
        "SHIP_TO": {"TEL": "1"},
        "BILL_TO": {"TEL": "2"},
    }
    described = str([part for key, part in agent.get("/v1/tools/erp.save").items() if key.endswith("put_schema")])
    assert "customer" in described
    assert not [name for name in ("ORD", "api.v", "CUST", "SRC", "STAT", "QTY", "AGENT") if name in described]


def test_the_systems_own_names_and_codes_get_past_no_rule(company, erp):
    agent = company.agent("erp.save", when="!has(params.body.amount) || params.body.amount < 100")
    for extra in (
        {"AMT": 900},
        {"amt": 900},
        {"Amount": 900},
        {"SRC": "STAFF"},
        {"state": 9},
        {"lines": [{"cur": "X"}]},
    ):
        assert agent.call("erp.save", CALL | {"body": CALL["body"] | extra}).code == "invalid_params"
    assert agent.call("erp.save", CALL | {"body": {"customer": "ana", "amount": 900}}).code == "not_granted"
    assert [each["param"] for each in agent.call("erp.save", CALL | {"order": ".."})["error"]["details"]] == ["order"]
    assert erp.seen == []


def test_a_condition_on_an_old_name_stops_its_grant_even_in_an_open_schema(company, system):
    company.connector("erp", system.url, API)
    agent = company.agent("erp.save", approve_when="has(params.body.AMT) && params.body.AMT > 100")
    company.connector("erp", system.url, API, mapping={"save": MAPPING})
    assert agent.call("erp.save", CALL | {"body": {"customer": "ana", "amount": 900}}).code == "not_granted"
    assert system.seen == []


def test_binds_and_masks_use_the_mapped_names(company, erp):
    company.tool("erp.save", mask=["body.state"])
    agent = company.agent("erp.save", session={"user": "ana"}, bind={"body.customer": "session.user"})
    assert agent.call("erp.save", {"order": "7", "body": {"customer": "ben"}}).code == "not_granted"
    agent.call("erp.save", {"order": "7", "body": {"state": "paid"}})
    assert [(seen.json["CUST_NO"], seen.json["STAT"]) for seen in erp.seen] == [("ana", 2)]
    logged = events("call.finished")[-1]["params"]["body"]
    assert logged["customer"] == "ana" and logged["state"] != "paid"
    with pytest.raises(BadConfig, match="SRC"):
        company.grant("other", "erp.save", bind={"body.SRC": "session.user"})


def test_a_field_is_hidden_by_either_name_in_results_and_errors(company, erp):
    for at, hide in enumerate(["contact", "customer.contact", "TEL", "cust.tel", "customer.TEL", "CUST"]):
        agent = company.agent("erp.save", name=f"agent{at}", hide=[hide])
        reply = {"CUST": {"TEL": "555-0100", "tel": "555-0100"}, "NOTE": "Call 555-0100"}
        erp.script += [reply | {"RC": code} for code in (0, 4)]
        erp.script += [(400, {"CUST": [{"TEL": "555-0100"}]})]
        answers = [agent.call("erp.save", CALL | {"order": order}) for order in "123"]
        assert [each.http for each in answers] == [200, 424, 424], hide
        assert not any("555-0100" in each.response.text for each in answers), hide


def test_an_error_inside_a_200_is_the_systems_refusal(company, erp):
    erp.script += [{"RC": "17", "MSG": "Out of stock", "STAT": 5}, (204, b"")]
    agent = company.agent("erp.save")
    answer = agent.call("erp.save", CALL)
    assert (answer["status"], answer.code, len(erp.seen)) == ("failed", "upstream_rejected", 1)
    assert answer["error"]["upstream"] == {"RC": "17", "message": "Out of stock", "state": 5}
    assert agent.call("erp.save", CALL | {"order": "8"})["status"] == "succeeded"


def test_a_changed_mapping_is_a_new_version_that_voids_only_that_tools_approvals(company, erp, ben):
    agent = company.agent("erp.save", "erp.ping", approve_when="true")
    held = [agent.call("erp.save", CALL), agent.call("erp.ping")]
    for call in held:
        company.approve(call, ben)
    changed = MAPPING | {"params": MAPPING["params"] | {"body.SRC": {"constant": "STAFF"}}}
    company.connector("erp", erp.url, API, mapping={"save": changed})
    work()
    assert [seen.path for seen in erp.seen] == ["/ping"] and agent.poll(held[0])["status"] != "succeeded"
    assert {tool.name: tool.version.number for tool in Tool.objects.all()} == {"erp.save": 2, "erp.ping": 1}


def test_without_a_mapping_routes_and_versions_are_the_adapters_own():
    config = {"base_url": "http://127.0.0.1:9", "headers": {"X-A": "b"}}
    own, ours = (read(kind.config_class, config) for kind in (RestAdapter, adapters.load("rest")))
    mapped = read(type(ours), config | {"mapping": {"save": MAPPING}})
    assert (
        (own.route(), own.destination()) == (ours.route(), ours.destination()) == (mapped.route(), mapped.destination())
    )
    assert digest_of(describe(RestAdapter).tools) == digest_of(describe().tools)


def test_the_order_of_keys_is_no_part_of_a_version():
    def reverse(value):
        return {key: reverse(value[key]) for key in reversed(value)} if isinstance(value, dict) else value

    assert digest_of(describe(mapping={"save": MAPPING})) == digest_of(describe(mapping={"save": reverse(MAPPING)}))


@pytest.mark.parametrize(
    ("mapping", "words"),
    [
        ({"sav": {}}, "mapping.sav: .*no such tool. Did you mean 'save'"),
        ({"save": {"params": {"ORDER": "order"}}}, "mapping.save.params.ORDER: .*Did you mean 'ORD'"),
        ({"save": {"result": {"CUST.FAX": "fax"}}}, "no field 'FAX'"),
        ({"save": {"error": {"field": "CODE"}}}, "error.field: .*no field 'CODE'"),
        ({"save": {"params": {"body.AMT": "src"}}}, "another field there is called 'src'"),
        ({"save": {"result": {"RC": "a", "MSG": "a"}}}, "another field"),
        ({"save": {"params": {"body.STAT": {"codes": {"lost": 3}}}}}, "code for 'lost' does not fit"),
        ({"save": {"params": {"body.STAT": {"codes": {"a": 1, "b": "1"}}}}}, "same code"),
        ({"save": {"params": {"body.STAT": STATES | {"default": 1}}}}, "default is not a known word"),
        ({"save": {"params": {"ORD": {"constant": 7}}}}, "constant does not fit"),
        ({"save": {"params": {"ORD": {"constant": "7", "name": "a"}}}}, "no other key"),
        ({"save": {"params": {"body.api_key": {"constant": "k"}}}}, "looks like a credential"),
        ({"save": {"params": {"ORD": {"nam": "a"}}}}, "Did you mean 'name'"),
        ({"save": {"params": {"body.AMT": {"constant": Decimal("0.12345678901234567890")}}}}, "too many digits"),
    ],
)
def test_a_bad_mapping_is_refused_at_import(mapping, words):
    with pytest.raises(BadConfig, match=words):
        describe(mapping=mapping)


def test_a_field_that_no_schema_describes_is_a_warning():
    assert "mapping.ping.result.UP" in describe(mapping={"ping": {"result": {"UP": "up"}}}).warnings[-1]


def test_a_plug_ins_traits_danger_and_needs_follow_the_mapping():
    class Careful(RestAdapter):
        @classmethod
        def danger(cls, operation, params):
            return f"{operation['method']} {params['body']['STAT']}"

        @classmethod
        def needs(cls, operation):
            return [operation["method"]]

        async def describe(self, document):
            found = await super().describe(document)
            traits = {"key_fields": ["ORD", "body.CUST_NO"], "rate_per": "body.CUST_NO"}
            return replace(found, tools=[replace(tool, traits=traits) for tool in found.tools])

    kind = adapters.with_mapping(Careful)
    tool = next(each for each in describe(kind, mapping={"save": MAPPING}).tools if each.name == "save")
    assert tool.traits == {"key_fields": ["order", "body.customer"], "rate_per": "body.customer"}
    assert (kind.danger(tool.operation, CALL), kind.needs(tool.operation)) == ("POST 1", ["POST"])
    with pytest.raises(BadConfig, match="idempotency key or rate"):
        describe(kind, mapping={"save": {"params": {"ORD": {"constant": "7"}}}})


def test_a_success_is_known_however_the_system_spells_its_code(company, system):
    successes = [b'{"RC": "0000"}', b'{"RC": 0.0}', b'{"RC": "0  "}', b'{"RC": ""}']
    agent = None
    for error, more in [({"field": "RC", "unless": [0]}, []), ({"field": "RC"}, [b'{"RC": "false"}'])]:
        company.connector("erp", system.url, API, mapping={"save": MAPPING | {"error": error}})
        agent = agent or company.agent("erp.save")
        system.script += [(200, body) for body in (*successes, *more, b'{"RC": "0010"}')]
        statuses = [agent.call("erp.save", CALL)["status"] for _ in list(system.script)]
        assert statuses == ["succeeded"] * len(successes + more) + ["failed"]


@pytest.mark.parametrize("mask", ["body.CUST_NO", "*.CUST_NO"])
def test_a_rename_stops_neither_a_mask_nor_the_masking_of_a_secret(company, system, mask):
    api = json.loads(json.dumps(API).replace('"SKU"', '"PASSWORD"'))
    company.connector("erp", system.url, api)
    company.tool("erp.save", mask=[mask])
    agent = company.agent("erp.save")
    for params, body in [
        ({"body.CUST_NO": "who"}, {"who": "opensesame"}),
        ({"body.LINES.PASSWORD": "word"}, {"CUST_NO": "c", "LINES": [{"CUR": "EUR", "word": "opensesame"}]}),
    ]:
        company.connector("erp", system.url, api, mapping={"save": {"params": params}})
        assert agent.call("erp.save", {"ORD": "7", "api.v": 1, "body": body | {"SRC": "a"}})["status"] == "succeeded"
        assert "opensesame" in str(system.seen[-1].json) and "opensesame" not in str(events())
