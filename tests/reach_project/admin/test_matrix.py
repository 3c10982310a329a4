import random

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from approvals import services as approvals
from audit import chain, retention
from gateway.services import kill_switches
from permissions import policy, services, signing, snapshot
from permissions.insight import history
from permissions.insight.models import Access, Explanation, Review
from permissions.live import Caller
from permissions.models import Grant, Role
from reach_project.admin.display import url
from registry import services as registry
from registry.models import Agent, Connector, Tool
from tests.harness import events
from tests.reach_project.admin.conftest import cells, rows


def sign_all(*signers):
    for approval in signing.WILDCARD.waiting():
        for signer in signers:
            approvals.approve(approval.pk, by=signer, digest=approval.digest)


def enforced():
    live, now = snapshot.load(), timezone.now()
    callers = [Caller("", agent.pk, agent.name) for agent in Agent.objects.all()]
    return {(caller.agent, tool.name) for caller in callers for tool in policy.offered(live, caller, now)}


def test_every_past_matrix_is_what_the_gateway_enforced_then(company, erp, ana):
    chance, signers = random.Random(3), [company.staff(name, "security") for name in ("sam", "sue")]
    tools = list(Tool.objects.values_list("name", flat=True))
    roles = [services.save_role(name, by="operator") for name in ("a", "b")]
    agents = [registry.save_agent(name, {}, by="operator") for name in ("x", "y")]
    services.set_roles(agents[0], roles, by="operator")
    past = []
    for _ in range(40):
        grant = chance.choice([None, *Grant.objects.all()])
        step = chance.choice(["save", "save", "wildcard", "sign", "sign", "narrow", "revoke", "roles"])
        if step in ("save", "wildcard"):
            names = chance.sample(tools, 3) if step == "save" else [chance.choice(["erp.*", "erp.*Order"])]
            rules = {"reason": chance.choice("pq"), **chance.choice([{}, {}, {"expires": "2020-01-01"}])}
            if not grant:  # A new grant cannot have expired, but an edited one can.
                grant = services.save_grant(chance.choice(roles), names, {"reason": "new"}, by="operator")[0]
            services.save_grant(grant.role, names, rules, grant=grant, by="operator")
        elif step == "sign":
            sign_all(*signers)
        elif step == "roles":
            services.set_roles(chance.choice(agents), chance.sample(roles, chance.randint(1, 2)), by="operator")
        elif grant and step == "narrow":
            services.narrow(grant, chance.sample(tools, 5), by="operator")
        elif grant:
            services.revoke([grant], by="operator")
        past.append((timezone.now(), enforced()))
    assert len(events("grant.signed")) > 1
    kill_switches.delete_agent(agents[0], by="operator")
    kill_switches.delete_connector(Connector.objects.get(), by="operator")
    company.connector("erp", erp.url)
    for moment, expected in past:
        held = history.holdings(moment).by_agent({"x", "y"}, set(tools))
        assert {(agent, tool) for agent, its in held for tool in its} == expected


def test_an_export_of_a_past_date_says_who_granted_what_and_runs_no_formula(company, erp, ana):
    agent = company.agent().agent
    role = services.save_role("night", by="operator")
    grant, _ = services.save_grant(role, ["erp.getOrder", "erp.refund"], {"hide": ["phone"]}, by="=cmd()")
    services.set_roles(agent, [role], by=ana.person)
    then = timezone.now()
    services.save_grant(role, ["erp.getFile"], {}, grant=grant, by="operator")
    services.delete_role(role, by="operator")

    assert rows(ana.post(url(Access, "export"))) == []
    found = rows(ana.post(url(Access, "export", at=then.isoformat())))
    assert [(row["tool"], row["granted_by"], row["role_given_by"], row["rules"]) for row in found] == [
        (tool, "'=cmd()", "staff:ana", '{"hide":["phone"]}') for tool in ("erp.getOrder", "erp.refund")
    ]
    assert [event["actor"] for event in events("access.exported")] == ["staff:ana"] * 2
    assert "in the past" in ana.get(url(Access, at="2999-01-01")).text


def test_what_retention_archived_is_said_and_not_guessed(company, erp, ana):
    company.agent("erp.getOrder")
    early = timezone.now()
    chain.seal()
    retention.archive(timezone.now(), by="operator")
    later = timezone.now()
    services.revoke(Grant.objects.all(), by="operator")
    with pytest.raises(history.Archived):
        history.holdings(early)
    assert "only from the archive" in ana.get(url(Access, at=early.isoformat())).text
    (row,) = rows(ana.post(url(Access, "export", at=later.isoformat())))
    assert (row["tool"], row["granted_by"]) == ("erp.getOrder", "(archived)")


def test_it_answers_what_an_agent_can_do_and_who_can_touch_a_system(company, erp, ana):
    company.agent("erp.getOrder", "erp.cancelOrder", name="bot")
    company.agent("erp.getOrder", name="bot2", when="params.id < 9")
    company.agent(name="bo")
    assert cells(ana.get(url(Access)).context["grid"]) == [["bot", "2 1 high"], ["bot2", "1"]]
    grid = ana.get(url(Access, connector="erp")).context["grid"]
    assert cells(grid) == [["cancelOrder", "high", "●", ""], ["getOrder", "read", "●", "◐"]]
    (table,) = ana.get(url(Access, agent="bot")).context["tables"]
    assert [row[:2] for row in cells(table)] == [["bot", "erp.cancelOrder"], ["bot", "erp.getOrder"]]
    assert "No grant in force" in ana.get(url(Access, agent="bo")).text


def test_queries_do_not_grow_with_rows(company, erp, ana):
    def count():
        ana.post(url(Review, "start"))
        pages = [url(Access, **query) for query in ({}, {"connector": "erp"}, {"tool": "erp.getOrder"})]
        pages += [url(Access, at=timezone.now().isoformat()), url(Explanation), url(Review), url(Review, show="unused")]
        pages += [url(Review.objects.first()), url(Role.objects.get(name="helpdesk"), "narrow")]
        found = []
        for page in pages:
            with CaptureQueriesContext(connection) as captured:
                assert ana.get(page).status_code == 200
            found.append(len(captured))
        return found

    company.agent("erp.getOrder", "erp.refund").call("erp.getOrder", {"id": 1})
    few = count()
    for name in ("one", "two"):
        company.agent("erp.getOrder", "erp.getFile", name=name).call("erp.getOrder", {"id": 1})
        company.grant("helpdesk", "erp.getFile", reason=name)
    assert count() == few
