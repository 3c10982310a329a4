"""A signature counts only while its signer may sign."""

import pytest
from django.contrib.auth.models import Group

from approvals import tasks
from gateway.ledger import transitions
from gateway.ledger.stored import Stored
from gateway.models import Call
from registry import services
from tests.approvals.conftest import QUEUE, page_of, read, refund
from tests.gateway.builtins.test_todo_cards import CARD, answer
from tests.harness import events, work


def rejoin(person):
    person.groups.add(Group.objects.get(name="approvers"))


@pytest.mark.parametrize("then", ["the clock", "another tap"])
def test_a_call_counts_only_signatures_that_hold_and_runs_once_the_group_is_back(company, agent, erp, ben, then):
    company.tool("erp.refund", risk="high", quorum=2)
    call, cy = refund(agent), company.staff("cy", "approvers")
    company.approve(call, ben)
    ben.groups.clear()
    company.approve(call, cy)
    tasks.announce()
    work()
    page = read(cy, page_of(call))
    assert "1 of 2 approvals" in page and page.count("does not count") == 1 and "1/2" in read(cy, QUEUE)
    assert erp.seen == []

    rejoin(ben)
    if then == "the clock":
        tasks.announce()
    else:
        company.approve(call, ben)
    tasks.announce()
    work()
    assert (agent.poll(call)["status"], len(erp.seen)) == ("succeeded", 1)


@pytest.fixture
def asker(company):
    services.save_connector("desk", "todo", {"cards": {"ship": {"choices": ["Air", "Sea"]}}}, {}, by="operator")
    company.tool("desk.ship", quorum=2)
    return company.agent("desk.ship")


@pytest.mark.parametrize("choice", ["Air", "Sea"])
def test_a_lapsed_answer_neither_binds_the_others_nor_reaches_the_agent(company, asker, ben, choice):
    card, cy, di = asker.call("desk.ship", CARD), company.staff("cy", "approvers"), company.staff("di", "approvers")
    answer(ben, card, choice="Air", comment="Use my cousin.")
    ben.groups.clear()
    answer(cy, card, choice=choice, comment="Fine.")
    answer(di, card, choice=choice)
    work()
    assert asker.poll(card)["result"] == {"choice": choice, "text": "Fine.", "by": ["cy", "di"]}


def test_a_signer_who_is_back_does_not_count_for_a_choice_that_they_never_made(company, asker, ben):
    card, cy = asker.call("desk.ship", CARD), company.staff("cy", "approvers")
    answer(ben, card, choice="Air")
    call = Call.objects.get()
    stored = Stored.of(call)
    stored.answer = {"choice": "Air", "text": "", "by": ["ben"]}  # As version 0.1.0 stored it.
    transitions.store(call, stored)
    assert "another answer" in answer(cy, card, choice="Sea").text

    ben.groups.clear()
    answer(cy, card, choice="Sea")
    rejoin(ben)
    tasks.announce()
    assert asker.poll(card)["status"] == "pending_approval"
    assert [event["signer"] for event in events("approval.signature_voided")] == ["staff:ben"]
    answer(ben, card, choice="Sea")
    work()
    assert asker.poll(card)["result"] == {"choice": "Sea", "text": "", "by": ["cy", "ben"]}
