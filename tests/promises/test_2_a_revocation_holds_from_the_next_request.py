import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connection

from gateway.models import Call
from gateway.services import kill_switches
from permissions import services
from permissions.models import Grant, Session
from registry import services as registry
from registry.models import Connector, Epoch
from tests.harness import eventually, work


def raw(statement):
    connection.cursor().execute(statement)


REVOCATIONS = {
    "grant": lambda agent: services.revoke(Grant.objects.all(), by="operator"),
    "role": lambda agent: services.set_roles(agent, [], by="operator"),
    "tenant": lambda agent: registry.save_agent(agent.name, {"tenants": ["south"]}, by="operator"),
    "session": lambda agent: kill_switches.end_sessions(Session.objects.all(), by="operator"),
    "suspension": lambda agent: kill_switches.suspend(agent, by="operator"),
    "removed agent": lambda agent: kill_switches.delete_agent(agent, by="operator"),
    "disabled connector": lambda agent: kill_switches.disable(Connector.objects.get(), by="operator"),
    "removed connector": lambda agent: kill_switches.delete_connector(Connector.objects.get(), by="operator"),
    "plain SQL": lambda agent: raw("DELETE FROM permissions_grantedtool"),
}


@pytest.mark.parametrize("revoke", REVOCATIONS.values(), ids=REVOCATIONS)
def test_it_holds_in_every_process_and_for_queued_calls(company, erp, second_web, revoke):
    agent = company.agent("erp.getOrder", session={"tenant": "north"})
    sessions = [agent, agent.session(second_web, tenant="north")]
    assert [session.call("erp.getOrder", {"id": 1}).http for session in sessions] == [200, 200]
    queued = agent.call("erp.getOrder", {"id": 2}, mode="async")

    revoke(agent.agent)

    assert not sessions[0].get("/v1/tools").get("results")
    assert [session.call("erp.getOrder", {"id": 1})["status"] for session in sessions] == ["refused"] * 2
    work()
    assert Call.objects.get(pk=queued["id"]).status in ("refused", "cancelled")
    assert len(erp.seen) == 2


def test_no_call_that_starts_after_the_commit_is_allowed_under_load(company, erp, second_web):
    agent = company.agent("erp.getOrder")
    done, outcomes = threading.Event(), []

    def hammer(session):
        while not done.is_set():
            outcomes.append((time.monotonic(), session.call("erp.getOrder", {"id": 1}).http))

    with ThreadPoolExecutor(8) as threads:
        for session in [agent, agent.session(second_web)] * 4:
            threads.submit(hammer, session)
        try:
            eventually(lambda: len(outcomes) > 20)
            services.revoke(Grant.objects.all(), by="operator")
            committed = time.monotonic()
            eventually(lambda: sum(began > committed for began, _ in outcomes) > 40)
        finally:
            done.set()

    assert {http for began, http in outcomes if began > committed} == {403}
    assert 200 in {http for _, http in outcomes}


def test_a_long_poll_checks_again_before_it_answers(company, erp):
    agent = company.agent("erp.getOrder")
    call = agent.call("erp.getOrder", {"id": 1}, mode="async")
    erp.gate.clear()
    with ThreadPoolExecutor() as threads:
        poll = threads.submit(agent.poll, call, 20)
        threads.submit(work)
        eventually(lambda: erp.seen)
        services.revoke(Grant.objects.all(), by="operator")
        erp.gate.set()

    assert (poll.result().code, poll.result()["result"]) == ("not_granted", None)


def test_a_retry_is_decided_again(company, erp):
    agent = company.agent("erp.refund")
    erp.gate.clear()
    erp.script.append((429, {}))
    with ThreadPoolExecutor() as threads:
        call = threads.submit(agent.call, "erp.refund", {"body": {"amount": 1}})
        eventually(lambda: erp.seen)
        services.revoke(Grant.objects.all(), by="operator")
        erp.gate.set()

    assert (call.result()["status"], len(erp.seen)) == ("failed", 1)


def test_a_new_grant_holds_at_once_and_calls_do_not_advance_the_epoch(company, erp):
    agent = company.agent()
    assert agent.call("erp.getOrder", {"id": 1}).http == 403
    company.grant("helpdesk", "erp.getOrder", "erp.cancelOrder")
    epoch = Epoch.objects.get().value

    assert agent.session().call("erp.getOrder", {"id": 1}).http == 200
    assert agent.call("erp.cancelOrder", {"id": 1}).http == 202
    assert Epoch.objects.get().value == epoch
