import asyncio
import socket
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from django.utils import timezone

from approvals.models import Notification
from gateway.models import Call, Circuit, Meter
from gateway.monitoring import health
from gateway.runtime.process import Gateway
from registry import services, staff
from registry.models import Connector
from tests.harness import at_once, events, eventually, work
from tests.system import System


def read(agent, connector="erp", order=1, **more):
    return agent.call(f"{connector}.getOrder", {"id": order}, **{"retries": 0, **more})


def open_seconds():
    return round((Circuit.objects.get().open_until - timezone.now()).total_seconds(), -1)


def test_a_limit_of_50_admits_exactly_50_of_100_callers_on_two_processes(company, erp, second_web):
    agent = company.agent("erp.getOrder", "erp.listOrders")
    other = agent.session(second_web)
    other.headers = agent.headers

    answers = at_once(*(lambda session=session: read(session) for session in [agent, other] * 50))

    assert sorted(answer.http for answer in answers) == [200] * 50 + [429] * 50
    assert len(erp.seen) == len(events("call.refused")) == 50
    refused = next(answer for answer in answers if answer.http == 429)
    assert (refused.code, refused["error"]["retryable"]) == ("rate_limited", True)
    assert 0 < int(refused.response.headers["Retry-After"]) <= 60
    assert [agent.call("erp.listOrders").http, read(agent.session()).http] == [200, 200]


def test_new_tokens_do_not_reset_an_agents_ceiling_and_limits_change_live(company, erp):
    agent = company.agent("erp.getOrder", settings={"limits": {"session": "2/min", "agent": "3/h", "tokens": "3/min"}})

    assert [read(session).http for session in (agent, agent, agent, agent.session(), agent.session())] == [
        200,
        200,
        429,
        200,
        429,
    ]
    form = {"grant_type": "client_credentials", "client_id": "helpdesk", "client_secret": agent.secret}
    slowed = agent.web.http.post("/v1/token", data=form)
    assert (slowed.status_code, "Retry-After" in slowed.headers) == (429, True)

    services.save_agent("helpdesk", {"limits": {"session": "3/min"}}, by="operator")
    assert [read(agent).http, read(agent).http] == [200, 429]
    Meter.objects.update(ends_at=timezone.now())
    assert read(agent).http == 200


def test_a_connectors_rate_covers_all_agents_and_queued_calls_wait_for_it(company, system):
    company.connector("erp", system.url, settings={"limits": {"rate": "2/min"}})
    first, second = company.agent("erp.getOrder"), company.agent("erp.getOrder", name="other")

    assert [read(agent).http for agent in (first, second, first)] == [200, 200, 429]
    queued = read(second, mode="async")
    work()
    assert (second.poll(queued)["status"], len(system.seen)) == ("queued", 2)

    Meter.objects.update(ends_at=timezone.now())
    Call.objects.update(run_after=timezone.now())
    work()
    assert second.poll(queued)["status"] == "succeeded"


@pytest.mark.parametrize("guard", ["connector", "process"])
def test_a_system_that_hangs_takes_only_its_share(company, system, second_web, guard):
    company.connector("erp", system.url, settings={"limits": {"concurrency": 3}} if guard == "connector" else {})
    company.connector("crm", (crm := System()).url)
    second_web.handler.gateway.slots.most = 6
    agent = company.agent("erp.getOrder", "crm.getOrder")
    sessions = [agent.session(second_web), agent if guard == "connector" else agent.session(second_web)]
    system.gate.clear()
    with ThreadPoolExecutor(8) as threads:
        calls = [threads.submit(read, session) for session in sessions * 4]
        eventually(lambda: sum(call.done() for call in calls) == 5)
        elsewhere = read(sessions[0], "crm")
        system.gate.set()
    crm.stop()

    assert sorted(call.result().http for call in calls) == [200] * 3 + [503] * 5
    assert (elsewhere.http, len(system.seen), read(sessions[0]).http) == (200, 3, 200)


def test_the_breaker_opens_everywhere_lets_three_probes_through_doubles_and_closes(company, erp, second_web):
    agent = company.agent("erp.getOrder")
    sessions = [agent, agent.session(second_web)]
    erp.reply = lambda seen: (500, {})
    assert [read(sessions[n % 2]).http for n in range(12)] == [502] * 10 + [503] * 2
    queued = read(agent, mode="async")
    work()
    assert (len(erp.seen), open_seconds(), agent.poll(queued)["status"]) == (10, 30, "queued")

    Circuit.objects.update(open_until=timezone.now())
    erp.gate.clear()
    with ThreadPoolExecutor(10) as threads:
        calls = [threads.submit(read, session, retries=1) for session in sessions * 5]
        eventually(lambda: sum(call.done() for call in calls) == 7)
        erp.gate.set()
    assert (len(erp.seen), open_seconds()) == (13, 60)

    Circuit.objects.update(open_until=timezone.now(), openings=9)
    read(agent)
    assert open_seconds() == 300
    health.announce_breakers()

    erp.reply = lambda seen: {}
    Circuit.objects.update(open_until=timezone.now())
    assert [read(agent).http for _ in range(5)] == [200] * 5
    Call.objects.update(run_after=timezone.now())
    work()
    health.announce_breakers()
    assert agent.poll(queued)["status"] == "succeeded"
    assert [event["type"] for event in events(type__startswith="breaker")] == ["breaker.opened", "breaker.closed"]


def test_the_breaker_opens_on_a_share_of_a_window_with_enough_calls(company, system):
    company.connector("erp", system.url, settings={"breaker": {"min_calls": 10}})
    agent = company.agent("erp.getOrder")
    system.script += [(500, {}), *[{}] * 8, (500, {})]

    assert [read(agent).http for _ in range(11)][-3:] == [200, 502, 503]


def test_business_errors_and_deadlines_that_a_caller_shortened_do_not_count(company, system):
    company.connector("erp", system.url, settings={"breaker": {"failures": 2}})
    agent = company.agent("erp.getOrder")
    system.script += [(404, {})] * 3
    assert {read(agent).http for _ in range(3)} == {424}
    system.gate.clear()
    assert {read(agent, timeout_ms=60).http for _ in range(3)} == {504}
    system.gate.set()

    assert read(agent).http == 200


def check_health():
    async def check():
        gateway = Gateway(threads=1)
        await gateway.start()
        await health.check_all(gateway)
        await health.check_all(gateway)  # As a second beat would.
        await gateway.stop()

    Circuit.objects.update(checked_at=timezone.now() - timedelta(seconds=30))
    asyncio.run(check())


def test_three_failed_checks_degrade_a_connector_until_one_passes(company, system):
    connector = company.connector("erp", system.url, health_path="/up")
    staff.name("own_connector", connector, [company.staff("olga")], by="operator")
    agent = company.agent("erp.getOrder")
    system.reply = lambda seen: (503, {}) if seen.path == "/up" else {}

    statuses = []
    for _ in range(3):
        check_health()
        statuses.append(read(agent).code)
    assert statuses == [None, None, "unavailable"]
    assert [(note.person.username, "health" in note.title) for note in Notification.objects.all()] == [("olga", True)]

    system.reply = lambda seen: {}
    check_health()
    assert (read(agent).http, sum(seen.path == "/up" for seen in system.seen)) == (200, 4)


def test_with_no_health_path_a_check_only_connects(company, erp):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        company.connector("crm", f"http://127.0.0.1:{closed.getsockname()[1]}")
        check_health()

    assert dict(Circuit.objects.values_list("system", "failed_checks")) == {"erp": 0, "crm": 1}
    assert erp.seen == []


def test_an_agent_reaches_only_its_own_environment_with_its_own_secret(company, system, monkeypatch):
    test, auth = System(), {"type": "bearer", "secret": "token"}
    monkeypatch.setenv("REACH_SECRET_ERP__TOKEN", "production-secret")
    company.connector(
        "erp", system.url, auth=auth, settings={"environments": {"test": {"base_url": test.url, "auth": auth}}}
    )
    company.connector("crm", system.url)
    agent = company.agent("erp.getOrder", "crm.getOrder", settings={"environment": "test"})

    assert list(agent.tools()) == ["erp.getOrder"]
    assert (read(agent, "crm").http, "REACH_SECRET_ERP__TEST__TOKEN" in read(agent)["error"]["message"]) == (403, True)
    services.set_connector_secret(Connector.objects.get(name="erp"), "test__token", "test-secret", by="operator")
    first, queued = read(agent, idempotency_key="k"), read(agent, mode="async")

    services.save_agent("helpdesk", {}, by="operator")
    work()
    test.stop()
    assert read(agent, idempotency_key="k")["id"] != first["id"]
    assert (agent.poll(first).http, agent.poll(queued)["status"]) == (403, "refused")
    assert [seen.headers["Authorization"] for seen in test.seen + system.seen] == [
        "Bearer test-secret",
        "Bearer production-secret",
    ]


def test_shadow_mode_records_what_would_be_sent_and_sends_nothing(company, system):
    company.connector("erp", system.url, settings={"mode": "shadow"})

    answer = company.agent("erp.refund").call("erp.refund", {"body": {"amount": 5}})

    assert (answer.http, answer["status"], answer["result"], system.seen) == (200, "shadowed", None, [])
    assert "nothing was sent" in answer["notices"][0]
    assert events("call.finished")[0]["would_send"] == f"POST {system.url}/refunds"


def test_a_cached_read_is_still_decided_shaped_recorded_and_never_crosses_users(company, erp):
    erp.reply = lambda seen: {"number": len(erp.seen), "phone": "555"}
    company.tool("erp.getOrder", cache="1min")
    company.tool("erp.refund", cache="1min")
    agent = company.agent("erp.getOrder", "erp.refund")

    first, hit = read(agent), read(agent.session(), fields=["number"])
    assert (hit["result"], "cache" in hit["notices"][0], hit["id"] != first["id"]) == ({"number": 1}, True, True)
    assert [event.get("cached") for event in events("call.finished")] == [None, True]

    misses = [read(agent.session(user="ana")), read(agent, order=2), read(agent, context={"a": 1})]
    misses += [agent.call("erp.refund", {"body": {"amount": 1}}) for _ in range(2)]
    company.connector("erp", f"{erp.url}/v2")
    assert [answer["result"]["number"] for answer in [*misses, read(agent)]] == [2, 3, 4, 5, 6, 7]
    agent.agent.roles.get().delete()
    assert read(agent).http == 403


def test_a_tool_is_deprecated_then_closed_to_new_sessions_then_retired(company, erp):
    agent = company.agent("erp.getOrder")

    company.tool("erp.getOrder", lifecycle="deprecated", successor="erp.listOrders")
    assert "erp.listOrders" in agent.tools()["erp.getOrder"]["description"]
    assert "erp.listOrders" in read(agent.session())["notices"][0]

    company.tool("erp.getOrder", lifecycle="closing", successor="erp.listOrders")
    assert (read(agent).http, read(agent.session()).http, agent.session().tools()) == (200, 403, {})

    company.tool("erp.getOrder", lifecycle="retired", successor="erp.listOrders")
    assert "retired. Use erp.listOrders" in read(agent)["error"]["message"]
    assert "retired" not in read(company.agent(name="other"))["error"]["message"]


def test_a_caller_with_a_short_deadline_cannot_use_up_the_probes(company, erp):
    agent = company.agent("erp.getOrder")
    Circuit.objects.create(system="erp", open_until=timezone.now(), openings=1)
    erp.gate.clear()
    for _ in range(3):
        read(agent, timeout_ms=100)
    erp.gate.set()
    assert [read(agent).http for _ in range(4)] == [200] * 4

    # Where nobody else calls, it still gets its turn.
    Circuit.objects.update(open_until=timezone.now() - timedelta(seconds=20), openings=1, probes=0, passed=0)
    assert read(agent, timeout_ms=5000).http == 200
