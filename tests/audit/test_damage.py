"""No export, feed or checkpoint vouches for a damaged log."""

import json
from datetime import timedelta

import pytest
from django.core.management import CommandError
from django.utils import timezone

from audit import chain, conf, events, retention, services
from audit.models import Event, Original
from tests.audit.conftest import as_owner, call, exported, person, reach_audit
from tests.audit.test_export import feed
from tests.audit.test_tampering import CUT, row
from tests.harness import at_once
from tests.reach_project.admin.test_events import EXPORT, page_of


@pytest.fixture
def log(db):
    """Twelve events under three checkpoints. Those of `billing` are 3, 4, 7, 8, 11 and 12."""
    for _ in range(3):
        call(agent="helpdesk", result={"ok": True})
        call(agent="billing")
        chain.seal()


def grow():
    for _ in range(3):
        call(), call()
        chain.seal()


@pytest.mark.parametrize(
    ("edit", "named"),
    [
        (f"DELETE FROM audit_event WHERE id = {row(1)}", "Event 1 is missing"),
        (f"DELETE FROM audit_event WHERE id = {row(7)}; DELETE FROM audit_seal WHERE seq = 7", "Event 7 is missing"),
        (f"DELETE FROM audit_event WHERE id = {row(12)}", "Event 12 is missing"),
        (f"UPDATE audit_event SET agent = 'other' WHERE id = {row(7)}", "Event 7 was altered"),
        (CUT.replace("> 8", "< 5"), "Event 1 has lost its checkpoint"),
        (CUT, "the log was cut off"),
        ("TRUNCATE audit_event, audit_seal, audit_checkpoint", "the log was cut off"),
        (f"DELETE FROM audit_original WHERE event_id = {row(3)}", "Event 3 had its original params deleted"),
        ("DELETE FROM audit_original WHERE kind = 'result'", "Event 2 had its original result deleted"),
        ("UPDATE audit_original SET blob = 'x'", "Event 1 had its original params altered"),
    ],
)
def test_every_export_of_a_damaged_log_is_refused(log, client, edit, named):
    as_owner(edit)
    for arguments in ((), ("--agent", "billing"), ("--calls", "--format", "csv"), ("--since", "2999-01-01")):
        with pytest.raises(CommandError, match=f"Nothing was exported.*{named}"):
            reach_audit("export", *arguments)
    client.force_login(person("ana", "view_event", "export_event"))
    assert "Nothing was exported" in client.get(EXPORT, {"agent": "billing"}, follow=True).text
    assert Event.objects.filter(type="audit.export_refused").count() == 5
    assert not Event.objects.filter(type="audit.exported").exists()


@pytest.mark.parametrize("table", ["audit_event WHERE id", "audit_pending WHERE event_id"])
def test_damage_to_events_that_wait_to_be_sealed_refuses_an_export(log, table):
    call(agent="other")
    as_owner(f"DELETE FROM {table} = (SELECT max(id) FROM audit_event)")
    with pytest.raises(CommandError, match="Nothing was exported"):
        reach_audit("export", "--agent", "billing")


def test_what_is_left_of_a_damaged_log_can_be_salvaged_and_never_verifies(log, tmp_path):
    as_owner(f"DELETE FROM audit_event WHERE id = {row(6)}")
    assert [event["seq"] for event in exported("--unverified")] == [1, 2, 3, 4, 5, 7, 8, 9, 10, 11, 12]
    (tmp_path / "left").write_text(reach_audit("export", "--unverified"))
    with pytest.raises(CommandError, match="FAILED"):
        reach_audit("verify", tmp_path / "left")
    assert "was not checked" in reach_audit("export", "--unverified", "--format", "csv")


def test_no_checkpoint_of_a_cut_log_is_published_even_after_it_has_grown_and_been_archived(log):
    published = conf.checkpoint_file().read_text()
    as_owner(CUT)
    for step in (chain.seal, grow, lambda: reach_audit("archive", "--days", "0"), grow):
        step()
        for verb in ("checkpoint", "export", "verify"):
            with pytest.raises(CommandError, match="cut off"):
                reach_audit(verb)
        assert conf.checkpoint_file().read_text() == published

    conf.checkpoint_file().rename(conf.checkpoint_file().with_name("evidence"))
    conf.checkpoint_file().touch()  # The operator accepts the loss.
    assert exported() and exported()


def test_a_forged_checkpoint_is_not_published(log):
    published = conf.checkpoint_file().read_text()
    as_owner("""INSERT INTO audit_checkpoint VALUES (99, '{"last":99,"at":"2999"}', '')""")
    chain.seal()
    assert conf.checkpoint_file().read_text() == published


def test_a_missing_checkpoint_file_is_not_started_again_and_nothing_vouches_for_the_log(log, client):
    token = services.issue_token("siem", by="operator")
    client.force_login(person("ana", "view_event", "export_event"))
    as_owner(CUT)
    conf.checkpoint_file().unlink()
    for step in (chain.seal, grow):
        step()
        for command in (["export"], ["checkpoint"], ["archive", "--days", "0"]):
            with pytest.raises(CommandError, match="checkpoint file is missing"):
                reach_audit(*command)
        assert "Nothing was exported" in client.get(EXPORT, follow=True).text
        assert feed(client, token).status_code == 503
        assert "No checkpoint kept elsewhere was compared" in reach_audit("verify")
    assert not conf.checkpoint_file().exists()


def test_a_rotated_checkpoint_file_stops_no_export_and_an_unreadable_one_does(log):
    conf.checkpoint_file().write_text("")
    assert "No checkpoint kept elsewhere was compared" in reach_audit("verify")
    assert len(exported()) == 12
    conf.checkpoint_file().unlink()
    conf.checkpoint_file().mkdir()
    with pytest.raises(CommandError, match="cannot be checked"):
        reach_audit("export")


def test_a_restore_made_on_another_machine_explains_the_cut_once(log, tmp_path):
    as_owner(CUT)
    events.record("backup.restored", actor="operator", sealed=8)
    assert exported()[-1]["type"] == "backup.restored"
    assert len(list(tmp_path.glob("checkpoints-before-*"))) == 1

    grow()
    as_owner(CUT.replace("> 8", "> 9"))
    with pytest.raises(CommandError, match="cut off"):
        reach_audit("export")


def test_retention_excuses_only_the_originals_that_it_deleted(log, monkeypatch, client):
    now = timezone.now()
    newer = call(result={"ok": True})
    with monkeypatch.context() as later:
        later.setattr(timezone, "now", lambda: now + timedelta(days=30))
        assert retention.expire_originals(by="system") == 3
    assert len(exported()) == 15

    Original.objects.filter(kind="result").delete()
    for command in (["verify"], ["archive", "--days", "0"]):
        with pytest.raises(CommandError, match="Event 14 had its original result deleted outside retention"):
            reach_audit(*command)
    client.force_login(person("ana", "view_event"))
    assert "deleted outside retention" in client.get(page_of(newer)).text


@pytest.mark.parametrize("edit", ["DELETE FROM audit_event", "UPDATE audit_event SET agent = 'other'"])
def test_the_feed_stops_at_damage_and_says_how_to_go_on(log, client, edit):
    token = services.issue_token("siem", by="operator")
    as_owner(f"{edit} WHERE id IN ({row(6)}, {row(7)})")
    first = feed(client, token).json()
    assert ([event["seq"] for event in first["results"]], first["next"], first["more"]) == ([1, 2, 3, 4, 5], 5, True)
    stopped = feed(client, token, after=5)
    assert (stopped.status_code, stopped.json()["error"]["code"]) == (409, "log_damaged")
    assert "pass after=7" in stopped.json()["error"]["message"]
    assert feed(client, token, after=7).json()["next"] == 12


def test_the_feed_serves_nothing_of_a_cut_log(log, client):
    token = services.issue_token("siem", by="operator")
    as_owner(CUT)
    grow()
    assert feed(client, token, after=12).json()["error"]["code"] == "log_damaged"


def test_exports_that_race_with_calls_and_sealers_raise_no_false_alarm(committed_db):
    def work():
        for _ in range(5):
            call(result={"ok": True})
            assert exported("--calls")

    assert at_once(work, work, work) == [None] * 3
    published = [json.loads(line)["last"] for line in conf.checkpoint_file().read_text().splitlines()]
    assert published == sorted(set(published))
