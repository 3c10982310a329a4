"""People who are not staff: what they can reach, what ends it, and what keeps them apart."""

import re

import pytest
from django.contrib import admin
from django.contrib.auth.models import User

from approvals.services import ApprovalRefused
from gateway.services import kill_switches
from permissions.models import Session
from reach_project.login import accounts
from reach_project.signin import clients
from reach_project.signin.models import Client
from registry import services
from tests.harness import PASSWORD, work
from tests.reach_project.commands import reach
from tests.reach_project.signin.conftest import SIGN_IN, App, employee, error_of, logged_in, sign_in

REFUND = "erp.refund", {"body": {"amount": 5}}


def test_the_command_adds_a_person_who_is_not_staff_whatever_their_groups_are_called(coding):
    reach("user", "add", "bob", "--member-of", "engineering", "security")
    bob = User.objects.get(username="bob")
    assert not bob.is_staff and not bob.groups.exists()
    assert bob.member.groups == ["engineering", "security"]


@pytest.mark.slow
def test_an_employee_opens_no_admin_page(alice):
    browser, paths = logged_in("alice"), []
    for model, page in admin.site._registry.items():
        base = f"/admin/{model._meta.app_label}/{model._meta.model_name}/"
        paths += [base + re.sub(r"<[^>]+>", "1", str(each.pattern)) for each in page.get_urls()]
    assert len(paths) > 50
    for path in [*paths, "/admin/registry/", "/admin/autocomplete/", "/admin/search/", "/admin/password_change/"]:
        assert (browser.get(path).status_code, browser.post(path).status_code) == (403, 403), path
    assert browser.get("/admin/").url == "/me/"


def sign_in_for(*groups):
    services.save_agent("coding", {"sign_in": {"groups": groups}} if groups else {}, by="operator")


STOPS = {
    "disabled": lambda: (accounts.disable("alice", by="op"), accounts.change("alice", enable=True, by="op")),
    "password reset": lambda: accounts.reset("alice", PASSWORD, by="op"),
    "groups": lambda: [accounts.change("alice", member_of=each, by="op") for each in ([], ["engineering"])],
    "sign_in changed": lambda: (sign_in_for("hr"), sign_in_for("engineering")),
    "sign_in removed": lambda: (sign_in_for(), sign_in_for("engineering")),
    "session ended": lambda: kill_switches.end_sessions(Session.objects.all(), by="op"),
    "client blocked": lambda: [verb(Client.objects.get(), by="op") for verb in (clients.block, clients.unblock)],
}


@pytest.mark.parametrize("stop", STOPS)
def test_a_stop_holds_from_the_next_request_and_undoing_it_revives_no_token_or_code(web, erp, alice, stop):
    app, late = sign_in(web, "alice"), App(web)
    code = late.consent(logged_in("alice"))
    app.call("erp.getOrder", {"id": 1}, mode="async")
    STOPS[stop]()
    work()

    assert app.is_out()
    assert error_of(late.redeem(code)) == "invalid_grant"
    assert erp.seen == []
    assert sign_in(web, "alice").works()


def test_another_change_to_the_agent_keeps_people_connected(web, alice):
    app = sign_in(web, "alice")
    sign_in_for("engineering", "hr")
    assert app.works()


def test_an_application_that_asserts_the_name_shares_no_key_or_result_with_the_person(web, erp, coding, alice):
    app = sign_in(web, "alice")
    own = app.call(*REFUND, idempotency_key="k")
    assert coding.poll(own).code == "not_found"
    assert coding.get("/v1/calls")["results"] == []
    assert coding.call(*REFUND, idempotency_key="k")["id"] != own["id"]

    assert sign_in(web, "alice", client_name="Other").call(*REFUND, idempotency_key="k")["id"] == own["id"]
    assert len(erp.seen) == 2


def test_one_person_uses_up_neither_the_rate_nor_the_approvals_of_others(web, company, erp):
    limits = {"person": "3/h", "person_approvals": 1}
    company.agent("erp.getOrder", "erp.cancelOrder", name="coding", settings=SIGN_IN | {"limits": limits})
    for name in ("alice", "bob"):
        employee(name)
    first, second, bob = sign_in(web, "alice"), sign_in(web, "alice"), sign_in(web, "bob")

    assert first.call("erp.cancelOrder", {"id": 1})["status"] == "pending_approval"
    assert second.call("erp.cancelOrder", {"id": 2}).code == "rate_limited"
    assert bob.call("erp.cancelOrder", {"id": 2})["status"] == "pending_approval"
    assert [first.works(), second.works(), second.works(), bob.works()] == [True, True, False, True]


def test_one_person_fills_neither_the_queue_nor_the_calls_in_flight(web, company, erp):
    company.agent("erp.getOrder", name="coding", settings=SIGN_IN | {"limits": {"person_calls": 1}})
    for name in ("alice", "bob"):
        employee(name)
    alice, bob = sign_in(web, "alice"), sign_in(web, "bob")
    queued = [
        each.call("erp.getOrder", {"id": number}, mode="async") for number, each in enumerate([alice, alice, bob])
    ]
    assert [call.http for call in queued] == [202, 429, 202]

    meanwhile = []

    def call_while_the_first_runs(seen):
        if seen.path == "/orders/9":
            meanwhile.extend([alice.works(), bob.works()])
        return {}

    erp.reply = call_while_the_first_runs
    alice.call("erp.getOrder", {"id": 9})
    assert meanwhile == [False, True]
    assert alice.works()


def test_a_signed_in_approver_needs_someone_else_who_needs_no_email_address(web, company, erp, coding):
    lead = accounts.add("lead", PASSWORD, groups=["approvers"], member_of=["engineering"], by="operator")
    app = sign_in(web, "lead")
    held = app.call("erp.cancelOrder", {"id": 7})
    with pytest.raises(ApprovalRefused, match="other than the requester"):
        company.approve(held, lead)
    app.refresh()
    company.approve(held, company.staff("cy", "approvers"))
    work()
    assert app.poll(held)["status"] == "succeeded"
    assert [seen.method for seen in erp.seen] == ["DELETE"]
