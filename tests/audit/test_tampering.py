"""Promise 6: nobody can alter an event unnoticed."""

import hashlib
import json
import threading

import psycopg
import pytest
from cryptography.hazmat.primitives.serialization import load_pem_public_key
from django.core.management import CommandError
from django.db import DatabaseError, connection, transaction

from audit import chain, conf, events, exactjson, proofs
from audit.models import Event
from tests.audit.conftest import as_owner, call, exported, reach_audit


def row(seq):
    return f"(SELECT event_id FROM audit_seal WHERE seq = {seq})"


COLUMNS = 'at, type, actor, agent, "user", tenant, connector, tool, risk, status, trace_id, digests, data'
COPY = f"INSERT INTO audit_event (id, {COLUMNS}) SELECT -1, {COLUMNS} FROM audit_event LIMIT 1;"
CUT = """DELETE FROM audit_event WHERE id IN (SELECT event_id FROM audit_seal WHERE seq > 8);
         DELETE FROM audit_seal WHERE seq > 8; DELETE FROM audit_checkpoint WHERE last > 8"""


@pytest.fixture
def log(db):
    """Twelve events under three checkpoints."""
    for _ in range(3):
        call(agent="helpdesk")
        call(agent="billing")
        chain.seal()


@pytest.mark.parametrize("table", ["audit_event", "audit_seal", "audit_checkpoint"])
@pytest.mark.parametrize("statement", ["UPDATE {} SET {column} = {column}", "DELETE FROM {}", "TRUNCATE {}"])
def test_the_database_refuses_to_change_the_log(log, table, statement):
    column = {"audit_event": "type", "audit_seal": "seq", "audit_checkpoint": "line"}[table]
    with pytest.raises(DatabaseError, match="append-only"), transaction.atomic():
        connection.cursor().execute(statement.format(table, column=column))


def test_an_untouched_log_verifies(log):
    assert "None is missing from event 1 to event 12. Checkpoints kept outside" in reach_audit("verify")


@pytest.mark.parametrize(
    ("edit", "named"),
    [
        (f"UPDATE audit_event SET status = 'failed' WHERE id IN ({row(6)}, {row(9)})", "Event 6 was altered"),
        (f"UPDATE audit_event SET data = replace(data, '42', '43') WHERE id = {row(3)}", "Event 3 was altered"),
        (f"UPDATE audit_event SET data = 'x' || substr(data, 2) WHERE id = {row(3)}", "Event 3 was altered"),
        (f"UPDATE audit_event SET at = at + '1 microsecond' WHERE id = {row(1)}", "Event 1 was altered"),
        (f"UPDATE audit_event SET digests = '{{}}' WHERE id = {row(2)}", "Event 2 was altered"),
        (f"DELETE FROM audit_event WHERE id = {row(5)}", "Event 5 is missing"),
        (f"DELETE FROM audit_event WHERE id = {row(5)}; DELETE FROM audit_seal WHERE seq = 5", "Event 5 is missing"),
        (COPY, "The row with id -1 is neither sealed nor waiting"),
        (COPY + "INSERT INTO audit_seal (seq, event_id) VALUES (13, -1)", "Event 13 has no checkpoint"),
        (COPY + "INSERT INTO audit_seal (seq, event_id) VALUES (0, -1)", "Event 0 lies before the start"),
        (COPY + "INSERT INTO audit_pending (event_id, mac) VALUES (-1, '')", "Event 13 was altered or forged"),
        (
            "UPDATE audit_seal SET seq = -seq WHERE seq IN (3, 4); UPDATE audit_seal SET seq = 7 + seq WHERE seq < 0",
            "Event 3 was altered or moved",
        ),
        ("DELETE FROM audit_checkpoint WHERE last = 8", "Event 5 has lost its checkpoint"),
        ("UPDATE audit_checkpoint SET line = replace(line, ':5,', ':6,') WHERE last = 8", "Event 5 has a checkpoint"),
        ("UPDATE audit_checkpoint SET leaves = substr(leaves, 33) WHERE last = 8", "Event 5 or one up to 8"),
        ("INSERT INTO audit_archive VALUES (4, '{}')", "Events up to 4 are marked as archived"),
        (CUT, "Event 9 is missing: the log was cut off"),
        ("TRUNCATE audit_event, audit_seal, audit_checkpoint", "Event 1 is missing: the log was cut off"),
    ],
)
def test_each_edit_by_the_owner_is_detected_and_the_first_bad_event_named(log, edit, named):
    as_owner(edit)
    with pytest.raises(CommandError, match=f"FAILED. {named}"):
        reach_audit("verify")


def test_tampering_that_stops_the_sealer_still_gets_a_verdict(log):
    as_owner("DELETE FROM audit_checkpoint WHERE last = 12")
    call()
    with pytest.raises(CommandError, match="Event 9 has no checkpoint"):
        reach_audit("verify")


def test_a_cut_still_shows_after_the_log_has_grown_past_it(log):
    as_owner(CUT)
    for _ in range(2):
        call()
        call()
        chain.seal()
    with pytest.raises(CommandError, match="Event 9 or one up to 12 differs from the checkpoint kept elsewhere"):
        reach_audit("verify")


@pytest.mark.parametrize(
    ("edit", "named"),
    [
        ("UPDATE audit_event SET agent = 'other' WHERE type = 'call.finished'", "Event 2 was altered or forged"),
        ("DELETE FROM audit_event", "2 event.s. next to event 1 were deleted"),
        ("DELETE FROM audit_pending", "neither sealed nor waiting"),
    ],
)
def test_an_edit_before_sealing_is_detected(db, edit, named):
    call()
    as_owner(edit)
    with pytest.raises(CommandError, match=named):
        reach_audit("verify")


def test_a_late_commit_is_neither_skipped_nor_an_alarm(committed_db):
    with psycopg.connect(**{**connection.get_connection_params(), "cursor_factory": None}) as slow:
        slow.execute(
            "SELECT audit_append(%s::jsonb)", [exactjson.dumps([events.build("late", actor="system")]).decode()]
        )
        events.record("prompt", actor="system")
        assert reach_audit("verify").startswith("OK: 1 event")
    assert reach_audit("verify").startswith("OK: 2 event")
    assert [(event["seq"], event["type"]) for event in exported()] == [(1, "prompt"), (2, "late")]


def test_racing_writers_sealers_and_verifiers_make_one_gapless_log(committed_db, monkeypatch):
    monkeypatch.setattr(chain, "RUN", 3)
    failures = []

    def work():
        try:
            for _ in range(5):
                call()
                call()
                reach_audit("verify")
        except Exception as exc:
            failures.append(exc)
        finally:
            connection.close()

    threads = [threading.Thread(target=work) for _ in range(3)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    assert failures == []
    assert [event["seq"] for event in exported()] == list(range(1, 61))


def test_half_a_line_in_the_checkpoint_file_is_no_alarm(log):
    with conf.checkpoint_file().open("ab") as file:
        file.write(b'{"kind":"checkpo')
    call()
    chain.seal()
    assert "confirm the log up to event 14" in reach_audit("verify")


@pytest.fixture
def check(tmp_path, django_assert_num_queries):
    (tmp_path / "key.pem").write_text(reach_audit("key"))

    def check(lines, *more):
        (tmp_path / "export.jsonl").write_bytes("".join(lines).encode())
        with django_assert_num_queries(0):
            return reach_audit("verify", tmp_path / "export.jsonl", "--key", tmp_path / "key.pem", *more)

    return check


def lines_of(*arguments):
    return reach_audit("export", *arguments).splitlines(keepends=True)


def test_a_full_export_proves_that_none_is_missing_and_a_filtered_one_does_not_claim_to(log, check):
    assert "None is missing from event 1 to event 12" in check(lines_of())
    assert "6 event(s) verified. The export is filtered (agent=billing)" in check(lines_of("--agent", "billing"))


EXPORT_EDITS = {
    "edit": (lambda lines: [lines[0], lines[1].replace("succeeded", "failed"), *lines[2:]], r"\(line 2\) was altered"),
    "shadow a key": (lambda lines: [lines[0][:-2] + ',"status":"x"}\n', *lines[1:]], "Line 1 is not an event"),
    "delete": (lambda lines: [lines[0], *lines[2:]], "Event 2 is missing|removed or added"),
    "delete the first": (lambda lines: lines[1:], r"\(line 1\) has no checkpoint"),
    "insert": (lambda lines: [*lines[:2], *lines[1:]], r"\(line 3\) is repeated"),
    "append": (lambda lines: [*lines, lines[1]], "after the export's signed end"),
    "reorder": (
        lambda lines: [*lines[:2], lines[3], lines[2], *lines[4:]],
        r"\(line 4\) is repeated|\(line 3\) has no",
    ),
    "cut off": (lambda lines: lines[:-1], "cut off after event 11"),
    "cut mid-line": (lambda lines: [*lines[:-1], lines[-1][:-9]], "is not an event"),
    "cut all": (lambda lines: [], "holds no events"),
    "edit the end": (
        lambda lines: [*lines[:-1], lines[-1].replace('"through":12', '"through":13')],
        "end is not signed",
    ),
}


@pytest.mark.parametrize("filters", [(), ("--agent", "billing")])
def test_each_edit_to_an_export_is_detected(log, check, filters):
    lines = lines_of(*filters)
    for edit, named in EXPORT_EDITS.values():
        with pytest.raises(CommandError, match=named):
            check(edit(lines))


def test_an_export_of_a_cut_log_fails_against_a_checkpoint_kept_elsewhere(log, check, tmp_path):
    (tmp_path / "kept").write_text(reach_audit("checkpoint"))
    assert "confirm the log up to event 12" in check(lines_of(), "--checkpoints", tmp_path / "kept")
    as_owner(CUT)
    conf.checkpoint_file().write_text("")  # Otherwise there would be no export to check.
    with pytest.raises(CommandError, match="cut off or rewritten"):
        check(lines_of(), "--checkpoints", tmp_path / "kept")


def test_another_key_verifies_nothing(log, check, tmp_path):
    (tmp_path / "key.pem").write_text(proofs.to_pem(proofs.public_key(b"x" * 32)))
    with pytest.raises(CommandError, match="not signed by this key"):
        check(lines_of())


def test_the_signing_key_can_be_replaced(log, settings, tmp_path, monkeypatch):
    (tmp_path / "old.pem").write_text(reach_audit("key"))
    settings.REACH_SIGNING_KEY = b"x" * 32
    monkeypatch.setattr(conf, "OLD_KEYS_FILE", str(tmp_path / "old.pem"))
    call()
    assert reach_audit("verify").startswith("OK: 14 event")


@pytest.mark.parametrize("size", [1, 2, 3, 5, 6, 7, 13])
def test_the_documented_format_is_enough_to_write_a_verifier(db, size):
    for number in range(size):
        events.record("note", actor="system", text=f'第{number}, "proof":', nested={"a": 1, "proof": 2})
    key = load_pem_public_key(reach_audit("key").encode())
    lines = reach_audit("export").encode().splitlines()
    assert len(lines) == Event.objects.filter(type="note").count() == size
    checkpoint = json.loads(lines[0])["proof"]["checkpoint"]
    signature = bytes.fromhex(checkpoint.pop("signature"))
    key.verify(signature, b"agent-reach audit 1\n" + json.dumps(checkpoint, sort_keys=True, separators=",:").encode())

    def tree(leaves):  # RFC 6962, section 2.1
        if len(leaves) == 1:
            return hashlib.sha256(b"\0" + leaves[0]).digest()
        half = 1 << (len(leaves) - 1).bit_length() - 1
        return hashlib.sha256(b"\1" + tree(leaves[:half]) + tree(leaves[half:])).digest()

    leaves = [line[: line.rindex(b',"proof":')] + b"}" for line in lines]
    assert tree(leaves).hex() == checkpoint["root"]
    for index, line in enumerate(lines):
        path = json.loads(line)["proof"]["path"]
        assert proofs.root_from(proofs.leaf(leaves[index]), index, size, path) == checkpoint["root"]
