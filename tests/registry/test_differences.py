import random
from dataclasses import replace

import pytest

from registry.adapters.base import Risk, ToolSpec
from registry.adapters.schemas import compile_schema
from registry.differences import between, breaking

TEXT, WHOLE = {"type": "string"}, {"type": "integer"}
TOOL = ToolSpec("t", "A tool.", Risk.READ, {}, {"parameters": {"a": {"in": "query"}}}, method="GET", path="/t")


def holding(required=(), **fields):
    return {"type": "object", "properties": fields, "required": list(required)}


def differ(key, old, new):
    return between(replace(TOOL, **{key: old}), replace(TOOL, **{key: new}))


def tree(leaf):
    return {"$ref": "#/$defs/N", "$defs": {"N": holding(leaf=leaf, below={"items": {"$ref": "#/$defs/N"}})}}


@pytest.mark.parametrize(
    ("old", "new", "words", "breaks_input", "breaks_output"),
    [
        (holding(a=TEXT), holding(b=TEXT), "a: removed, or renamed to b", True, True),
        (holding(a=TEXT), holding(a=TEXT, b=TEXT), "b: added", False, False),
        (holding(a=TEXT), holding("b", a=TEXT, b=TEXT), "b: added", True, False),
        (holding(a=TEXT), holding("a", a=TEXT), "a: now required", True, False),
        (holding("a", a=TEXT), holding(a=TEXT), "a: now optional", False, True),
        (holding(a=TEXT), holding(a=WHOLE), "a: string → integer", True, True),
        (WHOLE, {"type": "number"}, "integer → number", False, True),
        (TEXT, {"anyOf": [TEXT, {"type": "null"}]}, "string → null | string", False, True),
        ({"enum": [1, 2]}, {"enum": [1]}, "no longer allows 2", True, False),
        ({"enum": [1]}, {"enum": [1, 2]}, "also allows 2", False, False),
        ({"maximum": 9}, {"maximum": 5}, "maximum 9 → 5", True, False),
        ({"minLength": 9}, {"minLength": 5}, "minLength 9 → 5", False, False),
        (TEXT, TEXT | {"pattern": "^a"}, "pattern none", True, False),
        ({"default": True}, {"default": False}, "default true → false", True, False),
        (holding(), holding() | {"additionalProperties": False}, "no longer allows other", True, False),
        ({"not": TEXT}, {"not": WHOLE}, "not ", True, True),
        ({"oneOf": [TEXT, WHOLE]}, {"oneOf": [TEXT]}, "alternatives 2 → 1", True, True),
        ({"items": holding(a=TEXT)}, {"items": holding()}, "a: removed", True, True),
        (holding(a=TEXT, b=TEXT), {"allOf": [holding(a=TEXT), holding(b=TEXT)]}, "same meaning", False, False),
        (tree(TEXT), tree(WHOLE), "leaf: string → integer", True, True),
        (tree(TEXT) | {"not": {"$ref": "#/$defs/N"}}, tree({}) | {"not": {"$ref": "#/$defs/N"}}, "refers", True, True),
        (TEXT, TEXT | {"description": "x" * 500 + "END"}, "END", False, False),
    ],
)
def test_each_change_is_worded_and_classed(old, new, words, breaks_input, breaks_output):
    for key, breaks in (("input_schema", breaks_input), ("output_schema", breaks_output)):
        found = differ(key, old, new)
        assert words in "\n".join(map(str, found))
        assert bool(breaking(found)) == breaks, key


@pytest.mark.parametrize(
    ("change", "breaks"),
    [
        ({"method": "POST"}, True),
        ({"path": "/u"}, True),
        ({"operation": {"parameters": {"a": {"in": "header"}}}}, True),
        ({"operation": {"parameters": {"a": {"in": "query"}, "b": {"in": "query"}}}}, False),
        ({"description": "Another."}, False),
        ({"risk": Risk.HIGH}, False),
    ],
)
def test_a_change_outside_the_schemas(change, breaks):
    (found,) = between(TOOL, replace(TOOL, **change))
    assert found.breaking == breaks


def test_parameters_that_were_valid_stay_valid_after_a_compatible_change():
    chance = random.Random(6)
    scalars = [None, True, 0, 5, 2.5, "", "abc"]
    values = [*scalars, *([each] for each in scalars), {}, *({key: each} for key in "ab" for each in scalars)]

    def schema(depth):
        options = {
            "type": lambda: chance.sample(["string", "integer", "number", "null", "object", "array"], 3),
            "enum": lambda: chance.sample(scalars, 3),
            "maximum": lambda: chance.choice([1, 9]),
            "minLength": lambda: chance.choice([0, 2]),
            "required": lambda: [chance.choice("ab")],
        }
        if depth:
            options["items"] = options["not"] = lambda: schema(0)
            options["anyOf"] = options["allOf"] = lambda: [schema(0), chance.choice([schema(0), {"type": "null"}])]
            options["oneOf"] = options["anyOf"]
            options["properties"] = lambda: {"a": schema(0), "b": schema(0)}
            options["additionalProperties"] = lambda: chance.choice([False, schema(0)])
        return {key: options[key]() for key in chance.sample(sorted(options), chance.randint(0, 2))}

    compatible = 0
    for _ in range(4000):
        old = schema(1)
        new = {key: value for key, value in old.items() if chance.random() < 0.7} | schema(1)
        added = "properties" in new and "properties" not in old  # Declaring a field is taken for adding it.
        if old != new and not added and not breaking(differ("input_schema", old, new)):
            compatible += 1
            before, after = compile_schema(old), compile_schema(new)
            assert [value for value in values if before.is_valid(value) and not after.is_valid(value)] == [], (old, new)
    assert compatible > 200
