import email
import json
from decimal import Decimal
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import pytest

from registry.adapters.base import Invocation, Permanent
from registry.adapters.rest.adapter import RestAdapter
from tests.registry.adapters.conftest import accepts, adapter, api, call, describe, tool, using

FORM = "application/x-www-form-urlencoded"
LIST, OBJECT = ["a", "b c"], {"r": 1, "g": False}


def pairs(found):
    return sorted(map(tuple, found), key=lambda pair: pair[0])


def taking(location, name="v", **more):
    return {"parameters": [{"name": name, "in": location, "schema": {}} | more]}


def body(media, schema, **more):
    return {"requestBody": {"content": {media: {"schema": schema} | more}}}


@pytest.fixture
def send(system):
    def send(spec, params):
        call(adapter(base_url=system.url), spec, params)
        return system.seen[-1]

    return send


@pytest.mark.parametrize("file", sorted(Path(__file__).with_name("cases").glob("*.json")), ids=lambda file: file.stem)
def test_each_case_sends_exactly_the_expected_request(file, system):
    case = json.loads(file.read_text())
    expect, described = case["expect"], describe(case["openapi"])
    (spec,) = described.tools
    assert spec.name == case["operation_id"]
    if "refused" in expect:
        assert not accepts(spec, case["arguments"])
        return
    call(adapter(base_url=system.url + urlsplit(described.defaults["base_url"]).path), spec, case["arguments"])
    (seen,) = system.seen
    path, _, query = seen.target.partition("?")
    assert (seen.method, path) == (expect["method"], expect["path"])
    assert pairs(parse_qsl(query, keep_blank_values=True)) == pairs(expect["query"])
    assert {name: seen.headers[name] for name in expect["headers"]} == expect["headers"]
    if "json" in expect:
        assert json.loads(seen.body) == expect["json"]
    else:
        assert pairs(parse_qsl(seen.body.decode(), strict_parsing=True)) == pairs(expect.get("form", []))


@pytest.mark.parametrize(
    ("location", "rule", "value", "expected"),
    [
        ("path", {}, ["a,b", "c"], "/a%2Cb,c"),
        ("path", {}, 0, "/0"),
        ("path", {}, "%2e%2e", "/%252e%252e"),
        ("path", {"explode": True}, OBJECT, "/r=1,g=false"),
        ("path", {"style": "label", "explode": True}, LIST, "/.a.b%20c"),
        ("path", {"style": "matrix"}, LIST, "/;v=a,b%20c"),
        ("path", {"style": "matrix", "explode": True}, OBJECT, "/;r=1;g=false"),
        ("query", {}, "", "/?v="),
        ("query", {}, Decimal("0.000000010"), "/?v=0.000000010"),
        ("query", {}, OBJECT, "/?r=1&g=false"),
        ("query", {"explode": False}, OBJECT, "/?v=r,1,g,false"),
        ("query", {"style": "pipeDelimited"}, LIST, "/?v=a%7Cb%20c"),
        ("query", {"style": "spaceDelimited"}, [1, 2], "/?v=1%202"),
        ("query", {"style": "deepObject"}, {"a": {"b": [1]}}, "/?v%5Ba%5D%5Bb%5D%5B0%5D=1"),
        ("query", {"allowReserved": True}, "a/b&c=d#", "/?v=a/b%26c%3Dd%23"),
        ("query", {"content": {"application/json": {}}}, [1], "/?v=%5B1%5D"),
        ("querystring", {"content": {FORM: {}}}, OBJECT, "/?r=1&g=false"),
    ],
)
def test_styles_follow_the_specification(send, location, rule, value, expected):
    spec = tool(taking(location, **rule), path="/{v}" if location == "path" else "/")
    assert send(spec, {"v": value}).target == expected


def test_headers_and_cookies_carry_their_values(send):
    assert send(tool(taking("header")), {"v": [1, True]}).headers["v"] == "1,true"
    assert send(tool(taking("header")), {"v": "北京"}).headers["v"].encode("latin-1").decode() == "北京"
    assert send(tool(taking("cookie")), {"v": "a; admin=1"}).headers["Cookie"] == "v=a%3B%20admin%3D1"


def test_an_alias_is_restored_on_the_wire(send):
    spec = tool({"parameters": [{"name": name, "in": "query"} for name in ("ids[]", "At<", "At>", "At", "body")]})
    seen = send(spec, {"ids": [1], "At_lt": 2, "At_gt": 3, "At": 4, "query_body": 5})
    assert seen.target == "/things?ids%5B%5D=1&At%3C=2&At%3E=3&At=4&body=5"


@pytest.mark.parametrize(
    ("operation", "params"),
    [
        *[(taking("path"), {"v": value}) for value in ("", ".", "..", None, [], [".."], "../admin", "a\\..\\b")],
        (taking("header"), {"v": "a\r\nX-Admin: 1"}),
        (taking("query", style="pipeDelimited"), {"v": ["a|b"]}),
        (taking("query", style="deepObject"), {"v": {"a][b": 1}}),
        (taking("query"), {"v": {"key": "mine"}}),
        (taking("query"), {"v": {"_method": "DELETE"}}),
        ({"parameters": [{"name": "v", "in": "query"}, {"name": "owner", "in": "query"}]}, {"v": {"Owner[]": 1}}),
        (body("image/png", {}), {"body": "not base64"}),
        (body(FORM, {"properties": {"owner": {}}}, encoding={"v": {"explode": True}}), {"body": {"v": {"owner": 1}}}),
    ],
)
def test_a_value_that_would_escape_its_place_is_refused_and_never_sent(system, operation, params):
    path = "/{v}" if operation == taking("path") else "/"
    auth = {"type": "api_key", "in": "query", "name": "key", "secret": "key"}
    (spec,) = describe(api(operation, path=path), auth=auth).tools
    (problem,) = RestAdapter.vet(spec.operation, params)
    assert problem.param.split(".")[0] in params
    with pytest.raises(Permanent):
        call(adapter(base_url=system.url), spec, params)
    assert system.seen == []


@pytest.mark.parametrize(
    ("media", "schema", "value", "sent"),
    [
        ("application/json", {"nullable": True, "type": "object"}, None, b"null"),
        ("application/json", {"type": "boolean"}, False, b"false"),
        ("application/vnd.a+json", {}, [2**64 - 1, Decimal("1.10")], b"[18446744073709551615,1.10]"),
        ("application/json", {"oneOf": [{"type": "string"}, {"type": "array"}]}, "a", b'"a"'),
        ("text/plain", {"type": "string"}, "你好", "你好".encode()),
        ("application/xml", {"type": "object"}, "<a/>", b"<a/>"),
        ("application/octet-stream", {"type": "string", "format": "binary"}, "AP8=", b"\x00\xff"),
        (FORM, {}, {"a": {"b": 1}, "c": "", "d": False}, b"a=%7B%22b%22%3A1%7D&c=&d=false"),
    ],
)
def test_a_body_is_sent_whole_in_its_declared_type(send, media, schema, value, sent):
    seen = send(tool(body(media, schema)), {"body": value})
    assert (seen.headers["Content-Type"], seen.body) == (media, sent)


@pytest.mark.parametrize("version", ["2.0", "3.0.3", "3.1.0"])
def test_multipart_carries_files_as_bytes(send, version):
    file = {"format": "binary"} if version == "3.0.3" else {"contentMediaType": "image/png"}
    operation = body("multipart/form-data", {"allOf": [{"properties": {"file": {"type": "string"} | file}}]})
    if version == "2.0":
        fields = {"file": "file", "note": "string"}
        operation = {"parameters": [{"name": name, "in": "formData", "type": kind} for name, kind in fields.items()]}
    seen = send(tool(operation, version=version), {"body": {"file": "AP8=", "note": "hi"}})
    message = email.message_from_bytes(f"Content-Type: {seen.headers['Content-Type']}\r\n\r\n".encode() + seen.body)
    parts = [(part.get_filename(), part.get_payload(decode=True)) for part in message.get_payload()]
    assert parts == [("file", b"\x00\xff"), (None, b"hi")]


def test_swagger_forms_follow_collection_format(send):
    formats = {"a": {}, "b": {"collectionFormat": "multi"}, "c": {"collectionFormat": "tsv"}}
    fields = [{"name": name, "in": "formData", "type": "array"} | more for name, more in formats.items()]
    seen = send(tool({"parameters": fields}, version="2.0"), {"body": {name: [1, 2] for name in formats}})
    assert seen.body == b"a=1,2&b=1&b=2&c=1%092"


def test_an_operation_declared_by_hand_is_called_like_any_other(send):
    parameters = {"id": "integer", "dry": "boolean", "X-Why": {"type": "string", "in": "header", "required": True}}
    declared = {"method": "put", "path": "/订单/{id}?v=2", "parameters": parameters, "body": {"type": "object"}}
    (spec,) = describe(None, operations={"amend": declared}).tools
    assert (spec.name, spec.risk, spec.input_schema["required"]) == ("amend", "write", ["id", "X-Why", "body"])
    seen = send(spec, {"id": 7, "dry": True, "X-Why": "typo", "body": {}})
    assert (seen.target, seen.headers["X-Why"], seen.body) == ("/%E8%AE%A2%E5%8D%95/7?v=2&dry=true", "typo", b"{}")


def test_no_parameter_overwrites_who_is_calling_or_a_constant_header(system):
    spec = tool({"parameters": [{"name": name, "in": "header"} for name in ("idempotency_key", "x-plan")]})
    connector = adapter(base_url=system.url, headers={"X-Plan": "basic"}, context=["ticket"])
    who = {"call_id": "c1", "agent": "desk", "user": "李\n", "traceparent": "00-1", "context": {"ticket": 7, "no": 1}}
    call(connector, spec, {"idempotency_key": "mine", "x-plan": "gold"}, idempotency=("Idempotency-Key", "ours"), **who)
    headers = system.seen[0].headers.items()
    assert sorted(each for each in headers if each[0].lower().startswith(("x-", "idem", "trace"))) == [
        ("Idempotency-Key", "ours"),
        ("X-Plan", "basic"),
        ("X-Reach-Agent", "desk"),
        ("X-Reach-Call-Id", "c1"),
        ("X-Reach-Context-ticket", "7"),
        ("X-Reach-Tenant", ""),
        ("X-Reach-User", "%E6%9D%8E%0A"),
        ("traceparent", "00-1"),
    ]


def test_a_preview_shows_the_request_with_the_secrets_name_and_sends_nothing(system):
    connector = adapter({"token": "s3cret-value"}, base_url=system.url, auth={"type": "bearer", "secret": "token"})
    spec = tool(body("application/json", {}), "delete", "/orders/{id}")
    preview = using(connector, lambda: connector.preview(Invocation(spec.operation, {"id": "7", "body": [1]})))
    assert preview.summary == f"DELETE {system.url}/orders/7"
    assert preview.request.endswith("Authorization: Bearer SECRET.token\n\n[1]")
    assert system.seen == []
