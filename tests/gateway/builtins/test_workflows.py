import json
from datetime import timedelta
from decimal import Decimal

import httpx
import pytest
from django.utils import timezone

from approvals import services as approvals
from gateway.builtins.steps import evaluate
from gateway.ledger import transitions
from gateway.models import Call
from gateway.services import dead_letters, kill_switches
from permissions import services as permissions
from permissions.conditions import Unevaluable
from permissions.models import Grant, Session
from registry import services
from registry.adapters.base import BadConfig
from tests.harness import events, work
from tests.stack import Stack, wait_for
from tests.system import CLOSE, ERP

NOTE = {"name": "note", "tool": "erp.updateOrder", "params": {"id": "params.id", "body": {"note": "'late'"}}}
READ = {"name": "order", "tool": "erp.getOrder", "params": {"id": "params.id"}}
REFUND = {"name": "refund", "tool": "erp.refund", "params": {"body": {"amount": "steps.order.total"}}}
TOOLS = ("flows.settle", "erp.getOrder", "erp.updateOrder", "erp.refund")


def declared(*steps, **more):
    return {"params": {"id": {"type": "integer"}}, "required": ["id"], "steps": steps, **more}


def declare(*steps, others=None, **more):
    config = {"workflows": {"settle": declared(*steps, **more), **(others or {})}}
    services.save_connector("flows", "workflow", config, {}, by="operator")


def sent(system):
    return [f"{seen.method} {seen.path}" for seen in system.seen]


@pytest.fixture(autouse=True)
def orders(system):
    system.reply = lambda seen: (
        b'{"total": 10.000000000000000001, "late": %s, "phone": "555"}'
        % (b"true" if seen.path.endswith("7") else b"false")
    )


def test_steps_feed_each_other_exactly_and_a_false_condition_skips_one(company, erp):
    declare(READ, REFUND | {"when": "steps.order.late"}, result={"paid": "has(steps.refund)", "order": "steps.order"})
    agent = company.agent(*TOOLS, hide=["phone"], session={"user": "ana"})

    late, on_time = agent.call("flows.settle", {"id": 7}), agent.call("flows.settle", {"id": 8})
    assert (late.http, late["result"]["paid"], on_time["result"]["paid"]) == (200, True, False)
    assert "phone" not in late["result"]["order"]
    assert sent(erp) == ["GET /orders/7", "POST /refunds", "GET /orders/8"]
    assert erp.seen[1].json == {"amount": Decimal("10.000000000000000001")}
    steps = [event for event in events("call.finished") if event.get("parent") == late["id"]]
    assert [(event["step"], event["user"], event["trace_id"]) for event in steps] == [
        ("order", "ana", late["trace_id"]),
        ("refund", "ana", late["trace_id"]),
    ]


def test_a_steps_condition_over_a_result_of_another_type_stops_the_workflow(company, erp):
    declare(READ, REFUND | {"when": "steps.order.phone != 555"})

    answer = company.agent(*TOOLS).call("flows.settle", {"id": 7})

    assert (answer.code, sent(erp)) == ("step_failed", ["GET /orders/7"])


def test_a_workflow_lends_no_grant_and_starts_nothing_that_it_cannot_finish(company, erp):
    declare(NOTE, READ, REFUND)
    answer = company.agent(*TOOLS[:3]).call("flows.settle", {"id": 7})
    assert (answer.http, answer["status"], answer.code, erp.seen) == (424, "failed", "step_failed", [])
    assert "No grant allows its step refund" in answer["error"]["message"]


def test_a_step_that_needs_approval_parks_the_workflow(company, erp, ben):
    declare(NOTE, READ, REFUND)
    company.tool("erp.refund", risk="high")
    agent = company.agent(*TOOLS)
    parked = agent.call("flows.settle", {"id": 7})
    held = {"id": str(Call.objects.get(status="pending_approval").id)}
    work()
    assert (parked.http, agent.poll(parked)["status"], len(erp.seen)) == (202, "running", 2)
    assert approvals.url_of(held["id"]) in agent.poll(parked)["notices"][0]

    # However long people take, the steps that ran are not forgotten.
    Call.objects.filter(status="succeeded").update(finished_at=timezone.now() - timedelta(days=20))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(transitions, "KEEP", timedelta(0))
        transitions.purge()
    company.approve(held, ben)
    work()
    assert agent.poll(parked)["status"] == "succeeded"
    assert sent(erp) == ["PATCH /orders/7", "GET /orders/7", "POST /refunds"]


@pytest.mark.parametrize("stop", ["rejected", "cancelled", "revoked", "session ended", "changed"])
def test_a_parked_workflow_that_may_not_go_on_says_what_took_effect(company, erp, ben, stop):
    declare(NOTE, READ, REFUND, NOTE | {"name": "last"})
    company.tool("erp.refund", risk="high")
    agent = company.agent(*TOOLS[1:])
    company.grant("helpdesk", "flows.settle")
    parked = agent.call("flows.settle", {"id": 7})
    held = Call.objects.get(status="pending_approval")
    if stop == "rejected":
        approvals.reject(held.id, by=ben)
    elif stop == "cancelled":
        agent.cancel(parked)
    elif stop == "session ended":
        kill_switches.end_sessions(Session.objects.all(), by="operator")
    else:
        if stop == "revoked":
            permissions.revoke(Grant.objects.filter(tools__name="flows.settle"), by="operator")
        else:
            declare(NOTE, READ, REFUND, NOTE | {"name": "other"})
        company.approve({"id": held.id}, ben)
    work()

    (ended,) = events("call.finished", call_id=parked["id"])
    paid = stop in ("revoked", "changed")
    assert (ended["status"], ended["error"]["code"], len(erp.seen)) == ("failed", "step_failed", 2 + paid)
    assert f"These steps took effect: note{', refund' * paid}." in ended["error"]["message"]


def test_a_failure_lists_the_steps_and_a_resubmission_repeats_none(company, erp):
    declare(NOTE, READ, REFUND)
    company.tool("erp.getOrder", retries=0)
    agent = company.agent(*TOOLS)
    erp.script += [{}, (503, {})]
    call = agent.call("flows.settle", {"id": 7}, mode="async")
    work()
    error = agent.poll(call)["error"]
    assert [(step["step"], step["status"]) for step in error["steps"]] == [("note", "succeeded"), ("order", "failed")]
    assert (error["retryable"], error["upstream"]["code"]) == (False, "upstream_error")

    again = dead_letters.resubmit(call["id"], by="operator")
    work()
    assert agent.poll({"id": again.id})["status"] == "succeeded"
    assert sent(erp) == ["PATCH /orders/7", "GET /orders/7", "GET /orders/7", "POST /refunds"]


def test_an_unknown_step_makes_the_workflow_unknown(company, erp):
    declare(NOTE, READ, REFUND)
    agent = company.agent(*TOOLS)
    erp.script += [{}, {"total": 5}, CLOSE]
    first, second = agent.call("flows.settle", {"id": 7}), agent.call("flows.settle", {"id": 7})
    assert (first["status"], second["id"], len(erp.seen)) == ("unknown", first["id"], 3)
    assert "The step refund may have." in first["error"]["message"]


def test_a_limit_in_the_middle_is_waited_out(company, erp):
    declare(NOTE, NOTE | {"name": "again"})
    agent = company.agent(*TOOLS, settings={"limits": {"tool": "1/min"}})
    call = agent.call("flows.settle", {"id": 7})
    assert (call["status"], len(erp.seen)) == ("running", 1)

    services.save_agent("helpdesk", {}, by="operator")
    Call.objects.update(run_after=timezone.now())
    work()
    assert (agent.poll(call)["status"], len(erp.seen)) == ("succeeded", 2)


def test_workflows_cannot_call_each_other_in_a_circle(company, erp):
    inner = declared({"name": "back", "tool": "flows.settle", "params": {"id": "params.id"}})
    declare({"name": "on", "tool": "flows.inner", "params": {"id": "params.id"}}, others={"inner": inner})
    answer = company.agent("flows.settle", "flows.inner").call("flows.settle", {"id": 7})
    assert answer["error"]["upstream"]["upstream"]["code"] == "loop_detected"


def test_a_step_in_shadow_mode_is_no_success(company, system):
    company.connector("erp", system.url, settings={"mode": "shadow"})
    declare(NOTE)
    answer = company.agent(*TOOLS).call("flows.settle", {"id": 7})
    assert (answer["status"], system.seen) == ("failed", [])


@pytest.mark.parametrize(
    ("steps", "cause"),
    [
        ([REFUND, READ], "no earlier step is named 'order'"),
        ([READ, READ], "two are named 'order'"),
        ([READ | {"params": {"id": "params.di"}}], "no parameter 'di'"),
        ([READ | {"params": {"id": "urgent"}}], "plain text needs quotes"),
        ([READ | {"when": "1 +"}], "not valid CEL"),
        ([READ | {"when": ""}], "is empty"),
        ([READ | {"when": "params.id"}], "not a boolean"),
        ([READ | {"when": "params.id != session.user"}], "steps.order.when: in `params.id != session.user`"),
        ([READ | {"when": "has(session.usr)"}], "a session has no 'usr'"),
        ([READ | {"params": {"id": "params.id + '1'"}}], "`params.id` is an integer"),
    ],
)
def test_a_slip_is_named_when_the_workflow_is_saved(committed_db, steps, cause):
    with pytest.raises(BadConfig, match=cause):
        declare(*steps)


def test_expressions_lose_nothing_in_silence():
    order = {"total": Decimal("0.1"), "exact": Decimal("0.10000000000000001"), "lines": [{"id": 2**70}]}
    variables = {"params": {}, "session": {}, "steps": {"order": order}}
    template = {"sum": "steps.order.total + 0.2", "id": "steps.order.lines[0].id", "absent": "params.note", "n": 3}
    assert evaluate(template, variables) == {"sum": Decimal("0.3"), "id": 2**70, "n": 3}
    for source in ("steps.order.gone", "steps.order.lines[1]", "steps.order.exact * 2.0", "[steps.order]", "1.0 / 0.0"):
        with pytest.raises(Unevaluable):
            evaluate(source, variables)


@pytest.mark.slow
def test_a_workflow_killed_between_steps_finishes_with_each_step_sent_once(system, tmp_path):
    (tmp_path / "erp.json").write_text(json.dumps(ERP))
    rest = {"type": "rest", "openapi": "erp.json", "base_url": system.url}
    flows = {"type": "workflow", "workflows": {"settle": declared(NOTE, READ | {"tool": "crm.getOrder"}, REFUND)}}
    crm = rest | {"limits": {"concurrency": 9}}  # Only a connector with limits has a lock.
    configuration = {
        "connectors": {"erp": rest | {"tools": {"refund": {"risk": "write"}}}, "crm": crm, "flows": flows},
        "roles": {"all": {"grants": [{"tools": [*TOOLS, "crm.getOrder"]}]}},
        "agents": {"helpdesk": {"roles": ["all"]}},
    }
    (tmp_path / "reach.yaml").write_text(json.dumps(configuration))
    with Stack() as stack, httpx.Client(trust_env=False, timeout=90) as http:
        stack.start().run("apply", tmp_path / "reach.yaml")
        login = ("helpdesk", stack.run("agent", "secret", "helpdesk").stdout.strip())
        token = http.post(f"{stack.url}/v1/token", data={"grant_type": "client_credentials"}, auth=login).json()
        http.headers["Authorization"] = f"Bearer {token['access_token']}"

        with stack.connect() as database:
            # The second step cannot be admitted while its connector's lock is taken.
            database.execute("SELECT pg_advisory_lock(hashtextextended('crm', 0))")
            request = {"tool": "flows.settle", "params": {"id": 7}, "mode": "async"}
            call = http.post(f"{stack.url}/v1/calls", json=request).json()
            blocked = "SELECT pid FROM pg_locks WHERE locktype = 'advisory' AND NOT granted"
            (backend,) = wait_for(lambda: system.seen and database.execute(blocked).fetchone(), "the second step")
            for worker in stack.children("worker"):
                worker.kill()
            database.execute("SELECT pg_terminate_backend(%s, 5000)", [backend])
            assert sent(system) == ["PATCH /orders/7"]
            database.execute("UPDATE gateway_call SET lease_until = now(), run_after = now() WHERE status = 'running'")

        assert http.get(f"{stack.url}/v1/calls/{call['id']}?wait=60").json()["status"] == "succeeded"
    assert sent(system) == ["PATCH /orders/7", "GET /orders/7", "POST /refunds"]


def test_in_a_test_environment_no_step_reaches_production(company, erp):
    config = {"workflows": {"settle": declared(NOTE)}}
    services.save_connector("flows", "workflow", config, {"environments": {"test": {}}}, by="operator")
    answer = company.agent(*TOOLS, settings={"environment": "test"}).call("flows.settle", {"id": 7})
    assert (answer.code, erp.seen) == ("step_failed", [])
