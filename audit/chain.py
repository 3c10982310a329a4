"""Seals committed events into the signed log, off the call path, and reads them back as the bytes that were signed."""

import logging
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from django.conf import settings
from django.db import IntegrityError, connection, transaction
from django.utils import timezone

from audit import conf, events, exactjson, proofs, witness
from audit.models import Archive, Checkpoint, Seal

RUN = 512  # The most events that one checkpoint takes from the queue.

_LOCK = 0x5EA1_A0D1
_FILE_LOCK = 0x5EA1_A0D3
_FILE_MISSING = (
    "The checkpoint file is missing, so a log that was cut off would look whole. "
    "Put it back, or create an empty one to accept the log as it is"
)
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
    """The log is not what was signed. The message says where."""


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


def trusted_keys() -> proofs.Keys:
    """The public key in use, and those it replaced."""
    retired = proofs.from_pem(Path(conf.OLD_KEYS_FILE).read_bytes()) if conf.OLD_KEYS_FILE else []
    return [proofs.public_key(settings.REACH_SIGNING_KEY), *retired]


def parse(text: str) -> Any:
    """A stored statement, or None if it is no longer JSON."""
    try:
        return exactjson.loads(text)
    except (ValueError, RecursionError):
        return None


def signed(row: Checkpoint | Archive, keys: proofs.Keys) -> proofs.Statement | None:
    """The statement of a stored row, if one of these keys signed it for that place in the log."""
    statement: proofs.Statement = parse(row.line)
    kind = "archive" if isinstance(row, Archive) else "checkpoint"
    if proofs.is_signed(statement, kind, keys) and statement["last"] == row.last:
        return statement
    return None


def covering(seqs: list[int]) -> list[Checkpoint]:
    """The checkpoints that cover these events, in order."""
    query = """SELECT * FROM audit_checkpoint WHERE last = ANY(ARRAY(
        SELECT (SELECT min(last) FROM audit_checkpoint WHERE last >= seq) FROM unnest(%s::bigint[]) seq
    )) ORDER BY last"""
    return list(Checkpoint.objects.raw(query, [seqs]))


def proven(first: int, last: int) -> dict[int, bytes]:
    """By seq, the lines of those events in this range that are just as they were signed."""
    keys = trusted_keys()
    leaves: dict[int, bytes] = {}
    for row in covering(list(range(first, last + 1))):
        checkpoint, hashes = signed(row, keys), proofs.split(bytes(row.leaves))
        if checkpoint and proofs.Tree(hashes).root == checkpoint["root"]:
            leaves.update(enumerate(hashes, checkpoint["first"]))
    seals = dict(Seal.objects.filter(seq__range=(first, last)).values_list("seq", "event_id"))
    stored = bodies(seals.values())
    lines = {seq: line(seq, stored[pk]) for seq, pk in seals.items() if pk in stored}
    return {seq: text for seq, text in lines.items() if proofs.leaf(text) == leaves.get(seq)}


def head() -> int:
    """The seq of the last sealed event."""
    return Checkpoint.objects.order_by("last").values_list("last", flat=True).last() or 0


def start() -> Start:
    archive = Archive.objects.order_by("last").last()
    return Start(archive.last, exactjson.loads(archive.line)) if archive else Start(0, None)


def signed_start(keys: proofs.Keys) -> Start:
    """Like `start`, but raises `Damaged` unless one of these keys signed the archive's statement."""
    archive = Archive.objects.order_by("last").last()
    if archive is None:
        return Start(0, None)
    if statement := signed(archive, keys):
        return Start(archive.last, statement)
    raise Damaged(f"Events up to {archive.last} are marked as archived, but not with this key's signature.")


def seal() -> int:
    """Seal every event committed so far, and copy the newest checkpoint out of the database. Returns how many."""
    with connection.cursor() as cursor:
        cursor.execute("SELECT min(event_id), max(event_id) FROM audit_pending")
        oldest, newest = cursor.fetchone()
    sealed = 0
    # Seal only what is pending now. Under steady traffic the loop would otherwise never end.
    while oldest is not None and oldest <= newest:
        try:
            count, oldest = _seal_run(oldest, newest)
        except (IntegrityError, msgspec.DecodeError) as exc:
            raise Damaged("New events cannot be sealed, because the log's end is damaged.") from exc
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
        if before is None:
            with suppress(OSError):  # `_publish` meets the same error, and logs it.
                witness.start()
        first = before.last + 1 if before else 1
        found = dict(sorted(bodies(macs).items()))
        altered = [seq for seq, (pk, body) in enumerate(found.items(), first) if events.mac(body) != macs[pk]]
        lost = len(macs) - len(found)
        alarm = {"altered": altered, "lost": lost} if altered or lost else {}
        if alarm:
            # Refusing to seal would leave later events unprotected, so the signed checkpoint records the tampering.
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


def published() -> proofs.Statement | None:
    """The checkpoint file's newest checkpoint. Raises `OSError`, also if a log that has checkpoints lacks the file."""
    has_checkpoints = head() > 0  # Read first: the file is created before the first checkpoint commits.
    try:
        return witness.newest()
    except (FileNotFoundError, NotADirectoryError) as exc:
        if has_checkpoints:
            raise FileNotFoundError(exc.errno, _FILE_MISSING, exc.filename) from None
        return None


def check_end() -> None:
    """Raise `Damaged` unless the log holds the newest checkpoint of the checkpoint file. Raises `OSError` too."""
    kept = published()
    if kept and not (_holds(kept) or _restored_since(kept)):
        raise _cut_off(kept)


def _cut_off(kept: proofs.Statement) -> Damaged:
    return Damaged(f"The log was cut off or rewritten: it lacks the checkpoint file's event {kept['last']}.")


def _holds(kept: proofs.Statement) -> bool:
    if row := Checkpoint.objects.filter(last=kept["last"]).defer("leaves").first():
        return row.line == exactjson.dumps(kept).decode()
    archive = Archive.objects.filter(last__gt=kept["last"]).order_by("last").last()
    statement = archive and signed(archive, trusted_keys())
    return bool(statement and "disputed" not in statement)


def _restored_since(kept: proofs.Statement) -> bool:
    """Whether `reach restore` took the log back to before this checkpoint, after the checkpoint was made."""
    restores = Seal.objects.filter(event__type="backup.restored").values_list("seq", flat=True)
    for seq in restores:
        if text := proven(seq, seq).get(seq):
            event = exactjson.loads(text)
            if event["sealed"] < kept["last"] and event["at"] > kept["at"]:
                return True
    return False


def _publish() -> None:
    try:
        _append_newest()
    except OSError as exc:
        _complain(f"{exc.strerror}. Check REACH_AUDIT_CHECKPOINT_FILE.", int(time.time()) // 3600)
    except Damaged as exc:
        _complain(f"{exc} Run `reach audit verify`.", int(time.time()) // 3600)


@transaction.atomic
def _append_newest() -> None:
    """The file's newest line vouches for all before it. So only a checkpoint that continues that line may follow."""
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_advisory_xact_lock(%s)", [_FILE_LOCK])  # Two sealers could append out of order.
    newest = Checkpoint.objects.order_by("last").defer("leaves").last()
    kept = published()
    if kept and not _holds(kept):
        if not _restored_since(kept):
            raise _cut_off(kept)
        witness.set_aside()  # The restore ran on another machine, which could not reach this file.
        kept = None
    if newest is None or (kept and kept["last"] >= newest.last):
        return
    if not signed(newest, trusted_keys()):
        raise Damaged("The newest checkpoint is not signed by this key.")
    witness.append(newest.line)


@lru_cache(maxsize=1)
def _complain(cause: str, hour: int) -> None:
    """Log a cause once an hour, although the sealer meets it every two seconds. `hour` expires the cache."""
    logger.error("Cannot write checkpoints to %s: %s", conf.checkpoint_file(), cause)


def _array(ids: Iterable[int]) -> str:
    return "{" + ",".join(map(str, ids)) + "}"
