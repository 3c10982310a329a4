"""Labels that adapters bring and import suggests, the connector form's questions, and the exposure page."""

import pytest

from permissions.models import Grant
from registry import adapters, danger
from registry.models import Connector, Tool
from tests.reach_project.admin.conftest import cells, submit
from tests.system import ERP, NOTE, _operation

EXPOSURE = "/admin/permissions/access/exposure/"
HELP_DESK = ERP | {
    "paths": {
        "/tickets": {"get": _operation("listTickets")},
        "/replies": {"post": _operation("sendReply", body=NOTE)},
        "/shares": {"post": _operation("shareFolder", body=NOTE)},
    }
}


def taking(name, required=True, **schema):
    return {"properties": {name: {"type": "string", **schema}}, "required": [name] if required else []}


@pytest.mark.parametrize(
    ("connector_type", "schema", "writes", "labels"),
    [
        ("email", {}, True, "outbound public"),
        ("chat", {}, True, "outbound public"),
        ("sms", {}, True, "outbound public"),
        ("a2a", {}, True, "outbound untrusted"),
        ("mcp", taking("query"), False, "untrusted"),
        ("mcp", taking("url"), True, "outbound untrusted"),
        ("rest", taking("id"), False, ""),
        ("rest", taking("curl"), False, ""),
        ("rest", taking("url", enum=["https://erp.internal"]), False, ""),
        ("rest", taking("pageUrl"), False, "outbound untrusted"),
        ("rest", taking("target", required=False, format="uri"), False, "outbound"),
        ("graphql", {"properties": {"input": taking("image_url")}}, True, "outbound"),
        ("sql", taking("url"), True, ""),
    ],
)
def test_an_adapter_brings_the_labels_that_it_knows_of(connector_type, schema, writes, labels):
    assert sorted(adapters.load(connector_type).own_labels({}, schema, writes=writes)) == labels.split()


@pytest.mark.parametrize(
    ("name", "path", "writes", "labels"),
    [
        ("issueGetIssue", "/repos/{owner}/{repo}/issues/{index}", False, ["untrusted"]),
        ("issueCreateComment", "/repos/{owner}/{repo}/issues/{index}/comments", True, ["outbound"]),
        ("repoAddCollaborator", "/repos/{owner}/{repo}/collaborators/{collaborator}", True, ["publishes"]),
        ("issueDeleteComment", "/repos/{owner}/{repo}/issues/comments/{id}", True, []),
        ("ListMessages", "/ListMessages", True, ["untrusted"]),
        ("getOrder", "/orders/{id}", False, []),
    ],
)
def test_a_name_suggests_labels(name, path, writes, labels):
    assert danger.likely_labels(name, path, writes=writes) == labels


def guards(ana):
    sending = ana.get(EXPOSURE, {"agent": "helpdesk"}).context["detail"].tables[0]
    return {tool: guard for tool, _labels, _grants, guard in cells(sending)}


def states(ana):
    return {row[0]: row[1] for row in cells(ana.get(EXPOSURE).context["detail"].tables[0])}


def test_the_page_follows_a_path_from_suggested_to_watched_to_guarded(company, erp, ana):
    company.connector("desk", erp.url, HELP_DESK)
    company.agent("desk.listTickets", "desk.sendReply", "desk.shareFolder", "erp.getOrder")
    company.agent("erp.getOrder", "desk.sendReply", name="billing")

    assert states(ana) == {"helpdesk": "not guarded", "billing": "none known"}
    assert "untrusted: only suggested" in ana.get(EXPOSURE, {"agent": "helpdesk"}).text

    company.connector("desk", erp.url, HELP_DESK, {"labels": [], "watch_labels": ["untrusted", "outbound"]})
    assert "Nothing holds it" in guards(ana)["desk.sendReply"]

    company.connector("desk", erp.url, HELP_DESK, {"labels": ["untrusted", "outbound"]})
    assert guards(ana)["desk.sendReply"] == "The labels hold it for the approvers."
    assert "only after a private read" in guards(ana)["desk.shareFolder"]

    company.tool("desk.shareFolder", labels=["publishes"], risk="high")
    assert guards(ana)["desk.shareFolder"] == "A person approves every call."
    assert states(ana)["helpdesk"] == "guarded"


def test_saving_the_grant_that_opens_a_path_says_so(company, erp, ana):
    company.connector("desk", erp.url, HELP_DESK, {"labels": ["untrusted", "outbound"]})
    company.agent("desk.listTickets")

    def grant(tool):
        return ana.get(submit(ana, "/admin/permissions/grant/add/", tools=tool, role="helpdesk").url).text

    assert "send that outward" not in grant("erp.getOrder")
    assert "helpdesk can read outside text and private data" in grant("desk.sendReply")
    assert "send that outward" not in grant("erp.listOrders")
    assert Grant.objects.count() == 4


def test_the_connector_form_asks_two_questions(company, erp, ana):
    page = f"/admin/registry/connector/{Connector.objects.get().pk}/edit/"

    def labels_after(**answers):
        submit(ana, page, **answers)
        return Connector.objects.get().stored_settings.get("labels")

    assert "Can outsiders write what this system returns?" in ana.get(page).text
    assert labels_after() is None
    assert labels_after(untrusted="yes") == ["untrusted"]
    assert labels_after(outbound="yes") == ["outbound", "untrusted"]
    assert labels_after(untrusted="no", outbound="no") == []
    assert labels_after() == []


def test_a_tools_page_suggests_labels_until_staff_have_answered(company, erp, ana):
    company.connector("desk", erp.url, HELP_DESK)
    page = f"/admin/registry/tool/{Tool.objects.get(name='desk.listTickets').pk}/change/"

    assert dict(ana.get(page).context["detail"].properties)["Suggested labels"] == "untrusted"
    company.tool("desk.listTickets", labels=[])
    assert dict(ana.get(page).context["detail"].properties)["Suggested labels"] == ""
