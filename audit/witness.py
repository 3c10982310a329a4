"""The checkpoint file: what the log has been, kept where the database's owner cannot change it."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import msgspec
from django.utils import timezone

from audit import conf, exactjson
from audit.proofs import Statement
from audit.verifier import MAX_LINE

_TAIL = 16_384  # Longer than any checkpoint, with half a line after it.


class _Place(msgspec.Struct):
    last: int
    at: str


def newest() -> Statement | None:
    """The file's last whole checkpoint. Raises `OSError` if the file is missing or cannot be read."""
    with conf.checkpoint_file().open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL))
        tail = file.read()
    for line in reversed(tail.splitlines()):
        with suppress(ValueError, RecursionError):
            msgspec.json.decode(line, type=_Place)
            return dict(exactjson.loads(line))
    return None


def start() -> None:
    """Create the file, only for a new or restored log. A new file would vouch for a log that had been cut off."""
    path = conf.checkpoint_file()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()


def append(line: str) -> None:
    with conf.checkpoint_file().open("a+b") as file:
        file.seek(max(0, file.tell() - 1))
        if file.read() not in (b"", b"\n"):  # A crash left half a line.
            file.write(b"\n")
        file.write(line.encode() + b"\n")
        file.flush()
        os.fsync(file.fileno())


def set_aside() -> Path | None:
    """After a restore, the file vouches for events that the backup lacks. It is kept as evidence, under a new name."""
    path, kept = conf.checkpoint_file(), None
    if path.exists():
        kept = path.rename(path.with_name(f"{path.stem}-before-{timezone.now():%Y%m%dT%H%M%SZ}{path.suffix}"))
    start()
    return kept


@contextmanager
def lines(path: Path | None) -> Iterator[Iterable[bytes]]:
    """The lines that a file has now. Later ones may be newer than the snapshot being checked."""
    if path is None:
        yield ()
        return
    with path.open("rb") as file:
        yield _up_to(file, os.fstat(file.fileno()).st_size)


def _up_to(file: BinaryIO, size: int) -> Iterator[bytes]:
    while size > 0 and (line := file.readline(min(size, MAX_LINE))):
        size -= len(line)
        yield line
