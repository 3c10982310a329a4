"""Moves old events to a file that verifies, and lets encrypted originals expire."""

import hashlib
import os
from datetime import datetime, timedelta
from pathlib import Path

from django.db import connection, transaction
from django.db.models import Exists, OuterRef
from django.utils import timezone

from audit import chain, conf, events, exactjson, inspection, originals, proofs
from audit.export import Selection
from audit.models import Archive, Checkpoint, Event, Original, Seal
from audit.verifier import Progress, quiet, verify_export

_LOCK = 0x5EA1_A0D2


class NotArchived(Exception):
    """Nothing was dropped."""


def archive(before: datetime, *, by: str, progress: Progress = quiet) -> Path | None:
    """Write the events sealed before a time to a file, check that file, and only then drop them."""
    if _edge(before) is None:
        return None
    conf.archive_dir().mkdir(parents=True, exist_ok=True, mode=0o700)
    # The archive file alone would not show a cut or a deleted original, and dropping the events would hide both.
    with inspection.checked(progress) as report:
        if report.problems:
            raise NotArchived(
                f"The old events are in a log that does not verify, so they are kept. {report.problems[0]}"
            )
    return _move(before, by, progress, disputed=bool(report.disputes))


def _edge(before: datetime) -> proofs.Statement | None:
    """The last checkpoint to archive."""
    cutoff, edge = events.timestamp(before), None
    unarchived = Checkpoint.objects.filter(last__gt=chain.start().archived).order_by("last")
    with transaction.atomic():
        for line in unarchived.values_list("line", flat=True).iterator():
            if (checkpoint := exactjson.loads(line))["at"] >= cutoff:
                break
            edge = checkpoint
    return edge


@transaction.atomic
def _move(before: datetime, by: str, progress: Progress, *, disputed: bool) -> Path | None:
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_advisory_xact_lock(%s)", [_LOCK])
    start, edge = chain.start(), _edge(before)
    if edge is None:
        return None

    first, last = start.archived + 1, edge["last"]
    path = conf.archive_dir() / f"events-{first:012}-{last:012}.jsonl"
    digest = _write(Selection(Event.objects.all(), start, last, f"seq={first}-{last}", complete=True), path, progress)
    said = {"last": last, "checkpoint": proofs.link(edge), "file": path.name, "sha256": digest}
    if disputed:  # Once the checkpoints are gone, only this tells that the checkpoint file contradicted them.
        said["disputed"] = True
    statement = chain.sign("archive", **said)
    Archive.objects.create(last=last, line=exactjson.dumps(statement).decode())
    with connection.cursor() as cursor:
        archived = "SELECT event_id FROM audit_seal WHERE seq <= %s"
        cursor.execute(f"DELETE FROM audit_original WHERE event_id IN ({archived})", [last])
        cursor.execute(f"DELETE FROM audit_event WHERE id IN ({archived})", [last])
    Seal.objects.filter(seq__lte=last).delete()
    Checkpoint.objects.filter(last__lt=last).delete()  # The last one stays, for the next to link to.
    events.record("audit.archived", actor=by, first=first, last=last, file=path.name, sha256=digest)
    return path


def _write(selection: Selection, path: Path, progress: Progress) -> str:
    """Put a verified file durably in place, and return its SHA-256."""
    partial = path.with_suffix(".partial")
    try:
        with partial.open("w+b") as file:
            file.writelines(selection.jsonl(progress))
            file.flush()
            os.fsync(file.fileno())
            file.seek(0)
            if problems := verify_export(file, chain.trusted_keys()).problems:
                raise NotArchived(f"The old events do not verify, so they are kept. {problems[0]}")
            file.seek(0)
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
    return digest


@transaction.atomic
def expire_originals(*, by: str) -> int:
    """Delete the encrypted parameters and results that are past their time. Their events stay as they are."""
    deleted, cutoffs = {}, {}
    for kind, days in (("params", conf.PARAMS_DAYS), ("result", conf.RESULT_DAYS)):
        if days > 0:
            cutoff = timezone.now() - timedelta(days=days)
            # Event ids grow with time, so an upper bound on the id spares a scan of the newer originals.
            if edge := Event.objects.filter(at__lt=cutoff).order_by("at").values_list("pk", flat=True).last():
                expired = Exists(Event.objects.filter(pk=OuterRef("event_id"), at__lt=cutoff))
                old = Original.objects.filter(expired, kind=kind, event_id__lte=edge)
                deleted[kind] = old.delete()[0]
                cutoffs[kind] = events.timestamp(cutoff)
    if total := sum(deleted.values()):
        events.record(originals.EXPIRED, actor=by, deleted=deleted, cutoffs=cutoffs)
    return total
