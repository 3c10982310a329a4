"""The checks that every adapter must pass."""

import threading

import pytest

from reach_project.acceptance import AdapterSuite, LocalAdapterSuite, Subject
from tests.registry.adapters.sql.conftest import ACCOUNTS, PASSWORD, make_accounts, proxy, stored

TABLES = {"tables": {"account": {"allow": ["select", "insert"], "tenant_column": "region"}}}


def subject_of(database, **more):
    make_accounts(database)
    turn = threading.Lock()

    def count():
        with turn:
            return len(stored(database)) - len(ACCOUNTS)

    return Subject(
        type="sql",
        write=("account_insert", {"values": {"balance": 1}}),
        read=("account_select", {}),
        refused=("account_insert", {"values": {"balance": -1}}),
        count=count,
        limits=database.limits,
        **more,
    )


class TestSqlite(LocalAdapterSuite):
    @pytest.fixture
    def subject(self, sqlite):
        return subject_of(sqlite, config=lambda port: sqlite.config | TABLES)


class TestServers(AdapterSuite):
    @pytest.fixture(params=["postgresql", "mariadb"])
    def subject(self, request):
        database = request.getfixturevalue(request.param)
        with proxy(database) as url:  # The test cluster has only a socket.
            start, _, end = url.rpartition(":")
            yield subject_of(
                database,
                port=int(end.partition("/")[0]),
                config=lambda port: database.config | TABLES | {"url": f"{start}:{port}/company"},
                secrets={"password": PASSWORD},
            )
