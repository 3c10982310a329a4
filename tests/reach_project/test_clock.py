"""What waits on the clock. A test moves the stored times back, and runs what beat would have sent."""

from datetime import timedelta

import pytest
from django.db.models import F
from django.utils import timezone

from gateway.models import Meter
from reach_project import celery
from reach_project.admin.display import url
from registry import staff
from registry.models import Connector, Patrol, Tool
from tests.approvals.conftest import deliver
from tests.approvals.test_notifications import smtp  # noqa: F401
from tests.gateway.monitoring.changing import SHOP, decide, renamed, serve, upload
from tests.permissions.signers import sign
from tests.reach_project.admin.conftest import browse

MINUTE, HOUR, DAY = timedelta(minutes=1), timedelta(hours=1), timedelta(days=1)


def let_pass(span):
    Meter.objects.update(ends_at=F("ends_at") - span)
    Patrol.objects.update(checked_at=F("checked_at") - span)
    Tool.objects.exclude(switch_at=None).update(switch_at=F("switch_at") - span)


def tick(name):
    """Run a task by its name in beat's schedule, so that one which is not scheduled fails."""
    entry = celery.schedule()[name]
    assert entry["schedule"] <= 300
    celery.app.tasks[entry["task"]].apply(throw=True)


@pytest.fixture
def mail(smtp):  # noqa: F811
    """`mail()` sends the outbox to a real SMTP server, and gives the text that each address got since last time."""

    def fetch():
        deliver()
        got = {message["To"]: message.get_content() for message in smtp.got}
        assert len(got) == len(smtp.got)
        smtp.got.clear()
        return got

    return fetch


@pytest.fixture
def security(company):
    return [company.staff(name, "security", email=f"{name}@example.com") for name in ("ana", "sam", "zoe")]


def test_a_daily_budget_rolls_over_a_day_after_its_first_call(company, erp):
    budget = {"sum": "params.body.amount", "max": 100, "per": "user", "every": "1d"}
    agent = company.agent("erp.refund", budget=budget, session={"user": "kim"})

    def pay(amount):
        return agent.call("erp.refund", {"body": {"amount": amount}})["status"]

    assert pay(60) == "succeeded"
    let_pass(DAY - MINUTE)
    assert (pay(41), pay(40)) == ("pending_approval", "succeeded")
    let_pass(MINUTE)
    assert (pay(100), pay(1)) == ("succeeded", "pending_approval")
    assert [seen.json["amount"] for seen in erp.seen] == [60, 40, 100]


def test_a_wildcards_signers_are_mailed_once_in_its_last_day(company, erp, security, mail, monkeypatch):
    """Its end is sealed by its signatures, so here the clock moves."""
    agent = company.agent("erp.get*", reason="Migration")
    sign(*security[:2])
    signed_at = timezone.now()

    def mail_after(span):
        with monkeypatch.context() as clock:
            clock.setattr(timezone, "now", lambda: signed_at + span)
            tick("permissions.tasks.warn_of_endings")
            return mail()

    assert mail_after(6 * DAY - MINUTE) == {}
    got = mail_after(6 * DAY + MINUTE)
    assert sorted(got) == ["ana@example.com", "sam@example.com"]
    assert f"Ends at {signed_at + 7 * DAY:%Y-%m-%d}" in got["ana@example.com"]
    assert url(agent.agent.roles.get().grants.get()) in got["ana@example.com"]
    assert mail_after(6 * DAY + HOUR) == {} and agent.call("erp.getOrder", {"id": 7}).http == 200


def test_a_version_takes_effect_when_its_week_of_notice_has_run_out(company, system, security):
    company.connector("erp", system.url, SHOP)
    agent = company.agent("erp.listOrders")
    upload(system, renamed("state", "status"))
    decide(browse(security[0]), url(Connector.objects.get(), "review"), when="week")

    def codes():
        tick("gateway.tasks.end_notices")
        return [agent.call("erp.listOrders", {name: "open"}).code for name in ("state", "status")]

    let_pass(7 * DAY - MINUTE)
    assert codes() == [None, "invalid_params"]
    let_pass(MINUTE)
    assert codes() == ["invalid_params", None]
    assert [sorted(seen.query) for seen in system.seen] == [["limit", "state"], ["limit", "status"]]


def test_the_hourly_check_finds_drift_by_itself_and_mails_the_owner_and_security(company, system, security, mail):
    serve(system)
    erp = company.connector("erp", system.url, SHOP, openapi_path="/openapi.json")
    staff.name("own_connector", erp, [company.staff("olga", email="olga@example.com")], by="operator")
    agent = company.agent("erp.getOrder")
    tick("gateway.tasks.check_drift")
    serve(system, renamed("total", "sum"))

    let_pass(HOUR - MINUTE)
    tick("gateway.tasks.check_drift")
    assert mail() == {} and len(system.seen) == 1
    let_pass(MINUTE)
    tick("gateway.tasks.check_drift")
    got = mail()
    assert sorted(got) == [f"{name}@example.com" for name in ("ana", "olga", "sam", "zoe")]
    assert all("erp no longer matches its system" in text and url(erp) in text for text in got.values())
    assert agent.call("erp.getOrder", {"id": 7}).code == "unavailable"
    assert {seen.path for seen in system.seen} == {"/openapi.json"}
