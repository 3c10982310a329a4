"""The same refusals through REST and MCP: the same answers, and the same events."""

from dataclasses import dataclass, field

import pytest

from audit import exactjson
from gateway.discovery.names import wire_name
from gateway.services import kill_switches
from permissions import services
from permissions.models import Grant, Session
from registry.models import Connector
from tests.gateway.api.mcp_wire import EARLIER, MODERN, Wire, text
from tests.harness import events

HOLE = "hole"
VARYING = {"id", "at", "seq", "call_id", "session_id", "trace_id", "duration_ms", "challenge", "retry_after"}
VARYING |= {"actor", "agent", "grants", "sealed", "upstream_ms", "kept_params", "kept_result"}


@dataclass
class Case:
    code: str
    tool: str = "erp.refund"
    params: dict = field(default_factory=lambda: {"body": {"amount": 5}})
    raw: bytes = b""  # Takes the place of HOLE in the request.
    options: dict = field(default_factory=dict)
    rules: dict = field(default_factory=dict)
    limits: dict = field(default_factory=dict)
    tool_settings: dict = field(default_factory=dict)
    before: object = lambda agent: None
    reply: object = None


def raw(code, value):
    return Case(code, params={"body": HOLE}, raw=value)


def first_call(agent):
    assert agent.call("erp.refund", {"body": {"amount": 6}}, idempotency_key="k").http == 200


CASES = {
    "hidden tool": Case("not_granted", "erp.cancelOrder", {"id": 7}),
    "no such tool": Case("not_granted", "erp.nothing"),
    "condition": Case("not_granted", rules={"when": "params.body.amount < 5", "hint": "Below 5."}),
    "binding": Case(
        "not_granted", params={"body": {"amount": 5, "note": "bo"}}, rules={"bind": {"body.note": "session.user"}}
    ),
    "revoked": Case("not_granted", before=lambda agent: services.revoke(Grant.objects.all(), by="operator")),
    "ended": Case(
        "unauthenticated", before=lambda agent: kill_switches.end_sessions(Session.objects.all(), by="operator")
    ),
    "suspended": Case("unauthenticated", before=lambda agent: kill_switches.suspend(agent.agent, by="operator")),
    "disabled": Case("unavailable", before=lambda agent: kill_switches.disable(Connector.objects.get(), by="operator")),
    "wrong type": Case("invalid_params", params={"body": {"amount": "much"}}),
    "question": Case("invalid_params", tool_settings={"ask": {"body.note": {"question": "Why?"}}}),
    "bad option": Case("invalid_request", options={"timeout_ms": 0}),
    "duplicate key": raw("invalid_request", b'{"amount":1,"amount":900}'),
    "NUL": raw("invalid_request", b'{"amount":1,"note":"\\u0000"}'),
    "NaN": raw("invalid_request", b'{"amount":NaN}'),
    "long number": raw("invalid_request", b'{"amount":1e999}'),
    "too deep": raw("invalid_request", b"[" * 63 + b"]" * 63),
    "just shallow enough": raw("invalid_params", b"[" * 62 + b"]" * 62),
    "too large": raw("too_large", b'"%b"' % (b"x" * 1_100_000)),
    "old schema": Case("schema_outdated", options={"schema_version": 9}),
    "key used": Case("idempotency_conflict", options={"idempotency_key": "k"}, before=first_call),
    "rate": Case("rate_limited", limits={"session": "1/h"}, before=first_call),
    "challenge": Case("challenge_required", tool_settings={"challenge": True}),
    "system says no": Case("upstream_rejected", reply=(422, {"message": "Paid already."})),
    "system fails": Case("outcome_unknown", reply=(500, {})),
}


def rest(agent, case, fill):
    body = {"tool": wire_name(case.tool), "params": case.params, **case.options}
    return agent.post("/v1/calls", fill(exactjson.dumps(body)))


def mcp(revision):
    def send(agent, case, fill):
        meta = {f"agent-reach/{key}": value for key, value in case.options.items()}
        params = {"name": wire_name(case.tool), "arguments": case.params, "_meta": meta}
        reply = Wire(agent, revision).send("tools/call", params, edit=fill)
        if "error" in reply:
            assert reply.http in (400, 401, 413)
            return reply["error"]["data"]
        assert (reply["result"]["isError"], text(reply["result"]).partition(":")[0]) == (True, case.code)
        return reply["result"]["structuredContent"]

    return send


def steady(record):
    """MCP wraps a call in one more level, which its limit on nesting allows for."""
    kept = {key: value for key, value in record.items() if key not in VARYING}
    return exactjson.canonical(kept).replace(b"65 levels", b"64 levels")


@pytest.mark.parametrize("name", CASES)
def test_every_door_refuses_alike(company, erp, name):
    case, outcomes = CASES[name], []
    company.tool("erp.refund", **case.tool_settings)
    for door in (rest, mcp(MODERN), mcp(EARLIER)):
        settings = {"user": "asserted", "limits": case.limits}
        agent = company.agent(
            "erp.refund", name=f"a{len(outcomes)}", settings=settings, session={"user": "ana"}, **case.rules
        )
        agent.tools()
        case.before(agent)
        erp.seen.clear()
        erp.script[:], earlier = [case.reply] if case.reply else [], len(events())

        answer = door(agent, case, lambda body: body.replace(f'"{HOLE}"'.encode(), case.raw))

        recorded = [event for event in events()[earlier:] if event["type"].startswith("call.")]
        assert (answer["error"]["code"], len(erp.seen)) == (case.code, bool(case.reply))
        assert recorded[-1]["error"]["code"] == case.code
        outcomes.append((answer["status"], steady(answer["error"]), [steady(event) for event in recorded]))
    assert outcomes[1] == outcomes[0]
    assert outcomes[2] == outcomes[0]
