"""Envelopes built from generated parameters, judged by libxml2 against each WSDL's own schemas."""

import base64
import hashlib
import random
from decimal import Decimal

import httpx
import pytest
from lxml import etree

from audit import exactjson
from registry.adapters.base import BadConfig, Limits
from registry.adapters.http.replies import Reply
from registry.adapters.schemas import compile_schema
from registry.adapters.soap import reading, writing
from registry.adapters.soap.adapter import SoapAdapter
from registry.adapters.soap.files import XS
from tests.registry.adapters.conftest import accepts
from tests.registry.adapters.soap.conftest import CRM, describe, soap, tools

TEXTS = ["", "EUR", "a <b> & 'c' ]]>", " 安娜\r\n", "0f8fad5b-d9cb-469f-a165-70867728950e"]
CUSTOMER = {"party": {"_type": "Person", "name": "Ana"}, "level": None, "email": "ana@example.com"}


def generate(schema, root, dice, depth=0):
    """A value that fits, by trial."""
    check = compile_schema({"allOf": [schema], "$defs": root.get("$defs", {})})
    for _ in range(2000):
        if check.is_valid(value := guess(schema, root, dice, depth)):
            return value
    raise AssertionError(f"Nothing fits {schema}.")


def guess(schema, root, dice, depth):
    if "$ref" in schema:
        target = root["$defs"][schema["$ref"].rpartition("/")[2]]
        return guess(
            target | {"required": [*target.get("required", ()), *schema.get("required", ())]}, root, dice, depth
        )
    if "anyOf" in schema:
        return guess(dice.choice(schema["anyOf"]), root, dice, depth)
    if listed := [schema["const"]] if "const" in schema else schema.get("enum") or schema.get("examples"):
        return dice.choice(listed)
    kind = schema.get("type", ["string", "integer", "number", "boolean"])
    kind = dice.choice(kind) if isinstance(kind, list) else kind
    if kind == "object":
        names = [
            name
            for name in schema["properties"]
            if name in schema.get("required", ()) or dice.random() > depth / 9 + 0.35
        ]
        simple = {name for name in names if "pattern" in schema["properties"][name]}
        make = {name: generate if name in simple else guess for name in names}
        return {name: make[name](schema["properties"][name], root, dice, depth + 1) for name in names}
    if kind == "array":
        return [guess(schema["items"], root, dice, depth + 1) for _ in range(dice.randrange(3))]
    ends = [schema.get("minimum", -(10**18)), schema.get("maximum", 10**18), 1]
    numbers = [Decimal("0.10"), Decimal("1E+3"), Decimal("12345678901234567.89"), 0]
    return dice.choice(
        {"string": TEXTS, "integer": ends, "number": numbers, "boolean": [True, False], "null": [None]}[kind]
    )


def own_schemas(wsdl, folder):
    """Each inline schema in a file of its own, so that they can import one another."""
    inline = {each.get("targetNamespace"): each for each in etree.parse(wsdl).iter(f"{XS}schema")}
    places = {namespace: (folder / f"{number}.xsd") for number, namespace in enumerate(inline)}
    whole = etree.Element(f"{XS}schema", targetNamespace="urn:test")
    for namespace, schema in inline.items():
        for each in schema.iter(f"{XS}import"):
            each.set("schemaLocation", str(places[each.get("namespace")]))
        places[namespace].write_bytes(etree.tostring(schema))
        etree.SubElement(whole, f"{XS}import", namespace=namespace, schemaLocation=str(places[namespace]))
    return etree.XMLSchema(whole)


def envelope(tool, params, secrets=None, **config):
    request = writing.request(tool.operation, params, soap(**config).config, secrets or {})
    return etree.fromstring(request.body)


@pytest.mark.parametrize(
    ("name", "headers"),
    [
        ("bingads-customer-billing", {"DeveloperToken": {"secret": "key"}, "UserName": "reach"}),
        ("wso2-tenant-manager", {}),
    ],
)
def test_every_operation_of_a_vendors_wsdl_builds_valid_envelopes(corpus, tmp_path, name, headers):
    path, dice = corpus / "wsdl" / f"{name}.wsdl", random.Random(1)
    description, judge = describe(path, soap_headers=headers), own_schemas(path, tmp_path)
    assert (len(description.tools), description.warnings) == (11, [])
    for tool in description.tools:
        assert tool.risk == "write" and len(exactjson.dumps(tool.operation)) < 10_000
        for _ in range(15):
            params = generate(tool.input_schema, tool.input_schema, dice)
            assert SoapAdapter.vet(tool.operation, params) == []
            built = envelope(tool, params, {"key": "secret"}, soap_headers=headers)
            assert len(built.findall("{*}Header/*")) == len(headers)
            assert len(built.findall("{*}Body/*")) == ("tag" in tool.operation["input"]) >= bool(params)
            for element in built.findall("*/*"):
                judge.assertValid(element)


def test_every_construct_is_valid_and_reads_back_the_same():
    tool, dice, used = tools()["Save"], random.Random(2), set()
    judge = etree.XMLSchema(file=str(CRM.parent / "types" / "crm.xsd"))
    for _ in range(150):
        params = generate(tool.input_schema, tool.input_schema, dice)
        assert SoapAdapter.vet(tool.operation, params) == []
        judge.assertValid((built := envelope(tool, params)).find("{*}Body/*"))
        back = reading.result(Reply(200, httpx.Headers(), etree.tostring(built)), tool.operation, Limits(), ()).value
        compile_schema(tool.output_schema).validate(back)
        assert plain(back) == plain(params)
        used |= params.keys()
    assert used == tool.input_schema["properties"].keys()


def plain(value):
    """XML has no empty array."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items() if item != []}
    return [plain(item) for item in value] if isinstance(value, list) else value


@pytest.mark.parametrize(
    "change",
    [
        {"phone": "1"},
        {"level": "tin"},
        {"party": {"name": "An abstract party"}},
        {"party": {"_type": "Person", "name": "Ana", "owner": []}},
        {"party": {"_type": "Person", "name": "Ana", "format": 3}},
        {"credit": {"value": 1}},
        {"credit": {"value": 1, "currency": "EURO"}},
        {"credit": None},
        {"from": "2026-01-31T09:30:00"},
        {"items_2": [{"praise": "a", "complaint": "b"}]},
        {"Auth": {"Key": "mine"}},
    ],
)
def test_the_schema_refuses_what_the_wsdl_does(change):
    tool = tools()["Save"]
    assert accepts(tool, CUSTOMER) and not accepts(tool, CUSTOMER | change)


@pytest.mark.parametrize(
    ("change", "param"),
    [
        ({"email": "a\x0bb"}, "email"),
        ({"party": {"_type": "Person", "name": "Ana", "born": "2026-02-30"}}, "party.born"),
        ({"credit": {"value": Decimal("0.001"), "currency": "EUR"}}, "credit.value"),
        ({"credit": {"value": 10**22, "currency": "EUR"}}, "credit.value"),
        ({"extra": {"a": 1}}, "extra"),
        ({"tag": ["a", "\uffff"]}, "tag.1"),
    ],
)
def test_what_a_json_schema_cannot_say_is_refused_before_sending(change, param):
    assert [each.param for each in SoapAdapter.vet(tools()["Save"].operation, CUSTOMER | change)] == [param]


def test_a_digest_token_proves_the_password_without_holding_it():
    wsse = {"username": "reach", "secret": "password", "digest": True}
    built = envelope(tools()["Add"], {"a": 1, "b": 2}, {"password": "hunter22"}, wsse=wsse)
    nonce, created, digest = (built.findtext(f".//{{*}}{name}") for name in ("Nonce", "Created", "Password"))
    assert base64.b64decode(digest) == hashlib.sha1(base64.b64decode(nonce) + f"{created}hunter22".encode()).digest()
    assert b"hunter22" not in etree.tostring(built) and built[0].tag.endswith("Header")


def test_a_header_goes_where_the_wsdl_lists_it_or_else_everywhere():
    headers = {"Auth": {"Branch": 7, "Key": "k"}, "{urn:other}Route": {"via": "east"}}
    found = tools(soap_headers=headers)
    pay = envelope(found["Pay"], {"account": "a", "amount": 1}, soap_headers=headers)
    add = envelope(found["Add"], {"a": 1, "b": 2}, soap_headers=headers)
    assert [each.tag for each in pay.find("{*}Header")] == ["{urn:crm}Auth", "{urn:other}Route"]
    assert [each.tag for each in add.find("{*}Header").iterdescendants()] == ["{urn:other}Route", "{urn:other}via"]
    assert soap(soap_headers=headers).config.route() != soap().config.route()


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({"soap_headers": {"Auht": 1}}, "no such header.*Auth"),
        ({"soap_headers": {"Auth": {"Brunch": 1}}}, "Auth.Brunch: it is not a known name"),
        ({"soap_headers": {"Auth": {"Branch": "east"}}}, "not a valid int"),
        ({"soap_headers": {"Auth": {"secret": "key"}}}, "wrong shape"),
        ({"soap_headers": {"Auth": {"Password": "hunter22"}}}, "looks like a credential"),
        ({"soap_headers": {"Auth": {"Key": {"secret": "Hunter22!"}}}}, "name of a secret"),
        ({"port": "Newer"}, "It has: Old, New"),
    ],
)
def test_bad_configuration_names_its_cause(config, words):
    with pytest.raises(BadConfig, match=words) as refused:
        describe(**config)
    assert "hunter22" not in str(refused.value).lower()
