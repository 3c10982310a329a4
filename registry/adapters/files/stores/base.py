"""What a store is: one connection to where the files are. It blocks, and serves one call at a time."""

import heapq
import itertools
import stat
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple, TypeVar

from registry.adapters.base import Business, Limits
from registry.adapters.files import paths
from registry.adapters.files.config import FilesConfig, parse
from registry.adapters.files.paths import Parts

T = TypeVar("T")
Commit = Callable[[], None]

BATCH = 10_000
CHUNK = 65_536
NO_ROOT = "The connector's root is not a folder that it can open."
LOGIN_REFUSED = "The store refused the connector's credentials."
LINK = "The path leads through a symbolic link, and those are never followed."
NOT_A_FOLDER = "A part of the path is not a folder."
EXISTS = "The file exists already. To replace it, send `overwrite: true`."
CHANGED = "The file changed after this call was checked, so nothing was done. Make the call again."
DENIED = "The store does not permit this."


class Missing(Business):
    def __init__(self) -> None:
        super().__init__("There is no such file or folder.")


@dataclass(frozen=True, slots=True)
class Entry:
    name: str
    type: str  # `file`, `folder`, `link` or `other`.
    size: int | None = None
    modified: datetime | None = None
    version: str = ""  # Whatever else the store has that changes with the file.

    @classmethod
    def of_mode(cls, name: str, mode: int, size: int | None, modified: float | None, version: str = "") -> "Entry":
        kind = {stat.S_IFREG: "file", stat.S_IFDIR: "folder", stat.S_IFLNK: "link"}.get(stat.S_IFMT(mode), "other")
        when = None if modified is None else datetime.fromtimestamp(modified, UTC)
        return cls(name, kind, size if kind == "file" else None, when, version)

    def file(self) -> "Entry":
        if self.type != "file":
            raise Business({"folder": "This is a folder.", "link": LINK}.get(self.type, "This is not a regular file."))
        return self


class Mark(NamedTuple):
    """Where a listing goes on: after this name, in this batch of the folder's entries."""

    batch: int = 0
    after: str = ""


class Store(ABC):
    """Paths are vetted, and start at the root's base. A refusal is a `Fault`, and a lost connection is in `breaks`."""

    breaks: tuple[type[Exception], ...] = (OSError, EOFError)

    def __init__(self, config: FilesConfig, secrets: Mapping[str, str], limits: Limits) -> None:
        self.config, self.secrets, self.limits, self.root = config, secrets, limits, parse(config.root)
        self.deadline = 0.0

    @abstractmethod
    def ready(self) -> None:
        """Connect, unless an earlier connection still answers."""

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def check(self) -> None:
        """Raise unless the root's base is there."""

    @abstractmethod
    def page(self, folder: Parts, mark: Mark, limit: int) -> tuple[list[Entry], Mark | None]: ...

    @abstractmethod
    def stat(self, path: Parts) -> Entry: ...

    @abstractmethod
    def read(self, path: Parts, offset: int, length: int) -> tuple[Entry, bytes]: ...

    @abstractmethod
    def write(self, path: Parts, content: bytes, old: Entry | None, commit: Commit) -> None:
        """Create the file, or replace `old`. Call `commit` just before the one step that others can see."""

    @abstractmethod
    def delete(self, path: Parts, old: Entry, commit: Commit) -> None: ...

    def find(self, path: Parts) -> Entry | None:
        try:
            return self.stat(path)
        except Missing:
            return None

    def left(self) -> float:
        """Seconds until the call's deadline. Raises `TimeoutError` past it."""
        if (seconds := self.deadline - time.monotonic()) <= 0:
            raise TimeoutError
        return seconds

    def interrupt(self) -> None:
        """End the call's waiting now. Only this may come from another thread."""
        self.deadline = 0.0

    def select(
        self, stream: Iterator[tuple[str, T]], mark: Mark, limit: int, *, batched: bool
    ) -> tuple[list[tuple[str, T]], Mark | None]:
        """The next names in order, from a folder that comes in none. It holds one page in memory.

        Sorting takes the whole folder, which a remote store may not send in time. So those are sorted batch by batch.
        """
        timely = (item for item in stream if self.left())
        batch = itertools.islice(timely, mark.batch * BATCH, (mark.batch + 1) * BATCH) if batched else timely
        later = (item for item in batch if item[0] > mark.after and paths.is_listed(item[0]))
        found = heapq.nsmallest(limit + 1, later, key=lambda item: item[0])
        if len(found) > limit:
            return found[:limit], Mark(mark.batch, found[limit - 1][0])
        return found, Mark(mark.batch + 1) if next(timely, None) else None
