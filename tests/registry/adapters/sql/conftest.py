"""Throw-away databases of each kind, and a connector to call as the pipeline would."""

import asyncio
import os
import select
import signal
import socket
import sqlite3
import subprocess
import threading
from contextlib import closing, contextmanager, suppress

import psycopg
import pytest

from reach_project.server.processes import dies_with_parent
from registry.adapters.base import Invocation, Limits
from registry.adapters.sql.adapter import SqlAdapter
from registry.adapters.sql.config import SqlConfig
from registry.validation import Invalid, Validator
from tests.harness import eventually
from tests.needs import require
from tests.stack import free_port

PASSWORD = "pa55 wörd@/"


class Database:
    """`sql` goes straight to the database, with names in double quotes."""

    def __init__(self, kind, url, connection, limits=None):
        self.kind, self.url, self.connection, self.limits = kind, url, connection, limits or Limits()

    def sql(self, statement):
        with closing(self.connection.cursor()) as cursor:
            cursor.execute(statement)
            return [tuple(row) for row in cursor.fetchall()] if cursor.description else None

    def script(self, text):
        if self.kind == "sqlite":
            self.connection.executescript(f"BEGIN; {text}; COMMIT")
        else:
            self.sql(text)

    def pick(self, **by_kind):
        return by_kind[self.kind]

    @property
    def config(self):
        return {"url": self.url} | ({} if self.kind == "sqlite" else {"password": {"secret": "password"}})


class Connector:
    def __init__(self, database, limits=None, secrets=None, **config):
        self.loop, self._validators = asyncio.new_event_loop(), {}
        config = SqlConfig.model_validate(database.config | config)
        self.adapter = SqlAdapter(config, secrets or {"password": PASSWORD}, limits or database.limits)

    def run(self, work):
        return self.loop.run_until_complete(work)

    def describe(self):
        self.description = self.run(self.adapter.describe(None))
        self.tools = {tool.name: tool for tool in self.description.tools}
        return self

    def invocation(self, tool, params=None, **more):
        spec, hidden = self.tools[tool], frozenset(more.get("hidden", ()))
        if (tool, hidden) not in self._validators:
            self._validators[tool, hidden] = Validator(SqlAdapter.without(spec.operation, spec.input_schema, hidden))
        params = self._validators[tool, hidden].prepare(params or {}).params
        if problems := SqlAdapter.vet(spec.operation, params):
            raise Invalid(problems)
        return Invocation(spec.operation, params, **more)

    def call(self, tool, params=None, **more):
        return self.run(self.adapter.execute(self.invocation(tool, params, **more))).value

    def rows(self, tool, params=None, **more):
        return [tuple(row.values()) for row in self.call(tool, params, **more)["rows"]]

    def preview(self, tool, params=None, **more):
        return self.run(self.adapter.preview(self.invocation(tool, params, **more)))

    def close(self):
        self.run(self.adapter.aclose())
        self.loop.close()


@pytest.fixture
def connector_class():
    return Connector


@pytest.fixture(scope="session")
def postgresql(cluster, superuser_sql):
    superuser_sql(f"CREATE ROLE clerk LOGIN PASSWORD '{PASSWORD}'")
    superuser_sql("CREATE DATABASE company OWNER clerk")
    address = {"host": str(cluster.host), "dbname": "company", "user": "clerk", "password": PASSWORD}
    with closing(psycopg.connect(**address, autocommit=True)) as connection:
        yield Database("postgresql", f"postgres://clerk@/company?host={cluster.host}", connection)


@pytest.fixture(scope="session")
def mariadb(tmp_path_factory):
    pymysql, program = pytest.importorskip("pymysql"), require("mariadbd")
    folder = tmp_path_factory.mktemp("mariadb")
    port = free_port()
    options = ["--no-defaults", f"--datadir={folder}/data", "--innodb-log-file-size=4M", "--debug-no-sync"]
    options += ["--innodb-flush-method=nosync", "--innodb-buffer-pool-size=32M"] + ["--user=root"] * (os.geteuid() == 0)
    install = [require("mariadb-install-db"), *options, "--auth-root-authentication-method=normal", "--skip-test-db"]
    subprocess.run(install, check=True, capture_output=True)
    options += [f"--port={port}", "--bind-address=127.0.0.1", f"--socket={folder}/s", "--character-set-server=utf8mb4"]
    server = subprocess.Popen(
        [program, *options], stderr=subprocess.DEVNULL, preexec_fn=dies_with_parent(signal.SIGKILL)
    )

    def root():
        with suppress(pymysql.OperationalError):
            several = pymysql.constants.CLIENT.MULTI_STATEMENTS
            return pymysql.connect(host="127.0.0.1", port=port, user="root", autocommit=True, client_flag=several)

    try:
        database = Database("mariadb", f"mariadb://clerk@127.0.0.1:{port}/company", eventually(root, 30))
        database.script(f"""
            SET sql_mode = 'ANSI_QUOTES,STRICT_ALL_TABLES'; CREATE DATABASE company; USE company;
            CREATE USER clerk@localhost IDENTIFIED BY '{PASSWORD}'; GRANT ALL ON *.* TO clerk@localhost""")
        yield database
    finally:
        server.kill()
        server.wait()


@pytest.fixture(scope="session")
def sqlite(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sqlite")
    with closing(sqlite3.connect(folder / "company.db", isolation_level=None, check_same_thread=False)) as connection:
        connection.execute("PRAGMA synchronous = OFF")
        yield Database("sqlite", f"sqlite:///{folder}/company.db", connection, Limits(file_roots=(folder,)))


@pytest.fixture(scope="session", params=["postgresql", "mariadb", "sqlite"])
def database(request):
    return request.getfixturevalue(request.param)


ACCOUNTS = [
    (1, "north", "ana", 10, "s3cret-1"),
    (2, "north", "Ana", 20, "s3cret-2"),
    (3, "North", "ana", 30, "s3cret-3"),
    (4, "north ", "ana ", 40, "s3cret-4"),
    (5, "south", None, 50, "s3cret-5"),
    (6, "nörth", "ben", 60, "s3cret-6"),
    (7, "north", None, 70, "s3cret-7"),
]
EVERYTHING = ["select", "insert", "update", "delete"]


def make_accounts(database):
    """In MariaDB and SQLite its text columns ignore case."""
    text = database.pick(postgresql="VARCHAR(9)", mariadb="VARCHAR(9)", sqlite="TEXT COLLATE NOCASE")
    key = database.pick(
        postgresql="INT GENERATED BY DEFAULT AS IDENTITY (START 8)", mariadb="INT AUTO_INCREMENT", sqlite="INTEGER"
    )
    database.script(f"""
        DROP TABLE IF EXISTS account;
        CREATE TABLE account (id {key} PRIMARY KEY, region {text} NOT NULL, owner {text},
                              balance INT CHECK (balance >= 0), pin VARCHAR(9) UNIQUE);
        INSERT INTO account VALUES {str(ACCOUNTS)[1:-1].replace("None", "NULL")}""")
    return database


@pytest.fixture
def accounts(database):
    return make_accounts(database)


def stored(database):
    return database.sql("SELECT * FROM account ORDER BY id")


@contextmanager
def proxy(database, cuts=()):
    """Yields the database's URL by way of a relay, which hangs up once it has passed on any of `cuts`."""
    if database.kind == "postgresql":
        family, address = socket.AF_UNIX, f"{database.url.partition('host=')[2]}/.s.PGSQL.5432"
    else:
        family, address = socket.AF_INET, ("127.0.0.1", database.connection.port)

    def relay(near):
        with near, socket.socket(family) as far, suppress(OSError):
            far.connect(address)
            near.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := (source := select.select([near, far], [], [])[0][0]).recv(65536):
                (far if source is near else near).sendall(data)
                if source is near and any(cut in data for cut in cuts):
                    far.shutdown(socket.SHUT_WR)
                    while far.recv(65536):  # Until the database has dealt with it.
                        pass
                    return

    def accept():
        with suppress(OSError):
            while True:
                threading.Thread(target=relay, args=[listener.accept()[0]], daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        yield f"{database.url.partition(':')[0]}://clerk@127.0.0.1:{listener.getsockname()[1]}/company"
        listener.shutdown(socket.SHUT_RDWR)
