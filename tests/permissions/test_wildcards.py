import copy
import json
from datetime import timedelta

import pytest
from django.utils import timezone

from approvals.models import Notification
from approvals.services import ApprovalRefused, url_of
from permissions import policy, services, signing, snapshot
from permissions.models import Grant, GrantedTool, Role, Session
from permissions.verdicts import Denied
from reach_project.admin.display import url
from reach_project.configuration import applying, exporting, reading
from registry.adapters.base import BadConfig
from registry.models import Epoch, Tool
from tests.harness import at_once, events, log_in
from tests.permissions.signers import sign, waiting
from tests.reach_project.admin.conftest import browse
from tests.system import ERP

WIDER = copy.deepcopy(ERP)
WIDER["paths"]["/stock"] = {"get": {"operationId": "getStock", "responses": {"200": {"description": "OK"}}}}


def decided(client, name, params, at):
    live, caller = snapshot.load(), Session.objects.get(pk=client.session_id).as_caller()
    return policy.decide(live, caller, live.catalogue.tools.get(name), params, at)


def exempt(role="helpdesk"):
    services.set_exemption(Role.objects.get(name=role), {"reason": "Month end"}, by="operator")


def test_a_wildcard_needs_two_different_people_in_security_and_ends_to_the_second(company, erp, pair, ben):
    agent, (ana, sam) = company.agent("erp.get*", reason="Migration"), pair
    sign(ana)
    for person in (ana, ben, company.staff("root", is_superuser=True)):
        with pytest.raises(ApprovalRefused):
            sign(person)
    assert agent.call("erp.getOrder", {"id": 1}).http == 403 and not erp.seen
    sign(sam)
    assert agent.call("erp.getOrder", {"id": 1}).http == 200
    (event,), until = events("grant.signed"), Grant.objects.get().signed_until
    assert (event["tools"], event["agents"]) == (["erp.getFile", "erp.getOrder"], ["helpdesk"])
    assert event["signers"] == ["ana", "sam"]
    assert abs(until - timezone.now() - timedelta(days=7)) < timedelta(minutes=1)
    assert decided(agent, "erp.getOrder", {"id": 1}, until - timedelta(seconds=1))
    with pytest.raises(Denied, match="expired"):
        decided(agent, "erp.getOrder", {"id": 1}, until)


def test_a_wildcard_needs_a_reason_a_match_and_an_end_within_thirty_days(company, erp):
    late = {"reason": "x", "expires": timezone.now() + timedelta(days=31)}
    for name, rules, cause in [("erp.*", {}, "reason"), ("erp.*", late, "30 days"), ("x*", {"reason": "x"}, "matches")]:
        with pytest.raises(BadConfig, match=cause):
            company.grant("helpdesk", name, **rules)
    assert not waiting()


def test_a_wildcard_covers_only_what_was_signed_and_leaves_named_limits(company, erp, pair):
    agent = company.agent("erp.getOrder", when="params.id == 1")
    grant = company.grant("helpdesk", "erp.get*", reason="Migration")
    sign(*pair)
    company.connector("erp", erp.url, WIDER)
    GrantedTool.objects.create(grant=grant, tool=Tool.objects.get(name="erp.getStock"))
    assert set(agent.tools()) == {"erp.getOrder", "erp.getFile"}
    assert agent.call("erp.getOrder", {"id": 2}).http == 403

    other = company.agent(name="other")
    services.set_roles(other.agent, [grant.role], by=pair[0])
    assert set(other.tools()) == {"erp.getOrder"} and "erp.getFile" in agent.tools()
    assert "does not hold for other" in browse(pair[0]).get(url(grant)).text
    sign(*pair)
    assert "erp.getFile" in other.tools()

    services.save_grant(grant.role, ["erp.get*"], {"reason": "Another"}, grant=grant, by=pair[0])
    assert set(agent.tools()) == {"erp.getOrder"}
    services.revoke([grant], by=pair[0])
    assert not waiting()


@pytest.mark.parametrize("column", ["stored_rules", "signed_until"])
def test_a_change_that_goes_around_the_services_voids_the_signatures(company, erp, pair, column):
    agent = company.agent("erp.get*", reason="Migration", when="true")
    sign(*pair)
    changes = {"stored_rules": {"reason": "Migration"}, "signed_until": timezone.now() + timedelta(days=99)}
    Grant.objects.update(**{column: changes[column]})
    assert agent.tools() == {}


def test_what_changed_after_the_first_signature_is_signed_afresh(company, erp, pair):
    agent = company.agent("erp.get*", reason="Migration")
    first = sign(pair[0])
    company.connector("erp", erp.url, WIDER)
    assert "has changed since" in browse(pair[1]).get(url(first)).text
    with pytest.raises(ApprovalRefused, match="has changed"):
        sign(pair[1])
    assert sign(pair[1]) != first and agent.tools() == {}
    sign(pair[0])
    assert "erp.getStock" in agent.tools()


def test_signing_while_the_grant_is_edited_never_activates_the_edit(company, erp, pair):
    agent = company.agent("erp.getO*", reason="Migration")
    grant, approval = Grant.objects.get(), sign(pair[0])
    outcomes = at_once(
        lambda: signing.services.approve(approval.pk, by=pair[1], digest=approval.digest),
        lambda: services.save_grant(grant.role, ["erp.*"], {"reason": "All"}, grant=grant, by="operator"),
    )
    assert not [each for each in outcomes if isinstance(each, Exception) and not isinstance(each, ApprovalRefused)]
    assert agent.tools() == {} and len(waiting()) == 1


def test_signers_are_told_once_before_it_ends(company, erp, pair):
    company.agent("erp.get*", reason="Migration", expires=timezone.now() + timedelta(hours=5))
    sign(*pair)
    company.grant("other", "erp.list*", reason="Lasts a week")
    sign(*pair)
    signing.warn_of_endings()
    signing.warn_of_endings()
    assert sorted(Notification.objects.values_list("person__username", flat=True)) == ["ana", "sam"]


def test_apply_asks_once_never_renews_and_round_trips(company, system, pair, tmp_path):
    (tmp_path / "api.json").write_text(json.dumps(ERP))
    role = {"exempt": {"reason": "Month end"}, "grants": [{"tools": ["erp.get*"], "reason": "Migration"}]}
    role["grants"].append({"tools": ["erp.cancelOrder"]})
    top = {"connectors": {"erp": {"base_url": system.url, "openapi": "api.json"}}, "roles": {"ops": role}}
    (file := tmp_path / "reach.yaml").write_text(json.dumps(top | {"agents": {"bot": {"roles": ["ops"]}}}))

    def apply():
        return applying.apply(reading.read_file(file))

    said = " ".join(apply().warnings)
    assert len(waiting()) == 2 and all(url_of(each.pk) in said for each in waiting())
    sign(*pair, kind="wildcard")
    sign(*pair, kind="exemption")
    Grant.objects.exclude(patterns=[]).update(signed_until=timezone.now())
    before = Epoch.objects.get().value, len(events())
    assert apply().changes == []
    file.write_text(exporting.export()[0])
    assert "erp.get*" in file.read_text() and "Month end" in file.read_text()
    assert "never renews" in " ".join(apply().warnings)
    assert (Epoch.objects.get().value, len(events())) == before and not waiting()
    browse(pair[0]).post(url(Grant.objects.exclude(patterns=[]).get(), "renew"))
    assert len(waiting("wildcard")) == 1


def test_an_exemption_covers_only_the_agents_tools_and_rules_that_were_signed(company, erp, pair):
    agent = company.agent("erp.cancelOrder", "erp.updateOrder", approve_when="params.id > 100")
    grant, ana = Grant.objects.get(), browse(pair[0])
    ana.post(url(grant.role, "exempt"), {"set-reason": "Month end"})
    assert "1 high" in ana.get(url(sign(pair[0]))).text
    assert agent.call("erp.cancelOrder", {"id": 1})["status"] == "pending_approval"
    sign(pair[1], kind="exemption")
    assert agent.call("erp.cancelOrder", {"id": 2}).http == 200 and [each.path for each in erp.seen] == ["/orders/2"]
    now, until = timezone.now(), Role.objects.get().exempt_until
    assert decided(agent, "erp.cancelOrder", {"id": 3}, now).exempt == "helpdesk"
    assert decided(agent, "erp.updateOrder", {"id": 3, "body": {}}, now).exempt == ""
    assert decided(agent, "erp.cancelOrder", {"id": 101}, now).hold
    assert decided(agent, "erp.cancelOrder", {"id": 3}, until).hold

    company.tool("erp.updateOrder", risk="high")
    assert decided(agent, "erp.updateOrder", {"id": 3, "body": {}}, now).hold
    other = company.agent(name="other")
    services.set_roles(other.agent, [grant.role], by="operator")
    assert decided(other, "erp.cancelOrder", {"id": 3}, now).hold and waiting("exemption")
    services.save_grant(grant.role, ["erp.cancelOrder"], {}, grant=grant, by="operator")
    assert decided(agent, "erp.cancelOrder", {"id": 3}, now).hold
    ana.post(url(grant.role, "unexempt"))
    assert not waiting("exemption")


def test_another_role_cannot_lift_the_budget_of_an_exempt_one(company, erp, pair):
    agent = company.agent("erp.cancelOrder", budget={"max": 1, "every": "1d"})
    exempt()
    sign(*pair)
    company.grant("plain", "erp.cancelOrder", overrides=True)
    (warning,) = services.set_roles(agent.agent, Role.objects.all(), by="operator")
    assert "without the budget" in warning
    assert [agent.call("erp.cancelOrder", {"id": n})["status"] for n in (1, 2)] == ["succeeded", "pending_approval"]


def test_two_people_sign_a_wildcard_in_their_browsers(company, erp, pair, browser, web):
    agent = company.agent()
    ana = log_in(browser, web.url + url(Grant, "add", role="helpdesk"), "ana")
    ana.fill("[name=tools]", "erp.*Order")
    ana.fill("[name=set-reason]", "Moving orders to the new warehouse")
    ana.click("button:text-is('Save')")
    ana.click("text=Open the approval")
    assert ana.locator("summary:has-text('high'), summary:has-text('write')").all_inner_texts() == ["1 high", "2 write"]
    ana.click("button:text-is('Approve')")
    ana.wait_for_selector("text=It waits for someone else")
    assert agent.tools() == {}
    sam = log_in(browser, ana.url, "sam")
    sam.click("button:text-is('Approve')")
    sam.wait_for_selector("text=Approved by sam")
    assert agent.call("erp.getOrder", {"id": 7}).http == 200 and erp.seen[0].path == "/orders/7"
