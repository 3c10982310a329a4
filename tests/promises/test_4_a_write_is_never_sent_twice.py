import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.utils import timezone

from approvals.models import Notification
from gateway.ledger import transitions
from gateway.models import Call
from gateway.services import dead_letters
from tests.harness import at_once, events, eventually, work
from tests.system import CLOSE, RESET

REFUND = {"body": {"amount": 10}}
WRITES = {
    "POST": ("erp.refund", REFUND),
    "PUT": ("erp.replaceOrder", {"id": 1, "body": {}}),
    "PATCH": ("erp.updateOrder", {"id": 1, "body": {}}),
    "DELETE": ("erp.cancelOrder", {"id": 1}),
    "GET": ("erp.getOrder", {"id": 1}),  # Some systems change things on a GET, and staff say so.
}


@pytest.mark.parametrize("method", WRITES)
def test_a_write_that_was_read_and_not_answered_is_seen_once_and_unknown(company, erp, method):
    tool, params = WRITES[method]
    company.tool(tool, risk="write", retries=3)
    agent = company.agent(tool)
    erp.script.append(CLOSE)

    answer = agent.call(tool, params)
    repeats = [
        agent.session().call(tool, params, **more)
        for more in ({"context": {"try": 2}}, {"idempotency_key": "new"}, {"mode": "async"})
    ]

    assert (answer.http, answer["status"], answer.code) == (504, "unknown", "outcome_unknown")
    assert answer["error"]["retryable"] is False
    assert {(repeat["id"], repeat.http) for repeat in repeats} == {(answer["id"], 504)}
    assert [seen.method for seen in erp.seen] == [method]
    assert Call.objects.get().dead


@pytest.mark.parametrize("reply", [RESET, (500, {}), (503, {}, {"Retry-After": "0"}), "hang"])
def test_a_reset_a_server_error_or_a_timeout_makes_a_write_unknown(company, erp, reply):
    erp.gate.clear() if reply == "hang" else erp.script.append(reply)

    answer = company.agent("erp.refund").call("erp.refund", REFUND, timeout_ms=300 if reply == "hang" else None)

    assert (answer["status"], len(erp.seen)) == ("unknown", 1)


def test_a_write_that_never_left_is_tried_again_and_fails_plainly(company):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        company.connector("erp", f"http://127.0.0.1:{closed.getsockname()[1]}")

        answer = company.agent("erp.refund").call("erp.refund", REFUND, retries=5)

    assert (answer.http, answer["status"], answer["error"]["retryable"]) == (502, "failed", True)
    assert events("call.finished")[0]["attempts"] == 2


def test_a_429_is_tried_again_after_the_time_it_names_if_the_deadline_allows(company, erp):
    agent = company.agent("erp.refund")
    erp.script += [(429, {}, {"Retry-After": "1"}), {"ok": True}, (429, {}, {"Retry-After": "30"})]

    assert agent.call("erp.refund", REFUND)["status"] == "succeeded"
    assert erp.seen[1].at - erp.seen[0].at >= 1
    assert len(events("call.retried")) == 1

    late = agent.call("erp.refund", REFUND)
    assert (late["status"], late.response.headers["Retry-After"], len(erp.seen)) == ("failed", "30", 3)


def test_a_system_that_honours_a_key_gets_the_calls_id_on_every_try(company, erp):
    company.tool("erp.refund", idempotency={"header": "Idempotency-Key"}, retries=2)
    erp.script += [CLOSE, (500, {})]

    answer = company.agent("erp.refund").call("erp.refund", REFUND)

    assert answer["status"] == "succeeded"
    assert [seen.headers["Idempotency-Key"] for seen in erp.seen] == [answer["id"]] * 3
    first, second, third = (seen.at for seen in erp.seen)
    assert second - first >= 0.5
    assert third - second >= 1


def test_a_later_refusal_does_not_prove_that_an_earlier_try_had_no_effect(company, erp):
    company.tool("erp.refund", idempotency={"header": "Idempotency-Key"})
    erp.script += [CLOSE, (409, {"error": "in progress"})]

    assert company.agent("erp.refund").call("erp.refund", REFUND)["status"] == "unknown"


def test_workers_that_pick_up_the_same_calls_send_each_once(company, erp, monkeypatch):
    agent = company.agent("erp.refund")
    for amount in range(10):
        agent.call("erp.refund", {"body": {"amount": amount}}, mode="async")
    picked = transitions.pick(50, {})
    deliveries = [picked] * 3
    monkeypatch.setattr(transitions, "pick", lambda *_: deliveries.pop() if deliveries else [])

    at_once(work, work)
    Call.objects.update(run_after=timezone.now())

    assert deliveries == []
    assert sorted(seen.json["amount"] for seen in erp.seen) == list(range(10))
    assert len(events("call.started")) == 10


def test_a_repeat_gets_the_call_that_a_person_resubmitted(company, erp):
    agent = company.agent("erp.refund")
    erp.script.append(CLOSE)
    again = dead_letters.resubmit(agent.call("erp.refund", REFUND)["id"], by="operator", even_unknown=True)

    assert agent.call("erp.refund", REFUND, mode="async")["id"] == again.id
    work()
    assert (agent.call("erp.refund", REFUND)["id"], len(erp.seen)) == (again.id, 2)


def test_a_success_that_arrives_after_a_person_settled_it_as_failed_is_recorded_and_not_repeated(company, erp):
    agent, watcher = company.agent("erp.refund"), company.staff("sam", "security")
    erp.gate.clear()
    with ThreadPoolExecutor() as threads:
        threads.submit(agent.call, "erp.refund", REFUND, idempotency_key="k")
        eventually(lambda: erp.seen)
        Call.objects.update(lease_until=timezone.now())
        transitions.end_overdue()
        dead_letters.settle(Call.objects.get().pk, succeeded=False, by="operator", note="Not in the books")
        erp.gate.set()

    assert (agent.call("erp.refund", REFUND, idempotency_key="k")["error"]["retryable"], len(erp.seen)) == (False, 1)
    assert events("call.answered_late")[0]["status"] == "succeeded"
    assert "contradicts" in Notification.objects.get(person=watcher).title
