from decimal import Decimal

import pytest

from tests.harness import events, work
from tests.system import CLOSE


def test_a_granted_call_reaches_the_system_and_is_recorded(company, erp):
    erp.reply = lambda seen: {"id": 7, "state": "open"}
    agent = company.agent("erp.getOrder", session={"user": "ana", "tenant": "north"})

    answer = agent.call("erp.getOrder", {"id": 7}, reason="Customer asks")

    assert answer.http == 200
    assert answer == {
        "id": answer["id"],
        "tool": "erp.getOrder",
        "status": "succeeded",
        "trace_id": answer["trace_id"],
        "notices": [],
        "result": {"id": 7, "state": "open"},
        "error": None,
        "approval": None,
    }
    assert [(seen.method, seen.path) for seen in erp.seen] == [("GET", "/orders/7")]
    started, finished = events(call_id=answer["id"])
    assert (started["type"], finished["type"]) == ("call.started", "call.finished")
    assert {key: finished[key] for key in ("agent", "user", "tenant", "tool", "status", "params", "reason")} == {
        "agent": "helpdesk",
        "user": "ana",
        "tenant": "north",
        "tool": "erp.getOrder",
        "status": "succeeded",
        "params": {"id": 7},
        "reason": "Customer asks",
    }


def test_a_high_call_waits_for_a_person_and_then_runs_once(company, erp, ben):
    agent = company.agent("erp.cancelOrder")

    held = agent.call("erp.cancelOrder", {"id": 7})
    work()
    assert (held.http, held["status"], erp.seen) == (202, "pending_approval", [])
    assert agent.poll(held)["approval"] == held["approval"]

    company.approve(held, ben)
    work()
    work()
    assert agent.poll(held)["result"] == {"ok": True}
    assert [(seen.method, seen.path) for seen in erp.seen] == [("DELETE", "/orders/7")]
    assert [event["type"] for event in events(call_id=held["id"])] == [
        "call.held",
        "approval.approved",
        "call.started",
        "call.finished",
    ]
    assert events("call.finished")[0]["approvers"] == ["ben"]


def test_numbers_pass_through_exactly_both_ways(company, erp):
    erp.reply = lambda seen: seen.body
    body = b'{"amount":12345678901234567.890,"order_id":9223372036854775807,"fee":0.00000001}'

    answer = company.agent("erp.refund").post("/v1/calls", b'{"tool":"erp.refund","params":{"body":%b}}' % body)

    assert erp.seen[0].body == body
    assert body in answer.response.content


def test_harmless_mistakes_are_coerced_and_defaults_filled_in(company, erp):
    agent = company.agent("erp.refund", "erp.listOrders")

    refund = agent.call("erp.refund", {"body": {"amount": "3.10", "order_id": "12", "customer_id": 44}})
    agent.call("erp.listOrders", {"late": "false"})

    assert erp.seen[0].body == b'{"amount":3.10,"order_id":12,"customer_id":"44"}'
    assert erp.seen[1].query == {"late": "false", "limit": "20"}
    assert "body.amount" in refund["notices"][0]
    first, second = events("call.finished")
    assert (len(first["coerced"]), second["defaulted"]) == (3, ["limit"])


@pytest.mark.parametrize("value", ["007", "1.5", Decimal("1.5"), " 1", "1e3", True, "١٢", None])
def test_a_value_is_never_coerced_with_loss(company, erp, value):
    answer = company.agent("erp.getOrder").call("erp.getOrder", {"id": value})

    assert (answer.http, answer.code, erp.seen) == (422, "invalid_params", [])


def test_validation_names_every_bad_parameter_and_what_is_expected(company, erp):
    agent = company.agent("erp.listOrders", "erp.refund")

    listing = agent.call("erp.listOrders", {"limit": 500, "state": "lost", "costumer_id": "a"})
    refund = agent.call("erp.refund", {"body": {"order_id": "x"}})

    expected = {
        detail["param"]: detail["expected"] for detail in listing["error"]["details"] + refund["error"]["details"]
    }
    assert expected == {
        "limit": "integer, maximum 100",
        "state": 'string, enum ["open","paid"]',
        "costumer_id": "one of: customer_id, limit, state, late",
        "body.amount": "number",
        "body.order_id": "integer",
    }


@pytest.mark.parametrize("name", ["..", ".", ""])
def test_an_argument_cannot_leave_its_url_segment(company, erp, name):
    answer = company.agent("erp.getFile").call("erp.getFile", {"name": name})

    assert (answer.code, erp.seen) == ("invalid_params", [])


@pytest.mark.parametrize(
    ("reply", "http", "code", "retryable"),
    [
        ((404, {"detail": "No such order"}), 424, "upstream_rejected", False),
        ((401, {}), 502, "upstream_error", False),
        ((500, b"Traceback (most recent call last)"), 502, "upstream_error", True),
        (CLOSE, 502, "upstream_error", True),
    ],
)
def test_failures_of_a_read_are_classified(company, erp, reply, http, code, retryable):
    erp.reply = lambda seen: reply

    answer = company.agent("erp.getOrder").call("erp.getOrder", {"id": 1}, retries=0)

    assert (answer.http, answer["status"], answer.code, answer["error"]["retryable"]) == (
        http,
        "failed",
        code,
        retryable,
    )
    assert answer["error"].get("upstream") == ({"detail": "No such order"} if http == 424 else None)
    assert "Traceback" not in answer.response.text
    assert events("call.finished")[0]["error"]["code"] == code


def test_a_caller_can_lower_the_deadline_but_not_raise_it(company, erp):
    company.tool("erp.listOrders", timeout="100ms")
    agent = company.agent("erp.getOrder", "erp.listOrders")
    erp.gate.clear()

    lowered = agent.call("erp.getOrder", {"id": 1}, timeout_ms=100)
    raised = agent.call("erp.listOrders", timeout_ms=3_600_000)

    assert [(answer.http, answer.code) for answer in (lowered, raised)] == [(504, "timeout")] * 2


def test_an_alias_leads_to_its_tool_only_under_a_grant(company, erp):
    company.tool("erp.getOrder", aliases=["find_order"])
    agent, stranger = company.agent("erp.getOrder"), company.agent("erp.refund", name="other")

    for name in ("find_order", "erp.find_order"):
        answer = agent.call(name, {"id": 1})
        assert (answer["tool"], answer["status"], len(answer["notices"])) == ("erp.getOrder", "succeeded", 1)
        assert stranger.call(name, {"id": 1}).code == "not_granted"
    assert len(erp.seen) == 2


def test_fields_narrow_the_result(company, erp):
    erp.reply = lambda seen: {"id": 1, "lines": [{"sku": "a", "price": 2}], "note": "x"}

    answer = company.agent("erp.getOrder").call("erp.getOrder", {"id": 1}, fields=["id", "lines.sku"])

    assert answer["result"] == {"id": 1, "lines": [{"sku": "a"}]}


def test_a_pinned_schema_version_that_is_not_current_is_refused(company, erp):
    agent = company.agent("erp.getOrder")

    assert agent.call("erp.getOrder", {"id": 1}, schema_version=2).code == "schema_outdated"
    assert agent.call("erp.getOrder", {"id": 1}, schema_version=1).http == 200


def test_the_callers_trace_reaches_the_system_and_the_log(company, erp):
    trace = "4bf92f3577b34da6a3ce929d0e0e4736"
    header = {"traceparent": f"00-{trace}-00f067aa0ba902b7-01"}

    answer = company.agent("erp.listOrders").post("/v1/calls", b'{"tool":"erp.listOrders"}', header)

    assert answer["trace_id"] == erp.seen[0].headers["traceparent"].split("-")[1] == trace
    assert len(events(trace_id=trace)) == 2
