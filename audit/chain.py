"""Seals committed events into the signed log, off the call path, and reads them back as the bytes that were signed."""

import logging
import os
import time
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from django.conf import settings
from django.db import IntegrityError, connection, transaction
from django.utils import timezone

from audit import conf, events, exactjson, proofs
from audit.models import Archive, Checkpoint

RUN = 512  # The most events that one checkpoint takes from the queue.

_LOCK = 0x5EA1_A0D1
_SELECT = """
    SELECT id, data, to_char(at AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.US"Z"'), type, actor, call_id::text,
           session_id, agent, "user", tenant, connector, tool, risk, status, trace_id, digests
    FROM audit_event WHERE id = ANY(%s::bigint[])
"""

logger = logging.getLogger(__name__)


class Start(NamedTuple):
    """Where the events still in the database begin."""

    archived: int
    statement: proofs.Statement | None


class Damaged(Exception):
    def __init__(self) -> None:
        super().__init__("New events cannot be sealed, because the log's end is damaged. Run `reach audit verify`.")


def bodies(ids: Iterable[int]) -> dict[int, bytes]:
    """Each stored event as JSON, made from every column, so that no edit goes unseen."""
    with connection.cursor() as cursor:
        cursor.execute(_SELECT, [_array(ids)])
        return {
            row[0]: events.body(dict(zip(events.COLUMNS, row[2:], strict=True)), row[1]) for row in cursor.fetchall()
        }


def line(seq: int, body: bytes) -> bytes:
    return b'{"seq":%d,%b' % (seq, body[1:])


def sign(kind: str, **fields: Any) -> proofs.Statement:
    return proofs.sign(settings.REACH_SIGNING_KEY, kind, at=events.timestamp(timezone.now()), **fields)


def head() -> int:
    """The seq of the last sealed event."""
    return Checkpoint.objects.order_by("last").values_list("last", flat=True).last() or 0


def start() -> Start:
    archive = Archive.objects.order_by("last").last()
    return Start(archive.last, exactjson.loads(archive.line)) if archive else Start(0, None)


def seal() -> int:
    """Seal every event committed so far, and copy the newest checkpoint out of the database. Returns how many."""
    with connection.cursor() as cursor:
        cursor.execute("SELECT min(event_id), max(event_id) FROM audit_pending")
        oldest, newest = cursor.fetchone()
    sealed = 0
    # Bounded by what waits now, or steady traffic would keep an export waiting for ever.
    while oldest is not None and oldest <= newest:
        try:
            count, oldest = _seal_run(oldest, newest)
        except (IntegrityError, msgspec.DecodeError) as exc:
            raise Damaged from exc
        sealed += count
    _publish()
    return sealed


@transaction.atomic
def _seal_run(oldest: int, newest: int) -> tuple[int, int]:
    """Make one checkpoint. Returns its size, and the id to go on from."""
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_advisory_xact_lock(%s)", [_LOCK])
        cursor.execute(
            """DELETE FROM audit_pending WHERE event_id = ANY(ARRAY(
                   SELECT event_id FROM audit_pending WHERE event_id BETWEEN %s AND %s ORDER BY event_id LIMIT %s))
               RETURNING event_id, mac, EXISTS(SELECT FROM audit_seal s WHERE s.event_id = audit_pending.event_id)""",
            [oldest, newest, RUN],
        )
        taken = sorted(cursor.fetchall())
        macs = {event_id: mac for event_id, mac, sealed in taken if not sealed}
        onward = taken[-1][0] + 1 if taken else newest + 1
        if not macs:
            return 0, onward

        before = Checkpoint.objects.order_by("last").defer("leaves").last()
        first = before.last + 1 if before else 1
        found = dict(sorted(bodies(macs).items()))
        altered = [seq for seq, (pk, body) in enumerate(found.items(), first) if events.mac(body) != macs[pk]]
        lost = len(macs) - len(found)
        alarm = {"altered": altered, "lost": lost} if altered or lost else {}
        if alarm:
            # Stopping would leave all later events unprotected. So the checkpoint says it, where it cannot be unsaid.
            logger.error("Audit events were tampered with before they were sealed. Run `reach audit verify`.")
            events.record("audit.tampering_found", actor="system", altered=altered, lost=lost)
            cursor.execute("DELETE FROM audit_pending WHERE event_id = (SELECT lastval()) RETURNING event_id")
            found |= bodies(cursor.fetchone())

        leaves = [proofs.leaf(line(seq, body)) for seq, body in enumerate(found.values(), first)]
        last = first + len(leaves) - 1
        previous = proofs.link(exactjson.loads(before.line)) if before else proofs.NO_CHECKPOINT
        checkpoint = sign(
            "checkpoint", first=first, last=last, root=proofs.Tree(leaves).root, previous=previous, **alarm
        )
        cursor.execute(
            "INSERT INTO audit_seal (seq, event_id)"
            " SELECT %s + n, id FROM unnest(%s::bigint[]) WITH ORDINALITY AS sealed(id, n)",
            [first - 1, _array(found)],
        )
        Checkpoint.objects.create(last=last, line=exactjson.dumps(checkpoint).decode(), leaves=b"".join(leaves))
    return len(leaves), onward


def newest_checkpoint() -> str | None:
    return Checkpoint.objects.order_by("last").values_list("line", flat=True).last()


def _publish() -> None:
    """Append the newest checkpoint, which vouches for all before it, unless the file already ends with it."""
    if (newest := newest_checkpoint()) is None:
        return
    entry, path = newest.encode() + b"\n", conf.checkpoint_file()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a+b") as file:
            file.seek(max(0, file.tell() - len(entry)))
            if (tail := file.read()) != entry:
                file.write(entry if tail[-1:] in (b"", b"\n") else b"\n" + entry)  # A crash may have left half a line.
                file.flush()
                os.fsync(file.fileno())
    except OSError as exc:
        _complain(path, exc.strerror, int(time.time()) // 3600)


@lru_cache(maxsize=1)
def _complain(path: Path, cause: str | None, hour: int) -> None:
    """Once an hour, since on a read-only node it fails every two seconds."""
    logger.error("Cannot write checkpoints to %s: %s. Set REACH_AUDIT_CHECKPOINT_FILE.", path, cause)


def _array(ids: Iterable[int]) -> str:
    return "{" + ",".join(map(str, ids)) + "}"
