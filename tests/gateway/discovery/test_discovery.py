import copy
import re

from permissions import services
from permissions.models import Grant
from registry import services as registry
from tests.gateway.api.mcp_wire import Wire
from tests.harness import events
from tests.system import ERP

ALL = ["erp.getOrder", "erp.listOrders", "erp.refund", "erp.cancelOrder"]


def changed(**keys):
    document = copy.deepcopy(ERP)
    document["paths"]["/orders/{id}"]["delete"] |= keys
    return document


def test_search_ranks_only_granted_tools_by_plain_words(company, erp):
    company.tool("erp.refund", description="给客户退款")
    agent = company.agent(*ALL)

    assert next(iter(agent.tools(q="remove an order"))) == "erp.cancelOrder"
    assert next(iter(agent.tools(q="which orders are there?"))) == "erp.listOrders"
    assert list(agent.tools(q="我要退款")) == ["erp.refund"]
    assert agent.tools(q="file") == {}


def test_tools_are_filtered_by_domain_team_and_environment(company, system):
    company.connector("erp", system.url, changed(**{"x-reach-team": "Logistics"}), settings={"domain": "sales"})
    company.tool("erp.refund", domain="finance")
    agent = company.agent(*ALL)

    assert [list(agent.tools(domain="Finance")), list(agent.tools(team="logistics"))] == [
        ["erp.refund"],
        ["erp.cancelOrder"],
    ]
    assert [len(agent.tools(domain="sales", environment=name)) for name in ("production", "test")] == [3, 0]


def test_a_document_can_describe_a_tool_and_raise_its_risk_but_not_lower_it(company, system):
    document = changed(**{"x-reach-risk": "read", "x-reach-side-effects": "Emails the customer."})
    document["paths"]["/refunds"]["post"]["x-reach-risk"] = "high"
    company.connector("erp", system.url, document)

    tools = company.agent(*ALL, hint="Only open orders.").tools()

    assert (tools["erp.cancelOrder"]["risk"], tools["erp.refund"]["risk"]) == ("high", "high")
    assert re.search(
        "Only open orders. Emails the customer. .*a person approves", tools["erp.cancelOrder"]["description"]
    )


def test_an_etag_saves_the_list_until_a_grant_changes(company, erp, web):
    agent = company.agent(*ALL)
    headers = agent.headers | {"If-None-Match": agent.get("/v1/tools").response.headers["ETag"]}

    assert web.http.get("/v1/tools", headers=headers).status_code == 304
    services.narrow(Grant.objects.get(), ALL[:1], by="operator")
    assert web.http.get("/v1/tools", headers=headers).status_code == 200


def test_dialects_give_names_that_providers_accept_and_calls_take_back(company, system):
    long = "cancel_" + "very_" * 20
    document = changed(operationId=f"{long}one", description="x" * 5000)
    document["paths"]["/orders/{id}"]["get"]["operationId"] = f"{long}two"
    document["paths"]["/refunds"]["post"]["requestBody"]["content"]["application/json"]["schema"] = {"type": "array"}
    company.connector("erp", system.url, document)
    agent = company.agent(f"erp.{long}one", f"erp.{long}two", "erp.refund")

    functions = [entry["function"] for entry in agent.get("/v1/tools", dialect="openai")["results"]]
    anthropic = agent.get("/v1/tools", dialect="anthropic")["results"]

    names = [function["name"] for function in functions]
    assert names == [entry["name"] for entry in anthropic]
    assert all(re.fullmatch(r"[\w-]{1,64}", name) for name in names)
    assert set(anthropic[0]) == {"name", "description", "input_schema"}
    assert (len(functions[0]["description"]), "approves" in functions[0]["description"]) == (1024, True)
    assert functions[2]["parameters"]["properties"]["body"] == {"type": "array", "items": {}}
    called = [
        agent.call(name, params)["tool"]
        for name, params in zip(names, [{"id": 1}, {"id": 1}, {"body": []}], strict=True)
    ]
    assert called == [f"erp.{long}one", f"erp.{long}two", "erp.refund"]


def test_a_near_miss_gets_suggestions_from_granted_tools_and_never_runs(company, erp):
    company.agent("erp.getFile", name="other")
    agent = company.agent("erp.getOrder")

    answer = agent.call("erp.get_ordr", {"id": 1})

    assert (answer.code, answer["notices"], erp.seen) == ("not_granted", ["Did you mean erp.getOrder?"], [])
    assert agent.call("erp.getFiles")["notices"] == []


def test_a_missing_parameter_gets_the_tools_question_and_no_default(company, erp):
    ask = {"limit": {"question": "How many?", "choices": [5, 50]}, "customer_id": {"question": "Whose?"}}
    company.tool("erp.listOrders", ask=ask)
    agent = company.agent("erp.listOrders", session={"user": "ana"}, bind={"customer_id": "session.user"})

    answer = agent.call("erp.listOrders")

    assert (answer.http, answer["error"]["questions"]) == (422, [{"param": "limit", **ask["limit"]}])
    assert (agent.call("erp.listOrders", {"limit": 5}).http, len(erp.seen)) == (200, 1)
    assert company.agent(name="other").call("erp.listOrders").http == 403
    assert events("call.refused")[0]["bad_params"] == ["limit"]


def test_a_session_fetches_its_facts_again_exactly_and_hide_still_applies(company, erp):
    erp.reply = lambda seen: b'{"id":9007199254740993,"total":10.10,"phone":"555","prose":"long"}'
    company.tool("erp.getOrder", facts=["id", "total", "phone"])
    agent = company.agent("erp.getOrder", overrides=True)
    agent.call("erp.getOrder", {"id": 1}, fields=["prose"])
    company.grant("helpdesk", "erp.getOrder", hide=["phone"])

    assert b'"facts":{"id":9007199254740993,"total":10.10}' in agent.get("/v1/facts").response.content
    assert set(agent.get("/v1/calls")["results"][0]["result"]) == {"id", "total"}
    assert agent.session().get("/v1/facts")["results"] == []


def test_providers_get_no_choice_at_the_top_of_a_schema_and_the_gateway_still_checks_it(company):
    text = {"type": "string"}
    branches = [{"properties": {name: text}, "required": [name]} for name in ("iban", "card")]
    schema = {"allOf": [{"properties": {"id": text}, "required": ["id"]}, {"oneOf": branches}]}
    config = {"url": "amqp://reach@127.0.0.1:1/erp", "messages": {"pay": {"queue": "pay", "schema": schema}}}
    registry.save_connector("bus", "queue", config, {}, by="operator")
    agent = company.agent("bus.pay")

    for offered in (
        agent.get("/v1/tools/bus.pay", dialect="anthropic")["input_schema"],
        agent.get("/v1/tools/bus.pay", dialect="openai")["function"]["parameters"],
        Wire(agent).tools()["bus__pay"]["inputSchema"],
    ):
        assert not offered.keys() & {"allOf", "anyOf", "oneOf"}
        assert (offered["properties"], offered["required"]) == ({"id": text, "iban": text, "card": text}, ["id"])
    assert agent.call("bus.pay", {"id": "7"}).code == "invalid_params"


def test_an_alias_never_takes_the_place_of_a_listed_name(company, erp):
    company.tool("erp.replaceOrder", aliases=["erp__getOrder", "erp__putOrder"])
    agent = company.agent("erp.getOrder", "erp.replaceOrder")

    answers = [agent.call("erp__getOrder", {"id": 1}), agent.call("erp__putOrder", {"id": 1, "body": {"note": "a"}})]

    assert [seen.method for seen in erp.seen] == ["GET", "PUT"], answers
