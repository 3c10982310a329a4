"""What the log keeps of a masked field when the model or a mapping moves it."""

from tests.harness import events


def test_a_refused_call_keeps_no_masked_field_that_the_model_misplaced(company, system):
    company.connector("erp", system.url)
    company.tool("erp.refund", mask=["body.note"])
    agent = company.agent("erp.refund")
    for tool, params in [
        ("erp.refund", {"amount": 5, "order_id": 731, "note": "zebra"}),
        ("erp.refund", {"body": {"order_id": 731, "nte": "zebra"}}),
        ("erp.refund", {"body": '{"note": "zebra"}'}),
        ("erp.refnud", {"body": {"amount": 5, "note": "zebra"}}),
    ]:
        assert agent.call(tool, params, reason="It says zebra" if "note" in params else "")["status"] == "refused"
    assert system.seen == [] and "zebra" not in str(events())
    assert events("call.refused")[0]["params"] == {"amount": "[amount]", "order_id": 731, "note": "[masked]"}
