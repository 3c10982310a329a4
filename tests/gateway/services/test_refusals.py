"""Errors that may be a refusal or a crash: their dead letters, and how staff declare them to be refusals."""

import json
import re

import pytest

from approvals.models import Approval
from gateway.models import Call
from gateway.services import dead_letters
from permissions import snapshot
from reach_project.configuration import exporting
from registry import services
from registry.adapters.base import BadConfig, Document
from registry.models import Connector
from registry.refusals import reported
from tests.approvals.conftest import read, visit
from tests.harness import events, log_in, work
from tests.permissions.signers import sign
from tests.system import ERP

LETTERS = "/admin/gateway/deadletter/"
MAPPING = {"refund": {"error": {"field": "error", "undeclared": True}}}
BUDGET = {"sum": "params.body.amount", "max": 1000, "per": "agent", "every": "1d"}
FROZEN = {"tool": "refund", "text": "* is frozen"}


@pytest.fixture
def bank(company, system):
    company.connector("erp", system.url, mapping=MAPPING)
    company.tool("erp.refund", risk="write")
    return system


@pytest.fixture
def pair(company):
    return company.staff("ana", "security", is_superuser=True), company.staff("sam", "security")


def refund(agent, bank, error, amount=100, note="x", **more):
    bank.script[:] = [(200, {"error": error})]
    return agent.call("erp.refund", {"body": {"amount": amount, "note": note}}, **more)


def connect(url, by, document=ERP, **settings):
    files = Document("api.json", {"api.json": json.dumps(document).encode()})
    services.save_connector("erp", "rest", {"base_url": url, "mapping": MAPPING}, settings, document=files, by=by)


def settle_form(person, page):
    ticked = re.findall(r'name="ticked" value="(.+?)"', visit(person).get(page).text)
    return {"decision": "settle", "ticked": ticked}


def said(person, page, form):
    return [str(message) for message in visit(person).post(page, form, follow=True).context["messages"]]


def in_force(tool="erp.refund"):
    return [refusal.text for refusal in snapshot.load().catalogue.tools[tool].refusals]


def test_an_error_is_declared_from_its_dead_letters_and_counts_once_two_have_signed(company, bank, pair):
    agent, sam = company.agent("erp.refund", budget=BUDGET), pair[0]
    first = refund(agent, bank, "Account 17 of Ana Lind is frozen", note="Ana Lind")
    second = refund(agent, bank, "Account 9042 of kim@example.com is frozen", note="y")
    crashed = refund(agent, bank, "Null pointer", note="z")
    listing = visit(sam).get(LETTERS)
    groups = [(group.error.text, len(group.calls)) for group in listing.context["groups"]]
    assert groups == [("Account * of * is frozen", 2), ("Null pointer", 1)]
    logged = [event["error"]["upstream"] for event in events("call.finished")]
    for (_letter, cause), said in zip(listing.context["rows"], logged, strict=True):
        assert reported(said)[0].text in cause
    assert "kim@" not in listing.text

    page = f"{LETTERS}{first['id']}/error/"
    for text, problem in [("*", "match a crash"), ("No funds", "does not match"), ("*Ana Lind*", "personal data")]:
        assert problem in visit(sam).post(page, {"code": "", "text": text}).text
    assert visit(company.staff("al", "auditors")).post(page, {"text": "* is frozen"}).status_code == 403
    for _tap in range(2):
        assert "two people in security sign" in visit(sam).post(page, {"text": "* is frozen"}, follow=True).text
    assert Connector.objects.get().stored_settings["refusals"] == [FROZEN]
    assert events("connector.changed")[-1]["after"]["refusals"] == [FROZEN]
    assert "frozen" not in exporting.export()[0]
    assert refund(agent, bank, "It is frozen", note="a")["status"] == "unknown"

    assert "* is frozen" in read(pair[1], f"/admin/approvals/approval/{Approval.objects.get(state='open').pk}/change/")
    sign(*pair)
    assert "frozen" in exporting.export()[0]
    refusals = [refund(agent, bank, "It is frozen", 600, note) for note in "bc"]  # Each gives its budget back.
    assert [(each.code, each["error"].get("may_have_acted")) for each in refusals] == [("upstream_rejected", None)] * 2

    visit(sam).post(page, settle_form(sam, page))
    assert [agent.poll(call)["status"] for call in (first, second, crashed)] == ["failed", "failed", "unknown"]
    assert len(bank.seen) == 6


def test_a_refusal_is_dropped_at_once_and_does_not_follow_a_connector_to_another_system(bank, pair):
    everywhere = [{"text": "* is frozen"}]
    connect(bank.url, "operator", refusals=everywhere)
    grown = ERP | {"paths": ERP["paths"] | {"/gifts": {"post": {"operationId": "gift", "responses": {}}}}}
    connect(bank.url, pair[0], grown, refusals=everywhere)
    assert in_force() == in_force("erp.gift") == ["* is frozen"] and not Approval.objects.exists()
    connect(bank.url, pair[0])
    assert in_force() == []

    connect(bank.url, "operator", refusals=[FROZEN])
    assert (in_force(), in_force("erp.getOrder")) == (["* is frozen"], [])
    connect(f"{bank.url}/v2", pair[0], refusals=[FROZEN])
    assert in_force() == []
    with pytest.raises(BadConfig, match="no tool 'refnud'"):
        connect(bank.url, "operator", refusals=[FROZEN | {"tool": "refnud"}])


def test_an_unproven_failure_is_resubmitted_only_after_a_check(company, bank, pair, browser, web):
    agent = company.agent("erp.refund")
    call = refund(agent, bank, "Null pointer at line 7", mode="async")
    work()
    assert agent.poll(call)["status"] == "failed"

    page = log_in(browser, f"{web.url}{LETTERS}", pair[0].username, java_script_enabled=False)
    assert page.get_by_text("An effect is not ruled out").is_visible() and not page.locator("[name=ticked]").count()
    page.goto(f"{web.url}{LETTERS}{call['id']}/change/")
    assert page.get_by_text("Null pointer at line *").is_visible()
    page.get_by_role("button", name="Resubmit").click()
    assert page.get_by_text("tick that you have checked").is_visible() and Call.objects.count() == 1
    page.get_by_label("I have checked").check()
    page.get_by_role("button", name="Resubmit").click()
    page.get_by_text("Resubmitted as").wait_for()
    work()
    assert len(bank.seen) == 2


def test_a_stale_group_page_says_what_is_true_of_its_calls_now(company, bank, pair):
    agent, ana = company.agent("erp.refund", budget=BUDGET), pair[0]
    calls = [refund(agent, bank, "It is frozen", note=note) for note in "abc"]
    page = f"{LETTERS}{calls[0]['id']}/error/"
    connect(bank.url, "operator", refusals=[FROZEN])
    form = settle_form(ana, page)

    connect(bank.url, "operator")
    assert said(ana, page, form) == ["3 left in place. No declared refusal covers its error now."]
    assert [agent.poll(call)["status"] for call in calls] == ["unknown"] * 3

    connect(bank.url, "operator", refusals=[FROZEN])
    dead_letters.settle(calls[0]["id"], succeeded=True, by="operator", note="It was paid.")
    for _tap in range(2):
        assert said(ana, page, form) == ["Found to have succeeded: 1.", "Settled as failed: 2."]
    assert [agent.poll(call)["status"] for call in calls] == ["succeeded", "failed", "failed"]
    assert len(bank.seen) == 3


@pytest.mark.parametrize(
    "error",
    [
        "SSN 536-22-1234 is blocked",
        "password: is too weak",
        "余额不足，李雷7号账户",
        {"reason": "frozen", "date_of_birth": "1980-02-03"},
        {"reason": "frozen", "phone": 5551234567, "since": "today"},
        {"reason": "frozen", "kim@example.com": 1, "ana@example.com": 2},
        {"reason": "frozen", "rows": ["x" * 1500] * 20},
        {"code": "E" * 201, "message": "It is frozen"},
        "Rows are frozen: " + "1234 " * 500 + "and more",
        {"errors": [{"message": "It is frozen"}, {"message": "No funds"}]},
    ],
    ids=lambda error: str(error)[:30],
)
def test_what_the_page_suggests_declares_the_error_that_it_was_made_from(company, bank, pair, error):
    agent, ana = company.agent("erp.refund", budget=BUDGET), pair[0]
    page = f"{LETTERS}{refund(agent, bank, error, note='李雷')['id']}/error/"
    for _each in range(2 if "errors" in error else 1):
        suggested = visit(ana).get(page).context["form"].initial
        assert not re.search("536|1980|555|kim@|李雷", suggested["text"])
        assert not visit(ana).post(page, suggested, follow=True).context["form"].errors
    sign(*pair)

    again = refund(agent, bank, error, note="y")
    assert (again["status"], again["error"].get("may_have_acted"), len(bank.seen)) == ("failed", None, 2)
