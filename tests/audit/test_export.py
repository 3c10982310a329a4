import csv
import io
from datetime import timedelta
from decimal import Decimal
from pathlib import Path

import pytest
from django.core.management import CommandError
from django.utils import timezone

from audit import chain, conf, events, retention, search, services, tasks
from audit.models import Event, Original
from tests.audit.conftest import as_owner, call, exported, reach_audit

pytestmark = pytest.mark.django_db


def ids(*arguments):
    return [event["call_id"] for event in exported("--calls", *arguments)]


def test_each_filter_finds_exactly_its_calls():
    call()
    who = {
        "agent": "a",
        "user": "u",
        "tenant": "t",
        "connector": "c",
        "tool": "c.x",
        "risk": "high",
        "status": "failed",
    }
    wanted = str(call({"body": {"customer_id": [7, 8]}}, trace_id="tr", session_id="s", **who))
    for name, value in (who | {"trace": "tr", "session": "s", "call": wanted, "subject": "customer: 8"}).items():
        assert ids(f"--{name}", value) == [wanted], name
    assert len(ids("--risk", "write,high")) == 2


def test_since_is_inclusive_and_until_is_exclusive():
    call()
    at = exported()[1]["at"]
    assert [event["type"] for event in exported("--until", at)] == ["call.started"]
    assert exported("--since", at)[0]["type"] == "call.finished"


@pytest.mark.parametrize("typed", ["Ana@Example.com", "+86 138-1234-5678", "4111111111111111", "1,200.5"])
def test_a_masked_value_finds_its_calls_however_it_is_spelled_and_is_not_recorded(typed):
    call()
    params = {"phone": "13812345678", "note": "card 4111 1111 1111 1111", "amount": Decimal("1200.50")}
    wanted = call(params, reason="asked by ana@example.com")
    assert ids("--value", typed) == [str(wanted)]
    assert Event.objects.get(type="audit.exported").details["filter"].startswith("value=digest")


def test_a_page_finds_a_rare_subject_behind_the_latest_events(monkeypatch):
    monkeypatch.setattr(search, "_RECENT", 3)
    rare = call({"body": {"customer_id": 1}})
    call(), call(), call()
    found = search.Search({"subject": "customer:1"})
    assert found.is_valid()
    assert [event.call_id for event in found.page(5)] == [rare, rare]


def test_calls_gives_one_row_for_each_call_ended_or_not():
    done, _running, unknown = call(), call(status=None), call(status="unknown")
    events.record("call.replayed", actor="agent:helpdesk", call_id=done, status="succeeded")
    events.record("call.settled", actor="staff:ana", call_id=unknown, status="failed")
    assert [row["type"] for row in exported("--calls")] == ["call.finished", "call.started", "call.settled"]
    assert ids("--status", "unknown") == []


def test_numbers_stay_exact():
    call({"id": 2**70 + 1, "rate": Decimal("0.10000000000000000001")})
    assert '{"id":1180591620717411303425,"rate":0.10000000000000000001}' in reach_audit("export")


def test_csv_keeps_chinese_and_runs_no_formula():
    call({"note": '退款 "ok",\nnext'}, reason=" =1+1", user="@SUM(A1)", tenant="-2+3", tool="+x", agent="1" * 18)
    text = reach_audit("export", "--format", "csv", "--calls")
    assert text.startswith("\ufeffseq,")
    (row,) = csv.DictReader(io.StringIO(text[1:], newline=""))
    assert [row[name][0] for name in ("reason", "user", "tenant", "tool", "agent")] == ["'"] * 5
    assert row["params"] == '{"note":"退款 \\"ok\\",\\nnext"}'


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["export", "--since", "yesterday"], "--since: Write a date"),
        (["export", "--since", "0001-01-01T00:00+08:00"], "--since: Write a date"),
        (["export", "--since", "2027-01-01", "--until", "2027-01-01"], "exclusive"),
        (["export", "--subject", "42"], "customer:42"),
        (["export", "--agent", ""], "--agent is empty"),
        (["verify", "missing.jsonl"], "missing.jsonl: No such file"),
        (["verify", __file__], "Line 1 is not an event"),
        (["verify", __file__, "--key", __file__], "is not the output of"),
        (["archive", "--days", "-1"], "--days must be"),
    ],
)
def test_bad_input_gets_a_clear_error(arguments, message):
    with pytest.raises(CommandError, match=message):
        reach_audit(*arguments)


def test_a_change_records_only_what_differs():
    events.changed("x.changed", actor="operator", name="x", before={"a": 1}, after={"a": 1})
    events.changed("x.changed", actor="operator", name="x", before={"a": 1, "b": 1}, after={"a": 1, "token": "t"})
    assert Event.objects.get().details == {
        "name": "x",
        "before": {"b": 1, "token": None},
        "after": {"b": None, "token": "[secret]"},
    }


def test_odd_text_from_an_agent_is_stored_and_verifies():
    call({"a": "\0\u2028\\"}, tool="\0" + "长" * 5000, user='"\\\n😀')
    assert reach_audit("verify").startswith("OK: 2 event")


def test_events_stay_until_a_period_is_set():
    call()
    tasks.seal()
    tasks.retain()
    assert (Event.objects.count(), chain.head()) == (2, 2)


def test_old_events_go_to_a_file_that_verifies_and_the_rest_still_verifies(tmp_path):
    call()
    chain.seal()
    cutoff = timezone.now()
    kept = call()
    chain.seal()
    first = retention.archive(cutoff, by="operator")
    assert "None is missing from event 1 to event 2" in reach_audit("verify", first)
    assert {event.call_id for event in Event.objects.all()} == {kept, None}
    assert Original.objects.count() == 1
    assert "from event 3 to event 5. The earlier ones were archived" in reach_audit("verify")
    (tmp_path / "rest").write_text(reach_audit("export"))
    assert "from event 3 to event 5" in reach_audit("verify", tmp_path / "rest")

    second = Path(reach_audit("archive", "--days", "0").strip())
    assert "from event 3 to event 6" in reach_audit("verify", second)
    assert "from event 7 to event 7" in reach_audit("verify")


def test_events_that_do_not_verify_are_not_dropped():
    call()
    chain.seal()
    as_owner("UPDATE audit_event SET agent = 'other'")
    with pytest.raises(CommandError, match="so they are kept"):
        reach_audit("archive", "--days", "0")
    assert Event.objects.count() == 2
    assert list(conf.archive_dir().iterdir()) == []


def test_results_expire_after_thirty_days_without_breaking_the_chain(monkeypatch):
    call(result={"ok": True})
    assert retention.expire_originals(by="system") == 0
    later = timezone.now() + timedelta(days=31)
    monkeypatch.setattr(timezone, "now", lambda: later)
    tasks.retain()
    assert [original.kind for original in Original.objects.all()] == ["params"]
    assert reach_audit("verify").startswith("OK: 3 event")


def feed(client, token, **query):
    return client.get("/audit/feed", query, headers={"Authorization": f"Bearer {token}"})


def test_the_feed_neither_skips_nor_repeats(client):
    token, seen, after = services.issue_token("siem", by="operator"), [], 0
    for _ in range(4):
        call()
        chain.seal()
        page = feed(client, token, after=after, limit=2).json()
        seen, after = seen + page["results"], page["next"]
    assert page["more"] is True
    seen += feed(client, token, after=after).json()["results"]
    assert seen == [{name: value for name, value in event.items() if name != "proof"} for event in exported()]


def test_the_feed_says_why_it_cannot_answer(client):
    token = services.issue_token("siem", by="operator")
    reach_audit("archive", "--days", "0")
    assert feed(client, "wrong").status_code == client.get("/audit/feed").status_code == 401
    asked = [{"after": 0}, {"after": 99}, {"after": "x"}, {"cursor": 1}, {"limit": 0}, {}]
    assert [feed(client, token, **query).status_code for query in asked] == [410, 409, 400, 400, 400, 200]
