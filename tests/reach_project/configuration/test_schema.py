import json
import re
from pathlib import Path

import jsonschema_rs
import pytest
import yaml_rs

from tests.reach_project.commands import reach

ROOT = Path(__file__).parents[3]
PUBLISHED = ROOT / "docs" / "schema"


def errors(name, text):
    validator = jsonschema_rs.validator_for(json.loads((PUBLISHED / name).read_text()))
    return [error.message for error in validator.iter_errors(yaml_rs.loads(text, parse_datetime=False))]


def test_the_published_schemas_are_current():
    assert reach("schema").out == (PUBLISHED / "reach.schema.json").read_text(), "Run `make schema`."
    assert reach("schema", "--tests").out == (PUBLISHED / "reach.test.schema.json").read_text(), "Run `make schema`."


def test_the_manuals_examples_and_the_demo_fit_them():
    examples = [(ROOT / "reach_project/demo/reach.yaml").read_text()]
    for page in (ROOT / "docs").rglob("*.md"):
        examples += re.findall(r"(?ms)^```yaml\n((?:connectors|roles|agents|version):.*?)^```", page.read_text())
    own_types = [text for text in examples if "type: counters" not in text]
    assert len(own_types) > 15
    assert [error for text in own_types for error in errors("reach.schema.json", text)] == []
    assert errors("reach.test.schema.json", (ROOT / "reach_project/demo/reach.test.yaml").read_text()) == []


@pytest.mark.parametrize(
    ("text", "valid"),
    [
        ("connectors: {a: {timeout: '${T}', mode: '${M}', limits: {concurrency: '${N}'}}}", True),
        ("connectors: {a: {type: sql, url: x, tables: [t]}}", True),
        ("connectors: {a: {base_ur: x}}", False),
        ("connectors: {a: {type: sql, url: x, base_url: x}}", False),
        ("connectors: {a: {timeout: soon}}", False),
        ("connectors: {a: {tools: {b: {risk: '${R}'}}}}", False),
        ("roles: {a: {grants: [{select: {risk: read}, expires: 2099-01-01}]}}", True),
        ("roles: {a: {grants: [{select: {risk: reed}}]}}", False),
        ("roles: {a: {grants: [{tools: [a.b], wen: x}]}}", False),
        ("agents: {a: {tenants: [7]}, b: }", True),
        ("agents: {a: {role: [b]}}", False),
    ],
)
def test_an_editor_is_told_of_slips_only(text, valid):
    assert (errors("reach.schema.json", text) == []) == valid
