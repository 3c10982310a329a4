"""Working through a queue loses nothing that was typed, and no bulk action acts at its first click."""

import pytest
from django.contrib.sessions.models import Session as Login
from django.test import Client

from approvals.models import Approval
from audit.models import FeedToken
from gateway.models import Call, DeadLetter
from permissions.insight import reviews
from permissions.insight.models import Review
from permissions.models import Grant, Session
from reach_project.admin import review as review_pages
from reach_project.admin.display import url
from reach_project.login import mfa_middleware
from tests.approvals.conftest import QUEUE, page_of, refund, tick, visit
from tests.approvals.test_dead_letters import failed
from tests.harness import PASSWORD, events, log_in, work
from tests.reach_project.admin import rights_connections
from tests.reach_project.admin.conftest import untouched


def log_in_again(client, name, response):
    assert response.url.startswith("/admin/login/")
    return client.post(response.url, {"username": name, "login": name, "password": PASSWORD}, follow=True)


def test_open_the_next_goes_down_the_queue_and_a_decision_leads_back_to_the_skipped(agent, ben):
    calls, client = [refund(agent, amount) for amount in (1, 2, 3)], visit(ben)
    following = [client.get(page_of(call)).context["next"] for call in calls]
    assert following == [page_of(calls[1]) + "?queue=1", page_of(calls[2]) + "?queue=1", ""]
    for decided, shown in [(calls[1], calls[2]), (calls[2], calls[0])]:
        assert client.post(page_of(decided) + "?queue=1", {"decision": "reject"}).url == page_of(shown) + "?queue=1"


def test_the_bulk_step_has_the_agents_reason_and_warns_of_an_asserted_user(agent, ben):
    ticks = [tick(refund(agent, 1, reason="The <b>parcel</b> was lost")), tick(refund(agent, 2))]
    page = visit(ben).post(f"{QUEUE}ticked/", {"decision": "approve", "ticked": ticks}).text
    assert "The &lt;b&gt;parcel&lt;/b&gt; was lost" in page and page.count("It gave no reason.") == 1
    assert page.count("User only asserted by the application") == page.count("risk is high") == 2


@pytest.mark.parametrize("ending", ["deleted", "too old"])
def test_a_decision_after_the_login_ended_comes_back_with_its_comment(agent, ben, ending):
    held, client = refund(agent), visit(ben)
    if ending == "deleted":
        Login.objects.all().delete()
    else:
        login = client.session
        login[mfa_middleware.BEGAN] = 0
        login.save()
    form = {"typed_by": ben.pk, "decision": "reject", "comment": "Ask for a <receipt>."}
    page = log_in_again(client, "ben", client.post(page_of(held), form))
    assert "nothing was decided" in page.text and ">Ask for a &lt;receipt&gt;.</textarea>" in page.text
    assert agent.poll(held)["status"] == "pending_approval"
    assert "receipt" not in client.get(page_of(held)).text


def test_a_bulk_decision_comes_back_too_but_not_for_another_person(company, agent, ben):
    company.staff("cy", "approvers")
    ticks = [tick(refund(agent, amount)) for amount in (1, 2)]
    form = {"typed_by": ben.pk, "decision": "approve", "comment": "Both seen", "ticked": ticks, "confirmed": 1}
    pages = {}
    for name in ("ben", "cy"):
        client = Client()
        pages[name] = log_in_again(client, name, client.post(f"{QUEUE}ticked/", form)).text
    assert "Check these 2" in pages["ben"] and "Both seen" in pages["ben"] and "Both seen" not in pages["cy"]
    assert events("approval.approved") == []


def test_a_form_from_before_a_new_login_is_offered_again_only_if_it_was_ours(agent, ben, web):
    held, client = refund(agent), visit(ben)
    client.handler.enforce_csrf_checks = True
    form = {"typed_by": ben.pk, "decision": "reject", "comment": "No receipt"}
    assert client.post(page_of(held), form, headers={"Origin": "https://elsewhere.example"}).status_code == 403
    assert "No receipt" not in client.get(page_of(held)).text
    assert "No receipt" in client.post(page_of(held), form, headers={"Origin": web.url}, follow=True).text
    assert agent.poll(held)["status"] == "pending_approval"


@pytest.mark.parametrize(
    ("model", "action", "event"),
    [
        (Grant, "revoke", "grant.revoked"),
        (Session, "end", "session.ended"),
        (FeedToken, "delete_selected", "siem_token.revoked"),
    ],
)
def test_a_list_action_waits_for_a_confirmation_and_spares_newer_rows(company, world, ana, model, action, event):
    selected = model.objects.get()
    page = ana.post(url(model), {"action": action, "select_across": 1, "index": 0, "_selected_action": selected.pk})
    assert "Selected: 1" in page.text and str(selected) in page.text and events(event) == []

    newer = company.agent("erp.getFile", name="newer")
    for said in (" 1 ", "already saved"):
        reply = ana.post(url(model), untouched(page.context["form"]), follow=True)
        assert said in str(*reply.context["messages"])
    assert len(events(event)) == 1
    assert newer.call("erp.getFile", {"name": "a"})["status"] == "succeeded"


def test_unlinking_and_disconnecting_wait_for_a_confirmation_too(world, ana):
    connection, account = rights_connections.rows().values()
    for row, action, event in [(account, "unlink", "account.unlinked"), (connection, "disconnect", "session.ended")]:
        page = ana.post(url(type(row)), {"action": action, "index": 0, "_selected_action": row.pk})
        assert "employee" in page.text and events(event) == []
        ana.post(url(type(row)), untouched(page.context["form"]))
        assert len(events(event)) == 1


@pytest.mark.parametrize(("decision", "sent"), [("resubmit", 3), ("discard", 2)])
def test_dead_letters_are_shown_before_they_are_resubmitted_or_discarded(agent, erp, ana, decision, sent):
    ticked, other = failed(agent, erp, 1), failed(agent, erp, 2)
    page = ana.post(url(DeadLetter), {"decision": decision, "ticked": ticked["id"]})
    work()
    assert "429" in page.text and Call.objects.filter(dead=True).count() == len(erp.seen) == 2
    ana.post(url(DeadLetter), untouched(page.context["form"]))
    work()
    assert str(Call.objects.get(dead=True).pk) == other["id"] and len(erp.seen) == sent


@pytest.mark.slow
def test_a_review_keeps_its_ticks_on_the_way_to_another_page_or_to_signing(company, erp, browser, monkeypatch):
    monkeypatch.setattr(review_pages, "ROWS", 1)
    client = company.agent("erp.getOrder")
    company.grant("helpdesk", "erp.getFile")
    reviews.start(by=company.staff("ana", "security"))
    page = log_in(browser, company.web.url + url(Review.objects.get()), "ana")
    page.check("[type=radio][value=keep]")
    page.get_by_role("button", name="Sign off…").click()
    page.get_by_text("Grants still to keep or revoke: 1.").wait_for()
    page.check("[type=radio][value=revoke]")
    page.get_by_role("button", name="Previous").click()
    page.get_by_text("1 to keep, 1 to revoke").wait_for()
    page.get_by_role("button", name="Sign off…").click()
    page.get_by_role("button", name="Sign off", exact=True).click()
    page.get_by_text("Signed off. What you revoked").wait_for()
    assert list(client.tools()) == ["erp.getOrder"]


@pytest.mark.slow
def test_the_queue_works_by_keyboard_alone_and_outlasts_a_login(agent, erp, ben, browser, web):
    calls = [refund(agent, amount) for amount in (1, 2, 3, 4)]
    page = log_in(browser, web.url + QUEUE, "ben")

    def tab_to(selector):
        """The focus starts in the page, so a few presses reach any of its controls."""
        page.wait_for_selector(".ap:focus-within")
        for _ in range(12):
            page.keyboard.press("Tab")
            if page.locator(f"{selector}:focus").count():
                assert page.evaluate("getComputedStyle(document.activeElement).outlineStyle") != "none"
                return
        pytest.fail(f"Tab does not reach {selector}.")

    def enter(selector=""):
        if selector:
            tab_to(selector)
        with page.expect_navigation():
            page.keyboard.press("Enter")

    enter(".list a")
    enter("a:text('Open the next')")
    tab_to("#comment")
    page.keyboard.type("No receipt")
    Login.objects.all().delete()
    enter("[value=reject]")
    page.wait_for_selector("#username:focus")
    page.keyboard.type("ben")
    page.keyboard.press("Tab")
    page.keyboard.type(PASSWORD)
    enter()
    enter("[value=reject]")
    enter("[value=approve]")
    enter("a:text('Back to the queue')")
    tab_to("[data-tick-page]")
    page.keyboard.press("Space")
    enter("[value=approve]")
    enter("[value=approve]")
    work()
    assert sorted(seen.json["amount"] for seen in erp.seen) == [1, 3, 4]
    assert agent.poll(calls[1])["error"]["comment"] == "No receipt"
    assert not Approval.objects.filter(state="open")
