"""Streams events as JSON Lines that verify offline, or as CSV for a spreadsheet. Memory does not grow with the log."""

import csv
import hashlib
import io
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from tempfile import SpooledTemporaryFile
from typing import Any

from django.db import transaction
from django.db.models import QuerySet

from audit import chain, events, exactjson, proofs
from audit.inspection import chunks
from audit.models import Checkpoint, Event
from audit.search import Search
from audit.verifier import PROOF, Progress, quiet

FORMATS = {"jsonl": "application/x-ndjson", "csv": "text/csv; charset=utf-8"}
CSV_COLUMNS = (
    *("seq", "at", "type", "actor", "call_id", "session_id", "agent", "user", "tenant", "connector", "tool", "risk"),
    *("status", "params", "reason", "error", "duration_ms", "trace_id"),
)
_IDS = struct.Struct("qq")
_MAX_CELL = 32_000  # Excel spills a longer cell into the next row.


class Interrupted(Exception):
    """Retention dropped events that the export had yet to write."""


def export(search: Search, format: str, *, by: Any, progress: Progress = quiet) -> Iterator[bytes]:
    """Every matching event committed so far. The export itself is recorded first, and appears in the next one."""
    chain.seal()
    selection = Selection(search.events(), chain.start(), chain.head(), search.query, complete=not search.query)
    events.record("audit.exported", actor=by, format=format, filter=search.query, through=selection.through)
    return selection.csv(progress) if format == "csv" else selection.jsonl(progress)


@dataclass(frozen=True)
class Selection:
    events: QuerySet[Event]
    start: chain.Start
    through: int
    filter: str
    complete: bool

    def _ids(self) -> Iterator[tuple[int, int]]:
        """Each event's seq and id, set aside first.

        No transaction may wait on a slow download, and a cursor that outlives its transaction is lost behind a pooler.
        """
        sealed = self.events.filter(seal__seq__range=(self.start.archived + 1, self.through))
        with SpooledTemporaryFile(_IDS.size * 250_000) as spool:
            with transaction.atomic():
                for row in sealed.order_by("seal__seq").values_list("seal__seq", "pk").iterator(5000):
                    spool.write(_IDS.pack(*row))
            spool.seek(0)
            while block := spool.read(_IDS.size * chain.RUN):
                yield from _IDS.iter_unpack(block)

    def _batches(self, progress: Progress) -> Iterator[list[tuple[int, bytes]]]:
        done = 0
        for batch in chunks(self._ids(), chain.RUN):
            bodies = chain.bodies(pk for _, pk in batch)
            if len(bodies) < len(batch):
                raise Interrupted("Events were archived while they were being exported. Export again.")
            yield [(seq, chain.line(seq, bodies[pk])) for seq, pk in batch]
            progress(done := done + len(batch))

    def jsonl(self, progress: Progress = quiet) -> Iterator[bytes]:
        """Every line is an event. What proves the whole file rides in the `proof` of the first and the last."""
        running, count = hashlib.sha256(), 0
        held: tuple[bytes, dict[str, Any]] | None = None
        first, last, tree = 0, 0, proofs.Tree([])
        for batch in self._batches(progress):
            lines, checkpoints = [], _checkpoints([seq for seq, _ in batch if seq > last])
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
            held[1]["end"] = chain.sign("export", count=count, leaves=running.hexdigest(), **claim)
            yield _with_proof(*held)

    def csv(self, progress: Progress = quiet) -> Iterator[bytes]:
        # Without the byte order mark, Excel reads UTF-8 in the local code page.
        yield ",".join((*CSV_COLUMNS, "details\r\n")).encode("utf-8-sig")
        for batch in self._batches(progress):
            text = io.StringIO()
            # All quoted, so that a spreadsheet which splits at semicolons finds no new cell inside one.
            writer = csv.writer(text, quoting=csv.QUOTE_ALL)
            for _, line in batch:
                event = exactjson.loads(line)
                del event["digests"]
                cells = [event.pop(name, None) for name in CSV_COLUMNS]
                writer.writerow(map(cell, (*cells, event or None)))
            yield text.getvalue().encode()


def _checkpoints(seqs: list[int]) -> list[Checkpoint]:
    """The checkpoints that cover these events, in order."""
    covering = """SELECT * FROM audit_checkpoint WHERE last = ANY(ARRAY(
        SELECT (SELECT min(last) FROM audit_checkpoint WHERE last >= seq) FROM unnest(%s::bigint[]) seq
    )) ORDER BY last"""
    return list(Checkpoint.objects.raw(covering, [seqs]))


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
