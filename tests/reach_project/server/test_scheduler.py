"""Beat sends a frequent task when it has work, and otherwise only now and then."""

from datetime import timedelta

import pytest
from django.db.models.functions import Now

from approvals import tasks as approval_tasks
from approvals.models import Approval, Message
from audit import chain
from gateway import tasks
from gateway.models import Call, Circuit
from permissions import tasks as permission_tasks
from reach_project.celery import app, declared, schedule
from reach_project.server import scheduler
from tests.harness import work

PAST = Now() - timedelta(seconds=1)
SWEEP, ANNOUNCE = "gateway.tasks.sweep", "gateway.tasks.announce"


def seal_and_read():
    chain.seal()
    tasks.count_endings()
    permission_tasks.roll_up_usage()


@pytest.fixture
def tick(committed_db, monkeypatch):
    """Makes every frequent task due, and returns those that were sent."""
    beat, sent = scheduler.Scheduler(app, lazy=True), []
    monkeypatch.setattr(beat, "apply_async", lambda entry, **_: sent.append(entry.task))

    def tick():
        sent.clear()
        for task in declared("SIGNS_OF_WORK"):
            beat.apply_entry(beat.Entry(name=task, app=app, **schedule()[task]))
        return set(sent)

    assert tick() == set(declared("SIGNS_OF_WORK"))  # All are sent at the start.
    return tick


def test_a_held_call_wakes_each_task_only_when_its_turn_comes(company, erp, ben, tick):
    company.tool("erp.refund", risk="high")
    company.agent("erp.refund").call("erp.refund", {"body": {"amount": 5}})
    assert tick() == {"audit.tasks.seal", "approvals.tasks.announce"}
    seal_and_read()
    approval_tasks.announce()
    Message.objects.all().delete()
    assert tick() == set()

    Approval.objects.update(expires_at=PAST)
    assert tick() == {SWEEP}
    tasks.sweep()
    assert tick() == {"audit.tasks.seal", ANNOUNCE}
    Message.objects.create(channel="callback", target="1", key="key", payload={}, due_at=PAST)
    assert "approvals.tasks.deliver" in tick()
    chain.seal()
    assert {"gateway.tasks.count_endings", "permissions.tasks.roll_up_usage"} < tick()


def test_a_late_start_a_lapsed_lease_and_an_open_breaker_are_work(company, erp, tick):
    agent = company.agent("erp.getOrder")
    agent.call("erp.getOrder", {"id": 1}, mode="async")
    work()
    tasks.announce()
    queued = Call.objects.filter(pk=agent.call("erp.getOrder", {"id": 2}, mode="async")["id"])
    assert not tick() & {SWEEP, ANNOUNCE}
    queued.update(start_by=PAST)
    assert SWEEP in tick()
    queued.update(status="running", lease_until=Now() + timedelta(seconds=15))
    assert SWEEP not in tick()
    queued.update(lease_until=PAST)
    assert SWEEP in tick()
    Circuit.objects.update_or_create(system="erp", defaults={"open_until": Now()})
    assert ANNOUNCE in tick()


def test_every_task_is_sent_after_the_longest_pause(tick, monkeypatch):
    seal_and_read()
    assert tick() == set()
    later = scheduler.monotonic() + scheduler.LONGEST_PAUSE_SECONDS
    monkeypatch.setattr(scheduler, "monotonic", lambda: later)
    assert tick() == set(declared("SIGNS_OF_WORK"))


def test_every_task_is_sent_while_beat_cannot_ask_the_database(tick, cluster):
    seal_and_read()
    with cluster.stopped():
        assert tick() == set(declared("SIGNS_OF_WORK"))
    assert tick() == set()


def test_a_signed_approval_is_looked_at_on_every_tick(company, erp, ben, tick):
    company.tool("erp.refund", risk="high", quorum=2)
    held = company.agent("erp.refund").call("erp.refund", {"body": {"amount": 5}})
    approval_tasks.announce()
    company.approve(held, ben)
    assert "approvals.tasks.announce" in tick()
