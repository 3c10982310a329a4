import asyncio
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from django.utils import timezone

from gateway.ledger import transitions
from gateway.ledger.batching import Batcher
from gateway.models import Call
from tests.harness import events, eventually, work
from tests.system import System

REFUND = {"body": {"amount": 10}}


def lose_the_lease():
    Call.objects.update(lease_until=timezone.now())
    transitions.end_overdue()


def test_a_write_whose_lease_runs_out_waits_for_a_person_until_its_answer_arrives(company, erp):
    agent = company.agent("erp.refund")
    erp.gate.clear()
    with ThreadPoolExecutor() as threads:
        first = threads.submit(agent.call, "erp.refund", REFUND)
        eventually(lambda: erp.seen)
        lose_the_lease()
        assert (Call.objects.get().dead, agent.call("erp.refund", REFUND)["status"]) == (True, "unknown")
        erp.gate.set()

    assert first.result()["status"] == Call.objects.get().status == "succeeded"
    assert [event["status"] for event in events("call.finished")] == ["unknown", "succeeded"]
    assert (Call.objects.get().dead, len(erp.seen)) == (False, 1)


def test_a_read_recorded_as_failed_gives_out_no_data(company, erp):
    agent = company.agent("erp.getOrder")
    erp.gate.clear()
    with ThreadPoolExecutor() as threads:
        read = threads.submit(agent.call, "erp.getOrder", {"id": 1})
        eventually(lambda: erp.seen)
        lose_the_lease()
        erp.gate.set()

    assert (read.result()["status"], read.result()["result"]) == ("failed", None)
    assert [(event["status"], event["params"]) for event in events("call.finished")] == [("failed", {"id": 1})]


def test_a_long_call_keeps_its_lease(company, erp, web):
    company.tool("erp.refund", timeout="1h")
    agent, ledger = company.agent("erp.refund"), web.handler.gateway.ledger
    erp.gate.clear()
    with ThreadPoolExecutor() as threads:
        threads.submit(agent.call, "erp.refund", REFUND)
        eventually(lambda: erp.seen)
        first = Call.objects.get().lease_until
        ledger.leases.update(dict.fromkeys(ledger.leases, 0))
        try:
            eventually(lambda: Call.objects.get().lease_until > first)
        finally:
            erp.gate.set()


def test_a_caller_that_hangs_up_cancels_neither_the_write_nor_its_record(company, erp):
    agent = company.agent("erp.refund")
    erp.gate.clear()
    with pytest.raises(httpx.ReadTimeout):
        call = {"tool": "erp.refund", "params": REFUND, "idempotency_key": "k"}
        agent.web.http.post("/v1/calls", json=call, headers=agent.headers, timeout=0.3)
    erp.gate.set()

    assert eventually(lambda: events("call.finished"))[0]["status"] == "succeeded"
    assert agent.get("/v1/calls", idempotency_key="k")["results"][0]["result"] == {"ok": True}


def test_an_outcome_is_recorded_once_the_database_is_back(company, erp, cluster):
    company.tool("erp.refund", timeout="1min")
    agent = company.agent("erp.refund")
    erp.gate.clear()
    with ThreadPoolExecutor() as threads:
        call = threads.submit(agent.call, "erp.refund", REFUND)
        eventually(lambda: erp.seen)
        with cluster.stopped():
            erp.gate.set()
            assert not call.done()

    assert call.result()["status"] == Call.objects.get().status == "succeeded"
    assert len(events("call.finished")) == len(erp.seen) == 1


def test_a_slow_connector_does_not_starve_the_others(company, erp, monkeypatch):
    monkeypatch.setattr("gateway.worker.CALLS_PER_CONNECTOR", 2)
    company.connector("crm", (crm := System()).url)
    agent = company.agent("erp.getOrder", "crm.getOrder")
    for tool in ["erp.getOrder"] * 5 + ["crm.getOrder"]:
        last = agent.call(tool, {"id": 1}, mode="async")
    erp.gate.clear()
    with ThreadPoolExecutor() as threads:
        threads.submit(work)
        status, waiting = agent.poll(last, 4)["status"], Call.objects.filter(status="queued").count()
        erp.gate.set()
    crm.stop()

    assert (status, waiting, len(erp.seen)) == ("succeeded", 3, 5)


def test_one_bad_item_does_not_fail_its_batch():
    batches = []

    async def send(items):
        batches.append(items)
        return [10 // item for item in items]

    async def submit():
        batcher = Batcher(send)
        return await asyncio.gather(*map(batcher.submit, [1, 0, 5]), return_exceptions=True)

    first, second, third = asyncio.run(submit())
    assert (first, type(second), third, batches[0]) == (10, ZeroDivisionError, 2, [1, 0, 5])
