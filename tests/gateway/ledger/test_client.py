"""One caller's locks, large values and slow statements are no other caller's trouble."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connection, transaction

from gateway.ledger import client, transitions
from gateway.ledger.batching import Batcher
from gateway.ledger.commands import Count
from gateway.limits import rates
from gateway.models import Call, Meter
from tests.harness import events, eventually

REFUND = {"body": {"amount": 5}}
TRIGGER = """
CREATE FUNCTION obstacle() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {}; RETURN NEW; END $$;
CREATE TRIGGER obstacle BEFORE UPDATE ON gateway_call FOR EACH ROW WHEN (length(NEW.outcome) > 50000)
EXECUTE FUNCTION obstacle();
"""


@pytest.fixture
def on_large_outcome(company):
    """Has the database run a statement whenever it stores a large outcome."""
    with connection.cursor() as cursor:
        yield lambda statement: cursor.execute(TRIGGER.format(statement))
        cursor.execute("DROP FUNCTION obstacle CASCADE")


def ledger_of(company):
    return company.web.handler.gateway.ledger


def test_a_batch_is_capped_by_weight_and_a_heavy_item_goes_alone():
    batches = []

    async def send(items):
        batches.append(items)
        return items

    async def submit():
        return await asyncio.gather(*map(Batcher(send, 10, lambda item: item).submit, [4, 6, 1, 50, 2]))

    assert asyncio.run(submit()) == [4, 6, 1, 50, 2]
    assert batches == [[4, 6], [1], [50], [2]]


@pytest.mark.parametrize("held", ["the agent's lock", "its meter's row"])
def test_a_held_lock_stops_only_the_calls_that_need_it(company, erp, held):
    agent, neighbour = company.agent("erp.getOrder"), company.agent("erp.getOrder", name="neighbour")
    agent.call("erp.getOrder", {"id": 1})
    with ThreadPoolExecutor() as threads, transaction.atomic():
        if held == "the agent's lock":
            transitions.commit(Count(locks=[rates.agent_lock(agent.agent.id)]))
        else:
            Meter.objects.select_for_update().get(key=f"agent:{agent.agent.id}")
        waiting = threads.submit(agent.call, "erp.getOrder", {"id": 2})
        eventually(lambda: ledger_of(company)._awaited)

        assert neighbour.call("erp.getOrder", {"id": 3})["status"] == "succeeded"
        assert not waiting.done() and len(erp.seen) == 2

    assert waiting.result()["status"] == "succeeded"
    assert len(events("call.started")) == len(erp.seen) == 3


def test_a_call_whose_lock_is_never_freed_is_refused_with_nothing_sent(company, erp, monkeypatch):
    monkeypatch.setattr(client, "LOCK_SECONDS", 0.1)
    agent = company.agent("erp.refund")
    with transaction.atomic():
        transitions.commit(Count(locks=[rates.agent_lock(agent.agent.id)]))
        answer = agent.call("erp.refund", REFUND)

    assert (answer.http, answer["error"]["retryable"]) == (503, True)
    assert not erp.seen and not Call.objects.exists()


def test_a_slow_large_outcome_is_stored_once_and_holds_up_nobody(company, erp, on_large_outcome, monkeypatch):
    agent, neighbour = company.agent("erp.refund"), company.agent("erp.getOrder", name="neighbour")
    on_large_outcome("SET LOCAL lock_timeout = 0; PERFORM pg_advisory_xact_lock(1)")
    erp.script += [{"scan": "x" * 100_000}]
    monkeypatch.setattr(client, "STATEMENT_SECONDS", 0.5)
    with ThreadPoolExecutor() as threads, transaction.atomic(), connection.cursor() as cursor:
        cursor.execute("SELECT pg_advisory_xact_lock(1)")
        write = threads.submit(agent.call, "erp.refund", REFUND, idempotency_key="k")
        eventually(lambda: ledger_of(company)._awaited)  # It was sent again, and waits for its own first try.

        assert neighbour.call("erp.getOrder", {"id": 1})["status"] == "succeeded"
        assert not write.done()

    assert write.result()["status"] == "succeeded"
    assert [event["status"] for event in events("call.finished", tool="erp.refund")] == ["succeeded"]


def test_a_success_whose_result_the_database_will_not_take_is_still_a_success(
    company, erp, on_large_outcome, monkeypatch
):
    monkeypatch.setattr("gateway.calls.finishing.LARGE_RESULT_SECONDS", 0)
    agent = company.agent("erp.refund")
    on_large_outcome("RAISE program_limit_exceeded")
    erp.script += [{"scan": "x" * 100_000}]

    first, repeat = (agent.call("erp.refund", REFUND, idempotency_key="k") for _ in range(2))

    assert first["status"] == repeat["status"] == "succeeded"
    assert "scan" in first["result"] and "The result was too large to keep." in repeat["notices"]
    assert len(erp.seen) == 1
