import copy
from datetime import timedelta

import pytest
from django.db import DatabaseError
from django.utils import timezone

from approvals import services as approvals
from approvals.models import Approval
from approvals.services import ApprovalRefused
from gateway.ledger import transitions
from gateway.models import Call
from permissions import services as permissions
from permissions.models import Grant, Session
from tests.harness import at_once, events, work
from tests.system import ERP


def moved_operation():
    document = copy.deepcopy(ERP)
    document["paths"]["/accounts/{id}"] = {"delete": document["paths"]["/orders/{id}"].pop("delete")}
    return document


CHANGES = {
    "No grant": lambda company, erp: permissions.revoke(Grant.objects.all(), by="operator"),
    "tool version": lambda company, erp: company.connector("erp", erp.url, moved_operation()),
    "destination": lambda company, erp: company.connector("erp", f"{erp.url}/other"),
    "mode": lambda company, erp: company.connector("erp", erp.url, settings={"mode": "shadow"}),
    "more approvals": lambda company, erp: company.tool("erp.cancelOrder", quorum=2),
}


@pytest.mark.parametrize("cause", CHANGES)
def test_a_call_whose_terms_changed_after_approval_does_not_run_and_says_why(company, erp, ben, cause):
    agent = company.agent("erp.cancelOrder")
    held = agent.call("erp.cancelOrder", {"id": 7})
    company.approve(held, ben)

    CHANGES[cause](company, erp)
    work()

    answer = agent.poll(held)
    assert (answer.http, answer["status"], erp.seen) == (200, "refused", [])
    assert cause in answer["error"]["message"]
    assert events(call_id=held["id"])[-1]["type"] == "call.refused"


def test_an_async_call_that_has_come_to_need_approval_does_not_run_without_it(company, erp):
    agent = company.agent("erp.refund")
    queued = agent.call("erp.refund", {"body": {"amount": 1}}, mode="async")

    company.tool("erp.refund", tags=["Funds"])
    work()

    assert (agent.poll(queued)["status"], erp.seen) == ("refused", [])


def test_the_final_parameters_run_even_after_the_token_expired(company, erp, ben):
    company.connector("erp", erp.url, settings={"approve_writes": True})
    agent = company.agent("erp.refund", session={"user": "ana"}, bind={"body.customer_id": "session.user"})
    held = agent.call("erp.refund", {"body": {"amount": "9.50"}})
    Session.objects.update(expires_at=timezone.now())

    company.approve(held, ben)
    work()

    assert [seen.body for seen in erp.seen] == [b'{"amount":9.50,"customer_id":"ana"}']
    assert agent.session(user="ana").poll(held)["status"] == "succeeded"


def test_a_call_moved_to_the_queue_with_no_approval_does_not_run(company, erp):
    held = company.agent("erp.cancelOrder").call("erp.cancelOrder", {"id": 7})

    transitions.release(held["id"], ["nobody"])
    work()

    assert (Call.objects.get().status, erp.seen) == ("refused", [])


def test_an_approved_call_cannot_be_made_to_run_again(company, erp, ben):
    agent = company.agent("erp.cancelOrder")
    company.approve(agent.call("erp.cancelOrder", {"id": 7}), ben)
    work()

    with pytest.raises(DatabaseError, match="Invalid transition"):
        Call.objects.update(status="queued")
    assert agent.call("erp.cancelOrder", {"id": 7})["status"] == "pending_approval"
    work()
    assert len(erp.seen) == 1


def test_an_approved_call_that_has_not_started_within_an_hour_expires(company, erp, ben):
    agent = company.agent("erp.cancelOrder")
    held = agent.call("erp.cancelOrder", {"id": 7})
    company.approve(held, ben)
    assert timedelta(minutes=59) < Call.objects.get().start_by - timezone.now() <= timedelta(hours=1)
    Call.objects.update(start_by=timezone.now())

    work()
    transitions.end_overdue()

    assert (agent.poll(held).code, erp.seen) == ("expired", [])


@pytest.mark.parametrize("quorum", [1, 2])
def test_two_approvers_at_once_release_it_once(company, erp, ben, quorum):
    company.tool("erp.cancelOrder", quorum=quorum)
    agent, eva = company.agent("erp.cancelOrder"), company.staff("eva", "approvers")
    held = agent.call("erp.cancelOrder", {"id": 7})

    outcomes = at_once(lambda: company.approve(held, ben), lambda: company.approve(held, eva))
    at_once(work, work)

    assert sum(isinstance(outcome, ApprovalRefused) for outcome in outcomes) == 2 - quorum
    assert len(events("approval.approved")) == quorum
    assert (agent.poll(held)["status"], len(erp.seen)) == ("succeeded", 1)


def test_approve_against_cancel_sends_one_request_or_none_as_the_state_says(company, erp, ben):
    agent = company.agent("erp.cancelOrder")

    for order in range(8):
        held = agent.call("erp.cancelOrder", {"id": order})
        if order % 2:
            company.approve(held, ben)
        approve = [] if order % 2 else [lambda held=held: company.approve(held, ben)]
        cancel, *_ = at_once(lambda held=held: agent.cancel(held), work, *approve)
        work()

        sent = sum(seen.path == f"/orders/{order}" for seen in erp.seen)
        assert (cancel.http, agent.poll(held)["status"], sent) in {(200, "cancelled", 0), (409, "succeeded", 1)}


def test_approve_against_expiry_sends_one_request_or_none_as_the_state_says(company, erp, ben):
    agent = company.agent("erp.cancelOrder")

    for order in range(8):
        held = agent.call("erp.cancelOrder", {"id": order})
        Approval.objects.filter(pk=held["id"]).update(expires_at=timezone.now() + timedelta(milliseconds=8 * order))
        approved, *_ = at_once(lambda held=held: company.approve(held, ben), *[approvals.expire_due] * 3)
        approvals.expire_due()
        work()

        sent = sum(seen.path == f"/orders/{order}" for seen in erp.seen)
        expected = ("expired", 0) if isinstance(approved, ApprovalRefused) else ("succeeded", 1)
        assert (agent.poll(held)["status"], sent) == expected


def test_a_call_that_lacks_a_parameter_which_is_bound_by_now_neither_runs_nor_shows(company, erp):
    agent = company.agent("erp.listOrders", session={"user": "ana"})
    done, queued = agent.call("erp.listOrders", idempotency_key="k"), agent.call("erp.listOrders", mode="async")

    permissions.revoke(Grant.objects.all(), by="operator")
    company.grant("helpdesk", "erp.listOrders", bind={"customer_id": "session.user"})
    work()

    assert (agent.poll(done).http, agent.poll(queued)["status"], len(erp.seen)) == (403, "refused", 1)
