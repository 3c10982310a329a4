"""Fills an empty database from a backup, in one transaction, and stops whatever may have changed since the backup."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import IO

import msgspec
from django.conf import settings
from django.contrib.sessions.models import Session as Login
from django.core.management import call_command
from django.core.management.commands import migrate
from django.db import connection, transaction
from django.db.migrations.executor import MigrationExecutor
from django.db.migrations.loader import MigrationLoader
from django.utils import timezone
from django.utils.translation import gettext as _
from psycopg import sql

from approvals import notifications
from approvals import services as approvals
from approvals.models import Approval, Delivery, Message, State
from audit import crypto, events
from gateway.domain import answers
from gateway.domain.answers import Outcome
from gateway.domain.states import OPEN, Status
from gateway.ledger import transitions
from gateway.models import Call, Circuit, Meter
from gateway.services import kill_switches
from permissions.models import LinkedAccount, Session
from reach_project.ops import backup, backup_format, heartbeat, keyring
from reach_project.ops.backup import Manifest
from reach_project.ops.backup_format import Refused
from reach_project.server import database
from reach_project.server.database import fetch
from registry import staff
from registry.models import Connector

BY = "operator"
WHY = "The gateway was restored from a backup."
AT_ONCE = 1000

# The epoch jumps ahead, so that a process that outlived the old database sees its cached policy as stale.
ADVANCE_EPOCH = """
INSERT INTO registry_epoch AS e VALUES (1, (extract(epoch FROM now()) * 1000)::bigint)
ON CONFLICT (id) DO UPDATE SET value = greatest(e.value + 1, excluded.value)
"""


@dataclass
class Restored:
    sessions: int = 0
    calls: int = 0
    approvals: int = 0
    messages: int = 0
    connectors: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)  # Tables of the backup that the gateway does not make.


def begin(file: IO[bytes]) -> tuple[Manifest, Iterator[bytes]]:
    """Read a backup's start, and raise `Refused` unless these keys and this version fit it. It needs no database."""
    backup.require_keys()
    parts = backup_format.read(file)
    manifest = msgspec.json.decode(next(parts), type=Manifest)
    for key_id in manifest.encryption_keys:
        if bytes.fromhex(key_id) not in crypto.key_ids():
            raise backup_format.lacks_key(key_id)
    if manifest.digest_mark != database.digest_mark():
        raise Refused("REACH_DIGEST_KEY is not the key that the gateway had when the backup was made.")
    if problem := keyring.signing_problem(manifest.signed, "backup"):
        raise Refused(problem)
    if set(manifest.migrations) - set(MigrationLoader(None).graph.nodes):
        raise _other_version(manifest)
    return manifest, parts


@transaction.atomic
def load(manifest: Manifest, parts: Iterable[bytes]) -> Restored:
    """Restore everything, or on any error nothing. Nobody sees a row before the gateway is safe to start."""
    fetch(f"{backup.PORTABLE}; {database.NO_TIME_LIMITS}")
    fetch("SELECT pg_advisory_xact_lock(%s)", database.MIGRATION_LOCK)
    if present := connection.introspection.table_names():
        which = "name a new one in DATABASE_URL"
        if settings.REACH_EMBEDDED_DATABASE:
            which = "set REACH_HOME to a new folder"
        raise Refused(
            f"The database is not empty: it has {len(present)} table(s). To restore, {which}, "
            "and run no other command on it first."
        )
    executor = MigrationExecutor(connection)
    everything = executor.migration_plan(executor.loader.graph.leaf_nodes())
    executor.migrate([], [step for step in everything if (step[0].app_label, step[0].name) in manifest.migrations])
    restored = Restored(left_out=_copy_in(manifest, parts))
    # Django's own command, for an older backup: ours would wait for the lock that this transaction holds.
    call_command(migrate.Command(), verbosity=0, interactive=False, skip_checks=True)
    fetch(f"COMMENT ON TABLE {database.DIGEST_MARKED} IS %s", manifest.digest_mark)
    _make_safe(manifest, restored)
    return restored


def _copy_in(manifest: Manifest, parts: Iterable[bytes]) -> list[str]:
    ours = backup.tables()
    if any(manifest.tables.get(table) != columns for table, columns in ours.items()):
        raise _other_version(manifest)
    with _without_triggers(ours):
        fetch(sql.SQL("TRUNCATE {}").format(sql.SQL(", ").join(map(sql.Identifier, ours))))
        for part in parts:
            name, _break, rows = part.partition(b"\n")
            table = name.decode()
            # A COPY for each frame, or the client would buffer all that a slower server has yet to take.
            if table in ours:
                statement = backup.copying(table, ours[table], "FROM STDIN")
                with connection.connection.cursor() as cursor, cursor.copy(statement) as copy:
                    copy.write(rows)
    for sequence, value in manifest.sequences.items():
        fetch("SELECT setval(to_regclass(quote_ident(%s)), %s)", sequence, value)
    fetch(sql.SQL("ANALYZE {}").format(sql.SQL(", ").join(map(sql.Identifier, ours))))
    return sorted(manifest.tables.keys() - ours.keys())


@contextmanager
def _without_triggers(tables: Iterable[str]) -> Iterator[None]:
    """Only ever inside the transaction that made the tables, so no other session sees one unguarded."""

    def switch(verb: str) -> None:
        connection.check_constraints()  # A table with checks still to come cannot be altered.
        for table in tables:
            fetch(sql.SQL("ALTER TABLE {} {} TRIGGER USER").format(sql.Identifier(table), sql.SQL(verb)))

    switch("DISABLE")
    yield
    switch("ENABLE")


def _make_safe(manifest: Manifest, restored: Restored) -> None:
    """Whatever was unfinished may have run since, and whatever was allowed may have been revoked."""
    # Calls end before sessions do. Ending a session would cancel its calls, which claims that they never ran.
    unknown = Outcome(Status.UNKNOWN, error=answers.outcome_unknown(f"{WHY} This call had not ended by then."))
    with _without_triggers([Call._meta.db_table]):  # No legal move leads from held or queued to unknown.
        while ids := list(Call.objects.filter(status__in=OPEN).values_list("pk", flat=True)[:AT_ONCE]):
            restored.calls += len(transitions.end(Call.objects.filter(pk__in=ids), unknown, by=BY))
    for approval_id in list(Approval.objects.filter(state=State.OPEN).values_list("pk", flat=True)):
        restored.approvals += approvals.withdraw(approval_id, by=BY, why=WHY)
    while ids := list(Session.objects.filter(ended_at=None).values_list("pk", flat=True)[:AT_ONCE]):
        restored.sessions += kill_switches.end_sessions(Session.objects.filter(pk__in=ids), by=BY, why=WHY)
    Login.objects.all().delete()
    # A person may have unlinked an account since, so each agrees again before an agent uses theirs.
    LinkedAccount.agents.through.objects.all().delete()

    # Callbacks are dropped, since the application may have been told of a later outcome. Breakers start afresh.
    while transitions.take_unannounced():
        pass
    restored.messages = Message.objects.filter(state=Delivery.PENDING).update(state=Delivery.DISCARDED, lease=None)
    Circuit.objects.all().delete()
    Meter.objects.filter(key__startswith=heartbeat.PREFIX).delete()

    taken_at = events.timestamp(manifest.taken_at)
    restored.connectors = list(Connector.objects.filter(enabled=True).values_list("name", flat=True))
    Connector.objects.update(enabled=False)
    for name in restored.connectors:
        events.record("connector.disabled", actor=BY, connector=name, why=WHY, backup_taken_at=taken_at)
    fetch(ADVANCE_EPOCH)
    counts = {name: getattr(restored, name) for name in ("sessions", "calls", "approvals", "messages")}
    events.record("backup.restored", actor=BY, taken_at=taken_at, sealed=manifest.sealed, **counts)
    if restored.connectors:
        _tell_staff(manifest, restored)


def _tell_staff(manifest: Manifest, restored: Restored) -> None:
    people = {*staff.members(staff.SECURITY)}
    for connector in Connector.objects.filter(name__in=restored.connectors):
        people |= {*staff.named("own_connector", connector).filter(is_active=True)}
    title = _(
        "Connectors are off, because the gateway was restored to %s. Later revocations and idempotency keys are gone: "
        "repeat the revocations and settle the dead letters, then enable each connector."
    )
    when = f"{timezone.localtime(manifest.taken_at):%Y-%m-%d %H:%M %Z}"
    url = f"{settings.REACH_PUBLIC_URL}/admin/registry/connector/"
    notifications.notify(people, title % when, url, key=f"restored:{timezone.now().timestamp()}")


def _other_version(manifest: Manifest) -> Refused:
    return Refused(
        f"The backup's tables are not those of this version. Restore it with Agent-Reach {manifest.version}."
    )
