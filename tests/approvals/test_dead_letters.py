import io

import pytest
from django.core.management import CommandError, call_command
from standardwebhooks.webhooks import Webhook, WebhookVerificationError

from approvals import outbox
from approvals.models import Message, Notification
from gateway.ledger import transitions
from gateway.ledger.commands import Finish
from gateway.models import Call
from gateway.services import callbacks, dead_letters, kill_switches
from gateway.services.callbacks import announce
from gateway.services.dead_letters import LetterRefused, Resubmitted
from permissions.models import Session
from registry import services, staff
from registry.models import Connector
from tests.approvals.conftest import deliver, read, refund, visit
from tests.harness import at_once, events, work
from tests.system import CLOSE, System

LETTERS = "/admin/gateway/deadletter/"


@pytest.fixture
def sam(company):
    return company.staff("sam", "security")


@pytest.fixture
def application(agent):
    application = System()
    settings = agent.agent.stored_settings | {"callback_url": f"{application.url}/hook"}
    services.save_agent("helpdesk", settings, by="operator")
    yield application
    application.stop()


def update(agent, order=7, **more):
    return agent.call("erp.updateOrder", {"id": order, "body": {"note": "x"}}, **more)


def failed(agent, erp, order=7, **more):
    erp.script.append((429, {}))
    call = update(agent, order, mode="async", retries=0, **more)
    work()
    assert agent.poll(call)["status"] == "failed"
    return call


def unknown(agent, erp, order=7, **more):
    erp.script.append(CLOSE)
    call = update(agent, order, **more)
    assert call["status"] == "unknown"
    return call


def act(person, call, decision, **more):
    return visit(person).post(f"{LETTERS}{call['id']}/change/", {"decision": decision, **more}, follow=True)


def run(*arguments):
    out = io.StringIO()
    call_command(*arguments, stdout=out, stderr=io.StringIO())
    return out.getvalue().strip()


def test_a_callback_is_signed_retried_under_one_id_and_holds_no_result(agent, application):
    call = update(agent, mode="async")
    work()
    application.script.append((302, {}, {"Location": f"{application.url}/elsewhere"}))
    at_once(announce, announce)
    for _ in range(3):
        deliver()

    first, second = application.seen
    assert first.path == second.path == "/hook" and first.headers["webhook-id"] == second.headers["webhook-id"]
    said = Webhook(run("agent", "callback-secret", "helpdesk")).verify(second.body, dict(second.headers))
    assert said == {"id": call["id"], "tool": "erp.updateOrder", "status": "succeeded", "trace_id": call["trace_id"]}
    with pytest.raises(WebhookVerificationError):
        Webhook(run("agent", "callback-secret", "helpdesk", "--rotate")).verify(second.body, dict(second.headers))


def test_a_callback_that_gave_up_waits_for_a_person(agent, application, sam):
    agent.cancel(refund(agent))
    application.script += [(500, {})] * (len(outbox.PAUSES) + 1)
    announce()
    for _ in range(len(outbox.PAUSES) + 2):
        deliver()
    assert "answered 500" in read(sam, LETTERS + "?show=callbacks")
    assert "gave up" in Notification.objects.get(person=sam).title

    form = {"decision": "resubmit", "ticked": Message.objects.get().pk}
    assert "answered 500" in visit(sam).post(LETTERS + "?show=callbacks", form).text
    assert Message.objects.get().state == "dead"
    visit(sam).post(LETTERS + "?show=callbacks", form | {"confirmed": 1})
    deliver()
    assert Message.objects.get().state == "sent" and events("callback.resubmitted")[0]["actor"] == "staff:sam"


def test_the_owner_is_told_and_security_settles_with_a_note(company, agent, erp, application, sam, ben):
    olga = company.staff("olga")
    staff.name("own_connector", Connector.objects.get(), [olga], by="operator")
    call = unknown(agent, erp)
    announce()
    assert Notification.objects.get().person == olga and call["id"] in read(olga, LETTERS)
    assert act(olga, call, "succeeded", note="x").status_code == visit(ben).get(LETTERS).status_code == 403

    assert "cannot be discarded" in act(sam, call, "discard").text
    assert "how you checked" in act(sam, call, "succeeded").text
    form = {"decision": "resubmit", "ticked": call["id"], "confirmed": 1}
    assert "1 left in place" in visit(sam).post(LETTERS, form, follow=True).text
    act(sam, call, "succeeded", note="The order shows it.")
    announce()
    deliver()
    assert agent.poll(call)["status"] == "succeeded" and len(erp.seen) == 1
    assert events("call.settled")[0]["note"] == "The order shows it." and Notification.objects.get().read
    assert len({seen.headers["webhook-id"] for seen in application.seen}) == 2


@pytest.mark.parametrize("die", [failed, unknown])
@pytest.mark.parametrize("key", [None, "k1"])
def test_two_people_and_the_agents_retry_send_it_once(company, agent, erp, die, key):
    company.tool("erp.updateOrder", idempotency={"header": "Idempotency-Key"}, retries=0)
    call = die(agent, erp, idempotency_key=key)
    people = [lambda: dead_letters.resubmit(call["id"], by="operator", even_unknown=True)] * 2
    results = at_once(*people, *[lambda: update(agent, idempotency_key=key, mode="async")] * bool(key))
    assert all(isinstance(result, Resubmitted | LetterRefused) for result in results[:2]), results
    work()
    callbacks.announce()

    new = Call.objects.exclude(pk=call["id"]).get()
    assert len(erp.seen) == 2 and new.status == "succeeded" and not Call.objects.filter(dead=True)
    if any(isinstance(result, Resubmitted) for result in results):
        assert erp.seen[1].headers["Idempotency-Key"] == call["id"]
    if key:
        assert update(agent, idempotency_key=key)["id"] == str(new.id)


def test_a_late_answer_cannot_reopen_a_resubmitted_call(agent, erp):
    call = unknown(agent, erp)
    Call.objects.update(lease=5)  # As after a lease that ran out.
    dead_letters.resubmit(call["id"], by="operator", even_unknown=True)
    transitions.commit(Finish(id=call["id"], lease=5, status="unknown"))
    old = Call.objects.get(pk=call["id"])
    assert (old.status, old.dead, old.lease) == ("failed", False, None)
    assert str(old.resubmitted_as) in agent.poll(call)["error"]["message"]


def test_a_held_tool_needs_a_fresh_approval(company, agent, erp, ben, sam):
    held = refund(agent)
    erp.script.append(CLOSE)
    company.approve(held, ben)
    work()
    assert "tick that you have checked" in act(sam, held, "resubmit").text
    assert "waits for approval" in act(sam, held, "resubmit", checked="on").text
    work()
    assert len(erp.seen) == 1
    company.approve({"id": Call.objects.get(pk=held["id"]).resubmitted_as}, ben)
    work()
    assert [seen.json["amount"] for seen in erp.seen] == [900, 900]


def test_a_refused_resubmission_says_why_and_leaves_the_letter(company, agent, erp, sam):
    call = failed(agent, erp)
    twin = unknown(agent, erp)
    assert f"repeat the call {twin['id']}" in act(sam, call, "resubmit").text
    company.connector("erp", erp.url + "/v2")
    assert "destination" in act(sam, call, "resubmit").text
    kill_switches.end_sessions(Session.objects.all(), by="operator")
    assert "session has ended" in act(sam, call, "resubmit").text
    assert Call.objects.filter(dead=True).count() == Call.objects.count() == 2 and not events("call.resubmitted")

    act(sam, call, "discard")
    assert not Call.objects.get(pk=call["id"]).dead and events("call.discarded")[0]["actor"] == "staff:sam"


def test_the_command_resubmits_failed_calls_only_and_a_dry_run_changes_nothing(agent, erp):
    call, _ = failed(agent, erp, 1), unknown(agent, erp, 2)
    resubmit = ("calls", "resubmit", "--failed")
    assert call["id"] in run(*resubmit, "--dry-run") and Call.objects.count() == 2
    assert run(*resubmit, "--since", "2999-01-01") == ""
    with pytest.raises(CommandError, match="--since"):
        run(*resubmit, "--since", "soon")
    run(*resubmit, "--connector", "erp")
    work()
    assert [seen.path for seen in erp.seen] == ["/orders/1", "/orders/2", "/orders/1"]


def test_a_resubmission_past_the_budget_is_held(company, erp):
    agent = company.agent("erp.refund", budget={"sum": "params.body.amount", "max": 100, "per": "agent", "every": "1d"})
    erp.script.append((429, {}))
    call = agent.call("erp.refund", {"body": {"amount": 80}}, mode="async", retries=0)
    work()
    assert agent.call("erp.refund", {"body": {"amount": 70}})["status"] == "succeeded"
    assert dead_letters.resubmit(call["id"], by="operator").status == "pending_approval"
