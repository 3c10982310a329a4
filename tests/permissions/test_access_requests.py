import json

import pytest

from approvals import services as approvals
from approvals.services import ApprovalRefused
from audit.models import Event
from gateway.services import kill_switches
from permissions import access, services
from permissions.models import Grant, Role
from reach_project.admin.display import url
from registry import staff
from tests.permissions.signers import sign, waiting
from tests.reach_project.admin.conftest import browse


def ask(agent, tool, reason="To answer the customer"):
    return agent.post("/v1/access-requests", json.dumps({"tool": tool, "reason": reason}))


def test_an_approved_request_grants_one_tool_to_one_agent(company, erp, pair, ben):
    agent, other = company.agent("erp.getFile"), company.agent(name="other")
    shared = services.save_role("helpdesk.requested", by="operator")
    for each in (agent, other):
        services.set_roles(each.agent, [shared, Role.objects.get(name="helpdesk")], by="operator")
    staff.name("own_agent", agent.agent, [pair[0]], by="operator")
    assert ask(agent, "erp.getOrder", "<b>For</b> zoe@example.com").http == 202
    page = browse(pair[1]).get(url(waiting()[0])).text
    assert "&lt;b&gt;For" in page and "zoe@example.com" not in page
    for person in (pair[0], ben):
        with pytest.raises(ApprovalRefused):
            sign(person)
    sign(pair[1])
    assert [each.call("erp.getOrder", {"id": 2}).http for each in (agent, other)] == [200, 403]


def test_a_request_that_would_lift_a_limit_cannot_be_approved(company, erp, pair):
    agent = company.agent("erp.getOrder", hide=["phone"])
    erp.reply = lambda seen: {"phone": "555"}
    assert ask(agent, "erp.getOrder").http == 202
    assert "would undo the limits (hide)" in browse(pair[1]).get(url(waiting()[0])).text
    with pytest.raises(ApprovalRefused, match="would undo"):
        sign(pair[1])
    assert (agent.call("erp.getOrder", {"id": 2})["result"], Role.objects.count()) == ({}, 1)


def test_answers_do_not_tell_what_exists_and_are_capped(company, erp, pair, monkeypatch):
    monkeypatch.setattr(access, "MOST", 2)
    agent = company.agent()
    answers = [ask(agent, name) for name in ("erp.refund", "erp.nothing", "erp.refund")]
    assert answers[0] == answers[1] == answers[2] and len(waiting()) == 2
    approvals.reject(waiting()[0].pk, by=pair[0])
    assert [ask(agent, name).http for name in ("erp.getOrder", "erp.other")] == [429, 429]
    for tool, reason in [("erp.*", "x"), (7, "x"), ("erp.a", " "), ("erp.a", "x" * 1001), ("erp.a", "\0")]:
        assert ask(agent, tool, reason).code == "invalid_request"
    kill_switches.suspend(agent.agent, by="operator")
    assert ask(agent, "erp.refund").http == 401


@pytest.mark.parametrize(("tool", "cause"), [("erp.getOrder", "user-scoped"), ("erp.nothing", "no such tool")])
def test_an_owners_request_that_cannot_be_granted_says_why(company, erp, pair, tool, cause):
    company.tool("erp.getOrder", user_scoped=True)
    agent, owner = company.agent(), company.staff("olga")
    staff.name("own_agent", agent.agent, [owner], by="operator")
    assert tool in browse(owner).post(url(agent.agent, "access"), {"tool": tool, "reason": "x"}, follow=True).text
    with pytest.raises(ApprovalRefused, match=cause):
        sign(pair[0])
    assert not Grant.objects.exists()


def test_a_refused_call_leads_to_a_form_that_grants_it(company, erp, pair):
    agent, ana = company.agent(), browse(pair[0])
    agent.call("erp.getOrder", {"id": 1})
    event = Event.objects.get(type="call.refused")
    (target,) = [link.url for link in ana.get(url(event)).context["links"] if link.label == "Grant this"]
    form = ana.get(target).context["form"]
    ana.post(target, {name: form[name].value() for name in ("tools", "name")})
    assert agent.call("erp.getOrder", {"id": 1}).http == 200
    assert "Grant this" not in browse(company.staff("aud", "auditors")).get(url(event)).text


def test_the_approver_learns_that_a_user_was_only_asserted(company, erp, ben):
    company.agent("erp.cancelOrder", session={"user": "u-1"}).call("erp.cancelOrder", {"id": 1})
    page = browse(ben).get(url(waiting()[0])).text
    assert "only asserted" in page and "Not confirmed" in page
