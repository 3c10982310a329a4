import re
import shlex
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import pytest
from django.contrib.auth.models import User
from django.utils import timezone, translation

from audit import events as log
from reach_project.admin import event_filters, event_types
from tests.audit.conftest import _files, call, person, reach_audit  # noqa: F401
from tests.harness import events, log_in
from tests.reach_project.admin.conftest import rows
from tests.reach_project.admin.test_events import EXPORT, LIST, auditor, page_of  # noqa: F401

ROOT = Path(__file__).parents[3]


def choices(page, name):
    return {value: str(label) for value, label in page.context["search"].fields[name].widget.choices if value}


def call_at(monkeypatch, moment, **who):
    with monkeypatch.context() as patch:
        patch.setattr(log, "_now", lambda: log.timestamp(moment))
        return call(**who)


def test_the_choices_are_what_the_log_holds_and_a_linked_value_stays_chosen(db, auditor):  # noqa: F811
    call(agent="deleted-bot", tool="gone.pay", connector="gone"), call(), call()
    page = auditor.get(LIST, {"agent": "never-seen"})
    assert list(choices(page, "agent")) == ["deleted-bot", "helpdesk", "never-seen"]
    assert '<option value="never-seen" selected>' in page.text and page.context["events"] == []
    assert list(choices(page, "tool")) == ["erp.refund", "gone.pay"]
    assert list(choices(page, "type").values()) == ["Call: finished", "Call: started", "Staff: logged in"]
    with translation.override("en"):
        chinese = auditor.get(LIST, headers={"Accept-Language": "zh-CN"}).text
    for value in ("pending_approval", "call.finished", "write"):
        assert re.search(f'<option value="{value}">[一-鿿]', chinese)


def test_with_too_many_names_to_list_the_name_is_typed(db, auditor, monkeypatch):  # noqa: F811
    monkeypatch.setattr(event_filters, "MOST_CHOICES", 2)
    wanted = [call(tool=f"erp.tool{number}") for number in range(4)][-1]
    page = auditor.get(LIST, {"tool": "erp.tool3"})
    assert '<input type="text" name="tool"' in page.text
    assert {event.call_id for event in page.context["events"]} == {wanted}


def test_every_type_that_the_source_records_by_name_has_words():
    recording = re.compile(r'(?:record|events\.(?:build|changed))\(\s*"(\w+\.\w+)"')
    packages = ("approvals", "audit", "gateway", "permissions", "reach_project", "registry")
    sources = [path.read_text() for package in packages for path in (ROOT / package).rglob("*.py")]
    found = {name for source in sources for name in recording.findall(source)}
    assert len(found) > 40 and [name for name in found if event_types.label(name) == name] == []


@pytest.mark.parametrize(
    ("period", "today", "first", "after"),
    [
        ("last_quarter", "2027-01-01", "2026-10-01", "2027-01-01"),
        ("last_quarter", "2027-06-30", "2027-01-01", "2027-04-01"),
        ("this_quarter", "2027-12-31", "2027-10-01", "2028-01-01"),
        ("last_month", "2028-03-31", "2028-02-01", "2028-03-01"),
        ("last_7_days", "2027-01-03", "2026-12-28", "2027-01-04"),
        ("last_year", "2027-05-05", "2026-01-01", "2027-01-01"),
    ],
)
def test_a_period_has_its_calendar_days(period, today, first, after):
    assert tuple(map(str, event_filters.days_of(period, date.fromisoformat(today)))) == (first, after)


def test_a_period_replaces_the_dates_and_begins_at_local_midnight(db, auditor, settings, monkeypatch):  # noqa: F811
    settings.TIME_ZONE = "Asia/Shanghai"
    midnight = timezone.localtime().replace(hour=0, minute=0, second=0, microsecond=0)
    late, _early = (call_at(monkeypatch, (midnight + timedelta(seconds=step)).astimezone(UTC)) for step in (-1, 0))
    address = auditor.post(LIST, {"period": "yesterday", "since": "2020-01-01", "until": "2020-01-02"}).url
    page = auditor.get(address)
    assert "period" not in address and {event.call_id for event in page.context["events"]} == {late}
    assert f'<input type="date" name="until" value="{midnight:%Y-%m-%d}"' in page.text


def test_a_time_of_day_narrows_a_date_and_alone_is_an_error(db, auditor):  # noqa: F811
    page = auditor.post(LIST, {"since": "2027-01-31", "since_time": "09:30:15"}, follow=True)
    assert page.context["search"].given == {"since": datetime(2027, 1, 31, 9, 30, 15, tzinfo=UTC)}
    assert 'name="since_time" value="09:30:15"' in page.text
    assert "Write a date" in auditor.post(LIST, {"since_time": "09:30"}).text


def test_csv_has_local_time_beside_utc(db, auditor, settings, monkeypatch):  # noqa: F811
    settings.TIME_ZONE = "Asia/Shanghai"
    call_at(monkeypatch, datetime(2026, 12, 31, 17, 5, tzinfo=UTC))
    row = rows(auditor.get(EXPORT, {"format": "csv", "agent": "helpdesk"}))[0]
    assert list(row)[1:3] == ["at", "at_local"]
    assert (row["at"][:16], row["at_local"]) == ("2026-12-31T17:05", "2027-01-01 01:05:00+08:00")


def test_the_pages_key_and_command_verify_its_export(db, auditor, tmp_path, monkeypatch):  # noqa: F811
    call()
    monkeypatch.chdir(tmp_path)
    page = auditor.get(LIST).text
    key = auditor.get(re.search(r'href="([^"]*/key/)"', page)[1])
    Path(re.search(r'filename="(.*)"', key["Content-Disposition"])[1]).write_bytes(key.content)
    Path("FILE.jsonl").write_bytes(auditor.get(EXPORT).getvalue())
    command = shlex.split(re.search(r"<code>reach audit (.*?)</code>", page)[1])
    assert reach_audit(*command).startswith("OK: 3 event(s) verified.")
    assert key.text == reach_audit("key")


def test_each_refused_reveal_leaves_an_event_without_the_stated_reason(db, client, settings):
    call_id = call()
    client.force_login(User.objects.create_superuser("root"))
    assert client.post(page_of(call_id), {"reason": "zebra"}).status_code == 403
    client.force_login(person("rita", "view_event", "reveal_event"))
    client.post(page_of(call_id), {"reason": " "})
    settings.REACH_ENCRYPTION_KEYS = [b"n" * 32]
    client.post(page_of(call_id), {"reason": "zebra"})

    refused = events("audit.reveal_refused", call_id=call_id)
    assert [event["actor"] for event in refused] == ["staff:root", "staff:rita", "staff:rita"]
    for event, words in zip(refused, ("Only revealers", "State why", "REACH_ENCRYPTION_KEYS"), strict=True):
        assert words in event["why"]
    assert "zebra" not in str(refused) and events("audit.revealed") == []


def test_an_auditor_finds_last_quarters_failures_without_typing(company, browser, monkeypatch):
    company.staff("aud", "auditors")
    first = event_filters.days_of("last_quarter", timezone.localdate())[0]
    then = datetime(first.year, first.month, 15, tzinfo=UTC)
    wanted = call_at(monkeypatch, then, status="failed")
    call_at(monkeypatch, then), call_at(monkeypatch, then, status="failed", agent="other"), call(status="failed")

    page = log_in(browser, company.web.url + LIST, "aud")
    for label, choice in {"Period": "Last quarter", "Agent": "helpdesk", "Status": "failed"}.items():
        page.get_by_label(label, exact=True).select_option(label=choice)
    with page.expect_navigation():
        page.get_by_role("search").get_by_role("button", name="Search").click()
    assert page.locator("tbody tr").count() == 1 and str(wanted) in page.inner_html("tbody")
    assert page.get_by_label("From (UTC)", exact=True).input_value() == str(first)
