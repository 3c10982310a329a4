"""Conditions alone: what they read, what is refused before any call, and what cannot be evaluated."""

import logging
import random
from decimal import Decimal

import pytest

from permissions.conditions import Unevaluable, compiled

STRING, INTEGER = {"type": "string"}, {"type": "integer"}
PARAMS = {
    "type": "object",
    "properties": {
        "id": INTEGER,
        "code": STRING,
        "amount": {"type": "number"},
        "urgent": {"type": "boolean"},
        "day": {"type": "string", "format": "date"},
        "status": {"allOf": [{"$ref": "#/$defs/Status"}, {"description": "Of the order."}]},
        "size": {"anyOf": [{"enum": ["small", "large"]}, INTEGER, {"type": "null"}]},
        "note": {"type": ["string", "null"]},
        "account": {"anyOf": [STRING, INTEGER]},
        "anything": {},
        "tags": {"type": "array", "items": {"enum": ["gift", "rush"]}},
        "lines": {"type": "array", "items": {"$ref": "#/$defs/Line"}},
        "quotas": {"type": "object", "additionalProperties": INTEGER},
        "body": {"type": "object", "properties": {"force": {"type": "boolean"}}},
        "page.size": INTEGER,
    },
    "$defs": {
        "Status": {"type": "string", "enum": ["open", "closed"]},
        "Line": {"type": "object", "properties": {"qty": INTEGER, "sku": STRING, "parent": {"$ref": "#/$defs/Line"}}},
    },
}
RESULT = {"type": "object", "properties": {"owner": INTEGER, "closed_at": STRING}}


def errors(source):
    return compiled(source).type_errors({"params": PARAMS, "result": RESULT})


def answer(source, **params):
    try:
        return compiled(source).holds(params=params, session={"user": "7", "claims": {"level": 3, "groups": ["7"]}})
    except Unevaluable:
        return "unevaluable"


@pytest.mark.parametrize(
    "source",
    [
        "params.amount <= 500 && params.id < 2.5 && params.amount == 5 && params.id in [1, 2.0, -3]",
        "params.amount * 2 < 9 && double(params.amount) / 100.0 < 5.0 && params.id / 10 % 2 == 0",
        "params.id * 1.5 < 9 && params.amount / 100.0 < 5",
        "string(params.id) != session.user && int(params.code) > 5 && session.verified",
        "params.account == 7 || params.account == '7' || params.anything == [1] || params.anything",
        "params.note == null || params.note in ['a', null] || result.closed_at == null",
        "has(params.code) && params.code != null",
        "params.status in ['open', 'closed'] && 'gift' in params.tags && 'force' in params.body",
        "params.lines.all(line, line.qty > 0 && line.parent.sku.startsWith('A'))",
        "params.lines.filter(l, l.qty > 1).map(l, l.sku).exists(sku, sku.matches('^A[0-9]+$'))",
        "params.quotas.all(name, name != 'root' && params.quotas[name] < 5)",
        "params.amount <= (params.urgent ? 100 : 99.5) && params.day >= '2027' && params['page.size'] < 9",
        "params.amount <= {'north': 100, 'south': 50}[session.tenant] && 'admin' in session.claims.groups",
        "timestamp(params.code) - duration('24h') > timestamp('2027-01-01T00:00:00Z') // A comment.",
        "type(params.account) == string && size(params.code) < params.tags.size()",
        "params.size in ['small', 3, null]",
        "params.lines" + ".map(x, true ? x : x)" * 28 + ".all(line, line.qty > 0)",
        "true",
    ],
)
def test_a_condition_that_can_work_has_no_type_error(source):
    assert errors(source) == []


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("params.code != 1", "`params.code` is a string and `1` is an integer"),
        ("params.id != session.user", "Write `string(params.id)`"),
        ("params.id == '4711'", "Write 4711 without quotes"),
        ("params.urgent != 'true'", "Write true without quotes"),
        ("session.verified == 1", "is a boolean"),
        ("result.owner == session.user", "`result.owner` is an integer"),
        ("params.account != true", "is a string or an integer"),
        ("params.tags != 'gift'", "Use `in`, `size` or a loop"),
        ("params.tags != [1]", "one list holds a string and the other an integer"),
        ("params.body != {'force': 1}", '"force" is a boolean on one side'),
        ("!(params.id in [1, '2'])", "Write 2 without quotes"),
        ("params.id in params.tags", "`params.tags[i]` is a string"),
        ("params.id in params.quotas", "key` is a string"),
        ("'a' in params.code", "`params.code.contains('a')`"),
        ("params.tags.contains('gift')", "`'gift' in params.tags`"),
        ("params.status != 'Closed'", "is never \"Closed\". Did you mean 'closed'?"),
        ("params.status in ['open', 'void']", 'Its values include "open", "closed"'),
        ("!('gfit' in params.tags)", "Did you mean 'gift'?"),
        ("params.tags.all(tag, tag != 'rsh')", "Did you mean 'rush'?"),
        ("params.size != 'lrage'", "Did you mean 'large'?"),
        ("params.id != 1.5", "never 1.5"),
        ("params.code != null", "`has(params.code)`"),
        ("session.user == null", "never null"),
        ("!(params.id in [null, 9])", "never null"),
        ("params.code < 5", "`<` does not work"),
        ("params.code > '100'", "ordered as text"),
        ("params.id % 1.5 < 9", "`%` does not work"),
        ("params.amount / 100 <= 5", "the remainder is dropped"),
        ("params.code + 1 == 'a'", "`+` does not work"),
        ("!params.code", "`!` does not work"),
        ("size(params.id) < 3", "`size` does not work"),
        ("size(params.code) == '3'", "is an integer"),
        ("params.id.startsWith('1')", "`params.id` is an integer"),
        ("params.code.startswith('a')", "Did you mean 'startsWith'?"),
        ("len(params.code) < 3", "there is no function `len`"),
        ("size() == 0", "it has 0 arguments"),
        ("params.code.matches('(')", "cannot read '('"),
        ("timestamp(params.code) > timestamp('2027-01-01')", "2027-01-31T00:00:00Z"),
        ("params.lines.qty < 5", "Loop over it"),
        ("has(params.code.first)", "which has no fields"),
        ("params.lines['qty'] == 1", "cannot be indexed by a string"),
        ("params.lines.all(line, line.qty != '0')", "`line.qty` is an integer"),
        ("params.lines.all(line, line.qty)", "not a boolean"),
        ("params.lines.map(l, l.sku).exists(sku, sku == 1)", "`sku` is a string"),
        ("params.code.all(c, true)", "a loop needs a list"),
        ("params.quotas.travel != '5'", "is an integer"),
        ("!('body.force' in params)", 'has no field "body.force"'),
        ("(params.urgent ? 1 : 'a') == 1", "Give both one type"),
        ("params.id ? true : false", "not a boolean"),
        ("params.urgent && params.code", "in `params.code`, the value is a string, not a boolean"),
        ("params.amount", "a number, not a boolean"),
        ("'params.id < 5'", "a string, not a boolean"),
        ("params.lines.filter(line, line.qty > 5)", "a list, not a boolean"),
        ("null", "null, not a boolean"),
    ],
)
def test_a_part_that_can_never_work_or_match_is_one_error_with_its_cause(source, cause):
    (error,) = errors(source)
    assert cause in error


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("", "empty"),
        (" \n", "empty"),
        ("// params.id < 5", "not valid CEL"),
        ("params.id = 5", "not valid CEL"),
        ("params.id < 500 // less the fee - 5", "comment"),
        ("params.urgent // first && // then params.id < 5", "comment"),
        ("!(params.code in ['a', // and 'b',\n 'c'])", "comment"),
        ("Order{id: 1} == params", "not valid CEL"),
        ("!" * 200 + "true", "nested at most"),
        ("[1].all(a, [2].exists(b, a < b))", "loop inside a loop"),
    ],
)
def test_text_that_is_no_condition_is_refused(source, cause):
    with pytest.raises(ValueError, match=cause):
        compiled(source)


@pytest.mark.parametrize(
    ("source", "read"),
    [
        ("params['body'].force || has((params).note)", {"body.force", "note"}),
        ("params.lines[0].qty < params.lines[size(params.lines) - 1].sku", {"lines.qty", "lines", "lines.sku"}),
        ("params.lines.all(l, l.qyt > 0 && has(l['parent'].sku))", {"lines", "lines.qyt", "lines.parent.sku"}),
        ("params.lines.map(l, l.parent).exists(p, p.qty > 1)", {"lines", "lines.parent", "lines.parent.qty"}),
        ("params.lines.filter(l, true)[0].sku == 'a'", {"lines", "lines.sku"}),
        ("(true ? params.body : params.quotas).x == 1", {"body.x", "quotas.x"}),
        ("'froce' in params.body && 'gift' in params.tags", {"body", "body.froce", "tags"}),
        ("params.lines.all(params, params.qty > 0)", {"lines", "lines.qty"}),
        ("r'\\' == params.code // Not params, or its id.", {"code"}),
        ("'''it's params.id''' == params.code", {"code"}),
    ],
)
def test_paths_are_all_that_a_condition_reads(source, read):
    assert set(compiled(source).paths("params", PARAMS)) == read


def test_a_loops_variable_exists_only_inside_it():
    assert compiled("params.tags.all(tag, tag != 'a')").variables == {"params"}
    assert compiled("params.tags.all(tag, true) && tag != 'a'").variables == {"params", "tag"}


@pytest.mark.parametrize(
    ("source", "value"),
    [
        ("params.x != 1", "1"),
        ("params.x != 1", True),
        ("params.x != 1", [1]),
        ("params.x != 1", None),
        ("params.x != 'US'", {"eq": "US"}),
        ("params.x != true", "true"),
        ("params.x == '4711'", 4711),
        ("!(params.x == session.user)", 7),
        ("params.x != session.claims.level", "3"),
        ("!(params.x in [1, 2])", "1"),
        ("!(params.x in [1, null])", "1"),
        ("!(params.x in session.claims.groups)", 7),
        ("!(1 in params.x)", [2, "1"]),
        ("!(params.x in {'1': true})", 1),
        ("!('force' in params.x)", {"Force": True}),
        ("params.x != [1, 2]", [3, "2"]),
        ("params.x != {'a': [1]}", {"a": ["1"]}),
        ("params.x.all(item, item != 1)", [2, "1"]),
        ("!params.x.exists(item, item.id == 1)", [{"id": "1"}]),
        ("params.x.filter(item, item == 1).size() == 0", ["1"]),
        ("(params.x == 1 ? 0 : 1) == 1", "1"),
        ("params.x.all(key, params.x[key] != 500)", {"a": Decimal("500.00000000000000001")}),
        ("params.x.all(key, string(params.x[key]) != '500')", {"a": Decimal("500.00000000000000001")}),
        ("params.x.all(key, true)", dict.fromkeys(map(str, range(1001)), 1)),
        ("params.x.all(item, true)", [1] * 1001),
        ("double(params.x) <= 500.0", "500.00000000000000001"),
        ("double(params.x) <= 500.0", "-inf"),
        ("double(params.x) != 500.0", "NaN"),
        ("params.x + 0.5 > 0", 9007199254740993),
        ("params.x + 1 > 0", 2**63 - 1),
        ("params.x + 1 <= 501", Decimal("500.00000000000000001")),
        ("params.x + 1.0 > 0", True),
        ("!!params.x == 1", 1),
        ("params.x", "true"),
    ],
)
def test_a_value_of_another_type_is_neither_equal_nor_unequal(source, value, caplog):
    caplog.set_level(logging.WARNING)
    assert (answer(source, x=value), caplog.records) == ("unevaluable", [])


@pytest.mark.parametrize(
    ("source", "value", "expected"),
    [
        ("params.x <= 500", Decimal("499.5"), True),
        ("params.x == 500", Decimal("500.0"), True),
        ("params.x != 9007199254740992.0", 9007199254740993, True),
        ("params.x in [1.0, 2.5]", 1, True),
        ("params.x == -9223372036854775808", -(2**63), True),
        ("params.x - -1 == 3 && params.x -1 == 1", 2, True),
        ("params.x / 2 == 3 && params.x / 2.0 == 3.5 && 0.5 * params.x - 1 == 2.5", 7, True),
        ("params.x + '//1' == 'a//1' && [params.x] + ['b'] == ['a', 'b']", "a", True),
        ("timestamp(params.x) - duration('24h') < timestamp(params.x)", "2027-01-01T00:00:00Z", True),
        ("params.x != null", 0, True),
        ("params.x == null || params.x == 'a'", None, True),
        ("params.x in ['a', null]", None, True),
        ("params.x in ['a', null]", "b", False),
        ("params.x == 1 || params.x == '1'", "1", True),
        ("params.x in []", 1, False),
        ("params.x == {'a': [1]}", {"a": [1], "b": 2}, False),
        ("type(params.x) == string", "1", True),
        ("double(params.x) == 12.5", "12.50", True),
        ("size(params.x) == 3 && params.x.size() == 3", "安娜😀", True),
        ("size(bytes(params.x)) == 2", "é", True),
        ("params.x == '\\u00e9\\'' + r'\\d'", "é'\\d", True),
        ("timestamp(params.x) == timestamp('2027-01-01T00:00:00Z')", "2027-01-01T02:00:00+02:00", True),
        ("params.x.map(n, n > 1, n * 2) == [4]", [1, 2], True),
    ],
)
def test_values_of_one_type_compare_as_in_cel(source, value, expected):
    assert answer(source, x=value) is expected


def test_our_tree_has_the_precedence_of_the_evaluators_own_parser():
    import cel

    rng = random.Random(13)

    def number(depth):
        if depth == 0:
            return rng.choice(["1", "2", "-3", "0x7", "params.x"])
        operation = f"{number(depth - 1)} {rng.choice('+-*')} {number(depth - 1)}"
        return rng.choice([operation, operation, f"({operation})", f"-({operation})", f"[{operation}][0] % 5"])

    def boolean(depth):
        if depth == 0:
            return f"{number(2)} {rng.choice(['<', '<=', '==', '!=', '>'])} {number(1)}"
        first, second, third = (boolean(depth - 1) for _ in range(3))
        return rng.choice([f"{first} || {second} && {third}", f"!({first})", f"({first}) ? ({second}) : {third}"])

    for source in (boolean(1) for _ in range(150)):
        assert answer(source, x=4) is cel.compile(source).execute({"params": {"x": 4}}), source
