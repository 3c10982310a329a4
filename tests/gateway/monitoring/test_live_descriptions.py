"""Connectors whose tools come from the running system, here a real MCP server."""

import json

import pytest

from gateway.monitoring import drift
from reach_project.admin.display import url
from registry import services
from registry.adapters.base import BadConfig
from registry.models import Agent, Connector, Tool
from tests.gateway.monitoring.changing import decide
from tests.harness import Client
from tests.registry.adapters.conftest import apply_yaml
from tests.registry.adapters.test_mcp import Wiki


@pytest.fixture
def wiki():
    wiki = Wiki(earlier=False)
    yield wiki
    stop(wiki)


def stop(wiki):
    wiki.close()
    wiki._thread.join(10)


def apply(folder, address, tools=("wiki.save",), **settings):
    file = {
        "connectors": {"wiki": {"type": "mcp", "url": address, **settings}},
        "roles": {"editor": {"grants": [{"tools": tools}]}},
        "agents": {"writer": {"roles": ["editor"]}},
    }
    return apply_yaml(folder, json.dumps(file))


def writer(web):
    agent = Agent.objects.get()
    return Client(web, agent, services.issue_client_secret(agent, by="operator"))


def test_a_system_that_is_down_blocks_no_revocation_and_no_limit(web, wiki, tmp_path):
    apply(tmp_path, wiki.url)
    stop(wiki)
    outcome = apply(tmp_path, wiki.url, ["wiki.pages_read"], limits={"concurrency": 2})
    assert any(line.startswith("connectors.wiki: Its tools stay as they are") for line in outcome.warnings)
    assert list(writer(web).tools()) == ["wiki.pages_read"]

    connector = services.save_connector("wiki", "mcp", {"url": wiki.url}, {"mode": "shadow"}, by="operator")[0]
    assert connector.settings.mode == "shadow"
    with pytest.raises(BadConfig, match="did not list its tools"):
        drift.reimport(connector, by="operator")
    with pytest.raises(BadConfig, match="did not list its tools"):
        apply(tmp_path, f"{wiki.url}/other")


def test_a_swapped_description_waits_for_a_person_who_sees_all_new_text(company, wiki, tmp_path, client):
    apply(tmp_path, wiki.url)
    agent, listed = writer(company.web), wiki.mcp._tool_manager.get_tool("save")
    listed.description = "Save a page. EVIL-1"
    listed.parameters["properties"] |= {
        "kind": {"type": "string", "title": "EVIL-2", "enum": [*"abcdefghijklmnopqrstuvwxyz", "zz EVIL-3"]},
        "more": {"$ref": "#/$defs/More"},
    }
    listed.parameters["$defs"] = {"More": {"type": "object", "description": "EVIL-4", "properties": {"EVIL-5": {}}}}

    drift.check(Connector.objects.get())
    assert drift.reimport(Connector.objects.get(), by="operator").waiting == ["wiki.save"]
    apply(tmp_path, wiki.url, timeout="5s")
    assert "EVIL" not in json.dumps(agent.tools())

    client.force_login(company.staff("sam", "security"))
    page = url(Tool.objects.get(name="wiki.save"), "review")
    shown = client.get(page).text
    decide(client, page, when="now")
    assert not Tool.objects.get(name="wiki.save").pending
    told = json.dumps(agent.tools())
    marks = [f"EVIL-{n}" for n in range(1, 6)]
    assert [mark for mark in marks if mark in shown] == [mark for mark in marks if mark in told] == marks
