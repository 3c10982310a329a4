import csv
import json
import shutil

import pytest
from django.core.management import CommandError

from gateway.services import kill_switches
from permissions import services as permissions
from permissions.models import Grant, Role
from reach_project.configuration import state
from registry import importing, services
from registry.adapters.base import Document
from registry.models import Agent, Connector, SchemaVersion, Tool
from tests.harness import events
from tests.reach_project.commands import apply, reach
from tests.system import ERP

pytestmark = pytest.mark.django_db

URL = "http://127.0.0.1:9"
FILE = f"""
connectors:
  erp:
    type: rest
    openapi: erp.json
    base_url: {URL}
    auth: {{type: bearer, secret: token}}
    timeout: 2s
    tools:
      cancelOrder: {{aliases: [void_order]}}
roles:
  support:
    grants:
      - tools: [erp.getOrder, erp.listOrders]
      - tools: [erp.refund]
        when: params.body.amount <= 500
        expires: 2099-06-30
agents:
  helpdesk:
    roles: [support]
    user: asserted
"""
NOTHING = "{connectors: {}, roles: {}, agents: {}}"
ADMIN = "staff:ana"


def refused(folder, text, *options):
    before = state.current(), len(events())
    with pytest.raises(CommandError) as caught:
        apply(folder, text, *options)
    assert (state.current(), len(events())) == before
    return str(caught.value)


def grant_ids():
    return list(Grant.objects.values_list("pk", flat=True))


def test_a_second_apply_changes_and_records_nothing(tmp_path):
    first = apply(tmp_path, FILE)
    assert "+ connector erp" in first.out and "+ 7 tools" in first.out and "and 1 more" in first.out
    assert "look like funds" in first.err and "REACH_SECRET_ERP__TOKEN" in first.err
    assert {event["actor"] for event in events()} == {"operator"}
    before = events(), grant_ids()
    assert apply(tmp_path, FILE).out == ""
    assert (events(), grant_ids()) == before


def test_a_dry_run_prints_the_real_difference_and_leaves_nothing(tmp_path):
    rehearsed = apply(tmp_path, FILE, "--dry-run")
    assert (state.current(), events()) == ({}, [])
    assert rehearsed.out == apply(tmp_path, FILE).out


def test_a_role_gets_exactly_its_grants_and_an_edited_one_keeps_its_id(tmp_path):
    apply(tmp_path, FILE)
    refund = grant_ids()[1]
    out = apply(tmp_path, FILE.replace("500", "50").replace("      - tools: [erp.getOrder, erp.listOrders]\n", "")).out
    assert grant_ids() == [refund] and Grant.objects.get().rules.when.endswith("<= 50")
    assert "- grant erp.getOrder, erp.listOrders" in out


def test_grants_that_undo_each_other_are_refused(tmp_path):
    assert "without the when" in refused(tmp_path, FILE.replace("erp.listOrders", "erp.refund"))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("agents:", "agent:", "agent: unknown key. Did you mean 'agents'?"),
        ("openapi:", "openapl:", "connectors.erp.openapl: unknown key. Did you mean 'openapi'?"),
        ("timeout:", "timeot:", "connectors.erp.timeot: unknown key. Did you mean 'timeout'?"),
        ("aliases:", "alias:", "connectors.erp.tools.cancelOrder.alias: unknown key. Did you mean 'aliases'?"),
        ("cancelOrder:", "cancelOrdr:", "tools.cancelOrdr: there is no such tool. Did you mean 'cancelOrder'?"),
        ("when:", "whn:", "roles.support.grants.1.whn: unknown key. Did you mean 'when'?"),
        ("roles: [", "role: [", "agents.helpdesk.role: unknown key. Did you mean 'roles'?"),
        ("[support]", "[suport]", "agents.helpdesk.roles: there is no role 'suport'. Did you mean 'support'?"),
        ("[support]", "support", "agents.helpdesk.roles: expected a list"),
        ("user: asserted", "owners: [nobody]", "agents.helpdesk.owners: There is no user 'nobody'"),
        ("params.body.amount <= 500", "", "roles.support.grants.1.when"),
        ("type: rest", "type: rets", "connectors.erp.type: There is no connector type"),
        ("erp.json", "gone.json", "connectors.erp.openapi: gone.json cannot be read"),
        ("connectors:", "version: 2\nconnectors:", "format version 1 only"),
    ],
)
def test_a_mistake_is_named_with_its_place_and_nothing_is_applied(tmp_path, old, new, message):
    assert message in refused(tmp_path, FILE.replace(old, new))


@pytest.mark.parametrize(
    "line",
    [
        "auth: {type: bearer, secret: Hunter2-Value}",
        "auth: {type: bearer, token: Hunter2-Value}",
        "auth: Bearer Hunter2-Value",
        "headers: {Authorization: Hunter2-Value}",
        "proxy: http://me:Hunter2-Value@127.0.0.1:9",
        "auth: {secret: 'Hunter2-Value",
    ],
)
def test_a_literal_secret_is_refused_and_not_echoed(tmp_path, line):
    assert "Hunter2" not in refused(tmp_path, FILE.replace("auth: {type: bearer, secret: token}", line))


def test_only_prune_removes_and_never_for_a_file_that_says_nothing(tmp_path):
    apply(tmp_path, FILE)
    for blank in ("", "# later\n", "version: 1\nagents:\n"):
        assert "agents.helpdesk" in refused(tmp_path, blank)
        assert "would remove everything" in refused(tmp_path, blank, "--prune")
    assert apply(tmp_path, FILE.partition("  helpdesk")[0], "--prune").out == "- agent helpdesk\n"
    apply(tmp_path, NOTHING, "--prune")
    assert state.current() == {}


ADMIN_CHANGES = {
    "grants: removed in the admin (erp.refund)": lambda: permissions.revoke([Grant.objects.last()], by=ADMIN),
    "grants: added in the admin": lambda: permissions.save_grant(Role.objects.get(), ["erp.getFile"], {}, by=ADMIN),
    "agents.helpdesk: was removed": lambda: kill_switches.delete_agent(Agent.objects.get(), by=ADMIN),
    "helpdesk.roles: removed": lambda: permissions.set_roles(Agent.objects.get(), [], by=ADMIN),
    "helpdesk.user: removed": lambda: services.save_agent("helpdesk", {}, by=ADMIN),
    "tools.refund.risk: added": lambda: services.configure_tool(
        Tool.objects.get(name="erp.refund"), {"risk": "high"}, by=ADMIN
    ),
}


@pytest.mark.parametrize("message", ADMIN_CHANGES)
def test_apply_stops_at_a_change_from_the_admin_unless_told_to_overwrite(tmp_path, message):
    apply(tmp_path, FILE)
    applied = state.current()
    ADMIN_CHANGES[message]()
    assert message in refused(tmp_path, FILE)
    assert message in refused(tmp_path, FILE.replace("500", "499"))
    apply(tmp_path, FILE, "--overwrite")
    assert state.current() == applied


def test_a_change_from_the_admin_that_the_file_agrees_with_is_no_conflict(tmp_path):
    apply(tmp_path, FILE)
    services.save_agent("helpdesk", {"user": "asserted", "tenants": ["north"]}, by=ADMIN)
    assert "+ scenes: [chat]" in apply(tmp_path, FILE + "    tenants: [north]\n    scenes: [chat]").out
    assert "- tenants: [north]" in apply(tmp_path, FILE).out


def test_what_was_made_in_the_admin_is_neither_taken_over_nor_pruned_silently(tmp_path):
    services.save_agent("helpdesk", {"user": "asserted"}, by=ADMIN)
    assert "agents.helpdesk: was made in the admin" in refused(tmp_path, FILE)
    assert "agents.helpdesk: was made in the admin" in refused(tmp_path, NOTHING, "--prune")


def test_apply_confirms_no_destination_that_only_the_admin_named(tmp_path):
    (tmp_path / "erp.json").write_text(json.dumps(ERP | {"servers": [{"url": URL}]}))
    file = FILE.replace(f"base_url: {URL}", "")
    apply(tmp_path, file)
    erp = Connector.objects.get()
    services.save_connector("erp", "rest", erp.stored_config | {"base_url": f"{URL}/x"}, erp.stored_settings, by=ADMIN)
    assert "connectors.erp.base_url: changed in the admin" in refused(tmp_path, file)
    assert "secrets may now go" in apply(tmp_path, FILE.replace(URL, f"{URL}/x"), "--dry-run").out
    apply(tmp_path, file, "--overwrite")
    now = Connector.objects.get()
    assert (now.config.base_url, now.confirmed_destinations) == (URL, erp.confirmed_destinations)


def test_apply_lifts_no_suspension_and_enables_no_connector(tmp_path):
    apply(tmp_path, FILE)
    kill_switches.suspend(Agent.objects.get(), by=ADMIN)
    kill_switches.disable(Connector.objects.get(), by=ADMIN)
    err = apply(tmp_path, FILE.replace("2s", "3s").replace("asserted", "none"), "--overwrite").err
    assert Agent.objects.get().suspended and not Connector.objects.get().enabled
    assert "stays suspended" in err and "stays disabled" in err


def test_two_tools_can_swap_their_aliases(tmp_path):
    tools = "cancelOrder: {aliases: [void_order]}"
    apply(tmp_path, FILE.replace(tools, "cancelOrder: {aliases: [a]}\n      refund: {aliases: [b]}"))
    apply(tmp_path, FILE.replace(tools, "cancelOrder: {aliases: [b]}\n      refund: {aliases: [a]}"))
    assert Tool.objects.get(name="erp.refund").settings.aliases == ["a"]


def rebuilds(tmp_path, *options):
    """An export, saved elsewhere, changes nothing here and makes the same from nothing. Returns it."""

    def everything():
        return state.current(), sorted(Tool.objects.values_list("name", "risk", "version__digest"))

    before, text = everything(), reach("export", *options).out
    (elsewhere := tmp_path / "elsewhere").mkdir(exist_ok=True)
    assert apply(elsewhere, text).out == ""
    apply(elsewhere, NOTHING, "--prune")
    apply(elsewhere, text)
    assert everything() == before
    return text


def test_an_export_is_short_and_keeps_awkward_strings_and_no_secret(tmp_path):
    words = ["no", "on", "007", "2027-01-01", "1e3", "0o7", "1_000", "null", "~", "a: b", " x", "a\nb", "客户", ".inf"]
    words += ["a\u2028b", "\x85", "+1", "*a", "1:30", "a\n\n", "\ta\n b"]
    reach("user", "add", "007")
    apply(tmp_path, FILE + f"    owners: ['007']\n    tenants: {json.dumps(words)}\n  '007':\n")
    reach("connector", "secret", "erp", "token", input="Hunter2-Value\n")
    text = rebuilds(tmp_path)
    assert Agent.objects.get(name="helpdesk").settings.tenants == words
    assert "Hunter2" not in text and "documents:" not in text


def test_an_export_embeds_documents_that_have_no_unchanged_file(tmp_path):
    apply(tmp_path, FILE)
    (tmp_path / "erp.json").write_text("{}")
    files = {
        "api.yaml": b"\xef\xbb\xbfopenapi: 3.1.0\r\npaths:\r\n  /a: {$ref: 'parts/a.yaml'}\r\n",
        "parts/a.yaml": b"get:\n  operationId: a\n",
        "parts/logo": b"\xff\x00",
    }
    services.save_connector("uploaded", "rest", {"base_url": URL}, {}, document=Document("api.yaml", files), by=ADMIN)
    rebuilds(tmp_path)
    assert importing.stored_document(Connector.objects.get(name="uploaded")).files == files


def test_a_decimal_in_a_declared_operation_stays_a_number(tmp_path):
    operations = "{pay: {path: /pay, parameters: {amount: {type: number, minimum: 0.01, maximum: 1e16}}}}"
    apply(tmp_path, f"connectors: {{bank: {{base_url: '{URL}', operations: {operations}}}}}")
    rebuilds(tmp_path)
    amount = json.loads(SchemaVersion.objects.get().spec)["input_schema"]["properties"]["amount"]
    assert (amount["minimum"], amount["maximum"]) == (0.01, 1e16)


def test_real_documents_survive_being_embedded(tmp_path, corpus):
    shutil.copytree(corpus / "openapi/influxdb-scripts", tmp_path / "scripts")
    paths = {"scripts": "scripts/svc-invocable-scripts.yml", "museum": str(corpus / "openapi/redocly-museum.yaml")}
    apply(tmp_path, {"connectors": {name: {"openapi": path, "base_url": URL} for name, path in paths.items()}})
    assert str(tmp_path) not in rebuilds(tmp_path, "--embed")


@pytest.mark.slow
def test_every_real_document_applies_with_all_its_operations(tmp_path, corpus):
    with (corpus / "openapi/SOURCES.tsv").open() as file:
        sources = {f"c{n}": row for n, row in enumerate(csv.DictReader(file, delimiter="\t"))}
    connectors = {
        name: {"openapi": str(corpus / "openapi" / row["file"]), "base_url": URL} for name, row in sources.items()
    }
    apply(tmp_path, {"connectors": connectors})
    counts = {row["file"]: len(json.loads(reach("tools", name, "--json").out)) for name, row in sources.items()}
    assert len(counts) == 12 and counts == {row["file"]: int(row["operations"]) for row in sources.values()}
