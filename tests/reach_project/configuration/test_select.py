import copy
import json

import pytest
from django.core.management import CommandError

from permissions import services as permissions
from permissions.models import Grant, GrantedTool
from tests.reach_project.commands import apply
from tests.system import ERP

pytestmark = pytest.mark.django_db

READS = ["erp.getFile", "erp.getOrder", "erp.listOrders"]


def file(select=None, role="reader", tools=None, **grant):
    return {
        "connectors": {"erp": {"openapi": "erp.json", "base_url": "http://127.0.0.1:9", "tools": tools or {}}},
        "roles": {role: {"grants": [{"select": select or {"connector": "erp", "risk": "read"}, **grant}]}},
        "agents": {"bot": {"roles": [role]}},
    }


def granted():
    return sorted(GrantedTool.objects.values_list("tool__name", flat=True))


def add_a_read(folder):
    document = copy.deepcopy(ERP)
    document["paths"]["/stock"] = {"get": {"operationId": "listStock", "responses": {"200": {"description": "OK"}}}}
    (folder / "erp.json").write_text(json.dumps(document))


def test_a_tool_that_matches_later_is_granted_only_when_accepted(tmp_path):
    assert "".join(f"        {name}\n" for name in READS) in apply(tmp_path, file()).out
    assert granted() == READS and Grant.objects.get().patterns == []
    assert apply(tmp_path, file()).out == ""

    add_a_read(tmp_path)
    for options in ([], ["--accept-new-tools", "--dry-run"], []):
        printed = apply(tmp_path, file(), *options)
        assert granted() == READS
    assert "not granted: erp.listStock. Grant them with --accept-new-tools" in printed.err
    assert "        erp.listStock\n" in apply(tmp_path, file(), "--accept-new-tools").out
    assert apply(tmp_path, file()).out == "" and granted() == [*READS, "erp.listStock"]


@pytest.mark.parametrize("change", [{"select": {"risk": "read"}}, {"role": "renamed"}, {"hint": "Reads only."}])
def test_an_edit_accepts_nothing_by_the_way(tmp_path, change):
    apply(tmp_path, file())
    add_a_read(tmp_path)
    apply(tmp_path, file(**change), "--prune")
    assert granted() == READS


def test_a_tool_leaves_when_its_risk_rises_and_is_new_when_it_falls(tmp_path):
    apply(tmp_path, file())
    apply(tmp_path, file(tools={"getFile": {"risk": "high"}}))
    assert granted() == READS[1:]
    assert "not granted: erp.getFile" in apply(tmp_path, file()).err and granted() == READS[1:]


def test_tags_names_and_exceptions_combine(tmp_path):
    tags = {"getFile": {"tags": ["a"]}, "getOrder": {"tags": ["b"]}, "listOrders": {"tags": ["a"]}}
    wanted = file({"tags": ["a", "b"], "except": "erp.listOrders"}, tools=tags)
    wanted["roles"]["reader"]["grants"][0]["tools"] = ["erp.refund"]
    apply(tmp_path, wanted)
    assert granted() == ["erp.getFile", "erp.getOrder", "erp.refund"]


def test_what_staff_took_away_stays_away(tmp_path):
    apply(tmp_path, file())
    permissions.narrow(Grant.objects.get(), READS[1:], by="staff:ana")
    with pytest.raises(CommandError, match="removed in the admin"):
        apply(tmp_path, file(), "--accept-new-tools")


@pytest.mark.parametrize(
    ("select", "said"),
    [
        ({"connector": "epr"}, "Did you mean 'erp'?"),
        ({"connector": "erp", "risks": "read"}, "Did you mean 'risk'?"),
        ({"connector": "erp", "risk": None}, "select.risk"),
        ({"connector": "erp", "tags": []}, "select.tags"),
        ({"connector": "erp", "except": ["erp.refnd"]}, "Did you mean 'erp.refund'?"),
        ({"except": ["erp.refund"]}, "give `connector`, `risk` or `tags`"),
        ({"risk": "read", "except": READS}, "no tool matches"),
    ],
)
def test_a_slip_selects_nothing(tmp_path, select, said):
    with pytest.raises(CommandError) as refusal:
        apply(tmp_path, file(select))
    assert said in str(refusal.value)
