"""A rule is refused when it is saved, or holds however the agent spells its call."""

import copy

import pytest

from permissions import checking, services
from permissions.models import Grant, MatchedPath
from reach_project.admin.display import url
from registry.adapters.base import BadConfig
from registry.models import Tool
from tests.harness import work
from tests.reach_project.admin.conftest import browse
from tests.system import ERP

TEXT, NUMBER = {"type": "string"}, {"type": "number"}
SEVEN = {"user": "7"}
CUSTOMER = {"type": "object", "properties": {"name": TEXT, "phone": TEXT}}
PAYMENT = {
    "type": "object",
    "additionalProperties": True,
    "properties": {"customer_id": TEXT, "amount": NUMBER, "order": {"properties": {"id": {"type": "integer"}}}},
}
PARAMETERS = [
    {"name": "id", "in": "path", "required": True, "schema": TEXT},
    {"name": "customer_id", "in": "query", "schema": TEXT},
    {"name": "amount", "in": "query", "schema": NUMBER},
    {"name": "force", "in": "query", "schema": {"type": "boolean"}},
    {"name": "more", "in": "query", "schema": {"type": "object"}},
    {"name": "X-Customer-Id", "in": "header", "schema": TEXT},
]
PAY = {
    "operationId": "pay",
    "parameters": PARAMETERS,
    "requestBody": {"content": {"application/json": {"schema": PAYMENT}}},
    "responses": {"200": {"content": {"application/json": {"schema": {"properties": {"customer": CUSTOMER}}}}}},
}
BANK = ERP | {"paths": ERP["paths"] | {"/accounts/{id}/notes": {"post": PAY}}}


@pytest.fixture
def bank(company, system):
    company.connector("bank", system.url, BANK)
    system.reply = lambda seen: {"customer": {"name": "Kim", "phone": "555"}}
    return system


@pytest.fixture
def sam(company):
    return browse(company.staff("sam", "security"))


def pay(agent, body=None, **params):
    return agent.call("bank.pay", {"id": "a", "body": body or {}, **params})


def test_a_bound_name_cannot_arrive_elsewhere_with_another_value(company, bank):
    in_query = company.agent("bank.pay", session=SEVEN, bind={"customer_id": "session.user"})
    in_body = company.agent("bank.pay", name="b", session=SEVEN, bind={"body.customer_id": "session.user"})
    refused = [
        *(pay(in_query, {name: "8"}) for name in ("customer_id", "customerId", "customer_id[]", " customer.id")),
        pay(in_query, {"customer_id[ne]": "7"}),
        pay(in_query, {"customerId": None}),
        pay(in_query, **{"X-Customer-Id": "8"}),
        pay(in_query, more={"customerId": "8"}),
        pay(in_body, customer_id="8"),
        pay(in_body, {"customer-id": "8"}),
    ]
    assert {each.code for each in refused} == {"not_granted"} and bank.seen == []

    assert pay(in_query, {"customer_id": 7, "recipient": {"customer_id": "8"}}).http == 200
    assert pay(in_body, customer_id="7").http == 200
    assert [(seen.query["customer_id"], seen.json["customer_id"]) for seen in bank.seen] == [("7", "7")] * 2


def test_a_name_that_a_condition_or_a_budget_reads_cannot_arrive_elsewhere(company, bank):
    limits = [
        {"when": "params.body.amount <= 100"},
        {"approve_when": "params.body.amount > 100"},
        {"budget": {"sum": "params.body.amount", "max": 100, "every": "1d"}},
    ]
    for number, rules in enumerate(limits):
        agent = company.agent("bank.pay", name=f"a{number}", **rules)
        refused = [
            pay(agent, {"amount": 1}, amount=9999),
            pay(agent, {"amount": 1}, more={"A-mount": 9999}),
            pay(agent, {"amount": 1, "amount[]": 9999}),
            pay(agent, {"amount": 1, "amount[0]": 9999}),
        ]
        assert {each["status"] for each in refused} == {"refused"}
        assert pay(agent, {"amount": 5, "lines": [{"amount": 2}, {"amount": 3}]}, amount=5).http == 200
    assert [(seen.query, seen.json["amount"]) for seen in bank.seen] == [({"amount": "5"}, 5)] * 3


def test_a_field_that_a_condition_forbids_cannot_arrive_elsewhere(company, bank):
    for number, when in enumerate(["!has(params.body.force)", "!('force' in params.body)"]):
        agent = company.agent("bank.pay", name=f"a{number}", when=when)
        assert [pay(agent, force=True).http, pay(agent, {"Force": True}).http, pay(agent).http] == [403, 403, 200]
    assert [(seen.query, seen.json) for seen in bank.seen] == [({}, {})] * 2


def test_other_fields_of_the_same_name_may_differ(company, bank):
    nested = company.agent("bank.pay", when="params.body.order.id == 1 && params.id != 'b'")
    both = company.agent("bank.pay", name="b", when="params.amount < 9 && params.body.amount < 9")

    assert pay(nested, {"order": {"id": 1.0}}).http == pay(both, {"amount": 1}, amount=2).http == 200
    assert [seen.body for seen in bank.seen] == [b'{"order":{"id":1}}', b'{"amount":1}']


def connect(company, system, parameters, media="application/json", body=PAYMENT):
    """A bank whose `pay` takes these parameters too, and this body."""
    operation = PAY | {"parameters": PARAMETERS + parameters, "requestBody": {"content": {media: {"schema": body}}}}
    company.connector("bank", system.url, BANK | {"paths": {"/accounts/{id}/notes": {"post": operation}}})


@pytest.mark.parametrize("media", ["application/xml", "text/plain", "application/json"])
def test_a_bound_name_cannot_arrive_inside_a_body_of_text(company, system, media):
    connect(company, system, [], media, TEXT)
    agent = company.agent("bank.pay", session=SEVEN, bind={"customer_id": "session.user"})
    refused = [
        "<r><customer_id>8</customer_id></r>",
        "<r><customer_id>7</customer_id><n:CustomerId>-7</n:CustomerId></r>",
        "<r><customer_id>7<!-- -->8</customer_id></r>",
        "<r><customer-id/></r>",
        '<r customer_id = "8"/>',
        '<field name="customer&#95;id">8</field>',
        '{"customer\\u005fid": "8"}',
        '{"customer_id": "7,8"}',
        "a=1&customer%5Fid=8",
        "customer_id,amount\n8,1",
    ]
    allowed = [
        "<r><customer_id>7</customer_id></r>",
        '<r customerId="7"/>',
        '{"customer_id": 7}',
        "No customer_id here",
    ]

    assert [body for body in refused if pay(agent, body).code != "not_granted"] == []
    assert [pay(agent, body).http for body in allowed] == [200] * 4
    assert [seen.json if "json" in media else seen.body.decode() for seen in system.seen] == allowed


def test_a_bound_name_cannot_arrive_as_a_filter(company, system):
    flat = {"name": "filter[customer_id]", "in": "query", "schema": TEXT}
    deep = {"name": "where", "in": "query", "style": "deepObject", "explode": True, "schema": {"type": "object"}}
    connect(company, system, [flat, deep, {"name": "q", "in": "query", "schema": TEXT}])
    agent = company.agent("bank.pay", session=SEVEN, bind={"customer_id": "session.user"})
    in_filter = company.agent("bank.pay", name="b", session=SEVEN, bind={"filter_customer_id": "session.user"})
    refused = [
        pay(agent, filter_customer_id="8"),
        pay(agent, where={"customerId": "8"}),
        pay(agent, {"filter[customer_id][ne]": "7"}),
        pay(agent, {"filter": {"where": {"customer_id": "8"}}}),
        pay(agent, q="customer_id:8"),
        pay(in_filter, customer_id="8"),
    ]
    assert [each.code for each in refused] == ["not_granted"] * 6

    assert pay(agent, filter_customer_id="7", where={"state": "open"}, q="customer_id").http == 200
    assert [seen.query for seen in system.seen] == [
        {"customer_id": "7", "filter[customer_id]": "7", "where[state]": "open", "q": "customer_id"}
    ]


def test_a_default_is_not_sent_as_a_second_value(company, system):
    defaults = {"currency": "USD", "mode": "fast"}
    connect(company, system, [{"name": k, "in": "query", "schema": TEXT | {"default": v}} for k, v in defaults.items()])
    agent = company.agent("bank.pay", when="params.body.currency == 'EUR'")
    company.grant("helpdesk", "bank.pay", when="params.id == 'a'")  # It must agree on the final parameters.
    reads_default = company.agent("bank.pay", name="b", when="params.currency == 'USD'")

    assert pay(agent, {"currency": "EUR"}, id="b", currency="USD").http == 403
    assert pay(reads_default, {"currency": "EUR"}).http == 403
    assert pay(agent, {"currency": "EUR"}).http == 200
    agent.call("bank.pay", {"id": "b", "body": {"currency": "EUR"}}, mode="async")
    work()
    assert [(seen.query, seen.json) for seen in system.seen] == [({"mode": "fast"}, {"currency": "EUR"})] * 2


def test_a_mapping_gives_no_second_way_in(company, system):
    company.connector("bank", system.url, BANK, mapping={"pay": {"params": {"body.amount": "total"}}})
    agent = company.agent("bank.pay", when="params.body.total <= 100")

    assert [pay(agent, {"total": 1}, amount=9999).http, pay(agent, {"total": 1}).http] == [403, 200]
    assert [(seen.query, seen.json) for seen in system.seen] == [({}, {"amount": 1})]


def test_a_budget_counts_the_size_of_a_negative_amount(company, bank):
    agent = company.agent("bank.pay", budget={"sum": "params.body.amount", "max": 100, "every": "1d"})
    answers = [pay(agent, {"amount": amount})["status"] for amount in (-1_000_000, -60, 60)]

    assert answers == ["pending_approval", "succeeded", "pending_approval"]
    assert [seen.json for seen in bank.seen] == [{"amount": -60}]


def test_a_rule_that_would_enforce_nothing_is_not_saved(company, bank, sam):
    with pytest.raises(BadConfig, match=r"roles\.r\.grants\.hide: bank.pay .* 'phnoe'\. Did you mean 'phone'\?"):
        company.grant("r", "bank.pay", hide=["phnoe"])
    with pytest.raises(BadConfig, match=r"grants\.bind: .*Did you mean 'body.customer_id'"):
        company.grant("r", "bank.pa*", bind={"body.custmer_id": "session.user"}, reason="Migration")
    with pytest.raises(BadConfig, match=r"connectors\.bank\.tools\.pay\.tags: .*Did you mean 'funds'"):
        company.tool("bank.pay", tags=["fund"])
    page = sam.post(url(Grant, "add"), {"role": "r", "tools": "bank.getOrder", "set-hide": "phone, email"})

    assert "Give each path an entry of its own" in page.text
    assert not Grant.objects.exists() and Tool.objects.get(name="bank.pay").settings.tags == []


@pytest.mark.parametrize("slip", [{"x-reach-risk": "High"}, {"x-reach-rsik": "high"}])
def test_a_document_with_a_misspelt_risk_is_not_imported(company, system, slip):
    document = copy.deepcopy(ERP)
    document["paths"]["/refunds"]["post"] |= slip
    with pytest.raises(BadConfig, match=r"POST /refunds\.x-reach-.*Did you mean '(high|x-reach-risk)'"):
        company.connector("erp", system.url, document)
    assert not Tool.objects.exists()


def test_a_stored_rule_that_is_refused_allows_nothing_and_still_opens(company, bank, sam):
    agent = company.agent("bank.pay", session=SEVEN)
    grant = Grant.objects.get()
    stored = [
        ({"hide": ["phnoe"]}, "hide", "Did you mean 'phone'"),
        ({"when": "params.body.amount != session.user"}, "when", "params.body.amount"),
        ({"approve_when": "params.body.amount >", "expires": "2999-01-01T00:00:00Z"}, "approve_when", ""),
    ]
    for rules, key, cause in stored:
        Grant.objects.update(stored_rules=rules)
        (refused,) = checking.refused()
        assert (refused.row, refused.place) == (grant, f"roles.helpdesk.grants.{grant}.{key}")
        assert cause in refused.cause
        assert pay(agent, {"amount": 1}).code == "not_granted" and agent.tools() == {}
        assert "This rule allows nothing" in sam.get(url(grant)).text
        assert [sam.get(page).status_code for page in (url(Grant), url(grant, "edit"), url(grant.role))] == [200] * 3

    Grant.objects.update(stored_rules={})
    Tool.objects.filter(name="bank.pay").update(stored_settings={"tags": ["fund"], "facts": ["custmer"]})
    assert [(each.place.rpartition(".")[2], each.blocks) for each in checking.refused()] == [
        ("tools", True),
        ("tags", True),
        ("facts", False),
    ]
    assert pay(agent).code == "not_granted" and bank.seen == []


@pytest.mark.parametrize("when", ["params.body.amuont > 0", "params.body.amount >"])
def test_a_grant_that_is_refused_still_hides(company, bank, when):
    agent = company.agent("bank.pay", hide=["phone"])
    company.grant("helpdesk", "bank.pay", overrides=True)
    Grant.objects.filter(stored_rules__has_key="hide").update(stored_rules={"hide": ["phone"], "when": when})

    assert pay(agent)["result"] == {"customer": {"name": "Kim"}}


def test_a_grant_outlives_the_review_that_takes_away_the_tool_with_its_hidden_field(company, system):
    document = copy.deepcopy(BANK)
    described = {"content": {"application/json": {"schema": {"properties": {"total": NUMBER}}}}}
    document["paths"]["/orders"]["get"]["responses"]["200"] = described
    company.connector("bank", system.url, document)
    agent = company.agent("bank.pay", "bank.listOrders", hide=["phone"])
    services.narrow(Grant.objects.get(), ["bank.listOrders"], by="operator")

    assert agent.call("bank.listOrders").http == 200 and checking.refused() == []


def test_a_grants_page_shows_whether_a_path_that_no_schema_describes_has_matched(company, erp, sam):
    require = {"tool": "erp.getOrder", "params": {"id": "params.id"}, "when": "!has(result.locked)"}
    agent = company.agent("erp.updateOrder", hide=["phone", "mobile"], when="!has(params.body.force)", require=require)
    erp.reply = lambda seen: {"customer": {"phone": "555"}} | ({"locked": True} if seen.path == "/orders/2" else {})

    def never_matched():
        tables = sam.get(url(Grant.objects.get())).context["detail"].tables
        (rows,) = [table.rows for table in tables if table.title == "Paths that no schema describes"]
        return " ".join(path for _key, path, state in rows if "never" in state)

    assert all(path in never_matched() for path in ("phone", "mobile", "body.force", "locked"))
    assert agent.call("erp.updateOrder", {"id": 1, "body": {"force": True}}).http == 403
    assert agent.call("erp.updateOrder", {"id": 2, "body": {}}).http == 403
    agent.call("erp.updateOrder", {"id": 1, "body": {}}, mode="async")
    work()
    assert "mobile" in never_matched()
    assert not any(path in never_matched() for path in ("phone", "body.force", "locked"))

    agent.call("erp.updateOrder", {"id": 3, "body": {}})
    MatchedPath.objects.all().delete()
    assert agent.call("erp.updateOrder", {"id": 4, "body": {}})["result"] == {"customer": {}}
    assert not MatchedPath.objects.exists()  # Only the first match costs a commit.
