"""Checks the log in the database against its signatures, and against checkpoints kept elsewhere."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TypeVar

from django.db import connection, transaction

from audit import chain, conf, events, originals, proofs, witness
from audit.models import Checkpoint, Event, Pending, Seal
from audit.proofs import Keys, Statement
from audit.verifier import Progress, Report, quiet, witnesses

T = TypeVar("T")


def chunks(items: Iterable[T], size: int) -> Iterator[list[T]]:
    rest = iter(items)
    return iter(lambda: list(islice(rest, size)), [])


def checkpoint_file() -> Path | None:
    """The checkpoint file, if it has a checkpoint. Call this before sealing: a line added now would confirm nothing."""
    return conf.checkpoint_file() if chain.published() else None


@contextmanager
def snapshot() -> Iterator[None]:
    """One consistent view of the database, so that calls, sealing and retention meanwhile do not look like damage."""
    outermost = not connection.in_atomic_block
    with transaction.atomic():
        if outermost:
            with connection.cursor() as cursor:
                cursor.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
                cursor.execute("SET LOCAL statement_timeout = 0")
        yield


@contextmanager
def checked(progress: Progress = quiet) -> Iterator[Report]:
    """Seal what waits, check the whole log, and stay in the snapshot that was checked. Raises `chain.Damaged`."""
    kept = checkpoint_file()
    chain.seal()
    with witness.lines(kept) as outside, snapshot():
        yield verify_database(chain.trusted_keys(), outside=outside, progress=progress)


def verify_database(keys: Keys, *, outside: Iterable[bytes] = (), progress: Progress = quiet) -> Report:
    """Name every bad event, first one first. `outside` must not hold checkpoints made after this starts."""
    report = Report(complete=True)
    with snapshot():
        archive = _check_archive(keys, report)
        _check_sealed(keys, archive.get("checkpoint", proofs.NO_CHECKPOINT), report, progress)
        _check_unsealed(report)
        _check_outside(witnesses(outside, keys, report), report, disputed="disputed" in archive)
    return report


def _check_archive(keys: Keys, report: Report) -> Statement:
    statement = None
    try:
        report.last, statement = chain.signed_start(keys)
    except chain.Damaged as exc:
        report.problem(str(exc))
    report.first = report.last + 1
    return statement or {}


def _check_sealed(keys: Keys, previous: str | None, report: Report, progress: Progress) -> None:
    stored = _stored(report.last)
    ahead = next(stored, None)
    for row in Checkpoint.objects.filter(last__gt=report.last).order_by("last").iterator(100):
        checkpoint, leaves, due = chain.signed(row, keys), proofs.split(bytes(row.leaves)), report.last + 1
        report.last = row.last
        if checkpoint is None:
            report.problem(f"Event {due} has a checkpoint that is not signed by this key.")
            previous = None
            continue
        if checkpoint["first"] != due:
            report.problem(f"Event {due} has lost its checkpoint.")
        elif previous not in (None, checkpoint["previous"]):
            report.problem(f"Event {due} belongs to another history than the events before it.")
        previous = proofs.link(checkpoint)
        report.read_alarms(checkpoint)
        if len(leaves) != row.last - checkpoint["first"] + 1 or proofs.Tree(leaves).root != checkpoint["root"]:
            report.problem(f"Event {checkpoint['first']} or one up to {row.last} was altered, along with its hash.")
            continue
        for seq, leaf in enumerate(leaves, checkpoint["first"]):
            while ahead and ahead.seq < seq:
                ahead = next(stored, None)
            if not ahead or ahead.seq != seq or ahead.body is None:
                report.problem(f"Event {seq} is missing.")
            elif proofs.leaf(chain.line(seq, ahead.body)) != leaf:
                report.problem(f"Event {seq} was altered or moved.")
            elif ahead.fault and seq not in checkpoint.get("altered", ()):
                report.problem(f"Event {seq} {ahead.fault}.")
        report.count += len(leaves)
        progress(report.count)


class _Stored(NamedTuple):
    seq: int
    body: bytes | None
    fault: str | None  # Of its originals.


def _stored(after: int) -> Iterator[_Stored]:
    expired = originals.cutoffs()
    while seals := list(Seal.objects.filter(seq__gt=after).order_by("seq").values_list("seq", "event_id")[: chain.RUN]):
        bodies = chain.bodies(event_id for _, event_id in seals)
        faults = originals.faults(bodies, expired)
        yield from (_Stored(seq, bodies.get(event_id), faults.get(event_id)) for seq, event_id in seals)
        after = seals[-1][0]


def _check_unsealed(report: Report) -> None:
    if stray := Seal.objects.filter(seq__gt=report.last).order_by("seq").first():
        report.problem(f"Event {stray.seq} has no checkpoint: it was inserted, or its checkpoint was deleted.")
    if stray := Seal.objects.filter(seq__lt=report.first).order_by("seq").first():
        report.problem(f"Event {stray.seq} lies before the start of the log: it was inserted.")
    for pk in Event.objects.filter(seal=None, pending=None).values_list("pk", flat=True).iterator(100):
        report.problem(f"The row with id {pk} is neither sealed nor waiting: it was inserted, or kept from the sealer.")
    for waiting in chunks(Pending.objects.values_list("event_id", "mac").iterator(chain.RUN), chain.RUN):
        bodies = chain.bodies(pk for pk, _ in waiting)
        for pk, mac in waiting:
            if pk not in bodies:
                report.problem(f"The row with id {pk} was deleted before it was sealed.")
            elif events.mac(bodies[pk]) != mac:
                report.problem(f"The row with id {pk} was altered or forged before it was sealed.")


def _check_outside(kept: Iterable[Statement], report: Report, *, disputed: bool) -> None:
    """The checkpoints of archived events were compared when those were archived. `disputed` says that they differed."""
    for group in chunks((each for each in kept if disputed or each["last"] >= report.first), 500):
        lines = dict(Checkpoint.objects.filter(last__in=[each["last"] for each in group]).values_list("last", "line"))
        for each in group:
            if each["last"] > report.last:
                known = f"A checkpoint kept elsewhere goes on to event {each['last']}."
                report.disputes.append(f"Event {report.last + 1} is missing: the log was cut off. {known}")
                return
            if chain.parse(lines.get(each["last"], "")) != each:
                first = min(max(report.witnessed + 1, report.first), each["last"])
                report.disputes.append(
                    f"Event {first} or one up to {each['last']} differs from the checkpoint kept elsewhere: "
                    "the log was cut off or rewritten."
                )
                return
            report.witnessed = max(report.witnessed, each["last"])
