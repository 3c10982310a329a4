import csv

import pytest

from gateway.discovery.names import wire_name
from registry.adapters.names import tool_names
from registry.adapters.schemas import compile_schema
from registry.arguments import Reader
from tests import providers
from tests.providers import offer
from tests.registry.adapters import test_import
from tests.registry.adapters.soap import conftest as soap

TEXT = {"type": "string"}
DEFS = {"$defs": {"Name": TEXT}}


def taking(**properties):
    return {"type": "object", "properties": properties}


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "object"},
        taking(a={"type": "array"}),
        taking(a={"type": ["array", "null"], "items": True}),
        taking(a={"anyOf": [{"type": "array", "prefixItems": [TEXT]}, TEXT]}),
        taking(a={"additionalProperties": {"type": "array"}}),
        taking(a={"$ref": "#/$defs/List"}) | {"$defs": {"List": {"type": "array"}}},
        taking(a={"$ref": "#/$defs/Name", "maxLength": 3}) | DEFS,
        taking(a={"type": "integer", "maximum": 2**63 - 1}),
        taking(a={"type": "string", "pattern": r"^\p{L}+$"}),
        taking(a={"type": "object", "required": ["undescribed"]}),
        taking(**dict.fromkeys(["filter[id]", "Since>", "X-Trace", "2fa", "城市", "", "x" * 65], TEXT)),
        taking(body=taking(**{"@odata.type": TEXT})),
        {"type": "object", "oneOf": [taking(**{"a-b": TEXT}), {"required": ["$c"]}]},
    ],
)
def test_what_a_provider_would_refuse_is_offered_in_a_form_that_all_accept(schema):
    assert providers.problems("erp__tool", schema)
    assert providers.problems("erp__tool", offer(schema)) == []


def test_only_schemas_are_rewritten_and_not_values_or_names_that_look_like_them():
    schema = taking(type={"const": {"type": "array"}}, items=TEXT, required={"default": {"required": ["a b"]}})
    assert offer(schema) == schema


def test_each_alias_leads_back_to_one_real_name_and_is_no_other_name_in_any_case():
    real = ["tags", "tags[]", "TAGS<>", "a b", "a/b", "a-b", "天气", "城市", "x" * 70, "x" * 71]
    schema = taking(**{name: {"const": name} for name in real}) | {"required": real, "additionalProperties": False}
    offered = offer(schema)
    filled = {name: field["const"] for name, field in offered["properties"].items()}

    assert len({name.casefold() for name in filled}) == len(real) and filled["tags"] == "tags"
    assert compile_schema(offered).is_valid(filled)
    assert Reader(schema).read(filled).params == {name: name for name in real}


def test_a_key_in_a_free_form_object_is_not_taken_for_an_alias():
    schema = taking(**{"a b": TEXT, "labels": {"type": "object"}})
    assert Reader(schema).read({"a_b": "1", "labels": {"a_b": "2"}}).params == {"a b": "1", "labels": {"a_b": "2"}}


def test_a_tool_name_in_another_script_stays_apart_whatever_else_is_listed():
    assert tool_names([("天气", "", ""), ("新闻", "", "")]) == ["u5929u6c14", "u65b0u95fb"]
    assert tool_names([("天气", "", "")]) == ["u5929u6c14"]


@pytest.mark.slow
def test_every_schema_of_the_corpus_is_offered_in_a_form_that_all_providers_accept(corpus):
    specs = []
    with (corpus / "openapi/SOURCES.tsv").open() as file:
        for row in csv.DictReader(file, delimiter="\t"):
            specs += test_import.load(corpus / "openapi" / row["file"]).tools
    for path in sorted((corpus / "wsdl").glob("*.wsdl")):
        specs += soap.describe(path).tools

    mended = [spec for spec in specs if providers.problems("erp__tool", spec.input_schema)]
    found = {spec.name: providers.problems(wire_name(f"erp.{spec.name}"), offer(spec.input_schema)) for spec in specs}
    print(f"{len(specs)} tools, of which {len(mended)} would be refused as they were imported.")
    assert len(specs) > 1900 and mended
    assert {name: problems for name, problems in found.items() if problems} == {}
