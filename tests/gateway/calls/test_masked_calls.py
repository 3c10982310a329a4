"""What the log keeps of a masked field when the model or a mapping moves it."""

import copy

import pytest

from tests.harness import events
from tests.system import ERP


def test_a_refused_call_keeps_no_masked_field_that_the_model_misplaced(company, system):
    company.connector("erp", system.url)
    company.tool("erp.refund", mask=["body.note"])
    agent = company.agent("erp.refund")
    for tool, params in [
        ("erp.refund", {"amount": 5, "order_id": 731, "note": "zebra"}),
        ("erp.refund", {"body": {"order_id": 731, "nte": "zebra"}}),
        ("erp.refund", {"body": '{"note": "zebra"}'}),
        ("erp.refund", {"body": {"amount": 5, "order_id": "zebra"}}),
        ("erp.refund", {"body": {"customer_id": '{"note": "zebra"}'}}),
        ("erp.refnud", {"body": {"amount": 5, "note": "zebra"}}),
    ]:
        assert agent.call(tool, params, reason="It says zebra" if "note" in params else "")["status"] == "refused"
    assert system.seen == [] and "zebra" not in str(events())
    assert events("call.refused")[0]["params"] == {"amount": "[amount]", "order_id": 731, "note": "[masked]"}


@pytest.mark.parametrize("mask", ["body.DIAG", "body.illness", "body.an_earlier_name"])
def test_a_rename_keeps_a_field_masked_even_where_the_schema_does_not_list_it(company, system, mask):
    api = copy.deepcopy(ERP)
    api["paths"]["/refunds"]["post"]["requestBody"]["content"]["application/json"]["schema"] = {"type": "object"}
    company.connector("erp", system.url, api)
    company.tool("erp.refund", mask=[mask])
    agent = company.agent("erp.refund")
    company.connector("erp", system.url, api, mapping={"refund": {"params": {"body.DIAG": "illness", "body.TEL": "k"}}})

    assert agent.call("erp.refund", {"body": {"illness": "zebra", "k": "okapi", "order": 7}})["status"] == "succeeded"
    assert agent.call("erp.refund", {"body": {"DIAG": "zebra"}})["status"] != "succeeded"
    assert [seen.json for seen in system.seen] == [{"DIAG": "zebra", "TEL": "okapi", "order": 7}]
    assert "zebra" not in str(events()) and "okapi" not in str(events())
    assert events("call.finished")[0]["params"]["body"]["order"] == 7
