import pytest
from django.db import connection
from django.test import Client, RequestFactory
from django.test.utils import CaptureQueriesContext

from approvals.models import Approval
from reach_project.admin.approvals import open_count
from registry import staff
from registry.models import Connector
from tests.approvals.conftest import QUEUE, page_of, read, refund, tick, visit
from tests.harness import events, log_in, work

IBAN = "DE89370400440532013000"


def count(person):
    request = RequestFactory().get("/")
    request.user = person
    return open_count(request)


def decide(person, call, decision, query="", **more):
    form = {"decision": decision, "digest": tick(call)[37:], **more}
    return visit(person).post(page_of(call) + query, form, follow=True)


def test_a_phone_without_javascript_approves_and_enter_does_not(agent, erp, ben, browser):
    held = refund(agent, note="x" * 500)
    phone = {"viewport": {"width": 375, "height": 700}, "java_script_enabled": False}
    page = log_in(browser, held["approval"]["url"], "ben", **phone)
    page.fill("#comment", "Checked")
    page.press("#comment", "Enter")
    assert agent.poll(held)["status"] == "pending_approval"
    assert page.evaluate("document.documentElement.scrollWidth") <= 375

    page.get_by_role("button", name="Approve", exact=True).click()
    page.wait_for_selector("#outcome")
    work()
    page.wait_for_selector("#outcome[data-tone=succeeded]")
    assert [seen.json["amount"] for seen in erp.seen] == [900]


def test_the_queue_refreshes_itself_and_approves_ticked_calls_at_a_desk(agent, erp, ben, browser, web):
    refund(agent, 101)
    page = log_in(browser, web.url + QUEUE, "ben", viewport={"width": 1366, "height": 800})
    page.clock.install()
    page.reload()
    refund(agent, 102)
    page.clock.fast_forward(10_000)
    page.get_by_text("102", exact=True).wait_for()
    page.check("[data-tick-page]")
    page.get_by_role("button", name="Approve ticked").click()
    page.wait_for_selector(".title")
    page.locator("[name=ticked]").first.press("Enter")
    page.wait_for_timeout(200)
    assert events("approval.approved") == []
    page.get_by_role("button", name="Approve", exact=True).click()
    page.get_by_text("You approved 2.").wait_for()
    work()
    assert sorted(seen.json["amount"] for seen in erp.seen) == [101, 102]
    assert len({event["digest"] for event in events("approval.approved")}) == 2


def test_deciders_see_values_overseers_see_masks_and_others_see_nothing(company, agent, ben):
    held, cleo = refund(agent, note=IBAN), company.staff("cleo")
    root = company.staff("root", is_superuser=True)
    assert IBAN in read(ben, page_of(held)) and count(ben) == 1

    staff.name("approve_connector", Connector.objects.get(), [cleo], by="operator")
    assert IBAN in read(cleo, page_of(held)) and IBAN in read(cleo, QUEUE) and count(cleo) == 1
    for overseer in (company.staff("sam", "security"), company.staff("aud", "auditors")):
        pages = read(overseer, page_of(held)) + read(overseer, QUEUE)
        assert "[account]" in pages and IBAN not in pages and count(overseer) == 0
        assert "not one of those who decide" in decide(overseer, held, "approve").text
    for other in (ben, root):
        assert visit(other).get(page_of(held)).status_code == 404
        assert "erp.refund" not in read(other, QUEUE) and count(other) == 0


def test_only_a_logged_in_post_of_the_shown_digest_decides(agent, ben):
    held = refund(agent)
    form = {"decision": "approve", "digest": tick(held)[37:]}
    visit(ben).get(page_of(held), form)
    Client().post(page_of(held), form)
    forged = visit(ben)
    forged.handler.enforce_csrf_checks = True
    assert forged.post(page_of(held), form).status_code == 403
    assert "not what you were shown" in decide(ben, held, "approve", digest="0" * 64).text
    assert agent.poll(held)["status"] == "pending_approval"


def test_the_queue_opens_the_next_and_a_rejection_reaches_the_agent(agent, ben):
    first, second = refund(agent, 1), refund(agent, 2)
    response = decide(ben, first, "reject", "?queue=1", comment="Ask for a receipt.")
    assert response.request["PATH_INFO"] == page_of(second)
    assert agent.poll(first)["error"]["comment"] == "Ask for a receipt."
    assert "Rejected by ben" in read(ben, page_of(first)) and page_of(first) in read(ben, QUEUE + "?show=closed")


def test_too_few_eligible_people_are_told_the_fix(company, agent):
    ana, held = company.staff("ana", "approvers", email="ANA@example.com"), refund(agent)
    page = read(ana, page_of(held))
    assert "other than the requester" in page and "reach user add NAME --group approvers" in page
    assert 'value="approve"' not in page


def test_a_secret_shows_nowhere_whatever_its_encoding(company, system, ben):
    fields = {"phrase": {"type": "string", "format": "password"}, "amount": {"type": "number"}}
    content = {"application/x-www-form-urlencoded": {"schema": {"type": "object", "properties": fields}}}
    key = {"name": "api_key", "in": "path", "required": True, "schema": {"type": "string"}}
    operation = {"operationId": "pay", "parameters": [key], "requestBody": {"content": content}, "responses": {}}
    company.connector("bank", system.url, {"openapi": "3.1.0", "paths": {"/pay/{api_key}": {"post": operation}}})
    company.tool("bank.pay", risk="high")
    params = {"api_key": "zebra/one", "body": {"phrase": "zebra &two", "amount": 77}}
    held = company.agent("bank.pay").call("bank.pay", params, reason="They gave me zebra &two")

    pages = read(ben, page_of(held)) + read(ben, QUEUE) + decide(ben, held, "uncover").text
    assert "zebra" not in pages and "amount=77" in pages
    decide(ben, held, "approve")
    work()
    assert b"zebra" in system.seen[0].body


def test_an_agent_cannot_hide_money_by_dressing_it_as_a_secret(company, agent, ben):
    dressed = {"note": f"Bearer {IBAN}", "payee": "token 55501234", "secret": {"amount": 987654}, "memo": "pin 4711x"}
    held = refund(agent, **dressed)
    page = read(ben, page_of(held))
    assert IBAN in page and "55501234" in page and "987654" in page
    assert "4711x" not in page and "looks like a secret" in page

    assert "4711x" not in decide(company.staff("sam", "security"), held, "uncover").text
    assert "4711x" in decide(ben, held, "uncover").text
    assert [event["actor"] for event in events("approval.uncovered")] == ["staff:ben"]
    assert "left out" in visit(ben).post(QUEUE + "ticked/", {"decision": "approve", "ticked": tick(held)}).text


def test_invisible_characters_show_and_markup_stays_text(agent, ben):
    held = refund(agent, note="a\u202eb\u200b\u3164<img src=x>", reason="<img src=y>\u2066")
    for page in (read(ben, page_of(held)), read(ben, QUEUE)):
        assert "a<mark>U+202E</mark>b<mark>U+200B</mark><mark>U+3164</mark>&lt;img" in page
        assert not any(text in page for text in ("\u202e", "\u2066", "<img src=x", "<img src=y"))


@pytest.mark.parametrize(
    "body", [{"note": "a " * 450_000 + "THE END"}, {"k" * 400_000: [0] * 5000 + ["THE END"]}], ids=["text", "fields"]
)
def test_a_huge_request_is_shown_whole_on_a_page_of_like_size(agent, ben, body):
    held = refund(agent, **body)
    page = read(ben, page_of(held))
    assert page.count("THE END") == 2 and len(page) < 2_500_000
    assert len(read(ben, QUEUE)) < 200_000


def test_bulk_approval_takes_one_tool_and_each_shown_digest_and_bulk_rejection_any(agent, ben):
    one, two, other = refund(agent, 1), refund(agent, 2), agent.call("erp.cancelOrder", {"id": 7})

    def bulk(decision, *ticks):
        form = {"decision": decision, "ticked": ticks, "confirmed": 1}
        return visit(ben).post(QUEUE + "ticked/", form, follow=True).text

    assert "one tool" in bulk("approve", tick(one), tick(other))
    assert "Tick from" in bulk("approve", "nonsense")
    assert "1 not decided" in bulk("approve", tick(one), f"{two['id']}:stale")
    assert "You rejected 2." in bulk("reject", tick(two), tick(other))
    assert [agent.poll(call)["status"] for call in (one, two, other)] == ["queued", "rejected", "rejected"]


def test_the_queue_sorts_by_time_left_filters_and_keeps_its_query_count(company, agent, ben):
    def queries():
        client, ticks = visit(ben), [tick({"id": each.pk}) for each in Approval.objects.filter(title="erp.refund")]
        with CaptureQueriesContext(connection) as captured:
            client.get(QUEUE)
            assert client.post(QUEUE + "ticked/", {"decision": "approve", "ticked": ticks}).status_code == 200
        return len(captured)

    first = refund(agent, 1)
    queries()
    few = queries()
    company.tool("erp.cancelOrder", approval_expiry="10min")
    urgent = agent.call("erp.cancelOrder", {"id": 7})
    for amount in range(2, 8):
        refund(agent, amount)
    assert queries() == few
    page = read(ben, QUEUE)
    assert page.index(urgent["id"]) < page.index(first["id"])
    assert urgent["id"] not in read(ben, QUEUE + "?tool=erp.refund&page=x&agent=%00")
