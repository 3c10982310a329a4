"""A value of another type never gets past a condition, and a condition of the wrong type is never saved."""

import copy
import sqlite3
from contextlib import closing
from decimal import Decimal

import pytest
from django.core.management import CommandError

from permissions.models import Grant
from registry import services
from registry.adapters.base import BadConfig
from tests.harness import events
from tests.reach_project.commands import apply
from tests.system import ERP


def document():
    """The ERP, with a refund that has lines and fields of open type, and an order that has a schema."""
    api = copy.deepcopy(ERP)
    line = {"type": "object", "properties": {"qty": {"type": "integer"}}}
    refund = api["paths"]["/refunds"]["post"]["requestBody"]["content"]["application/json"]["schema"]
    refund["properties"] |= {
        "account": {"type": ["string", "integer"]},
        "reference": {},
        "lines": {"type": "array", "items": line},
    }
    order = {"type": "object", "properties": {"customer_id": {"type": "integer"}, "state": {"type": "string"}}}
    api["paths"]["/orders/{id}"]["get"]["responses"]["200"]["content"] = {"application/json": {"schema": order}}
    return api


@pytest.fixture
def erp(company, system):
    company.connector("erp", system.url, document())
    return system


def lookup(when):
    return {"tool": "erp.getOrder", "params": {"id": "params.body.order_id"}, "when": when}


def refund(agent, **body):
    return agent.call("erp.refund", {"body": {"amount": 1, **body}}).http


def test_a_condition_of_the_wrong_type_is_refused_with_its_fix(company, erp):
    cases = [
        ("erp.getFile", {"when": "params.name != 1"}, "`params.name` is a string and `1` is an integer"),
        ("erp.getOrder", {"when": "params.id != session.user"}, "Write `string(params.id)`"),
        ("erp.refund", {"approve_when": 'params.body.order_id == "4711"'}, "Write 4711 without quotes"),
        ("erp.listOrders", {"when": "params.state != 'Paid'"}, "Did you mean 'paid'?"),
        ("erp.refund", {"when": "params.body.lines.all(l, l.qty != '0')"}, "`l.qty` is an integer"),
        ("erp.refund", {"when": "params.body.lines.all(l, !has(l.qyt))"}, "qty"),
        ("erp.refund", {"when": "!('ntoe' in params.body)"}, "note"),
        ("erp.refund", {"require": lookup("result.customer_id != session.user")}, "`result.customer_id` is an integer"),
        ("erp.refund", {"approve_when": "params.body.amount"}, "not a boolean"),
        ("erp.refund", {"when": ""}, "empty"),
        ("erp.refund", {"approve_when": " "}, "empty"),
    ]
    for tool, rules, cause in cases:
        with pytest.raises(BadConfig) as refused:
            company.grant("support", tool, **rules)
        assert cause in str(refused.value)
        assert next(iter(rules)) in str(refused.value)
    assert not Grant.objects.exists()


def test_a_stored_condition_of_the_wrong_type_allows_nothing(company, erp):
    agent = company.agent("erp.getOrder", session={"user": "7"})
    Grant.objects.update(stored_rules={"when": "params.id != session.user || params.id == 8"})
    company.grant("another", "erp.getFile")  # Any change makes the gateway read its grants again.

    assert ([agent.call("erp.getOrder", {"id": n}).http for n in (7, 8)], erp.seen) == ([403, 403], [])


def test_where_the_schema_leaves_a_type_open_another_type_is_refused(company, erp):
    when = "params.body.reference != 1 && !(params.body.reference in [2, 3])"
    agent = company.agent("erp.refund", when=when, approve_when='params.body.account == "4711"')

    assert {refund(agent, account="1", reference=each) for each in (1, "1", "2", [1], True, None, {"eq": 1})} == {403}
    assert [refund(agent, account=each, reference=4) for each in (4711, "4711", "4712")] == [403, 202, 200]
    assert [seen.json["account"] for seen in erp.seen] == ["4712"]
    assert "cannot be evaluated" in events("call.refused")[-1]["why"]


def test_a_claim_or_a_lookups_result_of_another_type_allows_nothing(company, erp, provider):
    rules = {"when": "!(params.body.order_id in session.claims.barred)", "require": lookup("result.state != 'closed'")}
    agent = provider.agent(company, "erp.refund", **rules)
    states = {"/orders/1": "open", "/orders/2": ["closed"], "/orders/3": None}
    erp.reply = lambda seen: {"state": states.get(seen.path, "open")}
    as_text, as_numbers = (agent.session(**provider.session(barred=barred)) for barred in (["7"], [7]))

    assert [refund(as_text, order_id=7), refund(as_numbers, order_id=7)] == [403, 403]
    assert [refund(as_numbers, order_id=n) for n in (1, 2, 3)] == [200, 403, 403]
    assert [seen.json["order_id"] for seen in erp.seen if seen.method == "POST"] == [1]


def test_size_counts_characters(company, erp):
    agent = company.agent("erp.refund", when="size(params.body.note) >= 3", approve_when="params.body.note.size() > 3")

    assert [refund(agent, note=note) for note in ("退", "退款单", "退款单据")] == [403, 200, 202]
    assert [seen.json["note"] for seen in erp.seen] == ["退款单"]


def test_arithmetic_does_not_depend_on_whether_an_amount_is_whole(company, erp):
    agent = company.agent("erp.refund", when="params.body.amount + 5 <= 100 && params.body.amount * 0.5 / 2.0 > 2.2")

    assert [refund(agent, amount=each) for each in (9, 94.5, 95, 95.5, 96, 8)] == [200] * 3 + [403] * 3
    assert [seen.json["amount"] for seen in erp.seen] == [9, Decimal("94.5"), 95]


def test_a_comment_cannot_swallow_the_lines_that_yaml_folds_into_it(company, erp, tmp_path):
    text = """
roles:
  helpdesk:
    grants:
      - tools: [erp.getOrder]
        when: %s
          params.id > 0  // a real order
          && params.id < 100
"""
    with pytest.raises(CommandError, match=r"grants\.0\.when: .*`// a real order && params.id < 100`"):
        apply(tmp_path, text % ">")
    assert not Grant.objects.exists()

    agent = company.agent("erp.getOrder", when="params.id > 0 // a real order\n&& params.id < 100")
    assert [agent.call("erp.getOrder", {"id": n}).http for n in (5000, 5)] == [403, 200]
    Grant.objects.update(stored_rules={"when": "params.id > 0 // a real order && params.id < 100"})
    company.grant("another", "erp.getFile")
    assert agent.call("erp.getOrder", {"id": 5000}).http == 403
    assert [seen.path for seen in erp.seen] == ["/orders/5"]


def test_a_bare_name_in_a_lookup_is_a_constant_only_if_it_says_so(company, erp):
    def require(customer):
        params = {"customer_id": customer, "state": "paid"}
        return {"tool": "erp.listOrders", "params": params, "when": "size(result) == 0"}

    with pytest.raises(BadConfig, match=r"require\.params: 'order_id' .*Did you mean 'params.body.order_id'"):
        company.grant("support", "erp.refund", require=require("order_id"))
    erp.reply = lambda seen: []
    for name, customer in (("a", {"constant": "order_id"}), ("b", "walk-in")):
        assert refund(company.agent("erp.refund", name=name, require=require(customer))) == 200
    assert [seen.query["customer_id"] for seen in erp.seen if seen.method == "GET"] == ["order_id", "walk-in"]


def test_an_sql_decimal_is_a_number_to_a_condition(company, tmp_path, settings):
    settings.REACH_FILE_ROOTS = [str(tmp_path)]
    with closing(sqlite3.connect(tmp_path / "a.db", isolation_level=None)) as database:
        database.executescript("CREATE TABLE t (id INT PRIMARY KEY, pay DECIMAL(9, 2)); INSERT INTO t VALUES (1, 5)")
        config = {"url": f"sqlite:///{tmp_path}/a.db", "tables": {"t": {"allow": ["select", "update"]}}}
        services.save_connector("db", "sql", config, {}, by="operator")
        for when in ("params.set.pay != '100'", "params.where.pay in ['100']", "params.where.pay.lte == '100'"):
            with pytest.raises(BadConfig, match="Write 100 without quotes"):
                company.grant("support", "db.t_update", when=when)
        agent = company.agent("db.t_update", when="params.set.pay + 1 == 20.5 && string(params.set.pay) != '7'")

        answers = [agent.call("db.t_update", {"where": {"id": 1}, "set": {"pay": pay}}) for pay in ("19.50", "20")]
        assert [each.http for each in answers] == [200, 403]
        assert database.execute("SELECT pay FROM t").fetchall() == [(19.5,)]
