"""PostgreSQL, through psycopg."""

import os
import pwd
import re
from collections.abc import Generator, Sequence
from contextlib import closing, suppress
from datetime import datetime
from typing import Any

import psycopg
from psycopg.abc import Buffer
from psycopg.adapt import Loader
from psycopg.types.string import TextLoader

from registry.adapters.base import Limits, Permanent
from registry.adapters.sql.drivers.base import Cause, Connection, Written
from registry.adapters.sql.queries import Query
from registry.adapters.sql.urls import Target
from registry.adapters.sql.values import Parsed

OURS = "A connector cannot point at the gateway's own database."
# Any role can read the catalogue, and no alias, proxy or replica changes what it says.
_IS_OURS = """
SELECT count(DISTINCT relname) = 3 FROM pg_catalog.pg_class
WHERE relname IN ('registry_epoch', 'registry_connectorsecret', 'audit_event')
"""
_SETTINGS = "SET DateStyle = ISO; SET IntervalStyle = iso_8601; SET standard_conforming_strings = on"
_PASSWORDS = "scram-sha-256,md5,password"
# Python's types would lose months, infinity and years before Christ.
_AS_TEXT = ["date", "time", "timetz", "interval"]
_AS_TEXT += [
    kind + shape for kind in ("int4", "int8", "num", "date", "ts", "tstz") for shape in ("range", "multirange")
]
_STATES = {
    "23505": Cause.UNIQUE,
    **dict.fromkeys(["23503", "23001"], Cause.FOREIGN_KEY),
    "23502": Cause.NOT_NULL,
    "25006": Cause.READ_ONLY,
    "42501": Cause.DENIED,
    "57014": Cause.TIMEOUT,
    **dict.fromkeys(["23", "44", "P0"], Cause.CHECK),
    **dict.fromkeys(["21", "22"], Cause.DATA),
    **dict.fromkeys(["40", "53", "55P03"], Cause.BUSY),
    **dict.fromkeys(["08", "57", "58", "XX", "40003"], Cause.LOST),
    **dict.fromkeys(["42", "3F"], Cause.INVALID),
}
# A failure to connect has no code.
_REFUSALS = {
    r"authentication|no password|pg_hba|role .* (does not exist|is not permitted)": Cause.LOGIN,
    r"database .* does not exist|permission denied for database": Cause.NO_DATABASE,
    r"certificate|not support SSL|sslmode": Cause.TLS,
    r"too many|connection slots|starting up": Cause.BUSY,
}


class _Moment(Loader):
    def load(self, data: Buffer) -> datetime | str:
        text = bytes(data).decode()
        try:
            return datetime.fromisoformat(text)
        except ValueError:
            return text


class _Json(Loader):
    def load(self, data: Buffer) -> Parsed:
        return Parsed(bytes(data))


class PostgreSQL(Connection):
    errors = (psycopg.Error, OSError)
    driver: psycopg.Connection[Any]

    @classmethod
    def dial(cls, target: Target, limits: Limits) -> psycopg.Connection[Any]:
        own = limits.own_database
        place = (own.get("host"), str(own.get("port") or 5432), own.get("dbname"))
        if (target.host, str(target.port), target.database) == place:
            raise Permanent(OURS)
        local = target.host.startswith("/")
        addresses = [""] if local else target.addresses()
        # A server that asks for no password on a socket, or of our own account, is trusting the gateway's process.
        borrowed = local or target.user in (own.get("user"), _account())
        # What is left out here, libpq takes from the gateway's own variables and files.
        keywords: dict[str, Any] = {
            "host": ",".join([target.host] * len(addresses)),
            "hostaddr": ",".join(addresses),
            "port": target.port,
            "dbname": target.database,
            "user": target.user,
            "password": target.password,
            "passfile": f"{os.devnull}/none",
            "require_auth": _PASSWORDS if borrowed else f"{_PASSWORDS},none",
            "sslcertmode": "disable",
            "gssencmode": "disable",
            "sslmode": "verify-full" if "sslrootcert" in target.options else "prefer",
            "target_session_attrs": "any",
            "options": "",
            "client_encoding": "UTF8",
            "application_name": "agent-reach",
            "connect_timeout": target.patience,
            **target.options,
        }
        try:
            return psycopg.connect(**keywords, autocommit=True, prepare_threshold=None)
        except psycopg.Error as error:
            if "did not complete authentication" in str(error):
                raise Permanent("The database must ask this account for a password, and did not.") from None
            found = (cause for pattern, cause in _REFUSALS.items() if re.search(pattern, str(error)))
            raise next(found, Cause.UNREACHABLE).fault() from None

    @classmethod
    def cause(cls, error: Exception) -> Cause:
        if state := getattr(error, "sqlstate", None):
            return _STATES.get(state) or _STATES.get(state[:2], Cause.OTHER)
        if isinstance(error, psycopg.DataError | psycopg.ProgrammingError):
            return Cause.DATA
        return Cause.LOST

    def prepare(self) -> None:
        self.watch(self.driver.fileno())
        if self.driver.execute(_IS_OURS).fetchall()[0][0]:
            raise Permanent(OURS)
        self.driver.execute(_SETTINGS)
        loaders: dict[str, Any] = dict.fromkeys(_AS_TEXT, TextLoader)
        loaders |= {"timestamp": _Moment, "timestamptz": _Moment, "json": _Json, "jsonb": _Json}
        for name, loader in loaders.items():
            self.driver.adapters.register_loader(name, loader)
        # Arrays of enums and domains have types of their own, and would otherwise arrive as one string.
        arrays = self.driver.adapters.get_loader(psycopg.postgres.types["text"].array_oid, psycopg.pq.Format.TEXT)
        for (oid,) in self.driver.execute("SELECT typarray FROM pg_catalog.pg_type WHERE typtype IN ('e', 'd')"):
            self.driver.adapters.register_loader(oid, arrays)  # type: ignore[arg-type]
        self._cursor = self.driver.cursor()

    def begin(self, seconds: float, *, writes: bool, steady: bool) -> None:
        mode = "READ WRITE" if writes else "READ ONLY"
        isolation = ", ISOLATION LEVEL REPEATABLE READ" if steady else ""
        self._command(f"BEGIN {mode}{isolation}; SET LOCAL statement_timeout = {round(seconds * 1000)}")

    def read(self, query: Query) -> Generator[Sequence[Any], None, None]:
        # Streaming uses the extended protocol, in which the server takes only one statement.
        with closing(self._cursor.stream(query.sql, query.values, size=16)) as rows:  # type: ignore[type-var]
            for number, row in enumerate(rows):
                if not number:
                    self.names = self._names()
                yield row

    def write(self, query: Query) -> Written:
        self.driver.pgconn.exec_(b"")  # Ends the chunked mode of an earlier read, which libpq keeps in a pipeline.
        with self.driver.pipeline():  # The extended protocol again.
            self._cursor.execute(query.sql, query.values)
        names = self._names()
        return Written(max(self._cursor.rowcount, 0), names, self._cursor.fetchall() if names else [])

    def rollback(self) -> bool:
        self._command("ROLLBACK")
        return True

    def _names(self) -> list[str]:
        result = self._cursor.pgresult
        return [(result.fname(number) or b"").decode() for number in range(result.nfields)] if result else []

    def _command(self, sql: str) -> None:
        """Straight through libpq, which costs a fraction of a cursor."""
        if self.driver.pgconn.exec_(sql.encode()).status != psycopg.pq.ExecStatus.COMMAND_OK:
            raise psycopg.OperationalError


def _account() -> str | None:
    with suppress(KeyError):
        return pwd.getpwuid(os.geteuid()).pw_name
    return None
