"""Workflows that are stopped, wait long, fail halfway or are read again later."""

from datetime import timedelta

import pytest
from django.utils import timezone

from gateway.ledger import transitions
from gateway.models import Call, Circuit
from gateway.services import dead_letters
from permissions import services as permissions
from permissions.models import Grant
from tests.gateway.builtins.test_workflows import NOTE, READ, REFUND, TOOLS, declare, declared, sent
from tests.harness import events, work
from tests.system import CLOSE

TWICE = (NOTE, NOTE | {"name": "again"})


@pytest.fixture(autouse=True)
def orders(system):
    system.reply = lambda seen: {"total": 10, "holder": "Kim Lee"}


def due():
    Call.objects.update(run_after=timezone.now())
    work()


@pytest.mark.parametrize("waits_for", ["a limit", "a worker"])
def test_a_cancelled_workflow_sends_no_further_step(company, erp, waits_for):
    declare(*TWICE)
    agent = company.agent(*TOOLS, settings={"limits": {"tool": "1/min"}})
    call = agent.call("flows.settle", {"id": 7})
    if waits_for == "a worker":  # Its process died between the steps.
        Call.objects.filter(pk=call["id"]).update(lease=1, lease_until=timezone.now())
    cancelled = agent.cancel(call)
    assert (cancelled["status"], cancelled.code) == ("failed", "step_failed")
    assert "These steps took effect: note." in cancelled["error"]["message"]
    due()
    assert len(erp.seen) == 1


def test_a_waiting_workflow_keeps_to_retry_after(company, erp):
    declare(*TWICE)
    call = company.agent(*TOOLS, settings={"limits": {"tool": "1/min"}}).call("flows.settle", {"id": 7})
    assert Call.objects.get(pk=call["id"]).run_after > timezone.now() + timedelta(seconds=20)


def test_a_resubmitted_workflow_does_not_wait_for_ever(company, erp):
    company.connector("crm", erp.url)
    declare(NOTE, READ | {"tool": "crm.getOrder"})
    company.tool("crm.getOrder", retries=0)
    agent = company.agent(*TOOLS, "crm.getOrder")
    erp.script += [{}, (503, {})]
    call = agent.call("flows.settle", {"id": 7}, mode="async")
    work()
    Circuit.objects.filter(system="crm").update(degraded=True)
    again = {"id": dead_letters.resubmit(call["id"], by="operator").id}
    work()
    assert agent.poll(again)["status"] == "running"

    long_ago = timezone.now() - 2 * transitions.START_WITHIN
    Call.objects.update(created_at=long_ago)
    Call.objects.exclude(finished_at=None).update(finished_at=long_ago)
    due()
    assert "These steps took effect: note." in agent.poll(again)["error"]["message"]


def test_settling_a_workflow_never_invites_a_repeat_of_its_steps(company, erp):
    declare(NOTE, READ, REFUND)
    agent = company.agent(*TOOLS)
    erp.script += [{}, {"total": 5}, CLOSE]
    call = agent.call("flows.settle", {"id": 7}, idempotency_key="a")
    with pytest.raises(dead_letters.LetterRefused, match="step refund"):
        dead_letters.settle(call["id"], succeeded=False, by="operator", note="No refund in the books.")
    for letter in (call["error"]["steps"][-1], call):
        dead_letters.settle(letter["id"], succeeded=False, by="operator", note="No refund in the books.")

    error = agent.call("flows.settle", {"id": 7}, idempotency_key="a")["error"]
    assert sent(erp) == ["PATCH /orders/7", "GET /orders/7", "POST /refunds"]
    assert not error["retryable"] and "These steps took effect: note." in error["message"]


def test_a_workflow_that_failed_after_a_step_took_effect_keeps_its_budget(company, erp):
    declare(NOTE, READ)
    agent = company.agent("erp.updateOrder", "erp.getOrder")
    company.grant("helpdesk", "flows.settle", budget={"max": 1, "every": "1d"})
    erp.script += [{}, (404, {})]

    first, second = (agent.call("flows.settle", {"id": order}) for order in (7, 8))

    assert (first.code, first["error"]["may_have_acted"], second["status"]) == ("step_failed", True, "pending_approval")
    assert sent(erp) == ["PATCH /orders/7", "GET /orders/7"]


def test_a_workflow_is_not_resubmitted_once_the_agent_has_done_its_failed_step_itself(company, erp):
    declare(READ, REFUND)
    agent = company.agent(*TOOLS)
    erp.script += [{"total": 5}, (429, {})]
    letter = agent.call("flows.settle", {"id": 7}, mode="async", retries=0)
    work()
    own = agent.call("erp.refund", {"body": erp.seen[-1].json})

    with pytest.raises(dead_letters.LetterRefused, match=own["id"]):
        dead_letters.resubmit(letter["id"], by="operator")
    assert sent(erp).count("POST /refunds") == 2


def test_a_step_that_may_have_acted_is_sent_again_only_after_a_person_has_checked(company, erp):
    declare(READ, REFUND)
    erp.script += [{"total": 5}, (400, {})]
    letter = company.agent(*TOOLS).call("flows.settle", {"id": 7}, mode="async")
    work()
    Call.objects.filter(writes=True).update(unproven=True)

    with pytest.raises(dead_letters.LetterRefused, match="may have acted"):
        dead_letters.resubmit(letter["id"], by="operator")
    dead_letters.resubmit(letter["id"], by="operator", even_unknown=True)
    work()

    assert sent(erp) == ["GET /orders/7", "POST /refunds", "POST /refunds"]


@pytest.mark.parametrize("change", ["hidden", "revoked", "returns"])
def test_a_stored_result_follows_the_grants_of_its_steps(company, erp, change):
    inner = declared(READ, result={"name": "steps.order.holder"})
    declare({"name": "inner", "tool": "flows.inner", "params": {"id": "params.id"}}, others={"inner": inner})
    agent = company.agent("flows.settle", "flows.inner")
    grant = company.grant("helpdesk", "erp.getOrder")
    call = agent.call("flows.settle", {"id": 7}, idempotency_key="a")
    assert call["result"] == agent.poll(call)["result"] == {"inner": {"name": "Kim Lee"}}

    if change == "returns":
        company.tool("erp.getOrder", returns=["total"])
    else:
        permissions.revoke(Grant.objects.filter(pk=grant.pk), by="operator")
        if change == "hidden":
            company.grant("helpdesk", "erp.getOrder", hide=["holder"])
    for again in (agent.poll(call), agent.call("flows.settle", {"id": 7}, idempotency_key="a")):
        assert (again["status"], again["result"]) == ("succeeded", None) and "withheld" in again["notices"][0]
    assert "Kim Lee" not in agent.get("/v1/calls").response.text


def test_what_a_step_masks_is_not_in_the_workflows_events(company, erp):
    step = NOTE | {"params": {"id": "params.id", "body": {"note": "params.text"}}}
    declare(step, params={"id": {"type": "integer"}, "text": {"type": "string"}})
    company.tool("erp.updateOrder", mask=["body.note"])
    company.tool("flows.settle", unmask=["id"])
    assert company.agent(*TOOLS).call("flows.settle", {"id": 4711, "text": "has diabetes"}).http == 200
    assert "diabetes" not in str(events()) and "4711" in str(events(tool="flows.settle"))


def test_a_steps_error_is_recorded_under_that_steps_rules(company, erp):
    declare(READ, NOTE | {"params": {"id": "params.id", "body": {"note": "steps.order.holder"}}})
    company.tool("erp.updateOrder", mask=["body.note"])
    erp.script += [{"holder": "Kim Lee"}, (422, {"message": "Kim Lee is no note."})]
    assert company.agent(*TOOLS).call("flows.settle", {"id": 7}).code == "step_failed"
    assert "Kim Lee" not in str(events())


def test_a_step_that_needs_a_challenge_stops_the_workflow_before_it_starts(company, erp):
    declare(NOTE, READ, REFUND)
    company.tool("erp.refund", challenge=True)
    answer = company.agent(*TOOLS).call("flows.settle", {"id": 7})
    assert (erp.seen, "challenge" in answer["error"]["message"]) == ([], True)
