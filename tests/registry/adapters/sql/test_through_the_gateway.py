"""A database as an agent and an approver meet it."""

from urllib.parse import quote

import pytest
from django.template.loader import render_to_string

from registry import services
from registry.models import Connector, Tool
from tests.harness import work
from tests.registry.adapters.conftest import add_in_admin, apply_yaml
from tests.registry.adapters.sql.conftest import ACCOUNTS, EVERYTHING, PASSWORD, make_accounts, stored

TOOLS = [f"bank.account_{action}" for action in EVERYTHING]
ANA = {"user": "ana", "tenant": "north"}


@pytest.fixture
def bank(company, sqlite, settings):
    settings.REACH_FILE_ROOTS = [str(root) for root in sqlite.limits.file_roots]
    config = make_accounts(sqlite).config | {"tables": {"account": {"allow": EVERYTHING, "tenant_column": "region"}}}
    services.save_connector("bank", "sql", config, {}, by="operator")
    return sqlite


def test_a_grant_binds_and_hides_columns_in_every_tool(company, bank):
    agent = company.agent(*TOOLS, session=ANA, bind={"owner": "session.user"}, hide=["pin"])
    own = {"id": 1, "region": "north", "owner": "ana", "balance": 10}
    assert agent.call("bank.account_select")["result"] == {"rows": [own], "truncated": False}
    schemas = [agent.get(f"/v1/tools/{tool}")["input_schema"] for tool in TOOLS]
    assert "balance" in str(schemas) and "pin" not in str(schemas)

    everyone = {"where": {"id": {"gt": 0}}}
    refused = [
        ("select", {"where": {"owner": "Ana"}}),
        ("select", {"where": {"owner": {"ne": "ana"}}}),
        ("select", {"where": {"pin": "s3cret-1"}}),
        ("select", {"order_by": ["pin"]}),
        ("update", everyone | {"set": {"owner": "ben"}}),
        ("update", everyone | {"set": {"pin": "0000"}}),
        ("update", everyone | {"set": {"region": "south"}}),
        ("insert", {"values": {"owner": "ben"}}),
    ]
    assert [agent.call(f"bank.account_{action}", params)["status"] for action, params in refused] == ["refused"] * 8
    assert agent.session(user="ana").call("bank.account_select")["status"] == "refused"
    assert agent.call("bank.account_update", everyone | {"set": {"balance": 0}})["result"] == {"count": 1}
    assert agent.call("bank.account_insert", {"values": {"balance": 5}})["status"] == "succeeded"
    assert stored(bank) == [(1, "north", "ana", 0, "s3cret-1"), *ACCOUNTS[1:], (8, "north", "ana", 5, None)]


def test_a_held_delete_removes_only_the_rows_that_were_approved(company, bank, ben):
    agent, params = company.agent(*TOOLS, session=ANA), {"where": {"balance": {"lt": 25}}}
    stale = agent.call("bank.account_delete", params)
    bank.sql("UPDATE account SET balance = 1 WHERE id = 7")
    company.approve(stale, ben)
    work()
    assert "Other rows match" in agent.poll(stale)["error"]["message"] and len(stored(bank)) == len(ACCOUNTS)

    company.approve(fresh := agent.call("bank.account_delete", params), ben)
    work()
    assert agent.poll(fresh)["result"] == {"count": 3} and stored(bank) == ACCOUNTS[2:6]


def test_a_challenge_shows_the_rows_without_hidden_columns(company, bank):
    company.tool("bank.account_update", challenge=True)
    agent = company.agent(*TOOLS, session=ANA, hide=["pin"])
    asked = agent.call("bank.account_update", {"where": {"id": 1}, "set": {"balance": 0}})
    assert asked["error"]["preview"]["rows"][0]["after"] == {"id": 1, "region": "north", "owner": "ana", "balance": 0}
    assert "s3cret" not in asked.response.text and stored(bank) == ACCOUNTS
    company.tool("bank.account_update", challenge=True, returns=["count"])
    assert (
        "rows" not in agent.call("bank.account_update", {"where": {"id": 1}, "set": {"balance": 0}})["error"]["preview"]
    )


def test_the_approvers_table_shows_changes_and_keeps_text_as_text():
    before = {"items": "<b>old</b>", "<i>": None}
    effects = {"statement": "UPDATE <t>", "count": 12, "rows": [{"before": before, "after": before | {"items": "new"}}]}
    page = render_to_string("admin/approvals/effects.html", {"effects": effects})
    assert "It would change 12 rows" in page and "The first 1 are shown" in page
    assert "&lt;b&gt;old&lt;/b&gt;</del>" in page and ">new</ins>" in page and page.count("<del") == 1
    assert "<t>" not in page and "<i>" not in page


def test_reach_yaml_makes_a_connector_whose_url_is_a_secret(company, postgresql, tmp_path, monkeypatch):
    url = make_accounts(postgresql).url.replace("clerk@", f"clerk:{quote(PASSWORD, safe='')}@")
    monkeypatch.setenv("REACH_SECRET_BANK__URL", url)
    tables = "{account: {allow: [select, update, delete], tenant_column: region}}"
    apply_yaml(tmp_path, f"connectors: {{bank: {{type: sql, url: {{secret: url}}, tables: {tables}}}}}")
    found = company.agent("bank.account_select", session=ANA).call("bank.account_select", {"columns": ["id"]})
    assert found["result"] == {"rows": [{"id": 1}, {"id": 2}, {"id": 7}], "truncated": False}


def test_the_admins_form_makes_a_connector_before_it_has_its_password(company, client, postgresql):
    form = {"url": make_accounts(postgresql).url, "password.secret": "password", "tables": "account:"}
    page = add_in_admin(company, client, "sql", "bank", **form)
    assert Connector.objects.filter(name="bank").exists(), page.text
    services.set_connector_secret(Connector.objects.get(), "password", PASSWORD, by="operator")
    assert [tool.name for tool in Tool.objects.all()] == ["bank.account_select"]


@pytest.mark.parametrize("grant", ["tools: [bank.account_select]", "select: {connector: bank}", "select: {risk: read}"])
def test_a_file_with_a_grant_applies_before_its_connector_has_a_password(company, postgresql, tmp_path, grant):
    text = f"""
connectors:
  bank:
    type: sql
    url: "{make_accounts(postgresql).url}"
    password: {{secret: password}}
    tables: {{account: {{}}}}
    tools: {{account_select: {{returns: [rows.id]}}}}
roles:
  helpdesk: {{grants: [{{{grant}}}]}}
"""
    first = apply_yaml(tmp_path, text)
    assert "`reach connector secret bank NAME`, and apply again" in " ".join(first.warnings)

    services.set_connector_secret(Connector.objects.get(name="bank"), "password", PASSWORD, by="operator")
    second = apply_yaml(tmp_path, text)

    assert second.warnings == []
    assert company.agent().call("bank.account_select", {"where": {"id": 1}})["result"] == {"rows": [{"id": 1}]}


def test_rows_past_the_tools_cap_are_announced_and_fail_a_lookup(company, bank, erp):
    services.save_connector("few", "sql", bank.config | {"tables": {"account": {"max_rows": 2}}}, {}, by="operator")
    agent = company.agent("few.account_select")
    require = {"tool": "few.account_select", "when": "result.rows.all(row, row.id != 7)"}
    company.grant("helpdesk", "erp.refund", require=require)

    assert agent.call("few.account_select", {"limit": 2})["notices"] == []
    assert "more rows match" in agent.call("few.account_select", {"limit": 50})["notices"][0]
    assert agent.call("erp.refund", {"body": {"amount": 1}}).code == "not_granted"
    assert erp.seen == []
