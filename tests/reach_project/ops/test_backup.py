import io
import os
import shlex
from concurrent.futures import ThreadPoolExecutor

import pytest
from allauth.mfa.totp.internal.auth import TOTP
from django.contrib.auth.models import User
from django.contrib.sessions.models import Session as Login
from django.core.management import CommandError
from django.db import DatabaseError, connection, transaction

from approvals import outbox
from approvals.models import Approval, Message, Notification
from audit import chain, services
from audit.models import Event
from gateway.ledger import transitions
from gateway.ledger.stored import Stored
from gateway.models import Call
from gateway.services import callbacks, kill_switches
from permissions.models import Session
from reach_project.conf import keys
from reach_project.ops import backup, backup_format, restore
from reach_project.server import database
from registry import secrets
from registry import services as registry
from registry.models import Agent, Connector, Epoch
from tests.approvals.conftest import read, visit
from tests.harness import at_once, events, eventually
from tests.reach_project.commands import apply, reach

NOTE = "退款\t\\N\n\\.\nana@example.com"

pytestmark = pytest.mark.slow


@pytest.fixture
def saved(operator, tmp_path):
    registry.save_agent("helpdesk", {}, by="operator")
    reach("backup", tmp_path / "backup")
    return tmp_path / "backup"


def test_a_backup_taken_mid_call_comes_back_safe_on_an_older_server(company, system, elsewhere, tmp_path):
    config = {
        "type": "rest",
        "openapi": "erp.json",
        "base_url": system.url,
        "auth": {"type": "bearer", "secret": "token"},
        "tools": {"refund": {"risk": "write"}},
    }
    apply(tmp_path, {"connectors": {"erp": config}})
    reach("connector", "secret", "erp", "token", input="the-token")
    agent = company.agent("erp.refund", "erp.cancelOrder", "erp.getOrder", settings={"callback_url": system.url})
    sam = company.staff("sam", "security", "revealers")
    visit(sam)
    done = agent.call("erp.refund", {"body": {"amount": 5, "note": NOTE}})
    agent.cancel(agent.call("erp.cancelOrder", {"id": 1}))
    callbacks.announce()  # Its callback waits in the outbox.
    agent.cancel(agent.call("erp.cancelOrder", {"id": 2}))  # This one's has yet to get there.
    held = agent.call("erp.cancelOrder", {"id": 3})
    queued = agent.call("erp.refund", {"body": {"amount": 6}}, mode="async")
    chain.seal()
    system.gate.clear()
    with ThreadPoolExecutor() as threads:
        running = [
            threads.submit(agent.call, "erp.refund", {"body": {"amount": 7}}),
            threads.submit(agent.call, "erp.getOrder", {"id": 8}),
        ]
        eventually(lambda: len(system.seen) == 3)
        reach("backup", tmp_path / "backup")
        system.gate.set()
    unfinished = {held["id"], queued["id"], *(each.result()["id"] for each in running)}
    chain.seal()
    epoch = Epoch.objects.get().value
    assert (tmp_path / "backup").stat().st_mode & 0o777 == 0o600

    with elsewhere():
        assert "4 unfinished call(s)" in reach("restore", tmp_path / "backup").err

        assert "None is missing" in reach("audit", "verify").out
        (old,) = tmp_path.glob("checkpoints-before-*.jsonl")
        with pytest.raises(CommandError, match="cut off"):
            reach("audit", "verify", "--checkpoints", old)
        first = Event.objects.filter(call_id=done["id"]).earliest("pk")
        assert services.reveal(first, by=sam, reason="check")["params"]["body"]["note"] == NOTE
        erp = Connector.objects.get()
        assert secrets.ConnectorSecrets(erp, erp.secrets.all())["token"] == "the-token"
        assert Stored.of(Call.objects.get(pk=held["id"])).request.params == {"id": 3}

        assert {str(call.pk) for call in Call.objects.filter(status="unknown", dead=True)} == unfinished
        assert {events(call_id=each)[-1]["status"] for each in unfinished} == {"unknown"}
        assert Call.objects.get(pk=done["id"]).status == "succeeded"
        assert transitions.pick(50, {}) == []
        assert Approval.objects.get(pk=held["id"]).state == "withdrawn"
        assert not Session.objects.filter(ended_at=None).exists()
        assert not Login.objects.exists()
        assert Epoch.objects.get().value > epoch
        callbacks.announce()
        assert outbox.deliver() == []
        assert list(Message.objects.values_list("state", flat=True)) == ["discarded"]
        with pytest.raises(DatabaseError, match="append-only"), transaction.atomic():
            Event.objects.update(actor="nobody")
        with pytest.raises(DatabaseError, match="Invalid transition"), transaction.atomic():
            Call.objects.filter(pk=held["id"]).update(status="queued")

        apply(tmp_path, {"connectors": {"erp": config | {"timeout": "9s"}}}, "--overwrite")
        assert not Connector.objects.get().enabled
        assert "Connectors are off, because" in Notification.objects.get(person=sam, read=False).title
        for call_id in unfinished:
            assert "restored from a backup" in read(sam, f"/admin/gateway/deadletter/{call_id}/change/")
        assert "off since a restore" in read(sam, f"/admin/registry/connector/{erp.pk}/change/")
        kill_switches.enable(erp, by=sam)
        assert Connector.objects.get().enabled


def test_what_is_committed_during_a_backup_is_in_no_table_of_it(operator):
    class Meddling(io.BytesIO):
        def write(self, data):
            if not self.tell():
                at_once(lambda: registry.save_agent("latecomer", {}, by="operator"))
            return super().write(data)

    registry.save_agent("early", {}, by="operator")
    backup.write(file := Meddling())
    file.seek(0)
    rows = b"".join(backup_format.read(file))
    assert Agent.objects.filter(name="latecomer").exists()
    assert b"\tearly\t" in rows
    assert b"latecomer" not in rows


def test_a_restore_that_meets_a_cut_leaves_the_database_empty(saved, elsewhere):
    saved.write_bytes(saved.read_bytes()[:-1])
    with elsewhere():
        with pytest.raises(CommandError, match=r"cut off.*Nothing was restored"):
            reach("restore", saved)
        assert connection.introspection.table_names() == []


def test_a_backup_from_before_a_migration_is_brought_up_to_date(saved, elsewhere):
    with saved.open("rb") as file, elsewhere():
        manifest, parts = restore.begin(file)
        manifest.migrations.remove(("sessions", "0001_initial"))
        restore.load(manifest, parts)
        assert not database.has_pending_migrations()
        assert Agent.objects.get().name == "helpdesk"
        assert Login.objects.count() == 0


def test_a_database_in_use_is_not_restored_into(saved):
    before = events()
    with pytest.raises(CommandError, match="not empty"):
        reach("restore", saved)
    assert events() == before


def test_a_file_that_is_not_as_it_was_written_is_refused(saved):
    whole, start = saved.read_bytes(), len(backup_format.MAGIC) + backup_format.ID_BYTES
    second = start + 4 + int.from_bytes(whole[start : start + 4])
    third = second + 4 + int.from_bytes(whole[second : second + 4])
    assert "is whole" in reach("restore", "--check", saved).err
    for content, cause in [
        (b"", "not a backup"),
        (b"PGDMP" + whole, "not a backup"),
        (whole.replace(b"backup 1", b"backup 2"), "newer format"),
        (whole[:third], "cut off"),
        (whole[:second] + whole[third:], "part 2 is not"),
        (whole[: third - 1] + bytes([whole[third - 1] ^ 1]) + whole[third:], "part 2 is not"),
        (whole + whole, "after its end"),
    ]:
        saved.write_bytes(content)
        with pytest.raises(CommandError, match=cause):
            reach("restore", "--check", saved)


@pytest.mark.parametrize("name", ["REACH_ENCRYPTION_KEYS", "REACH_DIGEST_KEY", "REACH_SIGNING_KEY"])
def test_a_wrong_key_is_named(saved, settings, name):
    setattr(settings, name, [os.urandom(32)] if name.endswith("S") else os.urandom(32))
    with pytest.raises(CommandError, match=name):
        reach("restore", saved)


@pytest.mark.parametrize("stored", ["callback secret", "second factor"])
def test_an_older_key_is_needed_only_if_a_stored_value_needs_it(operator, settings, tmp_path, stored):
    if stored == "second factor":
        TOTP.activate(User.objects.create_user("sam"), "A" * 32)
    else:
        callbacks.callback_secret(registry.save_agent("helpdesk", {}, by="operator"), by="operator")
    (used,), newest = settings.REACH_ENCRYPTION_KEYS, os.urandom(32)
    settings.REACH_ENCRYPTION_KEYS = [newest, os.urandom(32), used]
    with (tmp_path / "backup").open("wb") as file:
        backup.write(file)

    settings.REACH_ENCRYPTION_KEYS = [newest, used]
    assert "these keys fit" in reach("restore", "--check", tmp_path / "backup").err
    settings.REACH_ENCRYPTION_KEYS = [newest]
    with pytest.raises(CommandError, match="needs the encryption key"):
        reach("restore", "--check", tmp_path / "backup")


def test_without_keys_a_restore_makes_none_and_exported_ones_are_the_same(saved, settings, tmp_path, monkeypatch):
    exported, ours = reach("keys", "export").out, keys.existing(settings.REACH_HOME)
    settings.REACH_HOME = tmp_path / "new"
    with pytest.raises(CommandError, match="Keys are missing: REACH_ENCRYPTION_KEYS, REACH_DIGEST_KEY"):
        reach("restore", saved)
    assert not settings.REACH_HOME.exists()

    for line in shlex.split(exported):
        monkeypatch.setenv(*line.split("=", 1))
    assert keys.existing(settings.REACH_HOME) == ours


def test_a_backup_that_fails_leaves_no_file_and_replaces_none(saved, settings, tmp_path):
    with pytest.raises(CommandError, match="exists"):
        reach("backup", saved)
    chain.seal()
    before = set(tmp_path.iterdir())
    settings.REACH_SIGNING_KEY = os.urandom(32)
    with pytest.raises(CommandError, match=r"REACH_SIGNING_KEY.*No backup was made"):
        reach("backup", tmp_path / "second")
    assert set(tmp_path.iterdir()) == before


def test_a_full_disk_ends_the_backup_and_its_transaction(operator, monkeypatch):
    class Full(io.BytesIO):
        writes = 0

        def write(self, data):
            self.writes += 1
            if self.writes > 6:
                raise OSError(28, "No space left on device")

    monkeypatch.setattr(backup, "FRAME_BYTES", 1)
    with pytest.raises(OSError, match="No space"):
        backup.write(Full())
    assert len(events("backup.started")) == 1
