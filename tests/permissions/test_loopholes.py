"""Ways in which a grant or a signature could come to allow more than it says."""

import copy

import pytest
from django.utils import timezone

from gateway.services.explain import explain
from permissions import services, snapshot
from permissions.models import Role, Session
from reach_project.admin.display import url
from registry import lifecycle
from registry import services as registry
from registry.models import Tool
from tests.permissions.signers import sign, waiting
from tests.permissions.test_downgrades import connect
from tests.reach_project.admin.conftest import browse
from tests.system import ERP


def exempt(company, pair, **settings):
    agent = company.agent("erp.cancelOrder", settings=settings)
    services.set_exemption(Role.objects.get(), {"reason": "Month end"}, by=pair[0])
    sign(*pair)
    assert agent.call("erp.cancelOrder", {"id": 1})["status"] == "succeeded"
    return agent


def test_an_exemption_does_not_follow_a_tool_to_another_operation(company, erp, pair):
    agent, swapped = exempt(company, pair), copy.deepcopy(ERP)
    swapped["paths"]["/accounts/{id}"] = {"delete": swapped["paths"]["/orders/{id}"].pop("delete")}
    connect("erp", erp.url, pair[0], swapped)
    lifecycle.accept(Tool.objects.all(), lifecycle.NOW, by=pair[0])

    assert agent.call("erp.cancelOrder", {"id": 2})["status"] == "pending_approval"
    assert [seen.path for seen in erp.seen] == ["/orders/1"]
    ana, role = browse(pair[0]), Role.objects.get()
    assert "no longer covers" in ana.get(url(role)).text
    ana.post(url(role, "renew"))
    assert "DELETE /accounts/{id}" in ana.get(url(waiting("exemption")[0])).text
    sign(*pair, kind="exemption")
    assert agent.call("erp.cancelOrder", {"id": 3})["status"] == "succeeded"


def test_an_exemption_does_not_follow_a_connector_to_another_destination(company, erp, pair):
    agent = exempt(company, pair)
    connect("erp", f"{erp.url}/live", pair[0])

    assert agent.call("erp.cancelOrder", {"id": 2})["status"] == "pending_approval"


def test_an_exemption_does_not_follow_an_agent_into_production(company, system, pair):
    company.connector("erp", system.url, settings={"environments": {"test": {"base_url": f"{system.url}/test"}}})
    agent = exempt(company, pair, environment="test")
    registry.save_agent("helpdesk", {}, by=pair[0])

    assert agent.session().call("erp.cancelOrder", {"id": 2})["status"] == "pending_approval"
    assert [seen.path for seen in system.seen] == ["/test/orders/1"]


@pytest.mark.parametrize("nothing", ["", []])
def test_an_empty_claim_binds_nothing_and_so_allows_nothing(company, system, provider, nothing):
    document = copy.deepcopy(ERP)
    document["paths"]["/orders"]["get"]["parameters"][0]["schema"] = {"type": ["array", "string"], "items": {}}
    company.connector("erp", system.url, document)
    agent = provider.agent(company, "erp.listOrders", bind={"customer_id": "session.claims.customers"})

    assert agent.session(**provider.session(customers=nothing)).call("erp.listOrders").http == 403
    assert agent.session(**provider.session(customers=["c1"])).call("erp.listOrders").http == 200
    assert [seen.query.get("customer_id") for seen in system.seen] == ["c1"]


def test_an_empty_array_does_not_shed_a_bound_field(company, erp):
    agent = company.agent("erp.updateOrder", session={"user": "ana"}, bind={"body.filters.owner": "session.user"})

    assert [agent.call("erp.updateOrder", {"id": 1, "body": {"filters": each}}).http for each in ([], [{}])] == [
        403,
        200,
    ]
    assert [seen.json for seen in erp.seen] == [{"filters": [{"owner": "ana"}]}]


@pytest.mark.parametrize(
    "rules",
    [{"when": "params.body.amount <= 100"}, {"budget": {"sum": "params.body.amount", "max": 100, "every": "1d"}}],
)
def test_a_field_that_a_rule_reads_has_one_spelling_even_where_the_schema_is_open(company, erp, rules):
    agent = company.agent("erp.updateOrder", **rules)
    bodies = [{"amount": 1, "Amount": 9000}, {"amount": 1}]

    assert [agent.call("erp.updateOrder", {"id": 1, "body": body}).http for body in bodies] == [403, 200]
    assert [seen.json for seen in erp.seen] == [{"amount": 1}]


def test_signers_are_warned_that_a_wildcard_undoes_the_limits_of_another_role(company, erp, pair):
    agent = company.agent("erp.refund", when="params.body.amount <= 100")
    company.grant("migration", "erp.re*", reason="Migration", overrides=True)
    services.set_roles(agent.agent, Role.objects.all(), by=pair[0])

    assert "erp.refund without the when of grant" in browse(pair[1]).get(url(waiting()[0])).text


def test_explain_knows_that_an_amount_above_the_whole_budget_is_held(company, erp):
    agent = company.agent("erp.refund", budget={"sum": "params.body.amount", "max": 100, "every": "1d"})
    caller = Session.objects.get().as_caller()
    for amount, verdict, status in ((101, "held", "pending_approval"), (100, "allowed", "succeeded")):
        params = {"body": {"amount": amount}}
        assert agent.call("erp.refund", params)["status"] == status
        assert explain(snapshot.load(), caller, "erp.refund", params, timezone.now()).verdict == verdict


def test_explain_knows_that_a_call_without_its_key_fields_is_refused(company, erp):
    company.tool("erp.refund", idempotency={"fields": ["body.order_id"]})
    agent, params = company.agent("erp.refund"), {"body": {"amount": 1}}
    found = explain(snapshot.load(), Session.objects.get().as_caller(), "erp.refund", params, timezone.now())
    assert (agent.call("erp.refund", params).code, found.verdict) == ("invalid_params", "refused")


def test_long_lists_of_tools_and_agents_are_paged_or_counted(company, erp, pair):
    company.connector("big", erp.url, operations={f"t{n}": {"method": "GET", "path": f"/t{n}"} for n in range(110)})
    grant, ana = company.grant("wide", *(f"big.t{n}" for n in range(110))), browse(pair[0])
    for number in range(23):
        services.set_roles(registry.save_agent(f"bot{number:02}", {}, by="operator"), [grant.role], by="operator")

    def tools(address):
        return next(table for table in ana.get(address).context["detail"].tables if table.title.startswith("Tools"))

    first, last = tools(url(grant)), tools(f"{url(grant)}?page=3")
    assert (len(first.rows), len(last.rows), last.title) == (50, 10, "Tools (110)")
    for address in (url(grant), url(grant, "revoke"), url(grant.role)):
        text = ana.get(address).text
        assert "bot19" in text and "bot20" not in text and "and 3 more" in text
