"""REACH_HOME: the folder that holds the embedded database, generated keys and locks."""

import fcntl
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO


class StartError(Exception):
    """Something cannot start. The message names the cause and is safe to print."""


def default_home(name: str = "agent-reach") -> Path:
    try:
        return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share") / name
    except RuntimeError:  # A container's account may have no home, and a node with its keys set needs none.
        return Path("/nonexistent", name)


def current_home() -> Path:
    return Path(os.environ.get("REACH_HOME") or default_home()).expanduser().resolve()


def last_address(home: Path) -> str:
    """Where `reach up` last listened, so that commands beside it print links that work."""
    try:
        return (home / "address").read_text()
    except OSError:
        return "http://127.0.0.1:8000"


def write_atomically(path: Path, content: str) -> None:
    with replacing(path) as file:
        file.write(content.encode())


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Replace a file atomically and durably with what the block writes. The mode is 0600."""
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=".reach-", suffix=".partial")
    try:
        with open(descriptor, "wb") as file:
            yield file
            file.flush()
            os.fsync(descriptor)
        os.replace(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)
    folder = os.open(path.parent, os.O_RDONLY)
    os.fsync(folder)
    os.close(folder)


@contextmanager
def lock(path: Path, *, shared: bool = False, wait: bool = True) -> Iterator[bool]:
    """Yield whether the lock was taken. The kernel frees it when its holder dies, so it is never stale."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    mode = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
    if not wait:
        mode |= fcntl.LOCK_NB
    try:
        try:
            fcntl.flock(descriptor, mode)
            taken = True
        except BlockingIOError:
            taken = False
        yield taken
    finally:
        os.close(descriptor)


def is_free(path: Path, *, shared: bool = False) -> bool:
    with lock(path, shared=shared, wait=False) as taken:
        return taken
