"""`reach apply` gives back nothing that a file's author or staff took away, and judges grants as they end up."""

from datetime import timedelta
from unittest import mock

import pytest
from django.core.management import CommandError
from django.utils import timezone

from gateway.services import kill_switches
from permissions import services as permissions
from permissions.models import Grant, Role
from reach_project.models import Applied
from registry import services
from registry.models import Agent, Connector, Tool
from tests.harness import Client
from tests.permissions.signers import sign
from tests.reach_project.commands import apply, reach

ADMIN = "staff:ana"
CONNECTORS = "connectors:\n  erp: {openapi: erp.json, base_url: 'http://127.0.0.1:9'}\n"
ROLES = """\
roles:
  support:
    grants:
      - tools: [erp.listOrders]
      - {tools: [erp.getOrder], when: params.id < 50}
"""
AGENTS = "agents:\n  helpdesk: {roles: [support]}\n"
FILE = CONNECTORS + ROLES + AGENTS


def refusal(folder, text, *options):
    with pytest.raises(CommandError) as caught:
        apply(folder, text, *options)
    return str(caught.value)


def connect(web):
    agent = Agent.objects.get(name="helpdesk")
    return Client(web, agent, services.issue_client_secret(agent, by="operator"))


def test_an_agent_that_was_deleted_from_the_file_stops_apply_until_it_is_pruned(tmp_path, web, system):
    file = FILE.replace("http://127.0.0.1:9", system.url)
    apply(tmp_path, file)
    agent, without = connect(web), file.removesuffix(AGENTS)

    for options in ([], ["--overwrite"], ["--dry-run"]):
        message = refusal(tmp_path, without, *options)
        assert "agents.helpdesk" in message and "--prune" in message
    apply(tmp_path, without, "--prune")
    assert (agent.call("erp.listOrders").http, system.seen) == (401, [])


def test_a_renamed_role_does_not_restore_a_revoked_grant(tmp_path, web, system):
    file = FILE.replace("http://127.0.0.1:9", system.url)
    apply(tmp_path, file)
    agent, renamed = connect(web), file.replace("support", "service")
    permissions.revoke([Grant.objects.last()], by=ADMIN)

    for options in ([], ["--prune"], ["--keep"]):
        assert "roles.service: would get erp.getOrder" in refusal(tmp_path, renamed, *options)
    warned = apply(tmp_path, renamed.replace("      - {tools: [erp.getOrder], when: params.id < 50}\n", "")).err
    assert "roles.support: It is no longer in the file" in warned
    agent.call("erp.getOrder", {"id": 1}), agent.call("erp.listOrders")
    assert [seen.path for seen in system.seen] == ["/orders"]


def tighten():
    grant = Grant.objects.last()
    permissions.save_grant(grant.role, ["erp.getOrder"], {"when": "params.id < 5"}, grant=grant, by=ADMIN)


TAKEN = {
    "revoked": lambda: permissions.revoke([Grant.objects.last()], by=ADMIN),
    "tightened": tighten,
    "unassigned": lambda: permissions.set_roles(Agent.objects.get(), [], by=ADMIN),
    "role deleted": lambda: permissions.delete_role(Role.objects.get(), by=ADMIN),
    "agent deleted": lambda: kill_switches.delete_agent(Agent.objects.get(), by=ADMIN),
}


@pytest.mark.django_db
@pytest.mark.parametrize("how", TAKEN)
def test_no_new_name_restores_what_staff_took_away(tmp_path, how):
    apply(tmp_path, FILE)
    TAKEN[how]()
    renamed = FILE
    for old, new in [("support", "service"), ("helpdesk", "desk"), ("erp", "shop")]:
        renamed = renamed.replace(old, new).replace("shop.json", "erp.json")
        assert "getOrder" in refusal(tmp_path, renamed, "--prune").partition("would get")[2]
    apply(tmp_path, renamed, "--prune", "--overwrite")
    assert apply(tmp_path, renamed).out == ""


def configure(**settings):
    services.configure_tool(Tool.objects.get(name="erp.getOrder"), settings, by=ADMIN)


TENANTS = FILE.replace("[support]}", "[support], tenants: [north, south]}")
LOST = {
    "desk (in place of helpdesk): would be live": lambda: kill_switches.suspend(Agent.objects.get(), by=ADMIN),
    "tenants: removed in the admin (south)": lambda: services.save_agent("helpdesk", {"tenants": ["north"]}, by=ADMIN),
    "shop (in place of erp): would be live": lambda: kill_switches.disable(Connector.objects.get(), by=ADMIN),
    "(in place of erp).tools.getOrder.returns: added": lambda: configure(returns=["id"]),
    "(in place of erp).tools.getOrder.lifecycle: added": lambda: configure(lifecycle="retired"),
}


@pytest.mark.django_db
@pytest.mark.parametrize("line", LOST)
def test_a_new_name_does_not_lose_what_staff_did_to_a_connector_or_an_agent(tmp_path, line):
    apply(tmp_path, TENANTS)
    LOST[line]()
    renamed = TENANTS.replace("helpdesk", "desk").replace("erp", "shop").replace("shop.json", "erp.json")
    for option in ("--prune", "--keep"):
        assert line in refusal(tmp_path, renamed, option)
    assert (Agent.objects.get().name, Connector.objects.get().name) == ("helpdesk", "erp")


def test_a_renamed_agent_applies_once_the_file_has_staffs_change(tmp_path, web, system):
    file = TENANTS.replace("http://127.0.0.1:9", system.url) + "  billing: {tenants: [south], scenes: [audit]}\n"
    apply(tmp_path, file)
    services.save_agent("helpdesk", {"tenants": ["north"]}, by=ADMIN)
    renamed = file.replace("helpdesk", "desk").replace("billing", "invoices")
    assert "south" in refusal(tmp_path, renamed, "--prune")

    apply(tmp_path, renamed.replace("north, south", "north"), "--prune")
    agent = Agent.objects.get(name="desk")
    Client(web, agent, services.issue_client_secret(agent, by="operator"), tenant="north").call("erp.listOrders")
    assert agent.settings.tenants == [seen.headers["X-Reach-Tenant"] for seen in system.seen] == ["north"]


@pytest.mark.django_db
def test_a_copy_of_the_file_that_keeps_only_its_connectors_stops_apply(tmp_path):
    apply(tmp_path, FILE)
    (tmp_path / "copy").mkdir()
    assert "agents.helpdesk" in refusal(tmp_path / "copy", CONNECTORS)


@pytest.mark.django_db
def test_a_rename_that_agrees_with_the_admin_applies(tmp_path):
    apply(tmp_path, FILE)
    tighten()
    apply(tmp_path, FILE.replace("support", "service").replace("50", "5"))
    assert [role.name for role in Agent.objects.get().roles.all()] == ["service"]


def test_a_renamed_role_does_not_widen_a_narrowed_wildcard(tmp_path, company):
    file = CONNECTORS + "roles: {support: {grants: [{tools: ['erp.get*'], reason: Migration}]}}\n" + AGENTS
    apply(tmp_path, file)
    sign(company.staff("ana", "security"), company.staff("sam", "security"))
    permissions.narrow(Grant.objects.get(), ["erp.getOrder"], by=ADMIN)

    assert apply(tmp_path, file).out == ""
    assert "would get erp.get*" in refusal(tmp_path, file.replace("support", "service"), "--prune")


@pytest.mark.django_db
def test_a_role_or_connector_that_left_the_file_and_is_in_use_stops_apply_unless_it_is_kept(tmp_path):
    apply(tmp_path, FILE)
    assert "  roles.support\n" in refusal(tmp_path, CONNECTORS + AGENTS)
    assert "  connectors.erp\n" in refusal(tmp_path, ROLES + AGENTS)
    apply(tmp_path, ROLES + AGENTS, "--keep")
    assert apply(tmp_path, ROLES + AGENTS).out == ""


@pytest.mark.django_db
def test_files_may_share_a_home_and_one_that_moved_is_still_known(tmp_path):
    ours, theirs, moved = (tmp_path / name for name in ("ours", "theirs", "moved"))
    for folder in (ours, theirs, moved):
        folder.mkdir()
    apply(ours, FILE)
    apply(theirs, CONNECTORS + "agents: {billing: {roles: [support]}}")
    assert apply(ours, FILE).out == ""

    message = refusal(moved, CONNECTORS + ROLES)
    assert "agents.helpdesk" in message and "billing" not in message
    Applied.objects.update(source=Applied.UNKNOWN_SOURCE)
    assert "agents.helpdesk" in refusal(ours, CONNECTORS + ROLES)


@pytest.mark.django_db
def test_grants_are_compared_as_the_file_leaves_them(tmp_path):
    def file(first, second):
        roles = f"roles:\n  a: {{grants: [{{tools: [erp.getOrder], {first}}}]}}\n"
        return CONNECTORS + roles + f"  b: {{grants: [{{tools: [erp.getOrder], {second}}}]}}\n" + agents

    agents = "agents: {helpdesk: {roles: [a, b]}}"
    apply(tmp_path, file("", ""))
    apply(tmp_path, file("hide: [phone]", "hide: [phone]"))
    message = refusal(tmp_path, file("hide: [phone]", ""))
    assert "roles.b.grants.0 allows helpdesk to call erp.getOrder without the hide of roles.a.grants.0" in message
    apply(tmp_path, file("hide: [phone]", "overrides: true"))
    assert "overrides: true" in reach("export").out
    agents = "agents: {helpdesk: {roles: [a]}}"
    apply(tmp_path, file("hide: [phone]", ""))


@pytest.mark.django_db
def test_a_file_still_applies_when_a_grant_has_expired_but_adds_none_that_has(tmp_path):
    tomorrow = timezone.now() + timedelta(days=1)
    file = FILE.replace("when: params.id < 50", f"expires: {tomorrow.isoformat()}")
    apply(tmp_path, file)
    with mock.patch("django.utils.timezone.now", return_value=tomorrow):
        assert apply(tmp_path, file).out == ""
        assert "roles.service.grants.1.expires: this has passed" in refusal(
            tmp_path, file.replace("support", "service")
        )
        exported = reach("export")
    assert "getOrder" not in exported.out and "expired" in exported.err
