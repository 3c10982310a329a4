"""Errors speak to the person at the form."""

import re

import pytest

from permissions.insight.models import Access
from permissions.models import Grant
from permissions.rules import Rules
from reach_project.admin.display import url
from registry import adapters, input_errors, paths
from registry.models import Connector
from registry.settings import AgentSettings, ConnectorSettings, ToolSettings
from tests.reach_project.admin.conftest import submit, untouched

JARGON = re.compile(r"YAML|\^|valid (dict|list|tuple|string|integer)|Input should|function-|\[key\]")


@pytest.mark.slow
def test_no_form_answers_bad_input_with_jargon(world, ana):
    pages = [url(world.grant, "edit"), url(world.tool, "edit"), url(world.agent, "edit"), url(world.role, "edit")]
    pages += [url(Connector, "add", type=kind) for kind in adapters.types()]
    said = set()
    for page in pages:
        form = ana.get(page).context["form"]
        boxes = [
            name for name, field in form.fields.items() if name.startswith("set-") and not hasattr(field, "choices")
        ]
        boxes = [name for name in boxes if form[name].widget_type != "checkbox"]
        for slip in ("a b..:c", "a: b: !c", "x y: [1]"):
            answer = ana.post(page, untouched(form) | {"name": "new"} | dict.fromkeys(boxes, slip))
            if answer.status_code == 200:
                said.update(error for errors in answer.context["form"].errors.values() for error in errors)
    assert len(said) > 20 and [error for error in said if JARGON.search(error)] == []


@pytest.mark.parametrize(
    ("name", "typed", "cause"),
    [
        ("set-expires", "next Friday", "expected a date such as 2027-01-31, or with a time such as 2027-01-31 18:00"),
        ("set-bind", "customer_id", "expected names with their values, one `name: value` on each line"),
        ("set-hide", "phone\na..b", "line 2: expected names with one dot between them, such as body.amount"),
        ("set-when", "true // or 5", "so it can hold only words, with no number or operator"),
    ],
)
def test_an_error_shows_the_form_to_use(world, ana, name, typed, cause):
    (error,) = submit(ana, url(Grant.objects.get(), "edit"), **{name: typed}).context["form"].errors[name]
    assert error.endswith(cause)


def test_a_date_filter_shows_the_form_to_use(world, ana):
    assert "Write a date or a time, such as 2027-01-31" in ana.get(url(Access, at="last week")).text


def test_every_pattern_of_a_setting_has_words(company):
    models = [Rules, AgentSettings, ConnectorSettings, ToolSettings]
    models += [adapters.load(kind).config_class for kind in adapters.types()]
    parts = [part for model in models for part in paths.all_objects(model.model_json_schema(mode="serialization"))]
    patterns = {part["pattern"] for part in parts if isinstance(part.get("pattern"), str)}
    patterns |= {pattern for part in parts for pattern in part.get("patternProperties", ())}
    assert {each for each in patterns if "(?!" not in each} <= input_errors.PATTERNS.keys()
