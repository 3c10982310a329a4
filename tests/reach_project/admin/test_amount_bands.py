"""Someone who is no revealer can replay amounts, and learns only their bands."""

from decimal import Decimal

from gateway.services import amount_bands
from permissions.models import Grant
from reach_project.admin.display import url
from tests.harness import events
from tests.reach_project.admin.conftest import cells

AMOUNT = "params.body.amount"


def answer(client, grant, **rules):
    form = {"tools": "erp.refund", "what_if": "masked"} | {f"set-{key}": value for key, value in rules.items()}
    found = client.post(url(grant, "edit"), form).context["answer"]
    return [[row[2:-1] for row in cells(table)] for table in found.tables]


def refunds(agent, *amounts):
    for amount in amounts:
        agent.call("erp.refund", {"body": {"amount": amount, "order_id": 7}})


def test_allowed_and_refused_amounts_are_replayed_and_each_replay_is_recorded(company, erp, ana):
    bind = {"body.customer_id": "session.user"}
    refunds(
        company.agent("erp.refund", session={"user": "u1"}, bind=bind, when=f"{AMOUNT} <= 500"), 5, 80, 150, 500, 900
    )
    grant, same = Grant.objects.get(), {"bind": "body.customer_id: session.user"}
    assert answer(ana, grant, when=f"{AMOUNT} <= 100", **same) == [[["allowed", "refused", "2"]], []]
    assert answer(ana, grant, when=f"{AMOUNT} <= 1000", approve_when=f"{AMOUNT} > 200", **same) == [
        [["refused", "held", "1"], ["allowed", "held", "1"]],
        [],
    ]
    changed, unknown = answer(ana, grant, when=f"{AMOUNT} <= 120", **same)
    assert changed == [["allowed", "refused", "1"]] and "band" in unknown[0][0] and unknown[0][1] == "1"
    recorded = [(each["actor"], each["calls"], each["amounts"]) for each in events("access.replayed")]
    assert (recorded, events("audit.revealed")) == ([("staff:ana", 5, "bands")] * 3, [])


def test_no_question_tells_two_amounts_of_one_band_apart(company, erp, ana):
    for name, amount in (("one", 201), ("other", 499.99)):
        refunds(company.agent("erp.refund", name=name), amount)
    questions = [f"{AMOUNT} {operator} {limit}" for operator in ("<", "==") for limit in (201, 350, 499.99)]
    questions += [f"int({AMOUNT}) % 2 == 0", f"{AMOUNT} * 2 < 500", f'string({AMOUNT}).startsWith("2")']
    questions += [f"{AMOUNT} > 200.5 && {AMOUNT} < 201.5", 'params.body == {"amount": 201, "order_id": 7}']
    for question in questions:
        one, other = (answer(ana, grant, when=question) for grant in Grant.objects.all())
        assert one == other and one[0] == [] and len(one[1]) == 1, question


def test_every_band_holds_many_whole_numbers_and_only_amounts_get_one():
    assert min(band.high - band.low for band in amount_bands.BANDS) >= 10
    masked = {"a": "[amount]", "b": ["[amount]"], "c": "[card]", "d": "[amount]", "e": "[amount]"}
    sent = {"a": Decimal("500.01"), "b": ["500"], "c": 4111, "d": "$5", "e": -3}
    found = {place: band.high for place, band in amount_bands.of_call(masked, sent)}
    assert found == {("a",): 1000, ("b", 0): 500, ("e",): 0}
