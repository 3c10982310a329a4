"""Trouble reaches someone who can mend it."""

import copy
import json
from datetime import timedelta

import pytest
from django.core.management import CommandError
from django.utils import timezone

from approvals.models import Approval, Notification
from gateway import tasks
from gateway.models import Call
from gateway.monitoring import drift
from permissions import services as permissions
from permissions import tasks as permission_tasks
from permissions.models import Grant, Role
from reach_project.admin.display import url
from registry import services, staff
from registry.adapters.base import BadConfig
from registry.models import Connector, Tool
from tests.gateway.monitoring.changing import SHOP, decide, renamed, serve, upload
from tests.harness import events, work
from tests.reach_project.admin.conftest import browse, cells, submit
from tests.reach_project.commands import apply, reach, status

REFUND = {"body": {"amount": 900}}
BEARER = {"type": "bearer", "secret": "token"}
GUARDED = SHOP | {"components": {"securitySchemes": {"key": {"type": "http", "scheme": "bearer"}}}}
PER_USER = {"max": 5, "per": "user", "every": "1d"}


@pytest.fixture
def shop(company, system):
    serve(system)
    connector = company.connector("erp", system.url, SHOP, openapi_path="/openapi.json")
    company.tool("erp.refund", risk="high")
    return connector


@pytest.fixture
def olga(company, shop):
    person = company.staff("olga")
    staff.name("own_connector", shop, [person], by="operator")
    return browse(person)


def told(words):
    return sorted(Notification.objects.filter(title__contains=words).values_list("person__username", flat=True))


def table(tables, title):
    return next(each for each in tables if each.title == title)


def go_live(client):
    page = client.get(url(Connector.objects.get()))
    button = table(page.context["detail"].tables, "What would have been sent").button
    return client.post(button.url, follow=True).text


def mode():
    return Connector.objects.get().settings.mode


def test_a_grant_that_a_reimport_broke_is_on_the_home_page_and_security_is_told_once(company, system, shop, ana):
    agent = company.agent("erp.listOrders", when="params.state == 'open'")
    grant = Grant.objects.get()
    permission_tasks.warn_of_broken_grants()
    assert "Nothing is waiting for you" in ana.get("/admin/").text and told("refuses calls") == []

    serve(system, renamed("state", "status"))
    drift.check(shop)
    report = decide(ana, url(shop, "reimport"))
    assert agent.call("erp.listOrders", {"status": "open"}).code == "not_granted"
    for notices in (ana.get("/admin/").context["notices"], report.context["detail"].notices):
        (notice,) = notices
        assert "no parameter 'state'" in notice.text and notice.button.url == url(grant)
    permission_tasks.warn_of_broken_grants()
    permission_tasks.warn_of_broken_grants()
    assert told("A grant of the role helpdesk refuses calls") == ["ana"]

    permissions.save_grant(grant.role, ["erp.listOrders"], {"when": "params.status == 'open'"}, grant=grant, by="x")
    assert "Nothing is waiting for you" in ana.get("/admin/").text


def test_a_reimport_lists_the_held_calls_that_it_cancels_and_tells_their_approvers(company, system, shop, ana, ben):
    agent = company.agent("erp.refund", "erp.cancelOrder", budget={"max": 9, "every": "1d"})
    voided, kept = agent.call("erp.refund", REFUND), agent.call("erp.cancelOrder", {"id": 7})
    serve(system, renamed("amount", "cents"))
    drift.check(shop)
    link = url(Call.objects.get(pk=voided["id"]))

    before = table(ana.get(url(shop, "reimport")).context["tables"], "Held calls that the change cancels")
    after = table(decide(ana, url(shop, "reimport")).context["detail"].tables, "Held calls that were cancelled")
    for listing in (before, after):
        assert [row[:2] for row in cells(listing)] == [["erp.refund", "helpdesk"]] and link in listing.rows[0][0]
    assert told("Cancelled, since its tool or connector changed: helpdesk asks to call erp.refund") == ["ben"]
    answer = agent.poll(voided)
    assert answer["status"] == "cancelled" and "tool version changed" in answer["error"]["message"]

    assert [str(each.pk) for each in Approval.objects.filter(state="open", kind="call")] == [kept["id"]]
    company.approve(kept, ben)
    work()
    assert [seen.method for seen in system.seen if seen.method != "GET"] == ["DELETE"]


@pytest.mark.parametrize("way", ["now", "week", "destination", "command"])
def test_every_way_of_changing_a_tool_cancels_its_held_calls_when_it_takes_effect(company, system, shop, ana, ben, way):
    agent = company.agent("erp.refund")
    held = agent.call("erp.refund", REFUND)
    submit(ana, url(shop, "edit"), **{"set-description": "The shop"})
    serve(system, renamed("amount", "cents"))
    drift.reimport(shop, by="operator")
    if way == "week":
        decide(ana, url(shop, "review"), when="week")
    assert agent.poll(held)["status"] == "pending_approval"

    if way == "now":
        decide(ana, url(shop, "review"), when="now")
    elif way == "week":
        Tool.objects.exclude(switch_at=None).update(switch_at=timezone.now() - timedelta(seconds=1))
        tasks.end_notices()
    elif way == "destination":
        assert "were cancelled" in submit(ana, url(shop, "edit"), **{"set-base_url": f"{system.url}/v2"}).text
    else:
        assert held["id"] in reach("connector", "reimport", "erp", "--accept-breaking").err
    assert agent.poll(held)["status"] == "cancelled" and told("Cancelled, since") == ["ben"]


def test_an_owner_sees_whom_drift_affects_and_asks_security_who_accepts(company, system, shop, ana, olga):
    agent = company.agent("erp.getOrder", when="params.id < 4242")
    company.agent("erp.listOrders", name="bystander")
    staff.name("own_agent", agent.agent, [company.staff("amir")], by="operator")
    assert "No change waits" in olga.post(url(shop, "ask_security"), follow=True).text
    serve(system, renamed("total", "sum"))
    drift.check(shop)
    assert told("no longer matches its system") == ["ana", "olga"]

    page = olga.get(url(shop))
    affected = table(page.context["detail"].tables, "Agents that it affects")
    assert cells(affected) == [["helpdesk", "erp.getOrder", "amir"]]
    assert "4242" not in page.text and url(agent.agent) not in page.text and url(shop, "ask_security") in page.text
    olga.post(url(shop, "ask_security"))
    page = olga.post(url(shop, "ask_security"), follow=True).text
    assert "olga asked security" in page and url(shop, "ask_security") not in page
    assert told("olga asks you to accept") == ["ana"] and len(events("connector.acceptance_asked")) == 1
    assert "olga asks you to accept the changes to erp" in ana.get("/admin/").text
    assert agent.call("erp.getOrder", {"id": 7}).code == "unavailable"

    decide(ana, url(shop, "reimport"))
    assert agent.call("erp.getOrder", {"id": 7}).http == 200 and "asks you" not in ana.get("/admin/").text
    assert told("A change to erp.getOrder is in force") == ["amir", "olga"]


def test_an_owner_may_also_ask_about_a_version_that_waits(system, shop, ana, olga):
    services.save_connector("erp", "rest", {"base_url": system.url}, {}, by="operator")
    upload(system, renamed("total", "sum"))
    assert (
        url(shop, "ask_security") in olga.get(url(shop)).text
        and url(shop, "ask_security") not in ana.get(url(shop)).text
    )
    olga.post(url(shop, "ask_security"))
    assert told("olga asks you to accept") == ["ana"]


@pytest.mark.parametrize(
    ("value", "words"),
    [(None, "is not set"), ("half\nof it", "holds a line break"), ("Bearer s3cret", "begins with the word Bearer")],
)
def test_go_live_waits_for_a_usable_secret(company, system, ana, monkeypatch, value, words):
    erp = company.connector("erp", system.url, GUARDED, {"mode": "shadow"}, auth=BEARER)
    agent = company.agent("erp.getOrder")
    if value:
        monkeypatch.setenv("REACH_SECRET_ERP__TOKEN", value)
        assert words in submit(ana, url(erp, "secrets"), **{"secret-token": value}).text and not erp.secrets.exists()
    for page in (go_live(ana), submit(ana, url(erp, "edit"), **{"set-mode": "live"}).text):
        assert "It stays in shadow mode" in page and words in page and "s3cret" not in page
    assert mode() == "shadow" and "erp needs a secret" in ana.get("/admin/").text

    submit(ana, url(erp, "secrets"), **{"secret-token": "whole"})
    assert "Calls are sent from now on" in go_live(ana)
    assert agent.call("erp.getOrder", {"id": 7}).http == 200
    assert [seen.headers["Authorization"] for seen in system.seen] == ["Bearer whole"]


def test_a_tls_secret_that_is_no_pem_is_refused_when_it_is_entered(company, system):
    erp = company.connector("erp", system.url, tls={"cert": {"secret": "cert"}, "key": {"secret": "key"}})
    for name in ("cert", "key"):
        with pytest.raises(BadConfig, match="is not the PEM text"):
            services.set_connector_secret(erp, name, "/etc/ssl/client.pem", by="operator")


def test_go_live_waits_until_the_system_accepts_its_health_check(company, system, ana):
    erp = company.connector("erp", system.url, SHOP, {"mode": "shadow"}, auth=BEARER, health_path="/health")
    services.set_connector_secret(erp, "token", "mistyped", by="operator")
    system.script.append((401, {}))
    page = go_live(ana)
    assert "Its health check fails" in page and "401" in page and mode() == "shadow"
    assert "Calls are sent from now on" in go_live(ana) and mode() == "live"


def test_a_document_that_declares_auth_is_not_taken_live_with_none(company, system, ana, tmp_path):
    company.connector("erp", system.url, GUARDED, {"mode": "shadow"})
    assert "declares authentication" in go_live(ana) and mode() == "shadow"

    def warned(document, **more):
        (tmp_path / "api.json").write_text(json.dumps(document))
        file = {"connectors": {"other": {"openapi": "api.json", "base_url": system.url, **more}}}
        return "declares authentication" in apply(tmp_path, file).err

    partly = copy.deepcopy(GUARDED) | {"security": []}
    assert warned(GUARDED) and not warned(partly) and not warned(GUARDED, auth=BEARER)
    partly["paths"]["/refunds"]["post"]["security"] = [{"key": []}]
    assert warned(partly)


def test_a_budget_for_each_user_is_refused_on_an_agent_that_has_none(company, erp, ana, tmp_path):
    nobody = company.agent(name="batch", settings={"user": "none"}).agent
    for per in ("user", "tenant"):
        with pytest.raises(BadConfig, match=f"the agent batch has no {per}"):
            company.grant("batch", "erp.getOrder", budget=PER_USER | {"per": per})
    company.agent("erp.getOrder", budget=PER_USER)
    with pytest.raises(BadConfig, match="the agent batch has no user"):
        permissions.set_roles(nobody, Role.objects.all(), by="operator")
    file = {"roles": {"r": {"grants": [{"tools": ["erp.getOrder"], "budget": PER_USER}]}}}
    with pytest.raises(CommandError, match="the agent cron has no user"):
        apply(tmp_path, file | {"agents": {"cron": {"roles": ["r"]}}})
    assert [grant.role.name for grant in Grant.objects.all()] == ["helpdesk"] and nobody.roles.count() == 1

    # Taking an agent's users away is a revocation, so it goes through, and is then reported.
    services.save_agent("helpdesk", {"user": "none"}, by="operator")
    permission_tasks.warn_of_broken_grants()
    assert told("refuses calls") == ["ana"]
    for target in ("/admin/", url(Grant.objects.get())):
        assert "the agent helpdesk has no user" in ana.get(target).text


@pytest.mark.django_db
@pytest.mark.parametrize("per", ["user", "tenant"])
def test_reach_test_refuses_a_budget_with_nobody_to_count_for_as_apply_does(tmp_path, per):
    file = {
        "connectors": {"few": {"base_url": "http://127.0.0.1:9", "operations": {"ping": {"path": "/ping"}}}},
        "roles": {"r": {"grants": [{"tools": ["few.ping"], "budget": PER_USER | {"per": per}}]}},
        "agents": {"cron": {"roles": ["r"], "user": "none"}},
    }
    with pytest.raises(CommandError, match=f"the agent cron has no {per}") as refusal:
        apply(tmp_path, file)
    assert status("test", tmp_path / "reach.yaml") == (2, str(refusal.value))
