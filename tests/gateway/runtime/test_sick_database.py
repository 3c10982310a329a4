"""With its database frozen, full or read-only, the gateway says so in time, and guesses nothing."""

import asyncio
import threading
from contextlib import contextmanager, nullcontext, suppress

import psutil
import psycopg
import pytest
from django.db import OperationalError, connection

from audit import tasks
from gateway.calls import finishing
from gateway.ledger import client
from gateway.ledger.batching import Unavailable
from gateway.ledger.commands import Accept, Finish, Start
from gateway.models import Call
from gateway.runtime import database, readiness
from reach_project.ops import doctor
from reach_project.server import broker, scheduler
from reach_project.server.task import Task
from tests.harness import Web, events, eventually, work

REFUND = {"body": {"amount": 5}}
FULL = """
CREATE FUNCTION no_room() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE disk_full; END $$;
CREATE TRIGGER no_room BEFORE INSERT ON {} FOR EACH ROW EXECUTE FUNCTION no_room();
"""


@contextmanager
def frozen(cluster):
    server = psutil.Process(cluster.process.pid)
    server.suspend()
    processes = [server, *server.children()]
    try:
        for each in processes:
            with suppress(psutil.NoSuchProcess):
                each.suspend()
        yield
    finally:
        for each in processes:
            with suppress(psutil.NoSuchProcess):
                each.resume()


@contextmanager
def no_room_in(table):
    with connection.cursor() as cursor:
        cursor.execute(FULL.format(table))
        try:
            yield
        finally:
            cursor.execute("DROP FUNCTION no_room CASCADE")


def ask_for_token(agent):
    form = {"grant_type": "client_credentials", "client_id": agent.agent.name, "client_secret": agent.secret}
    return agent.web.http.post("/v1/token", data=form)


def test_a_frozen_database_keeps_no_task_no_scheduler_and_no_publisher(committed_db, cluster, monkeypatch):
    for owner, name in [(Task, "statement_seconds"), (scheduler, "STATEMENT_SECONDS"), (broker, "STATEMENT_SECONDS")]:
        monkeypatch.setattr(owner, name, 0.2)
    signs, publisher = scheduler.Signs([Call.objects.all()]), broker._OneConnection()

    connection.ensure_connection()
    with frozen(cluster), pytest.raises(OperationalError, match="did not answer"):
        tasks.seal()
    connection.close()
    assert not signs.exist()
    with frozen(cluster):
        assert signs.exist()
    with publisher.connection() as client, frozen(cluster), pytest.raises(psycopg.OperationalError):
        client.execute("SELECT 1")
    with publisher.connection() as client, client:
        assert client.execute("SELECT 1").fetchone() == (1,)


@pytest.mark.slow
def test_a_frozen_database_hangs_nothing_and_an_unsent_write_does_not_end_unknown(company, erp, cluster, monkeypatch):
    for module, name in [(database, "START_SECONDS"), (readiness, "SECONDS"), (client, "STATEMENT_SECONDS")]:
        monkeypatch.setattr(module, name, 0.5)
    monkeypatch.setattr(doctor, "STATEMENT_SECONDS", 0.5)
    monkeypatch.setattr(doctor.database, "opened", lambda **_: nullcontext())  # The test's cluster has no watchdog.
    agent, http = company.agent("erp.refund"), company.web.http
    earlier = agent.call("erp.refund", REFUND)
    assert http.get("/readyz").status_code == 200

    with frozen(cluster):
        refused = agent.call("erp.refund", REFUND, idempotency_key="once")
        answers = [refused.response, ask_for_token(agent), http.get("/readyz"), agent.poll(earlier).response]
        assert [each.status_code for each in answers] == [503] * 4
        assert http.get("/healthz").status_code == 200
        [finding] = doctor.examine(0)
        assert finding.verdict == "FAIL" and "did not answer" in finding.text

    connection.close()
    eventually(lambda: Call.objects.filter(pk=refused["id"], status="failed", retryable=True).exists(), 30)
    eventually(lambda: http.get("/readyz").status_code == ask_for_token(agent).status_code == 200)
    assert agent.call("erp.refund", REFUND, idempotency_key="once")["status"] == "succeeded"
    assert len(erp.seen) == 2


def test_work_that_got_no_thread_in_time_never_runs(committed_db, monkeypatch):
    monkeypatch.setattr(database, "START_SECONDS", 0.3)
    threads, free, ran = database.OrmThreads(1), threading.Event(), []

    async def crowd():
        first = asyncio.create_task(threads.run(lambda: free.wait(10), []))
        await asyncio.sleep(0)
        with pytest.raises(Unavailable) as caught:
            await threads.run(lambda: ran.append(1), [])
        free.set()
        await asyncio.gather(first, return_exceptions=True)
        monkeypatch.undo()
        await threads.run(lambda: connection.close(), [])
        return caught.value.uncertain

    assert (asyncio.run(crowd()), ran) == (False, [])
    threads.close()


def test_a_write_that_is_admitted_after_it_was_given_up_ends_as_never_sent(company, erp, monkeypatch):
    agent, ledger = company.agent("erp.refund"), company.web.handler.gateway.ledger
    commit, delayed = ledger.commit, []

    async def overtaken(command):
        if isinstance(command, Accept):
            delayed.append(command)
            raise Unavailable(uncertain=True)
        verdict = await commit(command)
        if delayed:
            await commit(delayed.pop())
        return verdict

    monkeypatch.setattr(ledger, "commit", overtaken)
    refused = agent.call("erp.refund", REFUND)

    eventually(lambda: Call.objects.filter(pk=refused["id"], status="failed", retryable=True).exists())
    assert (refused.http, erp.seen) == (503, [])


def test_a_queued_write_whose_start_was_not_confirmed_ends_as_never_sent(company, erp, monkeypatch):
    agent, commit = company.agent("erp.refund"), client.Ledger.commit
    queued = agent.call("erp.refund", REFUND, mode="async")

    async def reply_lost(ledger, command):
        verdict = await commit(ledger, command)
        if isinstance(command, Start):
            raise Unavailable(uncertain=True)
        return verdict

    monkeypatch.setattr(client.Ledger, "commit", reply_lost)
    work()

    answer = agent.poll(queued)
    assert (answer["status"], answer["error"]["retryable"], erp.seen) == ("failed", True, [])


def test_a_write_that_reached_no_system_is_not_unknown_although_its_end_waits(company, erp, monkeypatch):
    monkeypatch.setattr(finishing, "FINISH_SECONDS", 0)
    agent, ledger, back = company.agent("erp.refund"), company.web.handler.gateway.ledger, threading.Event()
    commit = ledger.commit

    async def outage(command):
        if isinstance(command, Finish) and not back.is_set():
            raise Unavailable
        return await commit(command)

    monkeypatch.setattr(ledger, "commit", outage)
    erp.stop()
    answer = agent.call("erp.refund", REFUND, retries=0)
    back.set()

    assert (answer["status"], answer["error"]["retryable"]) == ("failed", True)
    eventually(lambda: Call.objects.filter(pk=answer["id"], status="failed", retryable=True).exists())


def test_a_full_disk_is_not_ready(web):
    with no_room_in("audit_event"):
        assert web.http.get("/readyz").status_code == 503
        assert doctor._writes().verdict == "FAIL"
    assert (web.http.get("/readyz").status_code, doctor._writes().verdict) == (200, "ok")
    assert not events()


def test_a_disk_that_has_room_for_a_probe_and_none_for_a_call_is_not_ready(company, erp, second_web):
    agent = company.agent("erp.refund").session(second_web)
    with no_room_in("gateway_call"):
        assert (agent.call("erp.refund", REFUND).http, erp.seen) == (503, [])
        assert second_web.http.get("/readyz").status_code == 503


def test_a_read_only_database_is_not_ready_until_it_takes_writes(company, erp, superuser_sql):
    agent, name = company.agent("erp.refund"), connection.settings_dict["NAME"]
    superuser_sql(f"ALTER DATABASE {name} SET default_transaction_read_only = on")
    agent.web = web = Web()
    try:
        answers = [web.http.get("/readyz"), ask_for_token(agent), agent.call("erp.refund", REFUND).response]
        assert ([each.status_code for each in answers], erp.seen) == ([503] * 3, [])
        superuser_sql(f"ALTER DATABASE {name} RESET default_transaction_read_only")
        eventually(lambda: web.http.get("/readyz").status_code == ask_for_token(agent).status_code == 200)
    finally:
        superuser_sql(f"ALTER DATABASE {name} RESET default_transaction_read_only")
        web.stop()
