"""Checks an export with nothing but the public key. Nothing here imports Django or touches a database."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, BinaryIO

import msgspec

from audit import proofs
from audit.proofs import Keys, Statement

Progress = Callable[[int], None]

MAX_LINE = 16 * 1024 * 1024
MAX_PROBLEMS = 20
PROOF = b',"proof":'


def quiet(count: int) -> None:
    """Show no progress."""


@dataclass
class Report:
    count: int = 0
    first: int = 0
    last: int = 0
    complete: bool = False  # No event from `first` to `last` is missing, and all before `first` were archived.
    filter: str = ""
    incomplete: str = ""  # Why the search behind an export may have missed calls.
    witnessed: int = 0  # The last seq confirmed by a checkpoint kept elsewhere.
    problems: list[str] = field(default_factory=list)
    disputes: list[str] = field(default_factory=list)  # Where checkpoints kept elsewhere contradict a database.
    alarms: list[str] = field(default_factory=list)  # Tampering that the sealer saw, and signed.

    @property
    def faults(self) -> list[str]:
        return self.problems + self.disputes + self.alarms

    def problem(self, text: str) -> None:
        if len(self.problems) < MAX_PROBLEMS:
            self.problems.append(text)

    def read_alarms(self, checkpoint: Statement) -> None:
        found = [f"Event {seq} was altered or forged before it was sealed." for seq in checkpoint.get("altered", [])]
        if lost := checkpoint.get("lost"):
            found.append(f"{lost} event(s) next to event {checkpoint['first']} were deleted before they were sealed.")
        self.alarms += found[: MAX_PROBLEMS - len(self.alarms)]


class _Proof(msgspec.Struct, forbid_unknown_fields=True):
    path: list[str]
    checkpoint: dict[str, Any] | None = None
    archive: dict[str, Any] | None = None
    end: dict[str, Any] | None = None


class _Line(msgspec.Struct):
    seq: int


class _Bad(Exception):
    pass


_read_proof = msgspec.json.Decoder(_Proof).decode
_read_event = msgspec.json.Decoder(_Line).decode


def witnesses(lines: Iterable[bytes], keys: Keys, report: Report) -> Iterator[Statement]:
    """The signed checkpoints of a checkpoint file. Half a line, left by a crash, proves nothing and is passed over."""
    for number, text in enumerate(lines, 1):
        try:
            statement = msgspec.json.decode(text)
        except (ValueError, RecursionError):
            continue
        if proofs.is_signed(statement, "checkpoint", keys):
            yield statement
        else:
            report.problem(f"Line {number} of the checkpoint file is not signed by this key.")


def verify_export(file: BinaryIO, keys: Keys, *, outside: Iterable[bytes] = (), progress: Progress = quiet) -> Report:
    """Check each event, and that the file is as it was exported. Stops at the first bad line."""
    report = Report()
    expected = {each["last"]: proofs.link(each) for each in witnesses(outside, keys, report)}
    reader = _Reader(keys, report, expected)
    try:
        for text in iter(lambda: file.readline(MAX_LINE), b""):
            reader.read(text.rstrip(b"\r\n"))
            progress(report.count)
        reader.finish()
    except _Bad as bad:
        report.problem(str(bad))
    return report


class _Reader:
    def __init__(self, keys: Keys, report: Report, expected: dict[int, str]) -> None:
        self.keys, self.report, self.expected = keys, report, expected
        self.checkpoint: Statement | None = None
        self.end: Statement | None = None
        self.hash = hashlib.sha256()
        self.follows, self.previous = 0, proofs.NO_CHECKPOINT
        self.gap = ""  # The first hole. Whether it is a fault is known at the end, which says if a filter was used.

    def read(self, text: bytes) -> None:
        report, number = self.report, self.report.count + 1
        event, _, rest = text.rpartition(PROOF)
        event += b"}"
        try:
            seq, proof = _read_event(event).seq, _read_proof(rest.removesuffix(b"}"))
        except (ValueError, RecursionError):
            raise _Bad(f"Line {number} is not an event as `reach audit export --format jsonl` writes it.") from None
        where = f"Event {seq} (line {number})"
        if self.end:
            raise _Bad(f"{where} comes after the export's signed end.")
        if seq <= report.last:
            raise _Bad(f"{where} is repeated or out of order: it follows event {report.last}.")
        if proof.archive:
            if number > 1 or not proofs.is_signed(proof.archive, "archive", self.keys):
                raise _Bad(f"{where} has an archive statement that is misplaced or not signed by this key.")
            self.follows, self.previous = proof.archive["last"], proof.archive["checkpoint"]
        if proof.checkpoint:
            self._enter(proof.checkpoint, where)
        run = self.checkpoint
        if run is None or not run["first"] <= seq <= run["last"]:
            raise _Bad(f"{where} has no checkpoint: it was inserted or moved, or event {self.follows + 1} is missing.")
        leaf = proofs.leaf(event)
        try:
            root = proofs.root_from(leaf, seq - run["first"], run["last"] - run["first"] + 1, proof.path)
        except ValueError:
            root = ""
        if root != run["root"]:
            raise _Bad(f"{where} was altered: it does not match its checkpoint.")
        if seq != self.follows + 1:
            self.gap = self.gap or f"Event {self.follows + 1} is missing (before line {number})."
        self.hash.update(leaf)
        self.end, self.follows = proof.end, seq
        report.count, report.first, report.last = number, report.first or seq, seq

    def _enter(self, checkpoint: Statement, where: str) -> None:
        if not proofs.is_signed(checkpoint, "checkpoint", self.keys):
            raise _Bad(f"{where} has a checkpoint that is not signed by this key.")
        if checkpoint["first"] == self.follows + 1 and checkpoint["previous"] != self.previous:
            raise _Bad(f"{where} belongs to another history than the events before it.")
        self.checkpoint, self.previous = checkpoint, proofs.link(checkpoint)
        if link := self.expected.pop(checkpoint["last"], None):
            if link != self.previous:
                raise _Bad(f"{where} has another checkpoint than the one kept elsewhere: the log was rewritten.")
            self.report.witnessed = checkpoint["last"]
        self.report.read_alarms(checkpoint)

    def finish(self) -> None:
        report, end = self.report, self.end
        if not report.count:
            raise _Bad("The file holds no events.")
        if end is None:
            raise _Bad(f"The export is cut off after event {report.last}: its signed end is missing.")
        if not proofs.is_signed(end, "export", self.keys):
            raise _Bad("The export's end is not signed by this key.")
        if end["complete"] and self.gap:
            raise _Bad(self.gap)
        if end["complete"] and report.last != end["through"]:
            raise _Bad(f"Event {report.last + 1} is missing.")
        if (end["count"], end["leaves"]) != (report.count, self.hash.hexdigest()):
            raise _Bad(f"Events were removed or added: {end['count']} were exported, and the file has {report.count}.")
        report.complete, report.filter = end["complete"], end["filter"]
        report.incomplete = end.get("incomplete", "")
        if report.complete and not report.filter:
            # An archive has a filter, and ends before the log does. A full export must reach every earlier checkpoint.
            missed = [last for last in self.expected if last >= report.first]
            if missed:
                raise _Bad(
                    f"The checkpoint kept elsewhere for event {min(missed)} is not in this export, which ends at event "
                    f"{report.last}: the log was cut off or rewritten, or that checkpoint is newer than the export."
                )
