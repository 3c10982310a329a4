"""One agent's large values, costly work and log bytes take nothing from another's."""

import asyncio
import gzip
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from types import SimpleNamespace

import msgspec
import pytest

from audit import exactjson
from gateway import worker
from gateway.limits import in_flight, kept_results, rates
from gateway.runtime import polls
from registry.adapters import shares
from registry.adapters.http import replies
from registry.adapters.shares import Claim, Shares
from tests.gateway.builtins.test_workflows import READ, REFUND, TOOLS, declare
from tests.harness import events, eventually, work

LARGE = {"rows": [{"id": n, "email": "ana@example.com"} for n in range(20_000)]}
ORDER = {"id": 1}


@pytest.fixture
def small_shares(web, monkeypatch):
    monkeypatch.setattr(web.handler.gateway.shares, "most_bytes", 400_000)
    monkeypatch.setattr(in_flight, "WAIT_SECONDS", 0.05)
    monkeypatch.setattr(in_flight, "BYTES_WAIT_SECONDS", 0.05)
    return web.handler.gateway.shares


@pytest.mark.slow
def test_replies_past_a_share_wait_without_timing_out_and_others_go_on(company, erp, small_shares, monkeypatch):
    agent = company.agent("erp.refund", "erp.getOrder", hide=["email"])
    neighbour = company.agent("erp.getOrder", name="neighbour")
    erp.reply = lambda seen: LARGE if seen.method == "POST" else {"ok": True}
    parsing, decode = threading.Event(), replies.decode

    def slow_decode(reply, *args, **kwargs):
        assert not reply.large or parsing.wait(10)
        return decode(reply, *args, **kwargs)

    def refund(n):
        return agent.call("erp.refund", {"body": {"amount": n}}, idempotency_key=f"k{n}", timeout_ms=700)

    monkeypatch.setattr(replies, "decode", slow_decode)
    erp.gate.clear()
    with ThreadPoolExecutor() as threads:
        refunds = threads.map(refund, range(3))
        eventually(lambda: len(erp.seen) == 3)
        erp.gate.set()
        eventually(lambda: small_shares.waiting[("helpdesk",)] == 2)

        refused = agent.call("erp.getOrder", ORDER)
        assert (refused.http, refused["error"]["retryable"], len(erp.seen)) == (429, True, 3)
        assert neighbour.call("erp.getOrder", ORDER)["status"] == "succeeded"
        assert small_shares.used[("helpdesk",)] <= 200_000
        threading.Timer(0.8, parsing.set).start()
        refunds = list(refunds)

    assert [(each["status"], len(each["result"]["rows"])) for each in refunds] == [("succeeded", 20_000)] * 3
    assert refunds[0]["result"]["rows"][7] == agent.poll(refunds[0])["result"]["rows"][7] == {"id": 7}
    eventually(lambda: not (small_shares.used or small_shares.overdrawn or small_shares.waiting))


def test_a_workflow_is_not_stopped_by_the_calls_that_wait_for_its_own_bytes(company, erp, small_shares):
    declare(READ, REFUND)
    agent = company.agent(*TOOLS)
    large = LARGE | {"total": 5}

    def reply(seen):
        if seen.path.endswith("/1"):  # This reply begins once the workflow has the agent's overdraft.
            eventually(lambda: small_shares.overdrawn)
        return large

    def wait_for_the_other(*args, **kwargs):
        eventually(lambda: small_shares.waiting or len(erp.seen) > 2)
        return decode(*args, **kwargs)

    erp.reply, decode = reply, replies.decode
    with ThreadPoolExecutor() as threads, pytest.MonkeyPatch.context() as patch:
        patch.setattr(replies, "decode", wait_for_the_other)
        other = threads.submit(agent.call, "erp.getOrder", ORDER)
        eventually(lambda: erp.seen)
        workflow = agent.call("flows.settle", {"id": 7})

    assert (workflow["status"], other.result()["status"]) == ("succeeded", "succeeded")
    assert [seen.method for seen in erp.seen] == ["GET", "GET", "POST"]


def test_a_large_request_past_the_share_is_refused_and_recorded(company, erp, small_shares):
    agent, neighbour = company.agent("erp.refund"), company.agent("erp.refund", name="neighbour")
    params = {"body": {"amount": 1, "note": "x" * 150_000}}
    erp.gate.clear()
    with ThreadPoolExecutor() as threads:
        first = threads.submit(agent.call, "erp.refund", params)
        eventually(lambda: erp.seen)
        refused = agent.call("erp.refund", params)
        other = threads.submit(neighbour.call, "erp.refund", params)
        eventually(lambda: len(erp.seen) == 2)
        erp.gate.set()

    assert (first.result().http, refused.http, other.result().http) == (200, 429, 200)
    assert [each["why"] for each in events("call.refused")] == ["its share of the bytes in flight"]


def test_a_compressed_reply_is_read_whole_in_pieces(company, erp):
    erp.script = [(200, gzip.compress(json.dumps(LARGE).encode()), {"Content-Encoding": "gzip"})]
    assert company.agent("erp.getOrder").call("erp.getOrder", ORDER)["result"] == LARGE


def test_an_agent_and_a_person_leave_threads_to_the_others():
    process, done, running = Shares(1000), threading.Event(), []

    async def work(*owner):
        with Claim(process, *owner):
            await shares.compute(True, lambda: running.append(owner) or done.wait(10))

    async def crowd():
        owners = [("shared", "ana")] * 3 + [("shared", "ben"), ("shared", "cy"), ("other", "")]
        tasks = asyncio.gather(*(work(*owner) for owner in owners))
        await asyncio.to_thread(eventually, lambda: len(running) >= 3)
        at_once = sorted(running)
        done.set()
        await tasks
        return at_once

    assert asyncio.run(crowd()) == [("other", ""), ("shared", "ana"), ("shared", "ben")]


def test_one_person_leaves_bytes_to_the_others_of_their_agent():
    async def crowd():
        process = Shares(400)
        first, second, other = (Claim(process, "shared", name) for name in ("ana", "ana", "ben"))
        with first:
            await first.reserve(100)
            waiting = asyncio.create_task(second.reserve(100))
            await asyncio.wait_for(other.reserve(100), 5)
            await asyncio.sleep(0)
            assert not waiting.done()
        await asyncio.wait_for(waiting, 5)

    asyncio.run(crowd())


def test_large_refusals_are_counted_by_their_bytes(company, erp, monkeypatch):
    monkeypatch.setattr(rates, "REFUSAL_BYTES", 30_000)
    agent, neighbour = company.agent(), company.agent(name="neighbour")
    params = {f"field{n}": "word " * 20 for n in range(60)}

    statuses = [agent.call("erp.missing", params).http for _ in range(6)]

    assert (statuses[0], statuses[-1]) == (403, 429)
    assert len(events("call.refused")) == statuses.count(403)
    assert agent.call("erp.missing").http == neighbour.call("erp.missing", params).http == 403


def test_large_calls_have_a_share_of_the_log(company, erp, settings):
    settings.REACH_MAX_LOG_BYTES = 400_000
    agent, neighbour = company.agent("erp.refund"), company.agent("erp.refund", name="neighbour")
    large = {"body": {"amount": 1, "note": "x" * 100_000}}

    assert [agent.call("erp.refund", large).http for _ in range(2)] == [200, 429]
    assert agent.call("erp.refund", {"body": {"amount": 1}}).http == neighbour.call("erp.refund", large).http == 200
    assert len(erp.seen) == 3


@pytest.fixture
def little_storage(web, erp, settings, monkeypatch):
    """One large result uses up an agent's share."""
    settings.REACH_MAX_LOG_BYTES = 1_000_000
    monkeypatch.setattr(web.handler.gateway, "kept_results", kept_results.KeptResults())
    erp.reply = lambda seen: LARGE


def test_kept_results_have_a_share_and_one_past_it_is_still_kept_whole(company, erp, little_storage, monkeypatch):
    agent, neighbour = company.agent("erp.refund", "erp.getOrder"), company.agent("erp.getOrder", name="neighbour")
    assert [agent.call("erp.getOrder", ORDER).http for _ in range(2)] == [200, 200]  # Neither is kept.

    first, second = (agent.call("erp.refund", {"body": {"amount": 1}}, idempotency_key=key) for key in "ab")

    repeat = agent.call("erp.refund", {"body": {"amount": 1}}, idempotency_key="a")
    assert (repeat["id"], repeat["result"]) == (first["id"], LARGE)
    assert (second.http, second["error"]["retry_after"] <= 60, len(erp.seen)) == (429, True, 3)
    assert neighbour.call("erp.getOrder", ORDER).http == 200
    later = time.monotonic() + kept_results.PERIOD_SECONDS
    monkeypatch.setattr(kept_results, "time", SimpleNamespace(monotonic=lambda: later))
    assert agent.call("erp.refund", {"body": {"amount": 1}}, idempotency_key="b").http == 200


def test_queued_calls_wait_while_their_agent_is_past_its_share_of_kept_results(
    company, erp, little_storage, monkeypatch
):
    monkeypatch.setattr(worker, "CALLS_PER_CONNECTOR", 1)
    monkeypatch.setattr(worker, "WAIT_SECONDS", 0)
    agent, neighbour = company.agent("erp.getOrder"), company.agent("erp.getOrder", name="neighbour")
    callers = [agent, agent, neighbour]
    queued = [caller.call("erp.getOrder", ORDER, mode="async") for caller in callers]

    work()

    statuses = [caller.poll(call)["status"] for caller, call in zip(callers, queued, strict=True)]
    assert (statuses, len(erp.seen)) == (["succeeded", "queued", "succeeded"], 2)


def test_polls_share_their_lookups_and_each_sees_only_its_own_call(company, erp, monkeypatch):
    agent, stranger = company.agent("erp.cancelOrder"), company.agent("erp.cancelOrder", name="stranger")
    held, batches, find = agent.call("erp.cancelOrder", ORDER), [], polls._find
    waiting = company.web.handler.gateway.polls._waiting
    monkeypatch.setattr(polls, "_find", lambda ids: batches.append(ids) or find(ids))
    with ThreadPoolExecutor(12) as threads:
        answers = threads.map(lambda _: agent.poll(held, wait=20), range(12))
        eventually(lambda: len(waiting) == 12)
        assert stranger.poll(held, wait=20).http == 404
        batches.clear()
        agent.cancel(held)

    assert [each["status"] for each in answers] == ["cancelled"] * 12
    assert len(batches) <= 4


def test_a_large_text_is_read_as_a_small_one_is():
    padding = b" " * 600_000
    assert exactjson.loads(b'{"a":[1.50,-0,1e3,"\\u00e9"]}' + padding) == {"a": [Decimal("1.50"), 0, 1000, "é"]}
    for bad in (b"[NaN]", b'["\\ud800"]', b"[1,]", b"9" * 5000):
        with pytest.raises(msgspec.DecodeError):
            exactjson.loads(bad + padding)
