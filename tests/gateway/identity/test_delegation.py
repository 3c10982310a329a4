"""The gateway's side of a delegation, through an adapter that hands the task to a function of the test."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from gateway.services import kill_switches
from permissions.models import Session
from registry import adapters, services
from registry.adapters.base import Adapter, Config, Description, Result, Risk, ToolSpec
from tests.approvals.conftest import read
from tests.harness import Client, events

NAMES = "abcdefg"
ANA = {"user": "ana", "tenant": "north"}


class Anywhere(Config):
    def destination(self):
        return {}


class Courier(Adapter):
    config_class, check, preview, deliver = Anywhere, None, None, None

    async def describe(self, document):
        traits = {name: {"delegates_to": name, "timeout": 60} for name in NAMES}
        return Description(
            [ToolSpec(n, "", Risk.WRITE, {"type": "object"}, {"to": n}, traits=traits[n]) for n in NAMES]
        )

    async def execute(self, invocation):
        with ThreadPoolExecutor(1) as thread:
            return Result(await asyncio.wrap_future(thread.submit(Courier.deliver, invocation)))


@pytest.fixture
def agents(company, erp, monkeypatch):
    load = adapters.load
    monkeypatch.setattr(adapters, "load", lambda name: Courier if name == "courier" else load(name))
    monkeypatch.setattr(Courier, "deliver", None)
    services.save_connector("to", "courier", {}, {}, by="operator")
    tools = [f"to.{name}" for name in NAMES]
    return {name: company.agent(*tools, name=name, session=ANA) for name in NAMES}


def exchange(delegation):
    kind = {"subject_token": delegation, "subject_token_type": "urn:agent-reach:delegation"}
    return {"grant_type": "urn:ietf:params:oauth:grant-type:token-exchange", **kind}


def refusal(client, delegation, **more):
    form = {"client_id": client.agent.name, "client_secret": client.secret, **exchange(delegation), **more}
    return client.web.http.post("/v1/token", data=form).json().get("error_description")


def pass_on(agents, route):
    """Each agent of the route hands the task to the next. Gives the first answer, and the last."""
    answers, left = [], iter(route[2:])

    def deliver(invocation):
        client = agents[invocation.operation["to"]].session(**exchange(invocation.delegation))
        if following := next(left, None):
            answers.append(client.call(f"to.{following}"))

    Courier.deliver = deliver
    return agents[route[0]].call(f"to.{route[1]}"), answers[0]


def test_the_second_agent_acts_for_the_same_user_with_its_own_grants(company, agents, erp):
    company.grant("a", "erp.refund")
    company.grant("b", "erp.getOrder")

    def deliver(invocation):
        b = agents["b"].session(**exchange(invocation.delegation))
        return [b.call("erp.getOrder", {"id": 7}).http, b.call("erp.refund", {"body": {"amount": 1}}).http]

    Courier.deliver = deliver
    answer = agents["a"].call("to.b", timeout_ms=30_000)
    assert answer["result"] == [200, 403]
    (event,) = events("call.finished", tool="erp.getOrder")
    assert [event[key] for key in ("agent", "user", "tenant", "chain")] == ["b", "ana", "north", ["a", "b"]]
    assert answer["trace_id"] in erp.seen[0].headers["traceparent"]
    session = Session.objects.get(parent__isnull=False)
    assert (session.expires_at - session.created_at).total_seconds() <= 31


def test_a_circle_is_refused_and_the_timeline_shows_the_chain(company, agents):
    first, last = pass_on(agents, "aba")
    assert (last.http, last.code, last["trace_id"]) == (409, "loop_detected", first["trace_id"])
    timeline = read(company.staff("eve", "auditors"), f"/admin/audit/event/timeline/?trace={first['trace_id']}")
    assert "The chain a → b → a goes in a circle." in timeline


def test_a_chain_is_at_most_five_deep(agents):
    assert pass_on(agents, "abcdef")[1]["status"] == "succeeded"
    assert pass_on(agents, "abcdefg")[1].code == "loop_detected"


def test_an_agent_that_sheds_its_chain_runs_into_the_cap(agents):
    services.save_agent("a", agents["a"].agent.stored_settings | {"limits": {"open_delegations": 3}}, by="operator")
    codes = []
    Courier.deliver = lambda invocation: codes.append(agents["a"].session(**ANA).call("to.b").code)
    agents["a"].call("to.b")
    assert codes == ["rate_limited", None, None]


def test_a_delegation_serves_only_its_agent_its_user_and_its_task(agents):
    services.save_agent("c", {"tenants": ["north"]}, by="operator")
    services.save_agent("d", {"user": "asserted", "tenants": ["north"], "environment": "test"}, by="operator")
    kept = []

    def deliver(invocation):
        kept.append(token := invocation.delegation)
        client = agents[invocation.operation["to"]]
        return [
            refusal(agents["g"], token),
            refusal(client, token[:-9]),
            refusal(client, token, user="max"),
            refusal(client, token),
        ]

    Courier.deliver = deliver
    other, broken, renamed, good = agents["a"].call("to.b")["result"]
    assert ("another agent" in other, "no delegation" in broken, "own user" in renamed, good) == (
        True,
        True,
        True,
        None,
    )
    assert refusal(agents["b"], kept[0]) == "The task is no longer open."
    assert "may not name that user" in agents["a"].call("to.c")["result"][3]
    assert "environment" in agents["a"].call("to.d")["result"][3]
    assert kept[0] not in str(events())


def test_ending_the_first_session_ends_those_that_it_delegated_to(agents):
    clients: list[Client] = []
    Courier.deliver = lambda invocation: clients.append(agents["b"].session(**exchange(invocation.delegation)))
    agents["a"].call("to.b")
    assert clients[0].get("/v1/tools").http == 200
    kill_switches.suspend(agents["a"].agent, by="operator")
    assert (clients[0].get("/v1/tools").http, agents["b"].get("/v1/tools").http) == (401, 200)
