import re
from datetime import timedelta

import pytest
from django.utils import timezone

from approvals import services as approvals
from gateway.ledger import transitions
from gateway.models import Call
from gateway.services import dead_letters
from gateway.services.dead_letters import LetterRefused
from permissions import services
from permissions.models import Grant
from tests.approvals.conftest import visit
from tests.harness import at_once, events, work
from tests.system import CLOSE

REFUND = {"body": {"amount": 10, "order_id": 7}}
NOTE = {"id": 7, "body": {"note": "x"}}
OPEN_ORDER = {"tool": "erp.getOrder", "params": {"id": "params.id"}, "when": "result.open"}


def writes(erp):
    return [seen for seen in erp.seen if seen.method != "GET"]


def dead_letter(agent, erp, **more):
    erp.script.append((429, {}))
    call = agent.call("erp.updateOrder", NOTE, mode="async", retries=0, **more)
    work()
    return call


def test_two_held_payments_under_two_keys_never_become_one(company, erp, ben):
    agent = company.agent("erp.refund", approve_when="params.body.amount > 5")
    first = agent.call("erp.refund", REFUND, idempotency_key="invoice-1")

    second = agent.call("erp.refund", REFUND, idempotency_key="invoice-2")
    assert (second.http, second.code, second["error"]["call"]) == (409, "idempotency_conflict", first["id"])
    assert first["id"] in second["error"]["message"]
    assert agent.call("erp.refund", REFUND)["id"] == first["id"]

    company.approve(first, ben)
    assert agent.call("erp.refund", REFUND, idempotency_key="invoice-2").http == 409
    work()
    assert len(erp.seen) == 1

    company.approve(agent.call("erp.refund", REFUND, idempotency_key="invoice-2"), ben)
    work()
    assert len(erp.seen) == 2


def test_a_second_key_never_shares_the_success_of_an_unknown_write(company, erp):
    agent = company.agent("erp.updateOrder")
    erp.script.append(CLOSE)
    first = agent.call("erp.updateOrder", NOTE, idempotency_key="invoice-1")

    second = agent.call("erp.updateOrder", NOTE, idempotency_key="invoice-2")
    dead_letters.settle(first["id"], succeeded=True, by="operator", note="It is there.")

    assert (second.http, second["error"]["call"], agent.poll(second).http) == (409, first["id"], 404)
    assert agent.poll(first)["status"] == "succeeded" and len(erp.seen) == 1


def test_a_second_key_is_not_bound_to_the_rejection_of_the_first(company, erp, ben):
    agent = company.agent("erp.cancelOrder")
    approvals.reject(agent.call("erp.cancelOrder", {"id": 7}, idempotency_key="a")["id"], by=ben, comment="Disputed")
    assert agent.call("erp.cancelOrder", {"id": 7}, idempotency_key="b").code == "rejected"

    Call.objects.update(finished_at=timezone.now() - timedelta(minutes=16))

    assert agent.call("erp.cancelOrder", {"id": 7}, idempotency_key="b")["status"] == "pending_approval"


def test_the_retry_of_a_write_that_may_have_acted_waits_until_a_person_has_dealt_with_that_write(company, erp):
    agent = company.agent("erp.updateOrder")
    first, retry = dead_letter(agent, erp), dead_letter(agent, erp)
    Call.objects.filter(pk=first["id"]).update(unproven=True, retryable=False)

    with pytest.raises(LetterRefused, match=first["id"]):
        dead_letters.resubmit(retry["id"], by="operator")
    assert dead_letters.resubmit(first["id"], by="operator", even_unknown=True).status == "queued"


def test_a_resubmission_retries_its_lookup_and_names_a_later_call_that_turned_the_lookup_false(company, erp):
    erp.reply = lambda seen: {"open": True} if seen.method == "GET" else (429, {})
    agent = company.agent("erp.updateOrder", require=OPEN_ORDER)
    letter = agent.call("erp.updateOrder", NOTE, mode="async", retries=0)
    work()
    erp.script.append((429, {}))
    assert dead_letters.resubmit(letter["id"], by="operator", dry_run=True).status == "queued"

    erp.script += [{"open": True}, {}]
    retry = agent.call("erp.updateOrder", NOTE)
    erp.reply = lambda seen: {"open": False}

    with pytest.raises(LetterRefused, match=retry["id"]):
        dead_letters.resubmit(letter["id"], by="operator")


@pytest.mark.parametrize("keys", [(None, None), ("first", "invented")])
def test_a_dead_letter_that_the_agent_has_since_done_itself_is_not_resubmitted(company, erp, monkeypatch, keys):
    agent = company.agent("erp.updateOrder")
    letter = dead_letter(agent, erp, idempotency_key=keys[0])
    retry = agent.session().call("erp.updateOrder", NOTE, idempotency_key=keys[1])
    later = timezone.now() + timedelta(days=30)
    with monkeypatch.context() as patch:
        patch.setattr(timezone, "now", lambda: later)
        transitions.purge()

    with pytest.raises(LetterRefused, match=retry["id"]) as refusal:
        dead_letters.resubmit(letter["id"], by="operator")
    work()

    assert refusal.value.later == retry["id"]
    assert len(erp.seen) == 2 and Call.objects.get(pk=letter["id"]).dead


def test_a_refused_resubmission_leads_to_both_calls_with_their_masked_parameters(company, erp):
    agent, sam = company.agent("erp.updateOrder"), visit(company.staff("sam", "security"))
    params = {"id": 7, "body": {"note": "gift wrap for kim@example.com"}}
    erp.script.append((429, {}))
    letter = agent.call("erp.updateOrder", params, mode="async", retries=0)
    work()
    retry = agent.call("erp.updateOrder", params)

    refused = sam.post(f"/admin/gateway/deadletter/{letter['id']}/change/", {"decision": "resubmit"})
    link = re.search(r'href="([^"]+)"><u>See that call', refused.text)[1]
    page = sam.get(link).text
    assert page.count("gift wrap for [email]") == 2 and "kim@" not in page
    assert retry["id"] in page and letter["id"] in page
    assert sam.get(f"{link}x").text.count("gift wrap for [email]") == 1
    assert len(erp.seen) == 2


def test_a_resubmission_says_who_sent_it_and_a_retry_that_failed_too_is_no_obstacle(company, erp):
    agent = company.agent("erp.updateOrder")
    letter = dead_letter(agent, erp)
    erp.script.append((400, {}))
    agent.call("erp.updateOrder", NOTE)

    new = dead_letters.resubmit(letter["id"], by=company.staff("sam", "security"))
    work()

    (finished,) = events("call.finished", call_id=new.id)
    assert (finished["status"], finished["replaces"]) == ("succeeded", letter["id"])
    assert finished["resubmitted_by"] == "staff:sam"


def test_a_repeat_gets_its_answer_though_the_write_has_changed_what_its_lookup_says(company, erp):
    erp.reply = lambda seen: {"open": not writes(erp)}
    agent = company.agent("erp.updateOrder", require=OPEN_ORDER)
    first = agent.call("erp.updateOrder", NOTE, idempotency_key="k")

    again = agent.call("erp.updateOrder", NOTE, idempotency_key="k")

    assert (again["id"], again["status"]) == (first["id"], "succeeded")
    assert [seen.method for seen in erp.seen] == ["GET", "PATCH"]
    assert agent.call("erp.updateOrder", NOTE, idempotency_key="other").code == "not_granted"


def test_a_lookup_is_tried_again_after_a_429(company, erp):
    agent = company.agent("erp.updateOrder", require=OPEN_ORDER)
    erp.script += [(429, {}), {"open": True}]

    assert agent.call("erp.updateOrder", NOTE)["status"] == "succeeded"
    assert [seen.method for seen in erp.seen] == ["GET", "GET", "PATCH"]
    assert [event["tool"] for event in events("call.retried")] == ["erp.getOrder"]


def test_a_lookup_is_not_tried_again_once_its_grant_is_gone(company, erp):
    agent = company.agent("erp.updateOrder", require=OPEN_ORDER)

    def revoke_and_refuse(seen):
        at_once(lambda: services.revoke(Grant.objects.all(), by="operator"))
        return 429, {}

    erp.reply = revoke_and_refuse

    assert agent.call("erp.updateOrder", NOTE)["status"] == "refused"
    assert len(erp.seen) == 1


def test_a_session_with_no_user_lists_only_its_own_calls_unless_it_gives_the_key(company, erp):
    one = company.agent("erp.getOrder")
    other = one.session()
    mine, theirs = (
        each.call("erp.getOrder", {"id": at}, idempotency_key=f"k{at}") for at, each in enumerate([one, other])
    )

    def listed(session, **query):
        return [call["id"] for call in session.get("/v1/calls", **query)["results"]]

    assert listed(one) == listed(one, status="succeeded") == [mine["id"]]
    assert listed(one, idempotency_key="k1") == [theirs["id"]]

    anas = one.session(user="ana").call("erp.getOrder", {"id": 3})
    assert listed(one.session(user="ana")) == [anas["id"]]
