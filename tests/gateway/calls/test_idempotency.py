from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from decimal import Decimal

from django.utils import timezone

from approvals import services as approvals
from gateway.ledger import transitions
from gateway.models import Call, Key
from tests.harness import at_once, events, eventually, work
from tests.system import CLOSE

REFUND = {"body": {"amount": 10, "order_id": 7}}


def test_fifty_identical_requests_to_two_processes_reach_the_system_once(company, erp, second_web):
    erp.reply = lambda seen: {"refund": len(erp.seen)}
    first = company.agent("erp.refund")
    sessions = [first, first.session(second_web)] * 25

    answers = at_once(*(lambda s=s: s.call("erp.refund", REFUND, idempotency_key="k") for s in sessions))

    assert len(erp.seen) == 1
    assert {(answer.http, answer["id"], answer["result"]["refund"]) for answer in answers} == {
        (200, answers[0]["id"], 1)
    }
    assert len(events("call.replayed")) == 49


def test_a_repeat_waits_for_the_first_call_while_it_runs(company, erp):
    agent = company.agent("erp.refund")
    erp.gate.clear()
    with ThreadPoolExecutor() as threads:
        first = threads.submit(agent.call, "erp.refund", REFUND, idempotency_key="k")
        eventually(lambda: erp.seen)
        assert agent.call("erp.refund", REFUND, idempotency_key="k", mode="async")["status"] == "running"
        second = threads.submit(agent.call, "erp.refund", REFUND, idempotency_key="k")
        erp.gate.set()

    assert first.result()["id"] == second.result()["id"]
    assert (second.result()["status"], len(erp.seen)) == ("succeeded", 1)


def test_a_key_with_other_parameters_is_a_conflict_but_another_spelling_is_not(company, erp):
    agent = company.agent("erp.refund")
    first = agent.call("erp.refund", REFUND, idempotency_key="k")

    other = agent.call("erp.refund", {"body": {"amount": 11, "order_id": 7}}, idempotency_key="k")
    respelt = agent.call("erp.refund", {"body": {"order_id": "7", "amount": Decimal("10.00")}}, idempotency_key="k")

    assert (other.http, other.code, respelt["id"], len(erp.seen)) == (409, "idempotency_conflict", first["id"], 1)


def test_keys_never_cross_agents_users_or_tenants(company, erp):
    agent = company.agent("erp.refund")
    sessions = [agent, agent.session(user="ana"), agent.session(tenant="north")]
    sessions.append(company.agent("erp.refund", name="other"))

    ids = [session.call("erp.refund", REFUND, idempotency_key="k")["id"] for session in sessions]

    assert len(set(ids)) == len(erp.seen) == 4
    assert [session.poll({"id": ids[0]}).http for session in sessions] == [200, 404, 404, 404]
    assert [call["id"] for call in agent.session().get("/v1/calls", idempotency_key="k")["results"]] == ids[:1]


def test_the_header_is_a_key_too(company, erp):
    agent = company.agent("erp.listOrders")
    first = agent.call("erp.listOrders", idempotency_key="k")

    assert agent.post("/v1/calls", b'{"tool":"erp.listOrders"}', {"Idempotency-Key": "k"})["id"] == first["id"]
    both = agent.post("/v1/calls", b'{"tool":"erp.listOrders","idempotency_key":"j"}', {"Idempotency-Key": "k"})
    assert both.code == "invalid_request"


def test_a_refusal_or_a_failure_with_no_effect_uses_up_no_key(company, erp):
    agent = company.agent("erp.refund")
    erp.script.append((429, {}))

    answers = [
        agent.call("erp.refund", params, idempotency_key="k", retries=0) for params in ({}, REFUND, REFUND, REFUND)
    ]

    assert [answer["status"] for answer in answers] == ["refused", "failed", "succeeded", "succeeded"]
    assert len(erp.seen) == 2


def test_a_key_derived_from_business_fields_outlasts_invented_ones(company, erp):
    company.tool("erp.refund", idempotency={"fields": ["body.order_id"]})
    agent = company.agent("erp.refund")

    ids = {agent.call("erp.refund", REFUND, idempotency_key=key)["id"] for key in ("a", "b", None)}

    assert len(ids) == len(erp.seen) == 1
    assert agent.call("erp.refund", {"body": {"amount": 99, "order_id": 7}}).code == "idempotency_conflict"
    assert agent.call("erp.refund", {"body": {"amount": 10}}).code == "invalid_params"
    assert agent.call("erp.refund", {"body": {"amount": 10, "order_id": 8}})["status"] == "succeeded"


def test_a_derived_key_is_free_again_after_the_system_said_no(company, erp):
    company.tool("erp.refund", idempotency={"fields": ["body.order_id"]})
    agent = company.agent("erp.refund")
    erp.script.append((400, {"error": "too much"}))

    assert agent.call("erp.refund", {"body": {"amount": 99, "order_id": 7}}).http == 424
    assert agent.call("erp.refund", REFUND).http == 200


def test_a_new_key_that_met_an_unknown_write_keeps_leading_to_it(company, erp):
    agent = company.agent("erp.refund")
    erp.script.append(CLOSE)
    unknown = agent.call("erp.refund", REFUND)
    agent.call("erp.refund", REFUND, idempotency_key="later")

    Call.objects.update(status="succeeded")

    assert agent.call("erp.refund", REFUND, idempotency_key="later")["id"] == unknown["id"]
    assert len(erp.seen) == 1


def test_keys_and_results_last_seven_days(company, erp, monkeypatch):
    agent = company.agent("erp.refund")
    agent.call("erp.refund", REFUND, idempotency_key="k")
    erp.script.append(CLOSE)
    unknown = agent.call("erp.refund", REFUND)
    now = timezone.now()

    for days, keys, calls in ((6.9, 1, 2), (7.1, 0, 1)):
        monkeypatch.setattr(timezone, "now", lambda days=days: now + timedelta(days=days))
        transitions.purge()
        assert (Key.objects.count(), Call.objects.count()) == (keys, calls)
    assert str(Call.objects.get().id) == unknown["id"]


def test_repeating_a_held_or_just_rejected_call_returns_that_call(company, erp, ben):
    agent = company.agent("erp.cancelOrder")

    answers = at_once(*[lambda: agent.call("erp.cancelOrder", {"id": 7})] * 20)
    assert len({answer["id"] for answer in answers}) == Call.objects.count() == 1
    assert all(answer["approval"]["url"] and answer["approval"]["expires_at"] for answer in answers)

    approvals.reject(answers[0]["id"], by=ben, comment="Already shipped")
    again = agent.call("erp.cancelOrder", {"id": 7}, reason="Please")
    assert (again["id"], again["status"], again.code) == (answers[0]["id"], "rejected", "rejected")
    assert "Already shipped" in again["error"]["message"]

    Call.objects.update(finished_at=timezone.now() - timedelta(minutes=16))
    assert agent.call("erp.cancelOrder", {"id": 7})["status"] == "pending_approval"


def test_an_agents_open_approvals_are_capped(company, erp):
    agent = company.agent("erp.cancelOrder", settings={"limits": {"open_approvals": 3}})

    answers = at_once(*(lambda at=at: agent.call("erp.cancelOrder", {"id": at}) for at in range(10)))

    assert sorted(answer.http for answer in answers) == [202] * 3 + [429] * 7


def test_a_challenge_code_works_once_for_its_session_and_parameters(company, erp):
    company.tool("erp.refund", challenge=True)
    agent = company.agent("erp.refund")

    first = agent.call("erp.refund", REFUND, idempotency_key="k")
    code = first["error"]["challenge"]
    assert (first.http, first["error"]["preview"]["params"]) == (428, REFUND)
    assert agent.session().call("erp.refund", REFUND, challenge=code).http == 428
    assert agent.call("erp.refund", {"body": {"amount": 900}}, challenge=code).http == 428
    assert agent.call("erp.refund", REFUND, challenge="é.é.é").http == 428
    assert erp.seen == []

    answers = at_once(*[lambda: agent.call("erp.refund", REFUND, challenge=code)] * 10)
    assert sorted(answer.http for answer in answers) == [200] + [428] * 9
    assert len(erp.seen) == 1


def test_a_challenge_code_runs_out(company, erp, monkeypatch):
    company.tool("erp.refund", challenge=True)
    agent = company.agent("erp.refund")
    monkeypatch.setattr("gateway.holds.challenges.LIFETIME", -1)

    assert (
        agent.call("erp.refund", REFUND, challenge=agent.call("erp.refund", REFUND)["error"]["challenge"]).http == 428
    )


def test_a_challenge_never_replaces_an_approval(company, erp):
    company.tool("erp.cancelOrder", challenge=True)
    agent = company.agent("erp.cancelOrder")

    code = agent.call("erp.cancelOrder", {"id": 1})["error"]["challenge"]
    answer = agent.call("erp.cancelOrder", {"id": 1}, challenge=code)
    work()

    assert (answer["status"], erp.seen) == ("pending_approval", [])
