import re
from importlib import import_module
from pathlib import Path

import pytest
from django.contrib import admin
from django.contrib.auth.models import Group, Permission
from django.test import Client
from django.urls import reverse

from audit.models import Event
from reach_project.admin.display import url
from reach_project.login import groups
from registry import staff
from registry.models import Agent, Connector, Epoch, Tool
from tests.reach_project.admin.conftest import browse, submit

PEOPLE = {"S": "security", "A": "auditors", "P": "approvers", "R": "revealers", "c": "connector", "a": "agent"}
ALL = "".join(PEOPLE)

# Who may open each URL. The small letters own the connector and the agent. The queue opens to all, and
# shows each person only their part.
PAGES = {
    ALL: """index jsi18n search login logout password_change password_change_done approvals_notification_changelist
        approvals_approval_changelist approvals_approval_ticked""",  # The queue shows each person only their part.
    "SA": """auth_user_changelist permissions_role_changelist permissions_role_change permissions_grant_changelist
        permissions_grant_change audit_feedtoken_changelist audit_feedtoken_change audit_feedtoken_history
        audit_event_export audit_event_key""",
    "SAc": """registry_connector_changelist registry_connector_change registry_tool_changelist registry_tool_change
        registry_schemaversion_changelist registry_schemaversion_change autocomplete""",
    "SAa": "registry_agent_changelist registry_agent_change permissions_session_changelist permissions_session_change",
    "SAca": """gateway_call_changelist gateway_call_change gateway_deadletter_changelist gateway_deadletter_change
        gateway_deadletter_error app_list""",
    "SAR": "audit_event_changelist audit_event_change audit_event_timeline",
    "SAP": "approvals_approval_change",
    "Sc": "registry_connector_disable",
    "Sa": "registry_agent_suspend permissions_session_end",
    "S": """registry_connector_add registry_connector_edit registry_connector_secrets registry_connector_people
        registry_connector_enable registry_connector_delete registry_tool_edit registry_agent_add registry_agent_edit
        registry_agent_secret registry_agent_people registry_agent_reinstate registry_agent_delete permissions_role_add
        permissions_role_edit permissions_role_delete permissions_grant_add permissions_grant_edit
        permissions_grant_revoke gateway_call_cancel audit_feedtoken_add audit_feedtoken_delete""",
    "": "view_on_site approvals_notification_change",  # The second is asked for someone else's notification.
}
# Where a page sends those who may open it, if it has nothing to show them here. Any other redirect is a failure.
REDIRECTS = {
    "login": "/admin/",
    "approvals_approval_ticked": "/admin/approvals/approval/",
    "audit_event_export": r"/admin/audit/event/\?format=none",
    "audit_feedtoken_history": r"/admin/audit/event/\?type=siem_token.issued",
    "registry_connector_review": r"/admin/registry/connector/\d+/change/",
    "registry_tool_review": r"/admin/registry/tool/\d+/change/",
    "gateway_deadletter_error": r"/admin/gateway/deadletter/[\w-]+/change/",
}
ACTIONS = {
    "registry_tool": {"classify": "S", "grant": "S"},
    "permissions_grant": {"revoke": "S"},
    "permissions_session": {"end": "S"},
    "audit_feedtoken": {"delete_selected": "S"},
}

# A module named `rights_*.py` beside this one adds rows, in tables of the same two names. Its `rows()` makes
# the database rows that its pages need.
MORE = [
    import_module(f"tests.reach_project.admin.{path.stem}")
    for path in sorted(Path(__file__).parent.glob("rights_*.py"))
]
TABLES = [PAGES, *(module.PAGES for module in MORE)]
WHO = {name: who for table in TABLES for who, names in table.items() for name in names.split()}
for module in MORE:
    for model, actions in getattr(module, "ACTIONS", {}).items():
        ACTIONS.setdefault(model, {}).update(actions)


def named_patterns(patterns):
    for pattern in patterns:
        if hasattr(pattern, "url_patterns"):
            yield from named_patterns(pattern.url_patterns)
        elif pattern.name:
            yield pattern


def row_of(world, app, model):
    return world.more.get(f"{app}_{model}") or getattr(world, model)


def address(pattern, world):
    name = f"admin:{pattern.name}"
    if pattern.name in ("app_list", "view_on_site"):
        return reverse(name, args=["registry"] if pattern.name == "app_list" else [1, 1])
    if pattern.name == "autocomplete":
        return reverse(name) + "?app_label=permissions&model_name=grantedtool&field_name=tool"
    queries = {
        "audit_event_export": "?format=none",
        "audit_event_timeline": f"?call={world.call.pk}",
        "registry_tool_restore": "?version=1",
    }
    rows = []
    if pattern.pattern.regex.groups:
        rows = [row_of(world, *pattern.name.split("_")[:2]).pk]
    return reverse(name, args=rows) + queries.get(pattern.name, "")


def state():
    return Epoch.objects.get().value, Event.objects.count()


@pytest.fixture
def people(company, world):
    found = {key: company.staff(name, *([name] if key.isupper() else [])) for key, name in PEOPLE.items()}
    world.more = {name: row for module in MORE if hasattr(module, "rows") for name, row in module.rows().items()}
    staff.name("own_connector", world.connector, [found["c"]], by="operator")
    staff.name("own_agent", world.agent, [found["a"]], by="operator")
    return {key: browse(person) for key, person in found.items()}


@pytest.mark.slow
def test_every_url_opens_to_exactly_those_in_the_table_and_no_get_changes_anything(world, people, caplog):
    caplog.set_level("ERROR", "django.request")  # Formatting a traceback for each refusal would take most of the time.
    patterns = list(named_patterns(admin.site.get_urls()))
    assert {pattern.name for pattern in patterns} == set(WHO)
    before, wrong, stranger = state(), [], Client()
    for pattern in patterns:
        target = address(pattern, world)
        for key, client in people.items():
            answer = client.get(target)
            status = answer.status_code
            if key in WHO[pattern.name] and pattern.name in REDIRECTS:
                fine = status == 302 and re.fullmatch(REDIRECTS[pattern.name], answer.url)
            elif key in WHO[pattern.name]:
                fine = status == 200 or (status == 405 and answer["Allow"].startswith("POST"))
            else:
                fine = {status, client.post(target, {"name": "x"}).status_code} <= {403, 404, 405} and status != 405
            if not fine:
                wrong.append((pattern.name, key, status, answer.get("Location")))
        if pattern.name not in ("login", "logout"):
            assert stranger.get(target).url.startswith("/admin/login/")
    assert not wrong, str(wrong)
    assert state() == before


def test_every_action_is_offered_to_exactly_those_in_the_table(world, people, rf):
    before = state()
    for key, client in people.items():
        request = rf.get("/")
        request.user = client.person
        for model, pages in admin.site._registry.items():
            table = ACTIONS.get(model._meta.label_lower.replace(".", "_"), {})
            assert set(pages.get_actions(request)) == {name for name, who in table.items() if key in who}
            for name in (name for name, who in table.items() if key not in who):
                pk = row_of(world, model._meta.app_label, model._meta.model_name).pk
                form = {"action": name, "_selected_action": pk, "shown": pk, "risk": "read", "name": "x", "post": "yes"}
                client.post(url(model), form | {"index": 0})
    assert state() == before


def test_an_owner_sees_and_stops_only_their_own(company, erp, world, people):
    from gateway.models import Call
    from permissions.models import Session

    other = company.connector("payroll", erp.url)
    stranger = company.agent("payroll.cancelOrder", name="stranger")
    call = Call.objects.get(pk=stranger.call("payroll.cancelOrder", {"id": 1})["id"])
    search = "/admin/autocomplete/?app_label=permissions&model_name=grantedtool&field_name=tool"
    lists = {"c": [url(Connector), url(Tool), url(world.tool), search], "a": [url(Agent), url(Session)]}
    for key, targets in lists.items():
        for target in [*targets, url(Call), "/admin/"]:
            page = people[key].get(target)
            assert page.status_code == 200
            assert "payroll" not in page.text and "stranger" not in page.text, target
        assert people[key].get(url(call)).status_code == 404
    assert "helpdesk" not in people["c"].get(url(world.tool)).text
    assert people["c"].post(url(other, "disable")).status_code == 404
    assert people["a"].post(url(stranger.agent, "suspend")).status_code == 404

    people["c"].post(url(world.connector, "disable"))
    people["a"].post(url(world.agent, "suspend"))
    assert [each.name for each in Connector.objects.filter(enabled=False)] == ["erp"]
    assert [each.name for each in Agent.objects.filter(suspended=True)] == ["helpdesk"]


def test_nobody_raises_their_own_rights(company, world, ben):
    eve = browse(company.staff("eve", "security", "approvers", is_superuser=True))
    staff.name("own_agent", world.agent, [eve.person], by="operator")
    staff.name("approve_connector", world.connector, [ben], by="operator")
    before, page = state(), url(world.connector, "people")
    assert "cannot name yourself" in submit(eve, page, approve_connector=[ben.pk, eve.person.pk]).text
    assert "cannot name yourself" in submit(eve, page, own_connector=eve.person.pk).text
    assert "last approver" in submit(eve, page, approve_connector=[], own_connector=ben.pk).text
    assert "cannot leave" in submit(eve, url(world.agent, "people"), own_agent=[]).text
    for editor in (f"user/{ben.pk}/change", "user/add", "group"):
        assert eve.get(f"/admin/auth/{editor}/").status_code == 404
    assert eve.get("/admin/auth/user/?password__startswith=md5").status_code == 400
    assert state() == before

    submit(eve, page, own_connector=ben.pk)
    assert list(staff.named("own_connector", world.connector)) == [ben]


def test_a_migration_run_makes_the_groups_exact(db):
    Group.objects.get(name="auditors").permissions.add(Permission.objects.get(codename="change_agent"))
    Group.objects.get(name="revealers").delete()
    groups.synchronise()
    for name in staff.GROUPS:
        held = Group.objects.get(name=name).permissions.values_list("content_type__app_label", "codename")
        assert {".".join(right) for right in held} == groups.RIGHTS[name]
