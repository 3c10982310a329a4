import pytest

from approvals.models import Approval
from registry import adapters, services
from registry.models import Tool
from tests.approvals.conftest import QUEUE, page_of, tick, visit
from tests.harness import events, log_in, work
from tests.registry.adapters.conftest import add_in_admin

CARD = {"event_id": "order-7-late", "title": "Ship by air? <b>Now</b>", "details": "Call +1 415 555 0132 first."}


@pytest.fixture
def agent(company):
    cards = {"ask": {}, "ship": {"choices": ["By air", "By sea"]}}
    services.save_connector("desk", "todo", {"cards": cards}, {}, by="operator")
    return company.agent("desk.ask", "desk.ship")


def answer(person, call, **form):
    return visit(person).post(page_of(call), {"decision": "approve", "digest": tick(call)[37:], **form}, follow=True)


def test_a_person_answers_in_the_browser_and_the_agent_reads_it(agent, ben, browser):
    card = agent.call("desk.ship", CARD)
    page = log_in(browser, card["approval"]["url"], "ben", java_script_enabled=False)
    assert page.get_by_text("Ship by air? <b>Now</b>").is_visible()
    page.get_by_label("By sea").check()
    page.fill("#comment", "Tell kim@example.com.")
    page.get_by_role("button", name="Answer", exact=True).click()
    page.wait_for_selector("#outcome")
    work()

    assert agent.poll(card)["result"] == {"choice": "By sea", "text": "Tell kim@example.com.", "by": ["ben"]}
    assert "kim@example.com" not in str(events())


def test_one_business_event_makes_one_card(agent):
    assert len({agent.call("desk.ask", CARD, idempotency_key=key)["id"] for key in "abc"}) == 1
    assert Approval.objects.count() == 1


@pytest.mark.parametrize(("tool", "form"), [("ask", {}), ("ship", {"comment": "Yes"}), ("ship", {"choice": "Walk"})])
def test_a_card_needs_a_real_answer(agent, ben, tool, form):
    card = agent.call(f"desk.{tool}", CARD)
    assert "answer" in str(list(answer(ben, card, **form).context["messages"]))
    visit(ben).post(f"{QUEUE}ticked/", {"ticked": tick(card), "decision": "approve", "confirmed": 1})
    assert (agent.poll(card)["status"], events("approval.approved")) == ("pending_approval", [])


def test_two_people_must_give_the_same_answer(company, agent, ben):
    company.tool("desk.ship", quorum=2)
    card, cy = agent.call("desk.ship", CARD), company.staff("cy", "approvers")
    answer(ben, card, choice="By air")
    assert "another answer" in answer(cy, card, choice="By sea").text
    answer(cy, card, choice="By air")
    work()
    assert agent.poll(card)["result"] == {"choice": "By air", "text": "", "by": ["ben", "cy"]}


def test_a_declined_card_tells_the_agent_why(agent, ben):
    card = agent.call("desk.ask", CARD)
    answer(ben, card, decision="reject", comment="Ask sales.")
    assert (agent.poll(card).code, agent.poll(card)["error"]["comment"]) == ("rejected", "Ask sales.")


@pytest.mark.parametrize(("kind", "key", "tool"), [("todo", "cards", "shipping"), ("workflow", "workflows", "look")])
def test_the_example_in_the_admins_form_makes_a_tool(company, client, kind, key, tool):
    help_text = adapters.load(kind).config_class.model_fields[key].description
    example = help_text.partition("such as `")[2].partition("`")[0]
    add_in_admin(company, client, kind, "made", **{key: example})
    assert Tool.objects.get().name == f"made.{tool}"
    form = client.get(f"/admin/registry/connector/add/?type={kind}").context["form"]
    assert "set-mapping" not in [field.name for field in form.common()]
