"""A folder as staff, an agent and an approver meet it."""

import pytest

from registry.models import Connector, Tool
from tests.harness import events, work
from tests.registry.adapters.conftest import add_in_admin, apply_yaml
from tests.registry.adapters.files.conftest import on


@pytest.fixture(autouse=True)
def roots(area, settings):
    settings.REACH_FILE_ROOTS = [str(area.folder)]


@on("local")
def test_a_new_file_is_written_at_once_and_replacing_or_deleting_it_waits(area, company, ben, client, tmp_path):
    root = area.config(below="/{tenant}")["root"]
    apply_yaml(tmp_path, f'connectors: {{reports: {{type: files, root: "{root}", allow: [read, write, delete]}}}}')
    agent = company.agent("reports.read", "reports.write", "reports.delete", session={"tenant": "north"})
    assert agent.call("reports.write", {"path": "q1.txt", "content": "draft"})["status"] == "succeeded"
    assert agent.call("reports.write", {"path": "q1.txt", "content": "again"}).code == "upstream_rejected"
    assert agent.call("reports.read", {"path": "../south/q1.txt"}).code == "invalid_params"
    assert agent.session(tenant="south").call("reports.read", {"path": "q1.txt"}).code == "upstream_rejected"
    assert agent.session().call("reports.read", {"path": "q1.txt"})["status"] == "refused"

    stranger = company.agent("reports.read", name="billing", session={"tenant": "north"})
    assert stranger.call("reports.write", {"path": "q1.txt", "content": "draft"}).code == "not_granted"

    client.force_login(ben)
    steps = [
        (
            "write",
            {"content": "audited", "overwrite": True},
            ["Replace q1.txt", "audited"],
            {"north/q1.txt": b"audited"},
        ),
        ("delete", {}, ["Delete q1.txt", "Now: 7 bytes"], {}),
    ]
    for tool, params, shown, after in steps:
        before, held = area.files(), agent.call(f"reports.{tool}", {"path": "q1.txt"} | params)
        work()
        assert held["status"] == "pending_approval" and area.files() == before
        page = client.get(held["approval"]["url"]).text
        assert all(words in page for words in shown)
        company.approve(held, ben)
        work()
        assert agent.poll(held)["status"] == "succeeded" and area.files() == after
    assert events("call.held")[0]["params"]["content"] == "[content: 7 characters]"
    assert not any(content in str(events()) for content in ("draft", "audited"))


@on("local")
def test_a_preview_is_recorded_before_it_reads_and_a_repeat_needs_none(area, company, ben, tmp_path):
    root = area.config()["root"]
    apply_yaml(tmp_path, f'connectors: {{reports: {{type: files, root: "{root}", allow: [write, delete]}}}}')
    agent = company.agent("reports.write", "reports.delete")
    agent.call("reports.write", {"path": "q1.txt", "content": "draft"})
    held = agent.call("reports.delete", {"path": "q1.txt"}, idempotency_key="k")
    company.approve(held, ben)
    work()

    again = agent.call("reports.delete", {"path": "q1.txt"}, idempotency_key="k")
    assert (again["id"], again["status"], area.files()) == (held["id"], "succeeded", {})
    assert [str(event["call_id"]) for event in events("call.previewed")] == [held["id"]]

    missing = agent.call("reports.delete", {"path": "q1.txt"})
    assert [event["type"] for event in events(call_id=missing["id"])] == ["call.previewed", "call.refused"]


@on("local", "s3", "sftp", "ftp")
def test_the_admins_form_makes_a_connector(area, company, client):
    config = area.config() | {"allow": "list\nread"}
    form = {f"{key}.secret": value["secret"] for key, value in config.items() if isinstance(value, dict)}
    form |= {key: value for key, value in config.items() if isinstance(value, str)}
    add_in_admin(company, client, "files", "reports", **form)
    assert sorted(Tool.objects.values_list("name", flat=True)) == ["reports.list", "reports.read"]
    assert Connector.objects.get().config.root == config["root"]
