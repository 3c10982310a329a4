"""A tool is dangerous until someone says otherwise."""

import csv
import importlib
import json
from types import SimpleNamespace

import pytest
from django.apps import apps
from django.db import connection

from registry import approval_requirements, danger, services
from registry.adapters.base import BadConfig
from registry.models import Tool
from tests.harness import events, work
from tests.permissions.signers import sign, waiting
from tests.reach_project.commands import apply
from tests.system import CLOSE, ERP

BANK = {
    "send": {"method": "POST", "path": "/transfers", "body": {"type": "object"}},
    "user": {"method": "GET", "path": "/users/{id}/delete"},
    "everything": {"method": "GET", "path": "/customers/export"},
}
NO_PATHS = ERP | {"paths": {}}
MILLION = {"body": {"amount": 1_000_000}}


@pytest.fixture
def bank(company, system):
    company.connector("bank", system.url, classify=False, operations=BANK)
    return system


def risks(*names):
    return [Tool.objects.get(name=name).risk for name in names]


def configure(name, by, **settings):
    services.configure_tool(Tool.objects.get(name=name), settings, by=by)


def held():
    return {
        tool.short_name: approval_requirements.flag(tool)
        for tool in approval_requirements.held_until_classified(Tool.objects.all())
    }


@pytest.mark.parametrize(
    ("name", "path", "risk", "tag"),
    [
        ("post_transfers", "/transfers", "write", "funds"),
        ("validateAndPay", "/x", "write", "funds"),
        ("payment_insert", "payment", "write", "funds"),
        ("checkTransfer", "/x", "write", "funds"),
        ("listThings", "/transfers", "write", "funds"),
        ("sendMoney", "/x", "write", "funds"),
        ("create", "/banktransfers", "write", "funds"),
        ("searchPayments", "/payments/search", "write", ""),
        ("listPayments", "/payments", "read", ""),
        ("SearchPayments", "/SearchPayments", "write", ""),
        ("exportCustomers", "/customers.csv", "read", "export"),
        ("templates_list", "/export-templates/", "read", ""),
        ("addMember", "/teams/{id}/members", "write", "permissions"),
        ("ListMembers", "/ListMembers", "write", ""),
        ("members_list", "/members.list", "write", ""),
        ("getToken", "/token", "write", "permissions"),
        ("createAPIKey", "/keys", "write", "permissions"),
        ("executeWebhook", "/webhooks/{id}/{token}", "write", ""),
        ("device_roles_create", "/device-roles/", "write", ""),
        ("admin_emoji_add", "/admin.emoji.add", "write", ""),
        ("admin_users_setOwner", "/admin.users.setOwner", "write", "permissions"),
    ],
)
def test_the_flag_goes_by_what_a_tool_does(name, path, risk, tag):
    assert danger.looks_like(name, path, risk) == tag


def test_a_get_is_a_write_where_its_name_or_path_says_so():
    writes = ["getUser /users/{id}/delete", "deleteUser /users/{id}", "user_delete /u", "refundOrder /orders/{id}"]
    writes += ["get /api?action=delete", "x /user/remove/{id}", "x /cancelOrder.php", "x /jobs/{id}:cancel"]
    writes += ["updateOrderStatus /x", "deletePolicy /x", "makePayment /x", "markAsRead /x", "placeOrder /x"]
    writes += ["x /clearHistory", "x /delete/logs", "x /deleteuser.php", "x /orders/{id}/pay"]
    reads = ["listDeleted /users/deleted", "getRefund /orders/{id}/refund", "cancelReasons /cancel-reasons"]
    reads += ["getTransfer /transfer/{id}", "x /update/status", "lastUpdate /last-update", "getUser /users/{delete}"]
    reads += ["listAddOns /add-ons", "listStartTimes /start-times", "refundStatus /x", "getPayRuns /PayRuns"]
    assert [each for each in writes + reads if danger.changes_something(*each.split())] == writes


def test_a_flagged_tool_is_held_until_one_person_classifies_it(company, bank, pair):
    agent = company.agent("bank.send", "bank.everything")
    assert held() == {"send": "funds", "refund": "funds", "everything": "export"}
    answers = [agent.call("bank.send", MILLION), agent.call("bank.everything")]
    assert [each["status"] for each in answers] == ["pending_approval"] * 2 and not bank.seen

    configure("bank.send", pair[0], description="No classification")
    assert risks("bank.send") == ["high"]
    configure("bank.send", pair[0], risk="write")
    configure("bank.everything", pair[0], risk="read")
    assert not waiting("lowering") and held() == {"refund": "funds"}
    assert agent.call("bank.send", {"body": {"amount": 5}}).http == agent.call("bank.everything").http == 200
    assert [seen.path for seen in bank.seen] == ["/transfers", "/customers/export"]


def test_one_person_has_only_the_first_choice_and_cannot_make_a_write_a_read(bank, pair):
    configure("bank.refund", pair[0], risk="read")
    for risk in ("high", None, "write"):
        configure("bank.send", pair[0], risk=risk)
    assert risks("bank.refund", "bank.send") == ["write", "high"] and len(waiting("lowering")) == 2


def test_signing_another_lowering_classifies_nothing(bank, pair):
    configure("bank.send", pair[0], quorum=2)
    configure("bank.send", pair[0])
    sign(*pair)
    assert not waiting("lowering") and risks("bank.send") == ["high"]


def test_a_risk_in_the_connectors_own_keys_classifies(db):
    messages = {"pay": {"queue": "a", "schema": {}}, "refund": {"queue": "b", "schema": {}, "risk": "write"}}
    services.save_connector("bus", "queue", {"url": "redis://127.0.0.1:1/0", "messages": messages}, {}, by="operator")
    methods = {"bank.wire": {}, "bank.charge": {"risk": "write"}}
    services.save_connector("rpc", "xmlrpc", {"base_url": "http://127.0.0.1:1", "methods": methods}, {}, by="operator")
    assert held() == {"pay": "funds", "bank_wire": "funds"}


def test_a_get_that_changes_something_is_sent_once(company, bank):
    bank.script += [CLOSE]
    agent = company.agent("bank.user")
    assert [agent.call("bank.user", {"id": each})["status"] for each in "77"] == ["unknown"] * 2
    assert [seen.path for seen in bank.seen] == ["/users/7/delete"]


@pytest.mark.parametrize("name", ["updateOrderStatus", "deletePolicy"])
def test_a_get_that_begins_with_a_verb_is_sent_once_under_any_name(company, system, name):
    for connector, tool in (("before", "one"), ("named", name), ("after", "two")):
        company.connector(connector, system.url, NO_PATHS, operations={tool: {"method": "GET", "path": "/x"}})
    tools = ["before.one", f"named.{name}", "after.two"]
    agent = company.agent(*tools)
    system.script += [CLOSE] * 3
    assert [agent.call(tool)["status"] for tool in tools] == ["unknown"] * 3 and len(system.seen) == 3


@pytest.mark.parametrize(
    ("name", "path"), [("checkTransfer", "/transfers"), ("sendMoney", "/x"), ("makePayment", "/x")]
)
def test_no_name_talks_a_payment_out_of_being_held(company, system, name, path):
    method = "GET" if name == "makePayment" else "POST"
    company.connector("bank", system.url, NO_PATHS, classify=False, operations={name: {"method": method, "path": path}})
    assert company.agent(f"bank.{name}").call(f"bank.{name}")["status"] == "pending_approval" and not system.seen


def test_the_twins_of_a_flagged_tool_are_held_until_each_is_classified(company, system, pair):
    for connector, tool in (("before", "one"), ("named", "sendMoney"), ("after", "two"), ("before", "one")):
        operations = {tool: {"method": "POST", "path": "/tx"}}
        company.connector(connector, system.url, NO_PATHS, classify=False, operations=operations)
    tools = ["before.one", "named.sendMoney", "after.two"]
    agent = company.agent(*tools)
    assert [agent.call(tool)["status"] for tool in tools] == ["pending_approval"] * 3 and not system.seen
    assert held()["one"] == "funds" and events("tool.changed", tool="before.one")

    configure("after.two", pair[0], risk="write")
    assert risks(*tools) == ["high", "high", "write"] and not waiting("lowering")
    assert company.agent("after.two", name="other").call("after.two")["status"] == "succeeded"
    assert [seen.path for seen in system.seen] == ["/tx"]


def test_a_slip_for_a_risk_is_no_tag(bank, pair):
    for tag in ("hihg", "hgih-risk", "risk: high"):
        with pytest.raises(BadConfig, match="Did you mean 'risk: high'"):
            configure("bank.getOrder", pair[0], tags=[tag])


def test_raising_an_operation_raises_its_twins(company, erp, pair):
    more = {"seven": {"method": "PATCH", "path": "/orders/7"}, "all": {"method": "PATCH", "path": "/orders/all"}}
    company.connector("twin", f"{erp.url}/", operations=more)
    company.connector("elsewhere", f"{erp.url}/v2")
    agent = company.agent("twin.updateOrder")

    configure("erp.updateOrder", pair[0], risk="high", quorum=2)

    assert agent.call("twin.updateOrder", {"id": 1, "body": {}})["status"] == "pending_approval" and not erp.seen
    assert risks("twin.seven", "twin.all", "elsewhere.updateOrder") == ["high", "write", "write"]
    assert Tool.objects.get(name="twin.updateOrder").floor["needs"]["quorum"] == 2
    assert events("tool.changed", tool="twin.updateOrder")[-1]["actor"] == f"staff:{pair[0].username}"
    company.connector("twin", f"{erp.url}/", operations=more)
    assert risks("twin.updateOrder") == ["high"] and not waiting("lowering")


@pytest.mark.parametrize("raised", ["a", "b"])
def test_a_file_classifies_and_raises_and_lowers_twins_in_either_order(db, tmp_path, raised):
    def applied(tools):
        keys = {"type": "rest", "openapi": "erp.json", "base_url": "http://127.0.0.1:1"}
        connectors = {"a": keys, "b": keys} | {raised: keys | {"tools": tools}}
        return apply(tmp_path, json.dumps({"connectors": connectors}))

    tools = {"updateOrder": {"tags": ["funds"]}, "refund": {"risk": "write"}}
    assert "held until you classify them: refund" in applied(tools).err
    assert applied(tools).out == ""
    assert risks("a.updateOrder", "b.updateOrder", f"{raised}.refund") == ["high", "high", "write"]
    applied({})
    assert risks("a.updateOrder", "b.updateOrder", f"{raised}.refund") == ["write", "write", "high"]
    assert not waiting("lowering")


def test_the_upgrade_holds_stored_tools_and_keeps_approvals_and_keys(company, system, ben, monkeypatch):
    with monkeypatch.context() as released:  # Which stored what an import stores without the two guesses.
        released.setattr(danger, "looks_like", lambda *_: "")
        released.setattr(danger, "changes_something", lambda *_: False)
        trusted = {"logout": {"method": "GET", "path": "/logout"}}
        company.connector("bank", system.url, ERP, operations=BANK | trusted)
        company.tool("bank.refund", risk="write")
        for connector, names in (("named", ("sendMoney", "deleteAll")), ("twin", ("tx", "all"))):
            alike = [{"method": "POST", "path": "/tx"}, {"method": "GET", "path": "/all"}]
            company.connector(connector, f"{system.url}/v2", NO_PATHS, operations=dict(zip(names, alike, strict=True)))
        company.tool("bank.logout", risk="read")
    agent = company.agent("bank.send", approve_when="params.body.amount > 100")
    keyed = agent.call("bank.send", {"body": {"amount": 1}}, idempotency_key="first")
    asked = agent.call("bank.send", MILLION)

    migration = importlib.import_module("registry.migrations.0002_hold_flagged_tools")
    migration.raise_risks(apps, SimpleNamespace(connection=connection))

    assert held() == {"send": "funds", "everything": "export", "sendMoney": "funds", "tx": "funds"}
    assert risks("named.deleteAll", "twin.all") == ["write", "write"]
    assert risks("bank.user", "bank.refund", "bank.logout") == ["write", "write", "read"]
    migrated = list(Tool.objects.values())
    company.connector("bank", system.url, ERP, classify=False, operations=BANK | trusted)
    assert list(Tool.objects.values()) == migrated
    assert agent.call("bank.send", {"body": {"amount": 1}}, idempotency_key="first")["id"] == keyed["id"]
    assert agent.call("bank.send", {"body": {"amount": 2}})["status"] == "pending_approval"
    company.approve(asked, ben)
    work()
    assert [seen.json["amount"] for seen in system.seen] == [1, 1_000_000]


@pytest.mark.slow
def test_how_many_of_the_public_documents_tools_are_held(db, tmp_path, corpus):
    """The figures in docs/security/risk.md."""
    with (corpus / "openapi/SOURCES.tsv").open() as file:
        paths = [corpus / "openapi" / row["file"] for row in csv.DictReader(file, delimiter="\t")]
    connectors = {
        f"c{n}": {"openapi": str(path), "base_url": f"http://127.0.0.1:9/{n}"} for n, path in enumerate(paths)
    }
    apply(tmp_path, json.dumps({"connectors": connectors}))
    tools = Tool.objects.all()
    writing_gets = tools.filter(method="GET", imported_risk="write")
    figures = tools.count(), approval_requirements.held_until_classified(tools).count(), writing_gets.count()
    assert figures == (1944, 52, 6)
