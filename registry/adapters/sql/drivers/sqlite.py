"""SQLite files under the operator's folders. None is ever created."""

import math
import os
import sqlite3
import time
from collections.abc import Generator, Sequence
from contextlib import closing
from typing import Any

from registry.adapters import local
from registry.adapters.base import BadConfig, Limits, Permanent
from registry.adapters.sql.drivers.base import Cause, Connection, Written
from registry.adapters.sql.queries import Query
from registry.adapters.sql.urls import Target

_CAUSES = {
    **dict.fromkeys(["CONSTRAINT_UNIQUE", "CONSTRAINT_PRIMARYKEY", "CONSTRAINT_ROWID"], Cause.UNIQUE),
    "CONSTRAINT_FOREIGNKEY": Cause.FOREIGN_KEY,
    "CONSTRAINT_NOTNULL": Cause.NOT_NULL,
    "CONSTRAINT": Cause.CHECK,
    **dict.fromkeys(["MISMATCH", "TOOBIG"], Cause.DATA),
    **dict.fromkeys(["BUSY", "LOCKED"], Cause.BUSY),
    "INTERRUPT": Cause.TIMEOUT,
    "READONLY": Cause.READ_ONLY,
    "IOERR": Cause.LOST,
    "ERROR": Cause.INVALID,
}


class SQLite(Connection):
    errors = (sqlite3.Error,)
    driver: sqlite3.Connection

    def __init__(self, target: Target, limits: Limits) -> None:
        self._path = target.database
        self._file = self._identity()
        super().__init__(target, limits)

    @classmethod
    def dial(cls, target: Target, limits: Limits) -> sqlite3.Connection:
        try:
            uri = f"{local.allowed(target.database, limits).as_uri()}?mode=rw"
            return sqlite3.connect(uri, uri=True, timeout=1, isolation_level=None, check_same_thread=False)
        except BadConfig as bad:
            raise Permanent(str(bad)) from None
        except sqlite3.Error:
            raise Permanent("The SQLite file does not exist, or the gateway may not open it.") from None

    @classmethod
    def cause(cls, error: Exception) -> Cause:
        name = getattr(error, "sqlite_errorname", "").removeprefix("SQLITE_")
        return _CAUSES.get(name) or _CAUSES.get(name.partition("_")[0], Cause.OTHER)

    def prepare(self) -> None:
        self._deadline, self._writes = math.inf, True
        self.driver.text_factory = lambda data: data.decode(errors="replace")
        self.driver.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
        self.driver.set_progress_handler(lambda: self.spent or time.monotonic() > self._deadline, 20_000)
        self.driver.execute("PRAGMA foreign_keys = ON")
        try:
            self.driver.execute("PRAGMA schema_version").fetchall()
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorname == "SQLITE_NOTADB":
                raise Permanent("The file is not a SQLite database.") from None
            raise

    def begin(self, seconds: float, *, writes: bool, steady: bool) -> None:
        self._deadline = time.monotonic() + seconds
        if writes != self._writes:
            self.driver.execute(f"PRAGMA query_only = {not writes}")
            self._writes = writes
        if writes:
            self.driver.execute("BEGIN IMMEDIATE")

    def read(self, query: Query) -> Generator[Sequence[Any], None, None]:
        with closing(self.driver.execute(query.sql, query.values)) as cursor:
            self.names = [column[0] for column in cursor.description or ()]
            yield from cursor

    def write(self, query: Query) -> Written:
        before = self.driver.total_changes
        rows = list(self.read(query))
        # The driver counts nothing for a statement that begins with WITH.
        count = self.driver.execute("SELECT changes()").fetchone()[0] if self.driver.total_changes > before else 0
        return Written(count, self.names, rows)

    def rollback(self) -> bool:
        self.driver.rollback()
        return True

    def is_alive(self) -> bool:
        """Not once the file was replaced, as by a nightly export."""
        return self._identity() == self._file

    def _identity(self) -> tuple[int, int] | None:
        try:
            found = os.stat(self._path)
        except OSError:
            return None
        return found.st_dev, found.st_ino
