"""MySQL and MariaDB, through PyMySQL. Only over TCP, since a socket would log in as the gateway's own account."""

import math
import socket
import ssl
from collections.abc import Generator, Sequence
from contextlib import suppress
from typing import Any

import pymysql
from pymysql.constants import CLIENT, FIELD_TYPE

from registry.adapters.base import Limits
from registry.adapters.sql.drivers.base import Cause, Connection, Written
from registry.adapters.sql.queries import Query
from registry.adapters.sql.urls import Target

_CAUSES = {
    Cause.UNIQUE: (1022, 1062, 1169, 1586),
    Cause.FOREIGN_KEY: (1216, 1217, 1451, 1452),
    Cause.NOT_NULL: (1048, 1364),
    Cause.CHECK: (1369, 1644, 3819, 4025),
    Cause.DATA: (1242, 1264, 1265, 1267, 1270, 1271, 1292, 1365, 1366, 1406, 1525, 1690, 3140, 3988),
    Cause.BUSY: (1020, 1040, 1203, 1205, 1213, 1226),
    Cause.TIMEOUT: (1969, 3024),
    Cause.LOGIN: (1045, 1130, 1698, 1862, 3118, 4151),
    Cause.NO_DATABASE: (1044, 1049),
    Cause.READ_ONLY: (1290, 1792),
    Cause.DENIED: (1142, 1143, 1227, 1370),
    Cause.INVALID: (1052, 1054, 1064, 1146, 1305),
    Cause.TLS: (2026, 3159),
    Cause.UNREACHABLE: (2003,),
    Cause.LOST: (0, 1053, 1152, 1180, 1317, 1927, 2006, 2013, 2014, 4031),
}
_BY_CODE = {code: cause for cause, codes in _CAUSES.items() for code in codes}


class MySQL(Connection):
    errors = (pymysql.Error, OSError)
    locks_rows = True

    @classmethod
    def dial(cls, target: Target, limits: Limits) -> Any:
        mode = target.options.get("ssl-mode", "").lower()
        verified = ssl.create_default_context() if mode == "verify_identity" else None
        driver: Any = pymysql.connect(
            host=target.host,
            user=target.user,
            password=target.password.encode(),
            database=target.database,
            charset="utf8mb4",
            # Whatever the server's default: a value that does not fit is refused, and a backslash escapes.
            sql_mode="STRICT_ALL_TABLES,ERROR_FOR_DIVISION_BY_ZERO,NO_ENGINE_SUBSTITUTION",
            client_flag=CLIENT.FOUND_ROWS,
            # A TIME may be negative or longer than a day, and its text says so best.
            conv={kind: each for kind, each in pymysql.converters.conversions.items() if kind != FIELD_TYPE.TIME},
            ssl={"verify_mode": False} if mode == "required" else verified,
            ssl_disabled=mode == "disabled",
            read_timeout=target.patience,
            defer_connect=True,
        )
        for address in target.addresses():
            try:
                link = socket.create_connection((address, target.port), target.patience)
            except OSError:
                continue
            link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            driver.connect(link)
            return driver
        raise Cause.UNREACHABLE.fault()

    @classmethod
    def cause(cls, error: Exception) -> Cause:
        if isinstance(getattr(error, "original_exception", None), ssl.SSLError):
            return Cause.TLS
        if isinstance(error, OSError) or not error.args or not isinstance(error.args[0], int):
            return Cause.LOST
        return _BY_CODE.get(error.args[0], Cause.OTHER)

    def prepare(self) -> None:
        self.watch(self.driver._sock.fileno())
        self.driver._read_timeout = None  # From here on, each call's own deadline ends a wait.
        self._seconds, self._mode = 0.0, ""

    def begin(self, seconds: float, *, writes: bool, steady: bool) -> None:
        if seconds != self._seconds:
            mariadb, waits = "MariaDB" in self.driver.server_version, math.ceil(seconds)
            limit = f"max_statement_time = {seconds}" if mariadb else f"max_execution_time = {round(seconds * 1000)}"
            self.driver.query(f"SET SESSION {limit}, innodb_lock_wait_timeout = {waits}, lock_wait_timeout = {waits}")
            self._seconds = seconds
        # For the session, so that it outlasts an implicit commit. With autocommit off, the next statement begins.
        if (mode := "READ WRITE" if writes else "READ ONLY") != self._mode:
            self.driver.query(f"SET SESSION TRANSACTION {mode}")
            self._mode = mode

    def read(self, query: Query) -> Generator[Sequence[Any], None, None]:
        cursor = self.driver.cursor(pymysql.cursors.SSCursor)
        try:
            cursor.execute(query.sql, query.values)
            self.names = [column[0] for column in cursor.description or ()]
            yield from iter(cursor.fetchone, None)
        finally:
            # The driver would read every remaining row before it let go.
            with suppress(AttributeError):
                self.spent |= bool(self.driver._result.unbuffered_active)
                self.driver._result.unbuffered_active = False
            cursor.connection = None

    def write(self, query: Query) -> Written:
        with self.driver.cursor() as cursor:
            cursor.execute(query.sql, query.values)
            names = [column[0] for column in cursor.description or ()]
            return Written(cursor.rowcount, names, cursor.fetchall(), cursor.lastrowid)

    def rollback(self) -> bool:
        self.driver.query("ROLLBACK")
        # A trigger may have written to a table whose engine has no transactions.
        return not (self.driver._result.warning_count and any(each[1] == 1196 for each in self.driver.show_warnings()))
