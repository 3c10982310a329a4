"""What real clients and models send, and what their providers refuse, through both doors."""

import json

import pytest

from gateway.api.mcp.views import MAX_BATCH
from permissions.models import Session
from registry import services
from registry.adapters import names
from registry.adapters.base import BadConfig
from registry.models import Tool
from tests import providers
from tests.gateway.api.mcp_wire import EARLIER, Wire
from tests.harness import events, work

TEXT = {"type": "string"}
BODY = {
    "type": "object",
    "additionalProperties": True,
    "properties": {
        "filter[id]": {"type": "integer"},
        "the motto": TEXT,
        "owner": TEXT,
        "tags[]": {"type": "array"},
        "lines": {"type": "array", "items": {"type": "object", "properties": {"Since>": {"type": "integer"}}}},
        "either": {"type": ["string", "object"]},
        "due": {"type": ["string", "null"]},
    },
}
FIND = {
    "operationId": "find",
    "parameters": [{"name": "X-Team", "in": "header", "schema": TEXT}],
    "requestBody": {"content": {"application/json": {"schema": BODY}}},
}


def document(**paths):
    return {"openapi": "3.1.0", "paths": {f"/{path}": {"post": operation} for path, operation in paths.items()}}


@pytest.fixture
def odd(company, system):
    company.connector("odd", system.url, document(find=FIND))
    return system


@pytest.fixture(params=["rest", "mcp"])
def call(request):
    if request.param == "rest":
        return lambda agent, tool, params: agent.call(tool, params)
    return lambda agent, tool, params: Wire(agent).answer(tool.replace(".", "__"), params)


def test_json_text_is_read_before_conditions_bindings_budgets_and_holds(company, erp, ben, call):
    rules = {"when": "params.body.amount <= 100", "approve_when": "params.body.amount > 50"}
    rules |= {"bind": {"body.customer_id": "session.user"}}
    agent = company.agent("erp.refund", session={"user": "ana"}, **rules)

    def refund(text):
        return call(agent, "erp.refund", {"body": text})

    small, held = refund('{"amount": 0.10}'), refund('{"amount": 60}')
    assert (small["status"], held["status"]) == ("succeeded", "pending_approval") and "body" in small["notices"][0]
    assert call(agent, "erp.refund", {"body": {"amount": 60}})["id"] == held["id"]
    assert refund('{"amount": 101}')["error"]["code"] == "not_granted"
    assert refund('{"amount": 1, "customer_id": "bo"}')["error"]["code"] == "not_granted"
    company.approve(held, ben)
    work()
    assert [seen.body for seen in erp.seen] == [
        b'{"amount":%b,"customer_id":"ana"}' % each for each in (b"0.10", b"60")
    ]


def test_text_with_no_single_reading_is_refused_or_stays_text(company, odd):
    agent = company.agent("odd.find")
    too_deep = '{"a": %s}' % ("[" * 62 + "]" * 62)
    for text in ('{"owner": "a", "owner": "b"}', "{'owner': 'a'}", "[]", '"{}"', "", '{"owner": "\\u0000"}', too_deep):
        assert agent.call("odd.find", {"body": text}).code == "invalid_params", text
    assert odd.seen == []

    texts = {"owner": "{}", "either": "{}", "undeclared": "[1]"}
    agent.call("odd.find", {"body": texts | {"tags": "[1]", "lines": ['{"Since_gt": "7"}']}})
    assert odd.seen[0].json == texts | {"tags[]": [1], "lines": [{"Since>": 7}]}


def test_null_for_an_optional_parameter_is_as_if_it_were_left_out(company, erp, call):
    agent = company.agent("erp.listOrders", session={"user": "ana"}, bind={"customer_id": "session.user"})
    answer = call(agent, "erp.listOrders", {"state": "open", "late": None, "limit": None, "customer_id": None})

    assert erp.seen[0].query == {"state": "open", "limit": "20", "customer_id": "ana"}
    assert answer["notices"] == ["Null was taken as not given: late, limit, customer_id."]


def test_null_passes_no_rule_that_leaving_out_would_not_and_is_never_dropped_from_a_body(company, erp, odd):
    agent = company.agent("erp.listOrders", when='params.state != "paid"')
    company.grant("helpdesk", "erp.getOrder", "odd.find")

    assert agent.call("erp.listOrders", {"state": None}).code == "not_granted"
    assert agent.call("erp.getOrder", {"id": None}).code == "invalid_params"
    assert agent.call("odd.find", {"body": {"owner": None}}).code == "invalid_params"
    agent.call("odd.find", {"body": {"due": None}})
    assert [seen.json for seen in erp.seen] == [{"due": None}]


def test_the_gateways_own_tools_take_the_same_habits(company, erp):
    wire = Wire(company.agent("erp.getOrder"))
    done = wire.answer("reach_call", {"tool": "erp__getOrder", "params": '{"id": 7}', "fields": '["ok"]', "mode": None})

    assert (done["result"], erp.seen[0].path) == ({"ok": True}, "/orders/7")
    assert wire.answer("reach_status", {"id": done["id"], "wait": None})["status"] == "succeeded"
    assert wire.answer("reach_search", {"query": "order", "team": None})["results"]


def test_every_list_offers_what_providers_accept(company, odd):
    agent = company.agent("odd.find")
    listed = Wire(agent).tools() | Wire(agent, path="/mcp?tools=search").tools()
    schemas = [
        listed["odd__find"]["inputSchema"],
        agent.get("/v1/tools/odd.find")["input_schema"],
        agent.get("/v1/tools/odd.find", dialect="anthropic")["input_schema"],
        agent.get("/v1/tools/odd.find", dialect="openai")["function"]["parameters"],
        Wire(agent).answer("reach_describe", {"tool": "odd__find"})["input_schema"],
    ]

    assert [problem for name, tool in listed.items() for problem in providers.problems(name, tool["inputSchema"])] == []
    assert all(schema == schemas[0] for schema in schemas)
    assert schemas[0]["properties"]["X_Team"] == TEXT | {"description": "Stands for `X-Team`."}


def test_rules_and_the_system_see_the_real_name_whichever_was_sent(company, odd, call):
    rules = {"when": 'params.body["filter[id]"] < 10', "bind": {"X-Team": "session.tenant"}}
    agent = company.agent("odd.find", session={"tenant": "north"}, **rules)

    def code(params):
        return (call(agent, "odd.find", params)["error"] or {}).get("code")

    assert code({"body": {"filter_id": 1}}) is None and code({"body": {"filter[id]": 2}}) is None
    assert code({"body": {"filter_id": 11}}) == "not_granted"
    assert code({"body": {"filter[id]": 1, "filter_id": 11}}) == "invalid_params"
    assert code({"body": {"filter_id": 1}, "X_Team": "south"}) == "not_granted"
    assert [(seen.json, seen.headers["X-Team"]) for seen in odd.seen] == [({"filter[id]": n}, "north") for n in (1, 2)]


def test_the_next_page_is_named_as_the_schema_was_offered(company, system):
    listing = {"operationId": "list", "parameters": [{"name": "page.after", "in": "query", "schema": TEXT}]}
    company.connector("odd", system.url, {"openapi": "3.1.0", "paths": {"/things": {"get": listing}}})
    system.script.append((200, [1], {"Link": '</things?page.after=a>; rel="next"'}))
    agent = company.agent("odd.list")

    assert agent.call("odd.list")["next"] == {"params": {"page_after": "a"}}
    agent.call("odd.list", {"page_after": "a"})
    assert system.seen[1].query == {"page.after": "a"}


def test_a_model_gets_safe_names_and_an_mcp_server_its_own(company, system):
    schema = {"type": "object", "properties": {"Since>": TEXT, "tags[]": {"type": "array"}}}
    results = {
        "server/discover": {"supportedVersions": ["2026-07-28"]},
        "tools/list": {"tools": [{"name": "天气", "inputSchema": schema}]},
        "tools/call": {"content": [{"type": "text", "text": "sunny"}]},
    }
    system.reply = lambda seen: {"jsonrpc": "2.0", "id": seen.json["id"], "result": results[seen.json["method"]]}
    services.save_connector("cn", "mcp", {"url": system.url}, {}, by="operator")
    company.tool("cn.u5929u6c14", risk="read")
    wire = Wire(company.agent("cn.u5929u6c14"))
    offered = wire.tools()["cn__u5929u6c14"]

    assert offered["description"] == "天气" and list(offered["inputSchema"]["properties"]) == ["Since_gt", "tags"]
    assert providers.problems(offered["name"], offered["inputSchema"]) == []
    assert wire.answer(offered["name"], {"Since_gt": "May", "tags": '["a"]'})["result"] == "sunny"
    sent = system.seen[-1].json["params"]
    assert (sent["name"], sent["arguments"]) == ("天气", {"Since>": "May", "tags[]": ["a"]})


def test_a_rule_cannot_be_written_on_an_alias(company, odd):
    with pytest.raises(BadConfig, match=r"tags\[\]"):
        company.agent("odd.find", when="!has(params.body.tags)")


def test_a_masked_field_is_masked_in_a_refusal_under_its_alias_and_in_json_text(company, odd):
    company.tool("odd.find", mask=["body.the motto"])
    agent = company.agent("odd.find", when='params.body.owner == "ana"')
    for body in (
        {"the_motto": "opensesame"},
        '{"the motto": "opensesame"}',
        {"the motto": "a", "the_motto": "opensesame"},
    ):
        assert agent.call("odd.find", {"body": body})["status"] == "refused"

    assert [list(event["params"]["body"]) for event in events("call.refused")] == [["the motto"]] * 3
    assert "opensesame" not in str(events())


def test_a_tool_that_was_stored_with_blanks_in_its_name_keeps_it_and_its_grant(company, system, monkeypatch):
    with monkeypatch.context() as released:
        released.setattr(names, "_in_ascii", lambda name: name)
        company.connector("cn", system.url, document(weather={"operationId": "天气"}))
    agent = company.agent("cn.__")
    company.connector("cn", system.url, document(news={"operationId": "新闻"}, weather={"operationId": "天气"}))

    assert dict(Tool.objects.values_list("name", "path")) == {"cn.__": "/weather", "cn.u65b0u95fb": "/news"}
    assert not any(tool.pending for tool in Tool.objects.all())
    assert (agent.call("cn.__")["status"], system.seen[0].path) == ("succeeded", "/weather")


def test_reach_status_answers_before_a_client_that_waits_five_seconds_gives_up(company, erp):
    assert Wire(company.agent()).tools()["reach_status"]["inputSchema"]["properties"]["wait"]["default"] <= 3


def test_a_refusal_over_mcp_names_no_rest_address(company, erp):
    wire = Wire(company.agent("erp.getOrder"))
    refused = [
        wire.call("erp__refund"),
        wire.call("reach_describe", {"tool": "erp__refund"}),
        wire.call("reach_call", {"tool": "erp__getOrder", "schema_version": 9}),
    ]
    assert all(result["isError"] and "/v1/" not in json.dumps(result) for result in refused)


def test_only_a_write_that_adds_is_said_not_to_be_destructive(company, erp):
    tools = Wire(company.agent("erp.refund", "erp.replaceOrder", "erp.updateOrder")).tools()
    hints = [
        tools[f"erp__{name}"]["annotations"]["destructiveHint"] for name in ("refund", "replaceOrder", "updateOrder")
    ]
    assert hints == [False, True, True]


def batch(agent, messages, revision=None):
    headers = agent.headers | {"accept": "application/json, text/event-stream"}
    if revision:
        headers["mcp-protocol-version"] = revision
    return agent.web.http.post("/mcp", json=messages, headers=headers)


def calling(id, name, **arguments):
    return {"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": {"name": name, "arguments": arguments}}


NOTIFICATION = {"jsonrpc": "2.0", "method": "notifications/initialized"}


@pytest.mark.parametrize("revision", [None, "2025-03-26"])
def test_each_request_of_a_batch_is_decided_and_answered_alone(company, erp, revision):
    messages = [
        calling(1, "erp__getOrder", limit=1),
        NOTIFICATION,
        calling("two", "erp__refund", body={"amount": 1}),
        {"jsonrpc": "2.0", "id": 3, "method": "tools/call"},
        [calling(4, "erp__listOrders")],
        {"jsonrpc": "2.0", "id": 5, "method": "tools/list"},
        calling(6, "erp__listOrders", state="paid"),
    ]
    replies = {each["id"]: each for each in batch(company.agent("erp.listOrders"), messages, revision).json()}

    assert list(replies) == [1, "two", 3, None, 5, 6]
    assert [replies[id]["result"]["isError"] for id in (1, "two", 6)] == [True, True, False]
    assert "error" in replies[3] and "error" in replies[None] and replies[5]["result"]["tools"]
    assert [seen.query["state"] for seen in erp.seen] == ["paid"]


def test_a_batch_that_cannot_be_served_sends_nothing(company, erp):
    agent, one = company.agent("erp.listOrders"), calling(1, "erp__listOrders")

    assert batch(agent, [NOTIFICATION]).status_code == 202
    assert batch(agent, []).status_code == batch(agent, [one], EARLIER).status_code == 400
    assert f"at most {MAX_BATCH}" in batch(agent, [one] * (MAX_BATCH + 1)).json()["error"]["message"]
    Session.objects.all().delete()
    assert batch(agent, [one]).status_code == 401
    assert erp.seen == []
