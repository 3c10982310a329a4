"""Sign-in and personal accounts together with workflows, callbacks, dead letters, requests for tools and Explain."""

from datetime import timedelta

import pytest
from allauth.socialaccount.models import SocialAccount
from django.core.management import call_command
from django.utils import timezone

from approvals.models import Message
from gateway.services import callbacks, dead_letters
from permissions import access
from permissions.models import LinkedAccount
from reach_project.signin.models import Connection, Member
from registry import services
from tests.gateway.builtins.test_workflows import NOTE, READ, declare
from tests.gateway.identity.test_delegation import Courier, agents, exchange, refusal  # noqa: F401
from tests.harness import work
from tests.reach_project.admin.conftest import browse
from tests.reach_project.admin.test_explain import ask, verdict
from tests.reach_project.me.conftest import SIGN_IN, link_of

ORDER, REFUND = {"id": 1}, {"body": {"amount": 5}}


@pytest.fixture
def settle(company, coding, system):
    """A workflow that writes to a shared system, and then reads with the person's account."""
    company.connector("crm", system.url)
    declare(NOTE | {"tool": "crm.updateOrder"}, READ, result="steps.order")
    company.grant("coding", "crm.updateOrder", "flows.settle")


def test_a_workflow_asks_for_the_account_before_its_first_step_and_keeps_no_key(settle, system, provider, alice):
    refused = alice.client.call("flows.settle", ORDER, idempotency_key="k")
    assert (refused.code, system.seen) == ("account_required", [])

    alice.browser.link(refused["error"]["url"], provider)

    assert alice.client.call("flows.settle", ORDER, idempotency_key="k")["result"]["as"] == "alice"
    assert len(system.seen) == 1


def test_a_queued_workflow_takes_no_step_once_its_account_is_gone(settle, system, provider, alice):
    page = alice.browser.link(link_of(alice), provider)
    queued = alice.client.call("flows.settle", ORDER, mode="async")
    alice.browser.press(page, "/unlink/")
    work()

    assert "/me/accounts/erp/" in alice.client.poll(queued)["error"]["message"]
    assert system.seen == []


def test_an_application_gets_no_callback_about_a_signed_in_persons_call(company, erp, employee):
    app = company.agent("erp.getOrder", settings=SIGN_IN | {"callback_url": erp.url})
    employee("alice", app.agent).client.call("erp.getOrder", ORDER, mode="async")
    own = app.call("erp.getOrder", ORDER, mode="async")
    work()
    callbacks.announce()

    assert [message.payload["id"] for message in Message.objects.filter(channel="callback")] == [own["id"]]


def test_one_persons_requests_for_tools_leave_room_for_others(monkeypatch, alice, bob):
    monkeypatch.setattr(access, "MOST", 2)

    def request(person, tool):
        asked = {"tool": tool, "reason": "For a report"}
        return person.client.web.http.post("/v1/access-requests", json=asked, headers=person.client.headers).status_code

    assert [request(alice, f"erp.tool{number}") for number in range(3)] == [202, 202, 429]
    assert request(bob, "erp.other") == 202
    second = bob.browser.post("/me/requests/", agent="coding", tool="erp.tool0", reason="Me too")
    assert "Someone else has already asked" in second.text


def test_a_wrong_client_secret_is_for_staff_to_fix_and_sends_nobody_to_link_again(provider, alice):
    alice.browser.link(link_of(alice), provider)
    LinkedAccount.objects.update(renew_at=timezone.now() - timedelta(seconds=1))
    provider.service.script.append((401, {"error": "invalid_client"}))

    failed = alice.client.call("erp.getOrder", ORDER)

    assert failed.code == "upstream_error" and "/me/" not in failed["error"]["message"]
    assert alice.client.call("erp.getOrder", ORDER)["result"]["as"] == "alice"


def test_a_dead_letter_is_sent_again_only_with_the_account_that_it_had(provider, alice):
    alice.browser.link(link_of(alice), provider)
    provider.system.script += [(503, {}), (503, {})]
    first, second = (alice.client.call("erp.refund", {"body": {"amount": n}}, mode="async", retries=0) for n in (1, 2))
    work()

    again = dead_letters.resubmit(first["id"], by="operator", even_unknown=True)
    work()
    assert alice.client.poll({"id": again.id})["result"]["as"] == "alice"

    alice.browser.link("/me/accounts/erp/?agent=coding", provider, "alice-the-admin")
    with pytest.raises(dead_letters.LetterRefused, match="account changed"):
        dead_letters.resubmit(second["id"], by="operator", even_unknown=True)
    assert len(provider.system.seen) == 3


def test_an_application_cannot_continue_a_persons_session(web, coding, alice):
    secret = services.issue_client_secret(coding.agent, overlap=timedelta(hours=1), by="operator")
    form = {"grant_type": "client_credentials", "session_id": str(Connection.objects.get().pk), "user": "alice"}
    assert web.http.post("/v1/token", data=form, auth=("coding", secret)).json()["error"] == "invalid_grant"


def test_explain_says_when_the_person_has_no_linked_account(company, capsys, settle, provider, alice):
    staff = browse(company.staff("sam", "security"))
    real, described = {"session": Connection.objects.get().pk}, {"user": "alice", "sign_in": "on"}
    require = {"tool": "erp.getOrder", "params": {"id": "params.id"}, "when": 'result["as"] == session.user'}
    company.grant("coding", "crm.getOrder", require=require)

    for tool in ("erp.getOrder", "flows.settle", "crm.getOrder"):
        for session in (real, described):
            answer = ask(staff, tool, ORDER, agent="coding", **session)
            assert verdict(answer) == "refused" and "no linked account in erp" in answer.summary
        assert alice.client.call(tool, ORDER).code == "account_required"
    call_command("explain", "--agent=coding", "--tool=erp.getOrder", '--params={"id": 1}', "--user=alice", "--sign-in")
    assert "refused: The user has no linked account in erp" in capsys.readouterr().out

    alice.browser.link(link_of(alice), provider)

    for session in (real, described):
        assert verdict(ask(staff, "erp.getOrder", ORDER, agent="coding", **session)) == "allowed"
    assert "signed in or is verified" in ask(staff, "erp.getOrder", ORDER, agent="coding", user="alice").summary


@pytest.mark.usefixtures("agents")
def test_a_delegated_agent_uses_the_account_once_the_person_agrees(company, provider, coding, employee):
    issuer = {"issuer": "https://idp.example/", "audience": "reach", "jwks_url": provider.service.url}
    verified = {"user": "verified", "identity_provider": issuer | {"user_claim": "preferred_username"}}
    peer = company.agent("erp.getOrder", name="b")
    services.save_agent("b", verified, by="operator")
    company.grant("coding", "to.b")
    alice = employee("alice", coding.agent)
    SocialAccount.objects.create(user=alice.user, provider="https://idp.example", uid="sub-1")
    Member.objects.update(checked_at=timezone.now())
    editor = alice.browser.sign_in("coding")
    alice.browser.link("/me/accounts/erp/?agent=coding", provider)

    def deliver(invocation):
        return refusal(peer, invocation.delegation) or dict(
            peer.session(**exchange(invocation.delegation)).call("erp.getOrder", ORDER)
        )

    Courier.deliver = deliver
    refused = editor.call("to.b")["result"]
    assert provider.system.seen == [] and "account_required" in str(refused), refused
    alice.browser.allow(refused["error"]["url"], agree="")

    assert editor.call("to.b", {"again": True})["result"]["result"]["as"] == "alice"
