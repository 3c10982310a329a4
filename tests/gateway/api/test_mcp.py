import copy
import logging
import re
from decimal import Decimal

import pytest

from gateway.api.mcp import tools_list
from gateway.services import kill_switches
from permissions import services
from permissions.models import Grant, Session
from tests import providers
from tests.gateway.api.mcp_wire import EARLIER, MODERN, Wire, text
from tests.harness import events, work
from tests.system import ERP

ALL = ["erp.getOrder", "erp.listOrders", "erp.refund", "erp.cancelOrder"]
OWN = ["reach_status", "reach_result", "reach_cancel", "reach_facts"]
GET = {"name": "erp__getOrder", "arguments": {"id": 7}}
both = pytest.mark.parametrize("revision", [MODERN, EARLIER])


def test_each_earlier_revision_shakes_hands_and_calls_with_no_session_kept(company, erp):
    agent = company.agent(*ALL)
    for revision in ("2024-11-05", "2025-03-26", "2025-06-18", EARLIER):
        wire = Wire(agent, revision)
        hello = {"protocolVersion": revision, "capabilities": {}, "clientInfo": {"name": "c", "version": "1"}}
        greeted = wire.send("initialize", hello)

        assert greeted["result"]["protocolVersion"] == revision
        assert "mcp-session-id" not in greeted.response.headers
        assert text(wire.call("erp__getOrder", {"id": 7})) == '{"ok":true}'


@both
def test_a_session_lists_its_own_tools_with_hints_from_their_risk(company, erp, revision):
    bound = company.agent(ALL[0], name="b", session={"user": "7"}, bind={"id": "session.user"})
    tools = Wire(company.agent(*ALL[2:], ALL[0]), revision).tools()

    assert {name: tuple(tool["annotations"].values()) for name, tool in tools.items() if name not in OWN} == {
        "erp__cancelOrder": (False, True),
        "erp__getOrder": (True, False),
        "erp__refund": (False, False),
    }
    assert Wire(bound, revision).tools()["erp__getOrder"]["inputSchema"]["properties"] == {}


def test_no_client_or_proxy_may_keep_a_list(company, erp):
    listed = Wire(company.agent(*ALL)).send("tools/list")

    assert (listed["result"]["ttlMs"], listed["result"]["cacheScope"]) == (0, "private")
    assert listed.response.headers["cache-control"] == "no-store"


@both
def test_a_revocation_holds_from_the_next_request_in_every_process(company, erp, second_web, revision):
    wire = Wire(company.agent(*ALL).session(second_web), revision)
    assert "erp__refund" in wire.tools()

    services.narrow(Grant.objects.get(), ALL[:1], by="operator")
    assert list(wire.tools()) == [*OWN, "erp__getOrder"]
    refund = {"body": {"amount": 1}}
    for name, arguments in [
        ("erp__refund", refund),
        ("reach_call", {"tool": "erp__refund", "params": refund}),
        ("reach_describe", {"tool": "erp__refund"}),
    ]:
        assert text(wire.call(name, arguments)).startswith("not_granted")
    assert wire.answer("reach_search", {"query": "refund"}) == {"results": []}
    assert erp.seen == []


@pytest.mark.parametrize(
    ("method", "params"),
    [
        ("tools/list", {}),
        ("server/discover", {}),
        ("tools/call", GET | {"arguments": 1}),
        ("tools/call", {"name": "reach_facts"}),
        ("tools/call", {"name": "reach_status"}),
    ],
)
def test_an_ended_session_gets_401_whatever_it_asks(company, erp, method, params):
    wire = Wire(company.agent(*ALL))
    wire.tools()
    kill_switches.end_sessions(Session.objects.all(), by="operator")

    reply = wire.send(method, params)

    assert (reply.http, 'error="invalid_token"' in reply.response.headers["www-authenticate"]) == (401, True)


def test_a_401_leads_to_the_token_endpoint(web):
    challenge = web.http.post("/mcp").headers["www-authenticate"]
    resource = web.http.get(re.fullmatch('Bearer resource_metadata="(.*)"', challenge)[1]).json()
    issuer = web.http.get(f"{resource['authorization_servers'][0]}/.well-known/oauth-authorization-server").json()

    assert (resource["resource"], issuer["token_endpoint"]) == (f"{web.url}/mcp", f"{web.url}/v1/token")


def test_only_posts_from_our_own_origin_are_served(company, erp, web):
    agent = company.agent(*ALL)
    statuses = [
        Wire(agent).send("tools/call", GET, headers={"origin": origin}).http
        for origin in ("https://other.example", "null", "http://127.0.0.1:1", web.url)
    ]
    others = [web.http.request(method, "/mcp", headers=agent.headers) for method in ("GET", "DELETE")]

    assert (statuses, len(erp.seen)) == ([403, 403, 403, 200], 1)
    assert [(each.status_code, each.headers["allow"]) for each in others] == [(405, "POST")] * 2
    assert web.http.get("/mcp", headers={"origin": "null"}).status_code == 403


@both
@pytest.mark.parametrize("accept", ["application/json, text/event-stream", "text/event-stream, application/json"])
def test_numbers_are_exact_both_ways(company, erp, revision, accept):
    """The second Accept header takes the call through the SDK's transport."""
    erp.reply = lambda seen: seen.body
    body = {"amount": Decimal("0.10000000000000000000001"), "order_id": 2**63 - 1}
    call = {"name": "erp__refund", "arguments": {"body": body}}

    result = Wire(company.agent(*ALL), revision).send("tools/call", call, headers={"accept": accept})["result"]

    assert [seen.json for seen in erp.seen] == [body]
    assert result["structuredContent"]["result"] == {name: str(number) for name, number in body.items()}
    assert text(result) == '{"amount":0.10000000000000000000001,"order_id":9223372036854775807}'


@both
def test_a_request_with_two_readings_or_no_answer_never_runs(company, erp, revision):
    wire = Wire(company.agent(*ALL), revision)
    edits = [
        lambda body: body.replace(b'"name":', b'"name":"erp__refund","name":'),
        lambda body: b"[%b]" % body,
        lambda body: body.replace(b'"2.0"', b'"1.0"'),
        lambda body: body.replace(b'"id":1,', b'"id":1.5,'),
        lambda body: body.replace(b'"id":1,', b""),
        lambda body: b"7",
    ]
    sent = []
    headers = wire.send("tools/call", GET, edit=lambda body: sent.append(body) or b"{").response.request.headers
    del headers["content-length"]

    statuses = {wire.client.web.http.post("/mcp", content=edit(sent[0]), headers=headers).status_code for edit in edits}

    assert (statuses, erp.seen) == ({202, 400}, [])


def test_what_it_does_not_offer_is_method_not_found(company, erp):
    wire = Wire(company.agent(*ALL))

    replies = [wire.send("prompts/list"), wire.send("subscriptions/listen", {"notifications": {}})]

    assert [(reply.http, reply.code) for reply in replies] == [(404, -32601)] * 2


def test_headers_that_name_another_tool_than_the_body_are_refused(company, erp):
    reply = Wire(company.agent(*ALL)).send("tools/call", GET, headers={"mcp-name": "erp__listOrders"})

    assert (reply.http, reply.code, erp.seen, len(events("call.refused"))) == (400, -32020, [], 1)


@both
def test_a_malformed_request_leaves_none_of_its_values_in_the_log(company, erp, revision, caplog):
    caplog.set_level(logging.INFO)
    wire = Wire(company.agent(*ALL), revision)

    replies = [
        wire.send("tools/call", GET | {"arguments": '{"email": "ana@example.com"}'}),
        wire.send("tools/call", GET | {"_meta": {"progressToken": ["ana@example.com"]}}),
        wire.send("tools/list", {"cursor": ["ana@example.com"]}),
    ]

    assert all(reply["error"] for reply in replies)
    assert "ana@example.com" not in caplog.text


@both
def test_a_held_call_waits_for_a_person_and_runs_once(company, erp, ben, revision):
    wire = Wire(company.agent(*ALL), revision)
    held = wire.call("erp__cancelOrder", {"id": 7}, reason="Asked twice.")
    call = held["structuredContent"]
    status = {"id": call["id"], "wait": Decimal("0.01")}

    assert (held["isError"], events("call.held")[0]["reason"]) == (False, "Asked twice.")
    for said in (text(held), call["notices"][0], text(wire.call("reach_status", status))):
        assert re.match(f"Waiting for a person.*reach_status.*{call['id']}", said)
    assert wire.answer("erp__cancelOrder", {"id": 7})["id"] == call["id"]
    assert text(Wire(company.agent(*ALL, name="other")).call("reach_status", status)).startswith("not_found")

    company.approve(call, ben)
    work()
    assert (text(wire.call("reach_status", status)), len(erp.seen)) == ('{"ok":true}', 1)
    assert wire.call("reach_cancel", {"id": call["id"]})["isError"]


def test_a_held_call_can_be_withdrawn(company, erp):
    wire = Wire(company.agent(*ALL))
    call = {"id": wire.answer("erp__cancelOrder", {"id": 7})["id"]}

    cancelled = wire.call("reach_cancel", call)

    assert (cancelled["isError"], cancelled["structuredContent"]["status"]) == (False, "cancelled")
    assert wire.call("reach_status", call)["isError"]


def test_an_idempotency_key_in_meta_is_the_one_that_rest_takes(company, erp):
    agent, refund = company.agent(*ALL), {"body": {"amount": 5}}
    first = agent.call("erp.refund", refund, idempotency_key="k")

    for key in ("idempotency_key", "agent-reach/idempotency_key"):
        assert Wire(agent).answer("erp__refund", refund, **{key: "k"})["id"] == first["id"]
    for meta in ({"idempotency_key": "k", "agent-reach/idempotency_key": "l"}, {"agent-reach/tool": "erp.getOrder"}):
        assert text(Wire(agent).call("erp__refund", refund, **meta)).startswith("invalid_request")
    assert len(erp.seen) == 1


def test_a_refusal_tells_the_model_what_to_correct(company, erp):
    wire = Wire(company.agent(*ALL))

    assert '"param":"id"' in text(wire.call("erp__getOrder", {"id": "seven"}))
    assert "Did you mean erp__getOrder" in text(wire.call("erp__get_ordr"))
    assert "reach_status takes id, wait" in text(wire.call("reach_status", {"call": "1"}))


def test_a_model_answers_a_challenge_through_reach_call(company, erp):
    company.tool("erp.refund", challenge=True)
    wire, refund = Wire(company.agent(*ALL)), {"body": {"amount": 5}}
    code = wire.answer("erp__refund", refund)["error"]["challenge"]

    assert ("reach_call" in wire.tools(), erp.seen) == (True, [])
    assert not wire.call("reach_call", {"tool": "erp__refund", "params": refund, "challenge": code})["isError"]


def test_facts_come_back_exactly_and_without_hidden_fields(company, erp):
    erp.reply = lambda seen: b'{"total":10.10,"phone":"555","prose":"long"}'
    company.tool("erp.getOrder", facts=["total", "phone"])
    wire = Wire(company.agent("erp.getOrder", hide=["phone"]))
    wire.call("erp__getOrder", {"id": 1})

    assert '"facts":{"total":10.10}' in text(wire.call("reach_facts"))


def test_a_large_catalogue_is_searched_described_and_called_or_paged(company, system, monkeypatch):
    monkeypatch.setattr(tools_list, "LARGE", 3)
    monkeypatch.setattr(tools_list, "PAGE", 3)
    document, long = copy.deepcopy(ERP), "fetch_invoice_" + "very_" * 20
    document["paths"]["/orders/{id}"]["get"]["operationId"] = long
    company.connector("erp", system.url, document)
    agent = company.agent(f"erp.{long}", *ALL[1:])
    wire, whole = Wire(agent), Wire(agent, path="/mcp?tools=all")

    assert list(wire.tools()) == ["reach_search", "reach_describe", "reach_call", *OWN]
    name = wire.answer("reach_search", {"query": "fetch an invoice"})["results"][0]["name"]
    assert (len(name), wire.answer("reach_describe", {"tool": name})["input_schema"]["required"]) == (64, ["id"])
    assert wire.answer("reach_call", {"tool": name, "params": {"id": 7}})["tool"] == f"erp.{long}"

    first = whole.send("tools/list")["result"]
    second = whole.send("tools/list", {"cursor": first["nextCursor"]})["result"]
    names = [tool["name"] for tool in first["tools"] + second["tools"]]
    assert (names, "nextCursor" in second) == (
        [*OWN, "erp__cancelOrder", name, "erp__listOrders", "erp__refund"],
        False,
    )
    assert whole.send("tools/list", {"cursor": "7"}).code == -32602


def test_a_schema_cannot_make_clients_copy_arguments_into_headers():
    named = {"x-mcp-header": {"type": "string"}}
    schema = {"properties": {"a": {"anyOf": [{"x-mcp-header": "A"}]}, **named}}

    aliased = named["x-mcp-header"] | {"description": "Stands for `x-mcp-header`."}
    assert providers.offer(schema)["properties"] == {"a": {"anyOf": [{}]}, "x_mcp_header": aliased}


def test_a_question_is_put_to_the_user_once_or_else_to_the_model(company, erp):
    company.tool("erp.refund", ask={"body.order_id": {"question": "Which order?", "choices": [5, 6]}})
    agent, refund = company.agent(*ALL), {"name": "erp__refund", "arguments": {"body": {"amount": 1}}}

    def reply(**response):
        params = refund | {"inputResponses": {"body.order_id": response}}
        return Wire(agent, elicitation={}).send("tools/call", params)["result"]

    for wire in (Wire(agent), Wire(agent, EARLIER), Wire(agent, elicitation={"url": {}})):
        assert "Ask the user, and do not guess: Which order?" in text(wire.send("tools/call", refund)["result"])
    assert (reply(action="decline")["isError"], erp.seen) == (True, [])
    reply(action="accept", content={"order_id": "6"})
    assert [seen.json for seen in erp.seen] == [{"amount": 1, "order_id": 6}]
