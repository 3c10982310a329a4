"""Explaining a refusal costs what is explained, and says the same as if every error had been built."""

import pytest

from registry import schema_errors
from registry.validation import Invalid, Validator

NUMBERS = {"type": "array", "items": {"type": "integer"}}


def validator(field, **more):
    return Validator({"type": "object", "properties": {"x": field}, **more})


def problems(field, value, **more):
    with pytest.raises(Invalid) as caught:
        validator(field, **more).prepare({"x": value})
    return caught.value.problems


@pytest.mark.parametrize(
    ("field", "value", "first"),
    [
        (NUMBERS, ["no"] * 5000, "x.0"),
        ({"anyOf": [NUMBERS, {"type": "null"}]}, ["no"] * 5000, "x.0"),
        ({"items": {"type": "integer", "minimum": 1}}, [0] * 5000, "x.0"),
        ({"items": {"required": ["id"]}}, [{}] * 5000, "x.0.id"),
        ({"additionalProperties": {"type": "integer"}}, {f"k{n}": "no" for n in range(5000)}, "x.k0"),
        ({"patternProperties": {"^k": NUMBERS}}, {"k": ["no"] * 5000}, "x.k.0"),
    ],
)
def test_no_more_errors_are_built_than_are_told(monkeypatch, field, value, first):
    built, error = [], schema_errors.Error
    monkeypatch.setattr(schema_errors, "Error", lambda *parts: built.append(parts) or error(*parts))

    found = problems(field, value)

    assert (len(found), found[0].param) == (50, first)
    assert len(built) < 120


def test_every_item_of_a_long_array_is_converted():
    assert validator(NUMBERS).prepare({"x": ["7"] * 500}).params == {"x": [7] * 500}


def test_a_wrong_item_is_found_behind_many_that_could_be_converted():
    [problem] = problems(NUMBERS, ["7"] * 500 + ["no"])
    assert (problem.param, problem.expected) == ("x.500", "integer")


def test_an_array_that_is_too_long_says_so():
    [problem] = problems(NUMBERS | {"maxItems": 3}, [1] * 500)
    assert (problem.param, problem.expected) == ("x", "array, maxItems 3")


def test_the_first_items_keep_their_own_schemas():
    field = {"prefixItems": [{"type": "string"}], "items": {"type": "integer"}, "unevaluatedItems": False}
    assert [each.param for each in problems(field, ["a", 1, "b"])] == ["x.2"]


@pytest.mark.parametrize("pointer", ["#/$defs/id", "#/properties/y/items", "#anchor"])
def test_a_reference_leads_where_it_led(pointer):
    schema = {"$defs": {"id": {"type": "integer", "$anchor": "anchor"}}}
    schema["properties"] = {"x": {"items": {"$ref": pointer}}, "y": NUMBERS}
    assert [each.param for each in problems(None, ["1", "no"], **schema)] == ["x.1"]


def test_a_map_names_the_keys_that_it_does_not_take():
    field = {"properties": {"a": {}}, "patternProperties": {"^n": {"type": "integer"}}, "additionalProperties": False}
    found = problems(field, {"a": "text", "n1": "no", "z": 1})
    assert [(each.param, each.expected) for each in found] == [("x.n1", "integer"), ("x.z", "one of: a")]
