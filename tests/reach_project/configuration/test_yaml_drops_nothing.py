"""What YAML would leave out of a rule is refused, with the way to write it."""

import pytest
from django.core.management import CommandError

from reach_project.configuration.reading import read_file
from registry.adapters.base import BadConfig
from tests.reach_project.commands import apply

GRANT = "roles:\n  support:\n    grants:\n      - tools: [erp.refund]\n        {}\n"
ERP = "connectors:\n  erp:\n    openapi: erp.json\n    base_url: {}\n"


def read(folder, text):
    (folder / "reach.yaml").write_text(text)
    return read_file(folder / "reach.yaml")


def refusal(folder, text):
    with pytest.raises(BadConfig) as caught:
        read(folder, text)
    return str(caught.value)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("when: !has(params.body.force)", "grants.0.when: `!` begins a YAML tag"),
        ("when: ! has(params.body.force)", "grants.0.when: `!` begins a YAML tag"),
        ("when: !has(params.body.force) && params.body.amount < 5", "grants.0.when: `!` begins a YAML tag"),
        ("approve_when: !(params.body.amount < 5)", "grants.0.approve_when: `!` begins a YAML tag"),
        ("when:\n          !session.verified", "grants.0.when: `!` begins a YAML tag"),
        ("when: !!str", "grants.0.when: `!` begins a YAML tag"),
        ("when: !<tag:x> true", "grants.0.when: `!` begins a YAML tag"),
        ("hide: [!phone , email]", "grants.0.hide.0: `!` begins a YAML tag"),
        ("bind: !x {id: session.user}", "grants.0.bind: `!` begins a YAML tag"),
        ("require: {tool: a.b, when: !result.locked }", "grants.0.require.when: `!` begins a YAML tag"),
        ('when: !params.tags.exists(t, t == "x")', "`!`"),
        ('when: "vip" in session.claims.groups', "a leading quote"),
        ("when: params.a ? params.b : false", "`: `"),
        ('when: params.body.note != "order #1"', "grants.0.when: ` #` begins a YAML comment"),
        ("when: params.id < 5 # small && params.id > 0", "grants.0.when: ` #` begins a YAML comment"),
        ("when: # params.id < 5", "grants.0.when: it has no value"),
        ("approve_when: ' '", "grants.0.approve_when: it has no value"),
    ],
)
def test_a_condition_that_yaml_would_alter_is_refused_with_how_to_quote_it(tmp_path, line, cause):
    message = refusal(tmp_path, GRANT.format(line))
    assert cause in message and "single quotes" in message


@pytest.mark.parametrize("key", ["when", "approve_when", "bind", "require", "budget", "hide", "scenes", "expires"])
def test_a_rule_key_with_no_value_is_refused(tmp_path, key):
    for blank in ("", "~", "null", "''", "[]", "{}"):
        assert f"grants.0.{key}: it has no value" in refusal(tmp_path, GRANT.format(f"{key}: {blank}"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (GRANT.format("budget: {sum: '', max: 5, every: 1d}"), "budget.sum: it has no value"),
        (GRANT.format("hide: [a]\n        hide: [b]"), "duplicate mapping key: 'hide'"),
        (GRANT.format("<<: [{hide: [a]}, {hide: [b]}]"), "is given `hide` twice"),
        (GRANT.format("<<: {when: }"), "grants.0.when: it has no value"),
        ("connectors: {erp: {tools: {refund: {confirm: }}}}", "tools.refund.confirm: it has no value"),
        ("connectors: {erp: {tools: {refund: {returns: []}}}}", "tools.refund.returns: it has no value"),
        ("connectors: {erp: {approvers: }}", "erp.approvers: it has no value"),
        ("connectors: {erp: {approvers: []}}", "erp.approvers: it has no value"),
        ("connectors: {erp: {limits: {rate: }}}", "erp.limits.rate: it has no value"),
        ("connectors: {erp: {base_url: !env URL}}", "erp.base_url: `!` begins a YAML tag"),
    ],
)
def test_no_other_guard_is_dropped_in_silence(tmp_path, text, message):
    assert message in refusal(tmp_path, text)


@pytest.mark.parametrize(
    ("line", "when"),
    [
        ("when: '!has(params.id)'", "!has(params.id)"),
        ("when: >-\n          !has(params.id)\n          && true", "!has(params.id) && true"),
        ("when: params.id != 1 && !has(params.x)  # it's for refunds", "params.id != 1 && !has(params.x)"),
        ("when: params.id != 1\n          && !has(params.x)\n\t\n", "params.id != 1 && !has(params.x)"),
        ('when: params.note != "a#1" # why', 'params.note != "a#1"'),
        ("when: &小额.v1 params.id < 5\n        approve_when: *小额.v1", "params.id < 5"),
        ("<<: [{when: a}, {when: b, hide: [c]}]\n        when: params.id < 5", "params.id < 5"),
    ],
)
def test_what_yaml_reads_whole_is_accepted(tmp_path, line, when):
    assert read(tmp_path, GRANT.format(line)).roles["support"].grants[0].rules["when"] == when


def test_a_quoted_negation_is_enforced(tmp_path, company, system):
    agent = company.agent()
    grant = GRANT.replace("support", "helpdesk").format("when: '!has(params.body.note)'")
    apply(tmp_path, ERP.format(system.url) + "    tools: {refund: {risk: write}}\n" + grant, "--overwrite")

    assert agent.call("erp.refund", {"body": {"amount": 1, "note": "x"}}).code == "not_granted"
    agent.call("erp.refund", {"body": {"amount": 2}})
    assert [seen.json for seen in system.seen] == [{"amount": 2}]


@pytest.mark.django_db
def test_a_blank_tenant_column_is_refused(tmp_path):
    file = "connectors: {db: {type: sql, url: 'sqlite:///a.db', tables: {orders: {tenant_column: ''}}}}"
    with pytest.raises(CommandError, match="tenant_column: this cannot be empty"):
        apply(tmp_path, file)
