from datetime import timedelta
from decimal import Decimal

import pytest
from django.utils import timezone

from gateway.models import Call, Meter
from permissions import services
from registry.adapters.base import BadConfig
from tests.harness import at_once, events, work
from tests.permissions.granting import grant_anyway
from tests.system import CLOSE

ANA = {"user": "ana"}
OWN_ORDER = {
    "tool": "erp.getOrder",
    "params": {"id": "params.body.order_id"},
    "when": "result.customer_id == session.user",
}
BUDGET = {"sum": "params.body.amount", "max": 100, "per": "user", "every": "1d"}


def refund(agent, amount, order=1, **more):
    return agent.call("erp.refund", {"body": {"amount": amount, "order_id": order}}, **more)


def paid(erp):
    return [seen.json["amount"] for seen in erp.seen if seen.method == "POST"]


def test_conditions_allow_hold_or_refuse_with_the_hint(company, erp):
    rules = {"when": "params.body.amount > 0 && params.body.amount <= 500", "approve_when": "params.body.amount > 100"}
    agent = company.agent("erp.refund", hint="Refunds go up to 500.", **rules)

    amounts = [
        100,
        "99.5",
        Decimal("100.01"),
        501,
        -1,
        Decimal("500.00000000000000001"),
        Decimal("100.000000000000000001"),
    ]
    assert [refund(agent, amount).http for amount in amounts] == [200, 200, 202, 403, 403, 403, 403]
    assert "Refunds go up to 500." in refund(agent, 501)["error"]["message"]
    assert events("call.refused")[0]["why"] == "the grant's condition is false"


def test_a_bound_parameter_is_set_kept_from_the_schema_and_never_another_value(company, erp):
    agent = company.agent("erp.refund", session=ANA, bind={"body.customer_id": "session.user"})

    def status(**body):
        return agent.call("erp.refund", {"body": {"amount": 1, **body}}).http

    assert [status(), status(customer_id="ana")] == [200, 200]
    assert {status(customer_id="bob"), status(customer_id=None), status(Customer_ID="bob")} == {403}
    assert [seen.json["customer_id"] for seen in erp.seen] == ["ana", "ana"]
    assert "customer_id" not in str(agent.tools()["erp.refund"]["input_schema"])
    assert (agent.session().tools(), refund(agent.session(), 1).http) == ({}, 403)


def test_hidden_fields_are_gone_at_any_depth_from_results_and_errors(company, erp):
    body = {"Phone": 1, "lines": [{"phone": 2, "card": {"number": 3}, "number": 4}]}
    erp.script += [body, (400, body), (200, b"phone,555", {"Content-Type": "text/csv"})]
    agent = company.agent("erp.getOrder", hide=["phone", "card.number"])

    result, error, text = (agent.call("erp.getOrder", {"id": 1}) for _ in range(3))

    assert result["result"] == error["error"]["upstream"] == {"lines": [{"card": {}, "number": 4}]}
    assert (text["status"], text["result"], len(text["notices"])) == ("succeeded", None, 1)


def test_returns_trims_the_result_for_everyone(company, erp):
    erp.reply = lambda seen: {"id": 1, "cost": 2}
    company.tool("erp.getOrder", returns=["id"])

    assert company.agent("erp.getOrder").call("erp.getOrder", {"id": 1}, fields=["id", "cost"])["result"] == {"id": 1}


def test_a_grant_holds_only_in_its_scenes_and_until_it_expires(company, erp):
    agent = company.agent("erp.refund", settings={"scenes": ["day", "night"]}, scenes=["day"])
    grant_anyway(company, "helpdesk", "erp.getOrder", expires=timezone.now().date().isoformat())

    sessions = [agent.session(scene="day"), agent.session(scene="night"), agent]
    assert [refund(session, 1).http for session in sessions] == [200, 403, 403]
    assert list(sessions[0].tools()) == ["erp.refund"]


def test_grants_that_disagree_on_the_final_parameters_deny(company, erp):
    agent = company.agent("erp.listOrders", session=ANA, bind={"customer_id": "session.user"})
    _, warnings = services.save_grant(agent.agent.roles.get(), ["erp.listOrders"], {"overrides": True}, by="operator")

    assert "without the bind" in warnings[0]
    assert (agent.call("erp.listOrders").http, erp.seen) == (403, [])


@pytest.mark.parametrize(
    ("rules", "cause"),
    [
        ({"when": "params.body.amonut < 5"}, "no parameter 'body.amonut'"),
        ({"approve_when": "params['bdy'].amount < 5"}, "no parameter 'bdy.amount'"),
        ({"when": "session.usr == 'a'"}, "session.user"),
        ({"when": "amount < 5"}, "not amount"),
        ({"when": "params.body.amount <"}, "not valid CEL"),
        ({"when": "true && " * 200 + "true"}, "1000 characters"),
        ({"when": "[1].all(a, [2].all(b, a < b))"}, "loop inside a loop"),
        ({"bind": {"customer": "session.user"}}, "no parameter 'customer'"),
        ({"budget": BUDGET | {"sum": "params.amount"}}, "no parameter 'amount'"),
        ({"require": OWN_ORDER | {"tool": "erp.cancelOrder"}}, "no read tool"),
        ({"require": OWN_ORDER | {"params": {"order": "params.body.order_id"}}}, "no parameter 'order'"),
    ],
)
def test_a_mistake_in_a_rule_is_an_error_when_it_is_saved(company, erp, rules, cause):
    with pytest.raises(BadConfig, match=cause):
        company.grant("support", "erp.refund", **rules)


def test_a_user_scoped_tool_needs_a_grant_that_ties_it_to_the_user(company, erp):
    agent = company.agent("erp.refund", session=ANA, overrides=True)
    company.tool("erp.refund", user_scoped=True)

    assert refund(agent, 1).http == 403
    with pytest.raises(BadConfig, match="user-scoped"):
        company.grant("helpdesk", "erp.refund", bind={"body.customer_id": "session.agent"})
    company.grant("helpdesk", "erp.refund", bind={"body.customer_id": "session.user"})
    assert refund(agent, 1).http == 200


def test_a_lookup_keeps_a_user_to_their_own_orders_and_is_recorded_but_never_shown(company, erp):
    orders = {"/orders/1": {"customer_id": "ana"}, "/orders/2": {"customer_id": "bob"}, "/orders/3": (404, {})}
    erp.reply = lambda seen: orders.get(seen.path, (401, {}) if seen.method == "GET" else {})
    agent = company.agent("erp.refund", session=ANA, require=OWN_ORDER)

    answers = [refund(agent, 5, order, idempotency_key=str(order)) for order in (1, 2, 3, 4)]

    assert [answer.http for answer in answers] == [200, 403, 403, 503]
    assert answers[1]["error"] == answers[2]["error"]
    assert (paid(erp), list(agent.tools()), agent.poll(answers[0]).http) == ([5], ["erp.refund"], 200)
    lookups = events("call.finished", tool="erp.getOrder")
    assert [event["lookup_for"] for event in lookups] == [answer["id"] for answer in answers]
    assert agent.poll({"id": lookups[0]["call_id"]}).http == 403


def test_the_lookup_is_made_again_just_before_a_held_call_runs(company, erp, ben):
    agent = company.agent("erp.refund", session=ANA, require=OWN_ORDER, approve_when="true")
    erp.script += [{"customer_id": "ana"}, (401, {}), {"customer_id": "bob"}]
    held = refund(agent, 5)
    company.approve(held, ben)

    work()
    assert agent.poll(held)["status"] == "queued"
    Call.objects.update(run_after=timezone.now())
    work()

    assert (agent.poll(held)["status"], paid(erp)) == ("refused", [])


def test_fifty_concurrent_refunds_never_exceed_their_budget(company, erp, second_web):
    agent = company.agent("erp.refund", session=ANA, budget=BUDGET)
    sessions = [agent, agent.session(second_web, user="ANA")] * 25

    answers = at_once(*(lambda s=s, n=n: refund(s, 7, n) for n, s in enumerate(sessions)))

    assert sorted(answer.http for answer in answers) == [200] * 14 + [202] * 36
    assert sum(paid(erp)) == 98
    assert [refund(agent, 2).http, refund(agent.session(user="bob"), 100).http] == [200, 200]


def test_a_budget_is_refilled_by_time_and_by_calls_with_no_effect_only(company, erp):
    agent = company.agent("erp.refund", session=ANA, budget=BUDGET)
    erp.script += [(400, {}), CLOSE]

    assert refund(agent, 100)["status"] == "failed"
    assert agent.cancel(refund(agent, 100, mode="async"))["status"] == "cancelled"
    assert refund(agent, 100)["status"] == "unknown"
    assert [refund(agent, -50).http, refund(agent, Decimal("0.01")).http, refund(agent, 10**300).http] == [
        202,
        202,
        202,
    ]
    assert Meter.objects.get(key__startswith="budget").ends_at > timezone.now() + timedelta(hours=23)

    Meter.objects.update(ends_at=timezone.now())
    assert refund(agent, 99).http == 200


def test_an_approved_call_counts_against_the_budget_and_a_repeat_does_not(company, erp, ben):
    agent = company.agent("erp.refund", session=ANA, budget=BUDGET, approve_when="params.body.amount > 50")
    company.approve(refund(agent, 60), ben)
    work()

    assert [refund(agent, 40, idempotency_key="k").http for _ in range(2)] == [200, 200]
    assert (refund(agent, 1).http, paid(erp)) == (202, [60, 40])


def test_identity_always_reaches_the_system_and_only_declared_context_does(company, system):
    company.connector("erp", system.url, context=["ticket"])
    agent = company.agent("erp.getOrder", session={"user": "安娜", "tenant": "north"})

    agent.call("erp.getOrder", {"id": 1}, reason="my reasons", context={"ticket": "T\r\n1", "mood": "undeclared"})

    headers = system.seen[0].headers
    assert [headers[f"X-Reach-{name}"] for name in ("User", "Tenant", "Context-ticket")] == [
        "%E5%AE%89%E5%A8%9C",
        "north",
        "T%0D%0A1",
    ]
    assert not any(word in str(headers) for word in ("reasons", "undeclared"))
