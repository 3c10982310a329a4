"""Streams events as JSON Lines that verify offline, or as CSV for a spreadsheet. Memory does not grow with the log."""

import csv
import hashlib
import io
import struct
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from tempfile import SpooledTemporaryFile
from typing import Any

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone, translation

from audit import chain, events, exactjson, inspection, proofs
from audit.models import Event
from audit.search import Search
from audit.verifier import PROOF, Progress, quiet

FORMATS = {"jsonl": "application/x-ndjson", "csv": "text/csv; charset=utf-8"}
CSV_COLUMNS = (
    *("seq", "at", "at_local", "type", "actor", "call_id", "session_id", "agent", "user", "tenant", "connector"),
    *("tool", "risk", "status", "params", "reason", "error", "duration_ms", "trace_id"),
)
_IDS = struct.Struct("qq")
_MAX_CELL = 32_000  # Excel spills a longer cell into the next row.


class Interrupted(Exception):
    """Retention dropped events that the export had yet to write."""


class Refused(Exception):
    """The log could not be shown to be whole, so nothing was exported."""


@dataclass(frozen=True)
class Export:
    chunks: Iterator[bytes]
    count: int
    gaps: list[str]  # Why calls that match may be missing.
    witnessed: bool  # Whether the checkpoint file confirmed the log.


def export(search: Search, format: str, *, by: Any, progress: Progress = quiet) -> Export:
    """Every matching event committed so far. The export itself is recorded first, and appears in the next one.

    All of the log is checked, since an altered or deleted event no longer tells whether it matched.
    """
    try:
        with inspection.checked(progress) as report:
            if report.faults:
                raise chain.Damaged(report.faults[0])
            selection = _select(search, report.last)
    except chain.Damaged as exc:
        events.record("audit.export_refused", actor=by, filter=search.query, why=str(exc))
        raise Refused(f"Nothing was exported, because the log is damaged. {exc} Run `reach audit verify`.") from None
    except OSError as exc:
        raise Refused(
            f"Nothing was exported, because the log cannot be checked. {exc.filename}: {exc.strerror}."
        ) from None
    _record(selection, format, by)
    chunks = selection.csv(progress) if format == "csv" else selection.jsonl(progress)
    return Export(chunks, selection.count, selection.gaps, bool(report.witnessed))


def salvage(search: Search, format: str, *, by: Any, progress: Progress = quiet) -> Export:
    """What is left of a damaged log, for an investigation. It has no signed end, so it never verifies."""
    with suppress(chain.Damaged):
        chain.seal()
    selection = _select(search, chain.head())
    selection.gaps.append("The log was not checked, so events may be missing or altered.")
    _record(selection, format, by)
    chunks = selection.csv(progress) if format == "csv" else selection.unsigned(progress)
    return Export(chunks, selection.count, selection.gaps, witnessed=False)


def _select(search: Search, through: int) -> "Selection":
    with translation.override(None):  # These sentences get signed, and signed statements are ASCII.
        gaps = search.gaps()
    return Selection(search.events(through), chain.start(), through, search.query, complete=not search.query, gaps=gaps)


def _record(selection: "Selection", format: str, by: Any) -> None:
    said = {"filter": selection.filter, "through": selection.through, "incomplete": " ".join(selection.gaps) or None}
    events.record("audit.exported", actor=by, format=format, **said)


class Selection:
    """The events of one export. Their seqs and ids are spooled at once, and their bodies read in batches later.

    No transaction may wait on a slow download, and a cursor that outlives its transaction is lost behind a pooler.
    """

    def __init__(
        self,
        found: QuerySet[Event],
        start: chain.Start,
        through: int,
        filter: str,
        *,
        complete: bool,
        gaps: Sequence[str] = (),
    ) -> None:
        self.start, self.through, self.filter, self.complete, self.gaps = start, through, filter, complete, list(gaps)
        self._spool = SpooledTemporaryFile(_IDS.size * 250_000)  # noqa: SIM115
        weakref.finalize(self, self._spool.close)  # A download may be dropped before its first byte.
        sealed = found.filter(seal__seq__range=(start.archived + 1, through))
        with transaction.atomic():
            for row in sealed.order_by("seal__seq").values_list("seal__seq", "pk").iterator(5000):
                self._spool.write(_IDS.pack(*row))
        self.count = self._spool.tell() // _IDS.size

    def _ids(self) -> Iterator[tuple[int, int]]:
        self._spool.seek(0)
        while block := self._spool.read(_IDS.size * chain.RUN):
            yield from _IDS.iter_unpack(block)

    def _batches(self, progress: Progress) -> Iterator[list[tuple[int, bytes]]]:
        done = 0
        for batch in inspection.chunks(self._ids(), chain.RUN):
            bodies = chain.bodies(pk for _, pk in batch)
            if len(bodies) < len(batch):
                raise Interrupted("Events were archived while they were being exported. Export again.")
            yield [(seq, chain.line(seq, bodies[pk])) for seq, pk in batch]
            progress(done := done + len(batch))

    def jsonl(self, progress: Progress = quiet) -> Iterator[bytes]:
        """Every line is an event. Statements about the whole file go in the `proof` of the first and last lines."""
        running, count = hashlib.sha256(), 0
        held: tuple[bytes, dict[str, Any]] | None = None
        first, last, tree = 0, 0, proofs.Tree([])
        for batch in self._batches(progress):
            lines, checkpoints = [], chain.covering([seq for seq, _ in batch if seq > last])
            for seq, line in batch:
                proof: dict[str, Any] = {}
                if not count and self.start.statement:
                    proof["archive"] = self.start.statement
                if seq > last and (row := next((each for each in checkpoints if each.last >= seq), None)):
                    leaves = proofs.split(bytes(row.leaves))
                    first, last, tree = row.last - len(leaves) + 1, row.last, proofs.Tree(leaves)
                    proof["checkpoint"] = exactjson.loads(row.line)
                proof["path"] = tree.path(seq - first) if first <= seq <= last else []
                running.update(proofs.leaf(line))
                count += 1
                if held:
                    lines.append(_with_proof(*held))
                held = line, proof
            yield b"".join(lines)
        if held:
            claim = {"complete": self.complete, "filter": self.filter, "through": self.through}
            if self.gaps:
                claim["incomplete"] = " ".join(self.gaps)
            held[1]["end"] = chain.sign("export", count=count, leaves=running.hexdigest(), **claim)
            yield _with_proof(*held)

    def unsigned(self, progress: Progress = quiet) -> Iterator[bytes]:
        for batch in self._batches(progress):
            yield b"".join(line + b"\n" for _, line in batch)

    def csv(self, progress: Progress = quiet) -> Iterator[bytes]:
        # Without the byte order mark, Excel reads UTF-8 in the local code page.
        yield ",".join((*CSV_COLUMNS, "details\r\n")).encode("utf-8-sig")
        for batch in self._batches(progress):
            yield _rows(exactjson.loads(line) for _, line in batch)
        if self.gaps:
            yield _rows([{"type": "export.incomplete", "reason": " ".join(self.gaps)}])


def _rows(found: Iterable[dict[str, Any]]) -> bytes:
    text = io.StringIO()
    # All quoted, so that a spreadsheet which splits at semicolons finds no new cell inside one.
    writer = csv.writer(text, quoting=csv.QUOTE_ALL)
    for event in found:
        event.pop("digests", None)
        if "at" in event:
            event["at_local"] = _local(event["at"])
        cells = [event.pop(name, None) for name in CSV_COLUMNS]
        writer.writerow(map(cell, (*cells, event or None)))
    return text.getvalue().encode()


def _local(at: str) -> str:
    """With its offset, since an hour comes twice when the clocks go back."""
    moment = datetime.fromisoformat(at).astimezone(timezone.get_default_timezone())
    return moment.isoformat(sep=" ", timespec="seconds")


def _with_proof(line: bytes, proof: dict[str, Any]) -> bytes:
    return b"%b%b%b}\n" % (line[:-1], PROOF, exactjson.dumps(proof))


def cell(value: Any) -> str:
    if value is None:
        return ""
    text = value if isinstance(value, str) else exactjson.dumps(value).decode()
    if len(text) > _MAX_CELL:
        text = text[:_MAX_CELL] + "[cut]"
    runs = text.lstrip().startswith(tuple("=+-@＝＋－＠")) or text.startswith(("\t", "\r", "\n"))
    # Excel would also round a long id to 15 digits.
    return f"'{text}" if runs or (len(text) > 15 and text.isdigit()) else text
