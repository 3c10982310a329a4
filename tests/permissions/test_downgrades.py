import copy
import json

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from approvals import services as approvals
from gateway.services import kill_switches
from permissions import snapshot
from reach_project.admin.display import url
from reach_project.configuration import exporting
from registry import approval_requirements, importing, lifecycle, services
from registry.adapters.base import Document
from registry.adapters.rest.adapter import RestAdapter
from registry.models import Connector, Tool
from tests.permissions.signers import sign, waiting
from tests.reach_project.admin.conftest import browse, untouched
from tests.system import ERP


def live(name):
    return snapshot.load().catalogue.tools[name]


def configure(name, by, **settings):
    services.configure_tool(Tool.objects.get(name=name), settings, by=by)


def connect(name, base_url, by, document=ERP, settings=None, **config):
    files = Document("api.json", {"api.json": json.dumps(document).encode()})
    services.save_connector(name, "rest", {"base_url": base_url, **config}, settings or {}, document=files, by=by)


@pytest.mark.parametrize(
    ("before", "after", "read", "values"),
    [
        ({}, {"risk": "read"}, lambda tool: tool.writes, (True, False)),
        ({"tags": ["funds"]}, {}, lambda tool: tool.risk, ("high", "write")),
        ({"quorum": 3}, {"quorum": 2}, lambda tool: tool.settings.quorum, (3, 2)),
        ({"confirm": "user"}, {}, lambda tool: tool.settings.confirm, ("user", None)),
    ],
)
def test_raising_is_immediate_and_lowering_takes_two(erp, pair, before, after, read, values):
    configure("erp.updateOrder", pair[0], **before)
    assert read(live("erp.updateOrder")) == values[0] and not waiting()
    configure("erp.updateOrder", pair[0], **after)
    sign(pair[0])
    assert read(live("erp.updateOrder")) == values[0]
    sign(pair[1])
    assert read(live("erp.updateOrder")) == values[1]


def test_writes_stay_held_until_two_people_switch_that_off(company, erp, pair):
    company.connector("erp", erp.url, settings={"approve_writes": True})
    agent = company.agent("erp.refund")
    connect("erp", erp.url, pair[0])
    assert agent.call("erp.refund", {"body": {"amount": 1}})["status"] == "pending_approval"
    assert "approve_writes: true" in exporting.export()[0]
    sign(*pair, kind="lowering")
    assert agent.call("erp.refund", {"body": {"amount": 2}}).http == 200 and len(erp.seen) == 1


def test_an_operation_declared_again_keeps_its_classification(company, erp, pair):
    company.tool("erp.refund", tags=["funds"])
    company.tool("erp.updateOrder", quorum=2)
    again = {"pay": {"method": "POST", "path": "/refunds/"}, "seven": {"method": "PATCH", "path": "/orders/7"}}
    renamed = copy.deepcopy(ERP)
    renamed["paths"]["/refunds"]["post"]["operationId"] = "giveBack"
    connect("erp", erp.url, pair[0], renamed, operations=again)
    assert (live("erp.pay").risk, live("erp.giveBack").risk, live("erp.seven").settings.quorum) == ("high", "high", 2)
    connect("twin", f"{erp.url}/", pair[0])
    connect("elsewhere", f"{erp.url}/v2", pair[0])
    for name in ("twin.refund", "elsewhere.refund"):
        configure(name, pair[0], risk="write")
    assert (live("twin.refund").risk, live("elsewhere.refund").risk) == ("high", "write")
    for connector in Connector.objects.all():
        kill_switches.delete_connector(connector, by=pair[0])
    connect("erp", erp.url, pair[0])
    configure("erp.refund", pair[0], risk="write")
    assert live("erp.refund").risk == "high"


def test_a_lowered_name_does_not_carry_over_to_another_operation(company, erp, pair):
    company.tool("erp.refund", risk="read")
    swapped = copy.deepcopy(ERP)
    swapped["paths"]["/refunds"] = {"delete": swapped["paths"]["/refunds"]["post"]}
    connect("erp", erp.url, pair[0], swapped)
    lifecycle.accept(Tool.objects.all(), lifecycle.NOW, by=pair[0])
    assert live("erp.refund").risk == "high"


def test_code_that_only_changes_a_version_cannot_lower(erp):
    tool = Tool.objects.get(name="erp.cancelOrder")
    importing.fill(tool, importing.spec_of(Tool.objects.get(name="erp.getOrder").version.spec))
    approval_requirements.hold([tool], by="system")
    tool.save()
    Tool.objects.filter(pk=tool.pk).update(risk="read")
    assert live(tool.name).risk == "high" and len(waiting("lowering")) == 1


def test_a_signature_does_not_carry_over_and_a_rejection_keeps_the_requirements(erp, pair):
    configure("erp.cancelOrder", pair[0], risk="write")
    sign(pair[0])
    configure("erp.cancelOrder", pair[0], risk="read")
    approval, page = sign(pair[1]), browse(pair[0])
    assert "may then be sent twice" in page.get(url(approval)).text
    approvals.reject(approval.pk, by=pair[0])
    tool = Tool.objects.get(name="erp.cancelOrder")
    assert tool.risk == "high" and "risk: read" not in exporting.export()[0]
    assert "only when two people" in page.get(url(tool)).text
    assert "keeps its earlier approvals" in page.get(url(tool.connector)).text
    page.post(url(tool, "renew"))
    assert len(waiting()) == 1
    configure("erp.cancelOrder", pair[0])
    assert not waiting()


def test_the_first_classification_of_an_ungranted_tool_needs_one_person(company, erp, pair, monkeypatch):
    monkeypatch.setattr(RestAdapter, "unclassified", True, raising=False)
    many = {name: {"method": "DELETE", "path": f"/{name}"} for name in ("free", "granted")}
    connect("new", f"{erp.url}/new", pair[0], operations=many)
    company.grant("helpdesk", "new.granted")
    for name in ("new.free", "new.granted"):
        configure(name, pair[0], risk="write")
    assert (live("new.free").risk, live("new.granted").risk) == ("write", "high")
    configure("new.free", pair[0], risk="read")
    assert live("new.free").risk == "write"


def test_a_bulk_classification_is_one_approval_and_a_fixed_number_of_queries(company, erp, pair):
    company.connector("big", erp.url, operations={f"t{n}": {"method": "POST", "path": f"/t{n}"} for n in range(150)})
    ids = list(Tool.objects.filter(risk="write").values_list("pk", flat=True))
    page, selected = browse(pair[0]), url(Tool, risk="write")
    asked = page.post(selected, {"action": "classify", "_selected_action": ids, "select_across": 1, "index": 0})
    form = untouched(asked.context["form"]) | {"risk": "read"}
    with CaptureQueriesContext(connection) as queries:
        page.post(selected, form)
        assert Tool.objects.filter(risk="write").count() == len(ids)
        sign(*pair)
    assert not Tool.objects.filter(risk="write") and len(queries) < 130


def test_requirements_keep_the_stored_form_that_waiting_approvals_hold(company):
    company.connector("erp", "https://erp.internal/api")
    company.tool("erp.getOrder", quorum=2)
    needs = {"risk": "read", "quorum": 2, "confirm": False, "approve_writes": False}
    assert Tool.objects.get(name="erp.getOrder").floor == {
        "needs": needs,
        "wanted": needs,
        "basis": {"addresses": [["erp.internal", "GET erp.internal/api/orders/{}"]], "imported": "read"},
        "classified": True,
    }
