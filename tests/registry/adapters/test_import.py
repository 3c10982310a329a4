import asyncio
import csv
import shutil
from decimal import Decimal
from pathlib import Path

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from reach_project.admin.uploads import document_from
from reach_project.configuration.reading import read_file
from registry.adapters.base import BadConfig, Limits
from registry.adapters.documents import parse
from registry.adapters.rest.adapter import RestAdapter
from registry.adapters.schemas import compile_schema
from tests.registry.adapters.conftest import accepts, adapter, api, describe, tool

SCHEMAS = {
    "Id": {"type": "integer", "readOnly": True},
    "Record": {"type": "object", "properties": {"id": {"$ref": "#/components/schemas/Id"}, "name": {}}},
    "NeedsId": {"required": ["id", "name"]},
    "Colour": {"type": "string", "enum": ["red"], "default": "red"},
    "Loop": {"$ref": "#/components/schemas/Loop"},
    "Tree": {"properties": {"$ref": {"type": "string"}, "enum": {"$ref": "#/components/schemas/Tree"}}},
}


def ref(name):
    return {"$ref": f"#/components/schemas/{name}"}


def posting(schema):
    return {"requestBody": {"content": {"application/json": {"schema": schema}}}}


def load(path, limits=None):
    return asyncio.run(adapter(base_url="http://127.0.0.1:1").describe(RestAdapter.collect(path, limits or Limits())))


@pytest.mark.slow
def test_every_vendor_document_imports_whole_and_its_schemas_compile(corpus):
    sources = list(csv.DictReader((corpus / "openapi" / "SOURCES.tsv").read_text().splitlines(), delimiter="\t"))
    assert len(sources) == 12
    for source in sources:
        tools = load(corpus / "openapi" / source["file"]).tools
        assert len({spec.name for spec in tools}) == int(source["operations"]), source["file"]
        for spec in tools:
            assert not compile_schema(spec.input_schema).is_valid({"no such parameter": 1})
            compile_schema(spec.output_schema or {})


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"type": "string", "enum": ["a"], "nullable": True}, None, "b"),
        ({"allOf": [ref("Colour")], "nullable": True}, None, "blue"),
        (ref("Colour") | {"nullable": True}, None, 1),
        ({"type": "integer", "x-nullable": True}, None, "a"),
        ({"maximum": 5, "exclusiveMaximum": True}, 4, 5),
        ({"minimum": 5, "exclusiveMinimum": False}, 5, 4),
        ({"multipleOf": 0.01}, Decimal("19.99"), Decimal("0.001")),
        ({"type": "array", "items": [{"type": "string"}, {"type": "integer"}]}, ["a", 1], [1, "a"]),
        ({"type": "array", "enum": ["a"]}, ["a"], ["b"]),
        ({"type": "string", "enum": [1, True]}, "true", "2"),
        ({"items": ref("Record")}, [{"name": 1}], [{"id": 1}]),
        ({"allOf": [ref("Record"), {"required": ["id", "name"]}]}, {"name": 1}, {}),
        ({"allOf": [ref("Record"), ref("NeedsId")]}, {"name": 1}, {"name": 1, "id": 1}),
        ({"properties": {"a": ref("NeedsId"), "id": ref("Id")}}, {"a": {"id": 1, "name": 1}}, {"a": {"name": 1}}),
        ({"properties": {"readOnly": {"type": "string"}, "nullable": {}}}, {"readOnly": "a"}, {"readOnly": 1}),
        (ref("Tree"), {"enum": {"enum": {"$ref": "a"}}}, {"enum": {"enum": {"$ref": 1}}}),
        ({"oneOf": [ref("Record"), {"type": "object"}], "discriminator": {"propertyName": "name"}}, {}, 1),
        ({"oneOf": [{"type": "integer"}, {"type": "number"}]}, Decimal("1.5"), 1),
    ],
)
def test_a_schema_keeps_its_meaning(schema, good, bad):
    spec = tool(posting(schema), components={"schemas": SCHEMAS})
    assert accepts(spec, {"body": good})
    assert not accepts(spec, {"body": bad})


def test_a_schema_has_only_the_definitions_it_needs_and_keeps_what_the_pipeline_reads():
    secret = {"type": "string", "format": "password", "writeOnly": True}
    operation = posting({"properties": {"z": secret, "a": ref("Record")}})
    operation["parameters"] = [{"name": "colour", "in": "query", "schema": ref("Colour")}]
    schema = tool(operation, components={"schemas": SCHEMAS}).input_schema
    assert list(schema["$defs"]) == ["Record"]
    assert schema["properties"]["colour"]["default"] == "red"
    assert list(schema["properties"]["body"]["properties"].items()) == [
        ("z", secret),
        ("a", {"$ref": "#/$defs/Record"}),
    ]


def test_a_pattern_that_needs_backtracking_is_left_to_the_system_with_a_warning():
    described = describe(api(posting({"pattern": "^(?!x)", "maxLength": 2})))
    assert described.tools[0].input_schema["properties"]["body"] == {"maxLength": 2}
    assert "^(?!x)" in described.warnings[0]


@pytest.mark.parametrize(
    "broken", [posting(ref("Gone")), posting(ref("Loop")), {"parameters": [7]}, {"requestBody": "x"}, None]
)
def test_one_bad_operation_is_a_warning_that_names_it(broken):
    document = api({"operationId": "good"}, components={"schemas": SCHEMAS})
    document["paths"]["/bad"] = {"put": broken}
    described = describe(document)
    assert [spec.name for spec in described.tools] == ["good"]
    assert "PUT /bad" in described.warnings[0]


@pytest.mark.parametrize("document", [[1], {"openapi": "4.0"}, {"openapi": "3.0.0", "paths": 1}, None])
def test_what_is_not_an_api_description_is_refused(document):
    with pytest.raises(BadConfig):
        describe(document)


def test_credentials_and_the_gateways_headers_are_never_parameters():
    headers = ["authorization", "Host", "X-HTTP-Method-Override", "X_Reach_User", "x-key", "X-Sig", "X-Plan", "X-Ok"]
    operation = {"parameters": [{"name": name, "in": "header"} for name in headers]}
    schemes = {"key": {"type": "apiKey", "in": "header", "name": "X-Key"}}
    config = {"auth": {"type": "hmac", "secret": "key", "header": "X-Sig"}, "headers": {"x-plan": "a"}}
    (spec,) = describe(api(operation, components={"securitySchemes": schemes}), **config).tools
    assert list(spec.input_schema["properties"]) == ["X-Ok"]


def test_names_are_short_unique_and_independent_of_order():
    ids = ["a.b", "a/b", "a_b", "same", "same", "x" * 70 + "1", "x" * 70 + "2", None]
    paths = [(f"/p{index}/{{id}}", {"get": {"operationId": name}}) for index, name in enumerate(ids)]
    forward, backward = (
        {spec.path: spec.name for spec in describe({"openapi": "3.1.0", "paths": dict(order)}).tools}
        for order in (paths, paths[::-1])
    )
    assert forward == backward
    assert len(set(forward.values())) == len(ids)
    assert (forward["/p2/{id}"], forward["/p7/{id}"]) == ("a_b", "get_p7_id")


def test_the_first_server_is_suggested_with_its_variables_filled():
    server = {"url": "https://{zone}.erp.test/{v}/", "variables": {"zone": {"default": "eu"}, "v": {"default": 2}}}
    assert describe(api({}, servers=[server])).defaults == {"base_url": "https://eu.erp.test/2"}
    assert describe(api({}, servers=[{"url": "/v1"}])).defaults == {}


def write_api(folder, reference):
    folder.mkdir(exist_ok=True)
    schema = f"{{content: {{application/json: {{schema: {{$ref: '{reference}'}}}}}}}}"
    (folder / "api.yaml").write_text(f"openapi: 3.0.0\npaths: {{/a: {{post: {{requestBody: {schema}}}}}}}")
    return folder / "api.yaml"


def test_references_resolve_from_the_file_they_stand_in(tmp_path):
    (tmp_path / "sub dir").mkdir()
    (tmp_path / "sub dir/a.yaml").write_text("properties: {example: {$ref: '../b.yaml#/a~1b'}, next: {$ref: a.yaml}}")
    (tmp_path / "b.yaml").write_text("a/b: {type: integer, example: {$ref: 'https://docs.test/'}}")
    (spec,) = load(write_api(tmp_path, "sub%20dir/a.yaml")).tools
    assert accepts(spec, {"body": {"next": {"example": 1}}})
    assert not accepts(spec, {"body": {"next": {"example": "a"}}})


@pytest.mark.parametrize("reference", ["../out.yaml", "%2e%2e/out.yaml", "OUT", "file://OUT", "link.yaml", "URL/a"])
def test_a_reference_never_leaves_the_folder(tmp_path, system, reference):
    outside = tmp_path / "out.yaml"
    outside.write_text("type: string")
    entry = write_api(tmp_path / "specs", reference.replace("OUT", str(outside)).replace("URL", system.url))
    entry.with_name("link.yaml").symlink_to(outside)
    with pytest.raises(BadConfig, match="leaves the document's folder"):
        load(entry)
    assert system.seen == []


def test_the_document_limit_counts_all_its_files(tmp_path):
    (tmp_path / "big.yaml").write_text("description: " + "x" * 150)
    with pytest.raises(BadConfig, match="limit of 200 bytes"):
        load(write_api(tmp_path, "big.yaml"), Limits(document_bytes=200))


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("a.yaml", "\ufeff名称:\t订单\r\nb: |\r\n  \tx\r\n", {"名称": "订单", "b": "\tx\n"}),
        ("a.json", '\ufeff{\r\n\t"名称": 1.10\r\n}', {"名称": Decimal("1.10")}),
        ("upload", '{\n\t"a": [1]\n}', {"a": [1]}),
        ("a.yaml", "200: [no, on, 2024-01-01, 1:30]", {"200": ["no", "on", "2024-01-01", "1:30"]}),
        (
            "a.yaml",
            "[0.1, 1234567890.0123456789, '1234567890.0123456789']",
            [Decimal("0.1"), Decimal("1234567890.0123456789"), "1234567890.0123456789"],
        ),
        ("a.yaml", "- &a {x: 1, y: 1}\n- {y: 2, <<: [*a, {x: 3}]}", [{"x": 1, "y": 1}, {"x": 1, "y": 2}]),
    ],
)
def test_documents_are_read_exactly(name, text, expected):
    assert parse(text.encode(), name, Limits()) == expected


BAD_YAML = {
    "duplicate mapping key: 'c' at line 4": b"c: 1\nb:\n  c: 1\n  c: 2",
    "duplicate mapping key: '200'": b"200: a\n'200': b",
    "line 2": b"a: 1\nb: [hunter2",
    "NaN": b"a: .nan",
    "UTF-8": b"a: \xff",
    "NUL": b'a: "\\0"',
    "nested more than 64": b"- " * 100_000 + b"a",
    "64 levels": b"[" * 65 + b"]" * 65,
    "alias": b"- &a0 x\n" + b"".join(b"- &a%d [%s]\n" % (n + 1, b"*a%d," % n * 9) for n in range(12)),
    "aliases": b"- &a " + b"x" * 100_000 + b"\n" + b"- *a\n" * 200,
}


@pytest.mark.parametrize("cause", BAD_YAML)
def test_a_bad_document_is_refused_with_its_cause(cause):
    with pytest.raises(BadConfig, match=rf"a\.yaml: .*{cause}") as refusal:
        parse(BAD_YAML[cause], "a.yaml", Limits())
    assert "hunter2" not in str(refusal.value)


def test_reach_yaml_and_a_zip_let_a_reference_reach_up_to_their_own_folder(tmp_path):
    project = tmp_path / "project"
    (project / "common").mkdir(parents=True)
    (project / "common/Error.yaml").write_text("properties: {code: {$ref: '../spec/code.json'}}")
    write_api(project / "spec", "../common/Error.yaml").with_name("code.json").write_text('{"type": "integer"}')
    (project / "reach.yaml").write_text("connectors: {erp: {openapi: spec/api.yaml}}")
    archive = Path(shutil.make_archive(tmp_path / "upload", "zip", project))

    document = read_file(project / "reach.yaml").connectors["erp"].document

    assert document == document_from(SimpleUploadedFile("a.zip", archive.read_bytes()), "spec/api.yaml", RestAdapter)
    (spec,) = asyncio.run(adapter().describe(document)).tools
    assert accepts(spec, {"body": {"code": 1}}) and not accepts(spec, {"body": {"code": "a"}})


@pytest.mark.parametrize(
    ("reference", "cause"),
    [
        ("../../out.yaml", "leaves"),
        ("../.private/a.yaml", "hidden"),
        (".env", "hidden"),
        ("../link.yaml", "hidden"),
        ("../token.txt", "only .json"),
        ("../home/keys.json", "gateway's home"),
    ],
)
def test_a_reference_reaches_no_other_file_of_the_operator(tmp_path, reference, cause):
    project = tmp_path / "project"
    project.mkdir()
    entry = write_api(project / "spec", reference)
    (project / "link.yaml").symlink_to(project / ".secrets.yaml")
    target = (entry.parent / reference).resolve()
    target.parent.mkdir(exist_ok=True)
    target.write_text("type: string")

    with pytest.raises(BadConfig, match=cause):
        RestAdapter.collect(entry, Limits(document_root=project, home=project / "home"))
