from permissions import services
from permissions.models import Grant
from tests.harness import events, work

REFUND = {"body": {"amount": 10}}


def test_a_hidden_tool_cannot_be_listed_described_or_called(company, erp):
    agent = company.agent("erp.getOrder")

    hidden, absent = agent.call("erp.refund", {"nonsense": 1}), agent.call("erp.nothing", {"nonsense": 1})

    assert list(agent.tools()) == ["erp.getOrder"]
    assert agent.get("/v1/tools/erp.refund").http == hidden.http == 403
    assert hidden["error"] == absent["error"]
    assert erp.seen == []
    assert [event["tool"] for event in events("call.refused")] == ["erp.refund", "erp.nothing"]


def test_a_tool_granted_to_someone_else_looks_like_no_tool(company, erp):
    company.agent("erp.refund", name="other")
    agent = company.agent()

    assert agent.call("erp.refund", schema_version=9)["error"] == agent.call("erp.nothing", schema_version=9)["error"]


def test_a_scope_only_narrows(company, erp):
    agent = company.agent("erp.getOrder", "erp.refund", session={"scope": "erp.get* erp.cancelOrder"})

    assert list(agent.tools()) == ["erp.getOrder"]
    assert agent.call("erp.refund", REFUND).code == agent.call("erp.cancelOrder", {"id": 1}).code == "not_granted"


def test_polling_replaying_and_listing_calls_need_the_grant_too(company, erp):
    erp.reply = lambda seen: {"balance": 12345}
    agent = company.agent("erp.refund")
    call = agent.call("erp.refund", REFUND, idempotency_key="k")
    assert agent.poll(call)["result"] == {"balance": 12345}

    services.revoke(Grant.objects.all(), by="operator")

    assert agent.poll(call).code == agent.call("erp.refund", REFUND, idempotency_key="k").code == "not_granted"
    assert agent.get("/v1/calls")["results"] == []


def test_a_stored_answer_is_shaped_under_the_current_grants(company, erp):
    erp.reply = lambda seen: {"name": "Ana", "phone": "555"}
    agent = company.agent("erp.getOrder", overrides=True)
    call = agent.call("erp.getOrder", {"id": 1}, mode="async")
    work()

    company.grant("helpdesk", "erp.getOrder", hide=["phone"])

    assert agent.poll(call)["result"] == agent.get("/v1/calls")["results"][0]["result"] == {"name": "Ana"}


def test_a_grant_that_cannot_be_evaluated_allows_nothing(company, erp):
    agent = company.agent("erp.refund", approve_when="params.body.order_id > 100")
    assert agent.call("erp.refund", REFUND).code == "not_granted"

    Grant.objects.update(stored_rules={"when": "this is not CEL"})
    assert agent.call("erp.refund", REFUND).code == "not_granted"
    assert (agent.tools(), erp.seen) == ({}, [])


def test_the_list_of_tools_is_paged(company, erp):
    agent = company.agent("erp.getOrder", "erp.refund", "erp.listOrders")

    first = agent.get("/v1/tools", limit=2)
    second = agent.web.http.get(first["next"], headers=agent.headers).json()

    assert [tool["name"] for tool in first["results"] + second["results"]] == [
        "erp.getOrder",
        "erp.listOrders",
        "erp.refund",
    ]
    assert second["next"] is None
