"""The checker alone: rules and tools in, problems out. No database."""

import asyncio
import random
from dataclasses import replace

import pytest

from permissions import checker
from permissions.rules import Rules
from registry import adapters, paths
from registry.adapters.base import BadConfig, Limits, Risk, ToolSpec
from registry.checker import CheckedTool, Fields, check_settings
from registry.settings import ToolSettings, read

TEXT, NUMBER = {"type": "string"}, {"type": "number"}


def having(**properties):
    return {"type": "object", "properties": properties}


def open_with(**properties):
    return having(**properties) | {"additionalProperties": True}


LINES = {"type": "array", "items": open_with(quantity=NUMBER)}
BODY = open_with(customer_id=TEXT, amount=NUMBER, force={"type": "boolean"}, lines=LINES, created_at=TEXT)
TAKES = having(id={"type": "integer"}, body=BODY, **{"page.size": NUMBER}) | {"additionalProperties": False}
CUSTOMER = having(phone=TEXT, email=TEXT, address1=TEXT, **{"First Name": TEXT})
GIVES = having(id=NUMBER, owner=TEXT, customer=CUSTOMER)


def tool(gives=GIVES, name="erp.save", takes=TAKES, **settings):
    spec = ToolSpec(name, "", Risk.READ, takes, {}, gives)
    return CheckedTool(name, Fields(spec), adapters.load("rest"), ToolSettings(**settings), Risk.READ)


def problems(rules, *tools):
    return checker.check_grant(read(Rules, rules), tools or [tool()], tool(name="erp.get"))


def lookup(source="params.id", key="id", when="result.owner == session.user"):
    return {"require": {"tool": "erp.get", "params": {key: source}, "when": when}}


def budget(path):
    return {"budget": {"sum": path, "max": 5, "every": "1d"}}


@pytest.mark.parametrize(
    ("rules", "key", "nearest"),
    [
        ({"hide": ["phnoe"]}, "hide", "phone"),
        ({"hide": ["customer.phones"]}, "hide", "customer.phone"),
        ({"hide": ["custmer.phone"]}, "hide", "customer.phone"),
        ({"hide": ["order.phone"]}, "hide", "customer.phone"),
        ({"hide": ["e_mail"]}, "hide", "email"),
        ({"hide": ["result.customer.phone"]}, "hide", "customer.phone"),
        ({"hide": ["customer.*"]}, "hide", "customer"),
        ({"hide": ["owner.salary"]}, "hide", ""),
        ({"bind": {"body.custmer_id": "session.user"}}, "bind", "body.customer_id"),
        ({"bind": {"body.customerId": "session.user"}}, "bind", "body.customer_id"),
        ({"bind": {"customer_id": "session.user"}}, "bind", "body.customer_id"),
        ({"bind": {"params.body.customer_id": "session.user"}}, "bind", "body.customer_id"),
        ({"bind": {"body.order.customer_id": "session.user"}}, "bind", "body.customer_id"),
        ({"when": "!has(params.body.froce)"}, "when", "body.force"),
        ({"when": "!('froce' in params.body)"}, "when", "body.force"),
        ({"approve_when": "params.body.lines.exists(l, has(l.quantty))"}, "approve_when", "body.lines.quantity"),
        (budget("params.body.amuont"), "budget", "body.amount"),
        (budget("params.body.quantity"), "budget", "body.lines.quantity"),
        (budget("params.body.lines[0].quantity"), "budget", "body.lines.quantity"),
        (budget("params.body.force"), "budget", ""),
        (lookup("params.body.customerid"), "require", "body.customer_id"),
        (lookup("param.id"), "require.params", "params.id"),
        (lookup("${session.user}"), "require.params", "session.user"),
        (lookup("body.customer_id"), "require.params", "params.body.customer_id"),
        (lookup("id"), "require.params", "params.id"),
        (lookup("params_id"), "require.params", "params.id"),
        (lookup("customerId"), "require.params", "params.body.customer_id"),
        (lookup("order_id"), "require.params", "params.order_id"),
        (lookup("user"), "require.params", "session.user"),
        (lookup("session_user"), "require.params", "session.user"),
        (lookup(key="ID"), "require", "id"),
        (lookup(when="!has(result.onwer)"), "require", "owner"),
    ],
)
def test_a_path_that_names_nothing_is_refused_with_the_nearest_spelling(rules, key, nearest):
    assert [(each.key, each.nearest) for each in problems(rules)] == [(key, nearest)]


@pytest.mark.parametrize(
    "path",
    ["result.phone", "a.*", "*", "phone, email", "phone email", "a[].b", "a[0]", "a.0.b", "$.a", "/a/b", "- a", "'a'"],
)
def test_a_malformed_path_is_refused_where_there_is_no_schema(path):
    (problem,) = problems({"hide": [path]}, tool(None))
    assert f"'{path}' names no field" in problem.cause
    assert [each.key for each in check_settings(ToolSettings(returns=[path]), tool(None).fields)] == ["returns"]


def test_a_near_miss_is_refused_in_an_open_object_and_another_name_is_left_for_calls_to_judge():
    gives = open_with(phone=TEXT, address1=TEXT, accounts={"additionalProperties": having(iban=TEXT)})
    assert [each.nearest for each in problems({"hide": ["phon", "accounts.main.ibna"]}, tool(gives))] == [
        "phone",
        "accounts.main.iban",
    ]
    rules = {"hide": ["PHONE", "iban", "salary", "address2", "手机号"], "bind": {"body.created_by": "session.user"}}
    assert problems(rules, tool(gives)) == []
    unjudged = checker.unjudged(read(Rules, rules), [tool(gives)], None)
    assert [each.path for each in unjudged] == ["body.created_by", "salary", "address2", "手机号"]


def test_a_hidden_field_need_be_in_only_one_of_the_grants_tools():
    without, undescribed = tool(having(phones=NUMBER), "erp.count"), tool(None, "erp.raw")
    assert problems({"hide": ["phone"]}, without, tool()) == []
    assert problems({"hide": ["salary"]}, tool(), undescribed) == []
    assert [each.nearest for each in problems({"hide": ["phnoe"]}, undescribed, tool())] == ["phone"]


@pytest.mark.parametrize("path", ["order.phone", "response.customer.phone", "customer.owner", "owner.phone"])
def test_a_misplaced_path_is_refused_beside_a_tool_with_no_schema(path):
    (problem,) = problems({"hide": [path]}, tool(None, "erp.raw"), tool())
    assert problem.nearest in ("customer.phone", "owner")


def test_a_field_that_the_schema_leaves_out_can_be_hidden_unless_it_rules_others_out():
    rules = {"hide": ["ssn", "customer.zip", "@odata.context"]}
    assert problems(rules) == []
    assert [each.path for each in checker.unjudged(read(Rules, rules), [tool()], None)] == rules["hide"]
    closed = {"additionalProperties": False}
    assert len(problems(rules, tool(having(customer=CUSTOMER | closed) | closed))) == 3


@pytest.mark.parametrize("path", ["$phone", "phone&email", "phone#x", "phone:email", "!phone", "phone+email"])
def test_a_hidden_name_with_a_sign_in_it_must_be_declared(path):
    (problem,) = problems({"hide": [path]}, tool(None))
    assert f"'{path}' names no field: it holds `" in problem.cause
    assert problems({"hide": [path]}, tool(having(**{path: TEXT}))) == []


def test_a_name_that_the_system_declares_may_be_as_odd_as_it_likes():
    assert problems({"hide": ["First Name", "customer.first name"], "when": "params['page.size'] < 50"}) == []
    assert problems({"hide": ["result.phone"]}, tool(having(result=CUSTOMER))) == []


def test_a_condition_is_checked_against_the_types_of_its_tool():
    assert [each.key for each in problems({"when": "params.id != session.user"})] == ["when"]
    assert [each.key for each in problems(lookup(when="result.id != session.user"))] == ["require"]


@pytest.mark.parametrize(
    ("settings", "nearest"),
    [
        ({"mask": ["body.amuont"]}, "body.amount"),
        ({"mask": ["page.size"]}, ""),
        ({"unmask": ["params.id"]}, "id"),
        ({"subjects": {"customer": "body.customerID"}}, "body.customer_id"),
        ({"ask": {"body.*": {"question": "Which?"}}}, "body"),
        ({"idempotency": {"fields": ["id", "body.customer_di"]}}, "body.customer_id"),
        ({"returns": ["phone"]}, "customer.phone"),
        ({"facts": ["customer.emial"]}, "customer.email"),
        ({"tags": ["fund"]}, "funds"),
        ({"tags": ["Exports"]}, "export"),
        ({"tags": ["permisions"]}, "permissions"),
        ({"tags": ["funds, billing"]}, ""),
        ({"tags": ["High"]}, "risk: high"),
    ],
)
def test_a_setting_that_would_do_nothing_is_refused(settings, nearest):
    (problem,) = check_settings(ToolSettings(**settings), tool().fields)
    assert [problem.key] == list(settings)
    assert problem.nearest == nearest or not nearest


def test_ordinary_settings_are_accepted():
    tags = ["Funds", "refunds", "report", "import", "export control"]
    assert check_settings(ToolSettings(tags=tags, mask=["body.*", "body.other"], returns=["id"]), tool().fields) == []


@pytest.mark.parametrize(
    ("model", "data", "said"),
    [
        (ToolSettings, {"risk": "High"}, "risk: .*Did you mean 'high'"),
        (Rules, {"when": ""}, "when: .*empty"),
        (Rules, {"bind": {"id": "session.usr"}}, "Did you mean 'session.user'"),
        (Rules, {"when": "param.id == 1"}, "Did you mean 'params'"),
    ],
)
def test_a_misspelt_word_is_refused_with_the_right_one(model, data, said):
    with pytest.raises(BadConfig, match=said):
        read(model, data)


def declared(root, schema, above=(), depth=3):
    for part in paths.alternatives(root, schema) if depth else ():
        for name, inner in part.get("properties", {}).items():
            yield (*above, name)
            yield from declared(root, inner, (*above, name), depth - 1)


@pytest.mark.parametrize("name", ["petstore3.yaml", "adyen-transfers-v4.yaml", "twilio-messaging-v2.yaml"])
def test_every_field_of_a_vendors_document_can_be_named(corpus, name):
    rest, rng = adapters.load("rest"), random.Random(1)
    adapter = rest(rest.config_class(base_url="http://127.0.0.1"), {}, Limits())
    for spec in asyncio.run(adapter.describe(rest.collect(corpus / "openapi" / name, Limits()))).tools:
        checked = CheckedTool(spec.name, Fields(spec), rest, ToolSettings(), spec.risk)
        gives = sorted(declared(spec.output_schema or {}, spec.output_schema))
        takes = [steps for steps in declared(spec.input_schema, spec.input_schema) if "." not in "".join(steps)]
        hide = [".".join(steps[rng.randrange(len(steps)) :]) for steps in rng.sample(gives, min(len(gives), 30))]
        rules = Rules(hide=hide, bind={".".join(steps): "session.user" for steps in takes})
        assert checker.check_grant(rules, [checked], None) == [], spec.name


def test_a_near_miss_of_a_scene_or_a_tenant_is_refused():
    when = "session.scene != 'refnds' && !(session.tenant in ['North', 'south', 'east']) && params.id != 'nort'"
    rules = Rules(scenes=["chta", "chat", "batch"], when=when)
    found = checker.check_names(rules, {"scene": {"chat", "refunds"}, "tenant": {"north", "south"}})
    assert [(each.key, each.nearest) for each in found] == [("scenes", "chat"), ("when", "refunds"), ("when", "north")]


def test_a_stored_hide_outlives_the_tool_that_it_was_written_for_but_a_near_miss_does_not():
    rules, left = Rules(hide=["phone", "totl"]), [tool(having(total=NUMBER) | {"additionalProperties": False})]
    for history in (checker.History(siblings=[tool()]), checker.History(has_removed_tool=True)):
        assert [each.nearest for each in checker.check_grant(rules, left, None, history)] == ["total"]


def test_an_address_has_one_spelling_in_calls_and_in_conditions():
    email = adapters.load("email")
    send = replace(tool(takes=having(to=TEXT, subject=TEXT)), adapter=email)
    when = "params.to != 'Boss@example.org' && params.subject != 'Hello'"

    assert email.normalise({}, {"to": "BOSS@Example.org"}) == {"to": "boss@example.org"}
    assert [each.nearest for each in problems({"when": when}, send)] == ["boss@example.org"]
