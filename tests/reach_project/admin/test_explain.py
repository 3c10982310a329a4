import json
import random

from django.utils import timezone
from django.utils.html import strip_tags

from audit.models import Event
from gateway.services import kill_switches
from permissions import services
from permissions.insight.models import Explanation
from permissions.models import Grant
from reach_project.admin.display import url
from tests.permissions.granting import grant_anyway
from tests.reach_project.admin.conftest import cells

OWN_ORDER = {"tool": "erp.getOrder", "params": {"id": "params.body.order_id"}, "when": "result.owner == session.user"}


def ask(staff, tool, params, **more):
    page = staff.post(url(Explanation), {"agent": "helpdesk", "tool": tool, "params": json.dumps(params), **more})
    return page.context["answer"]


def verdict(answer):
    return strip_tags(answer.badges[0])


def test_the_list_the_explain_page_and_the_gateway_always_agree(company, erp, ana):
    chance, seen = random.Random(5), set()
    settings = {"user": "asserted", "tenants": ["north"], "scenes": ["chat", "batch"]}
    agent = company.agent(settings=settings)
    calls = {
        "erp.getOrder": lambda: {"id": chance.choice([1, 50, "x"])},
        "erp.cancelOrder": lambda: {"id": chance.choice([1, 50])},
        "erp.updateOrder": lambda: {"id": chance.choice([1, 50]), "body": {"note": str(chance.random())[:6]}},
    }
    limits = [
        {"when": "params.id < 10"},
        {"approve_when": "params.id > 10"},
        {"scenes": ["chat"]},
        {"when": "session.tenant == 'north'"},
        {"bind": {"id": "session.user"}},
        {"expires": "2020-01-01"},
        {},
    ]
    for _ in range(6):
        services.revoke(Grant.objects.all(), by="operator")
        for _ in range(3):
            grant_anyway(company, "helpdesk", *chance.sample(list(calls), 2), **chance.choice(limits))
        options = {"user": "1", "tenant": "north", "scene": chance.choice(["chat", "batch"]), "scope": "erp.*Order"}
        options["scope"] = chance.choice(["erp.*", "erp.get* erp.cancel*"])
        typed = {key: value for key, value in options.items() if chance.random() < 0.6}
        client = agent.session(**typed)
        listed = client.tools()
        for tool, make in calls.items():
            params, sent = make(), len(erp.seen)
            answer = ask(ana, tool, params, **chance.choice([typed, {"session": client.session_id}]))
            assert len(erp.seen) == sent
            status = client.call(tool, params)["status"]
            assert verdict(answer) == {"succeeded": "allowed", "pending_approval": "held"}.get(status, status)
            assert (tool in listed) == ("tools has it" in answer.summary)
            assert tool in listed or status == "refused"
            seen.add((status, tool in listed))
    assert len(seen) == 4


def test_each_grant_gives_its_reason_and_a_lookup_shows_both_outcomes_without_being_made(company, erp, ana):
    company.agent("erp.refund", when="params.body.amount < 10", overrides=True)
    company.grant("helpdesk", "erp.refund", require=OWN_ORDER, approve_when="params.body.amount > 100", overrides=True)
    answer = ask(ana, "erp.refund", {"body": {"amount": 200, "order_id": 7}}, user="ana")
    lookups, grants = map(cells, answer.tables)
    assert verdict(answer) == "decided by a lookup"
    assert [row[1] for row in lookups] == ["held", "refused"]
    assert [row[3] for row in grants] == ["refused", "held", "refused"]
    assert "condition is false" in grants[0][4]
    assert erp.seen == []


def test_it_names_what_turned_a_session_away(company, erp, ana):
    client = company.agent("erp.getOrder")
    assert "scope leaves" in ask(ana, "erp.getOrder", {"id": 1}, scope="crm.*").summary
    assert "may not name that tenant" in ask(ana, "erp.getOrder", {"id": 1}, tenant="west").summary
    assert "erp.getOrder" in ask(ana, "erp.getOrdr", {}).notices[0].text
    company.grant("helpdesk", "erp.listOrders")
    company.tool("erp.listOrders", ask={"state": {"question": "Open or paid?"}})
    assert client.call("erp__listOrders")["error"]["message"] in ask(ana, "erp__listOrders", {}).summary
    kill_switches.suspend(client.agent, by="operator")
    assert "suspended" in ask(ana, "erp.getOrder", {"id": 1}).summary
    for bad in ({"params": "{"}, {"params": "[1]"}, {"session": "x"}, {"session": client.session_id, "user": "u"}):
        page = ana.post(url(Explanation), {"agent": "helpdesk", "tool": "erp.getOrder", **bad})
        assert set(page.context["form"].errors) == set(bad) - {"user"}


def test_why_leads_from_a_refusal_to_its_reason_and_never_takes_a_mask_for_a_value(company, erp, ana):
    client = company.agent("erp.getOrder", when="params.id < 10")
    began = timezone.now()
    client.call("erp.getOrder", {"id": 50})
    client.call("erp.refund", {"body": {"amount": 12345}})
    plain, masked = Event.objects.filter(type="call.refused", at__gte=began).order_by("pk")
    assert url(Explanation, event=plain.pk) in ana.get(url(plain)).text
    assert "condition is false" in ana.get(url(Explanation, event=plain.pk)).context["answer"].summary
    page = ana.get(url(Explanation, event=masked.pk))
    assert page.context["answer"] is None
    assert "are masked" in page.text and "12345" not in page.text
