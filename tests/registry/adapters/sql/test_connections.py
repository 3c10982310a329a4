"""Where a connector may point, and what is known after each kind of failure."""

import asyncio
import re
import socket
import sys
from contextlib import suppress
from dataclasses import replace

import pytest
from pydantic import ValidationError

from reach_project.conf import keys
from registry.adapters.base import (
    BadConfig,
    Limits,
    NeedsSecret,
    NotDelivered,
    OutcomeUnknown,
    Permanent,
    Temporary,
)
from registry.adapters.sql.config import SqlConfig
from tests.harness import eventually
from tests.registry.adapters.sql.conftest import ACCOUNTS, EVERYTHING, PASSWORD, make_accounts, proxy, stored

OPEN = {"account": {"allow": EVERYTHING}}
FIRST = {"where": {"id": 1}}


@pytest.fixture(params=["postgresql", "mariadb"])
def server(request):
    return make_accounts(request.getfixturevalue(request.param))


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("postgresql://app:hunter2@db/shop", "must not hold a password"),
        ("postgresql://app@db/shop?password=hunter2", "only these options"),
        *((f"postgresql://app@db/shop?{name}=hunter2", "only these") for name in ("passfile", "service", "options")),
        ("postgresql://app@db/shop?sslrootcert=/hunter2", "sslrootcert"),
        *((f"mysql://app@db/shop?{name}=hunter2", "only these") for name in ("init_command", "unix_socket", "ssl_key")),
        ("mysql+pymysql://app@db/shop?local_infile=1", "only these options"),
        ("postgresql:///shop", "must look like"),
        ("postgresql://app@a,b/shop", "must look like"),
        ("oracle://app@db/shop", "must look like"),
        ("mysql://app@169.254.0.9/shop", "link-local"),
        ("sqlite:///file:x.db?uri=true", "no options"),
        ("sqlite:///:memory:", "must name a file"),
    ],
)
def test_a_url_that_could_do_harm_is_refused_unechoed(url, cause):
    with pytest.raises(ValidationError, match=cause) as refused:
        SqlConfig.model_validate({"url": url})
    assert "hunter2" not in str(refused.value)


def test_a_secret_url_works_and_obeys_the_same_rules(server, connect):
    class Unset(dict):
        def __missing__(self, name):
            raise Permanent("The secret is not set.")

    config = {"url": {"secret": "url"}, "password": None, "tables": OPEN}
    url = server.url.replace("clerk@", "clerk:pa55%20w%C3%B6rd%40%2F@")
    assert len(connect(server, secrets={"url": url}, **config).rows("account_select")) == len(ACCOUNTS)
    with pytest.raises(BadConfig, match="only these options"):
        connect(server, secrets={"url": url + ("&" if "?" in url else "?") + "options=x"}, **config)
    with pytest.raises(NeedsSecret):
        connect(server, secrets=Unset(other=""), **config)


def test_describing_names_the_cause(server, connect):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        nowhere = f"{server.url.partition(':')[0]}://clerk@127.0.0.1:{closed.getsockname()[1]}/company"
        cases = {
            "cannot be reached": {"url": nowhere},
            "account or password": {"secrets": {"password": "wrong"}},
            "no such database": {"url": server.url.replace("/company", "/other")},
            "tables.Accounts: .* no such table .*`account`": {"tables": ["Accounts"]},
            "no column `PIN` .*`pin`": {"tables": {"account": {"hide": ["PIN"]}}},
        }
        for cause, config in cases.items():
            with pytest.raises(BadConfig, match=cause):
                connect(server, **config)
    assert re.search("lists some of: .*account", connect(server).description.warnings[0])


def test_tls_that_was_asked_for_is_never_dropped(server, connect):
    option = server.pick(postgresql="sslmode=require", mariadb="ssl-mode=REQUIRED")
    with proxy(server) as url, pytest.raises(BadConfig, match="TLS"):
        connect(server, url=f"{url}?{option}")


def test_a_missing_driver_names_its_extra(mariadb, connect, monkeypatch):
    monkeypatch.setitem(sys.modules, "pymysql", None)
    monkeypatch.delitem(sys.modules, "registry.adapters.sql.drivers.mysql", raising=False)
    with pytest.raises(BadConfig, match=r"django-agent-reach\[mysql\]"):
        connect(mariadb)


def test_the_gateways_own_database_is_refused_even_through_a_proxy(postgresql, cluster, connect):
    with proxy(postgresql) as url:
        for user, password in (("reach", keys.database_password(cluster.home)), ("clerk", PASSWORD)):
            ours = url.replace("clerk", user).replace("company", "reach")
            with pytest.raises(BadConfig, match="own database"):
                connect(postgresql, url=ours, secrets={"password": password})


def test_the_gateways_variables_and_password_file_lend_nothing(postgresql, connect, monkeypatch, tmp_path):
    (passwords := tmp_path / "pgpass").write_text(f"*:*:*:*:{PASSWORD}\n")
    passwords.chmod(0o600)
    for name, value in {"PGPASSWORD": PASSWORD, "PGPASSFILE": str(passwords), "PGOPTIONS": "-c nonsense=1"}.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(BadConfig, match="account or password"):
        connect(postgresql, password=None)
    assert connect(postgresql).tools == {}


def test_a_sqlite_file_lies_under_a_root_and_is_never_created(sqlite, connect, tmp_path):
    root = sqlite.limits.file_roots[0]
    (tmp_path / "link.db").symlink_to(root / "company.db")
    (tmp_path / "text.db").write_text("Not a database. " * 99)
    here = Limits(file_roots=(tmp_path,))
    cases = [
        ("REACH_FILE_ROOTS", sqlite.url, Limits()),
        ("REACH_FILE_ROOTS", f"sqlite:///{tmp_path}/link.db", here),
        ("REACH_HOME", sqlite.url, replace(sqlite.limits, home=root)),
        ("does not exist", f"sqlite:///{tmp_path}/new.db", here),
        ("not a SQLite database", f"sqlite:///{tmp_path}/text.db", here),
    ]
    for cause, url, limits in cases:
        with pytest.raises(BadConfig, match=cause):
            connect(sqlite, url=url, limits=limits)
    assert not (tmp_path / "new.db").exists()


def test_only_a_lost_commit_is_unknown(server, connect):
    for cut, fault, left in [(b"DELETE FROM", NotDelivered, ACCOUNTS), (b"COMMIT", OutcomeUnknown, ACCOUNTS[1:])]:
        with proxy(server, cuts := []) as url:
            shop = connect(server, url=url, tables=OPEN)
            cuts.append(cut)
            with pytest.raises(fault):
                shop.call("account_delete", FIRST)
        assert stored(server) == left


def test_a_failed_write_that_no_rollback_undoes_is_unknown(mariadb, connect):
    mariadb.script("CREATE TABLE loose (a INT UNIQUE) ENGINE = MyISAM; INSERT INTO loose VALUES (1), (2)")
    try:
        shop = connect(mariadb, tables={"loose": {"allow": ["update"]}})
        assert "cannot be rolled back" in shop.description.warnings[0]
        with pytest.raises(OutcomeUnknown):
            shop.call("loose_update", {"where": {"a": {"gt": 0}}, "set": {"a": 9}})
        assert mariadb.sql("SELECT a FROM loose ORDER BY a") == [(2,), (9,)]
    finally:
        mariadb.sql("DROP TABLE loose")


def connections(database):
    return database.sql(
        database.pick(
            postgresql="SELECT pid FROM pg_stat_activity WHERE application_name = 'agent-reach'",
            mariadb="SELECT id FROM information_schema.processlist WHERE user = 'clerk'",
        )
    )


def test_a_connection_that_died_while_idle_is_replaced_unnoticed(server, connect):
    shop = connect(server, tables=OPEN)
    for (number,) in connections(server):
        with suppress(Exception):  # One that was closing may be gone by now.
            server.sql(server.pick(postgresql=f"SELECT pg_terminate_backend({number})", mariadb=f"KILL {number}"))
    eventually(lambda: not connections(server))
    assert shop.call("account_delete", FIRST) == {"count": 1}


def test_a_slow_statement_is_stopped_in_the_database_too(database, connect):
    endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT count(*) FROM n"
    slow = database.pick(postgresql="SELECT pg_sleep(60)", mariadb="SELECT BENCHMARK(1e11, md5(1))", sqlite=endless)
    shop = connect(database, statements={"slow": {"sql": slow}, "quick": {"sql": "SELECT 1"}}, connections=1)
    with pytest.raises(Temporary) as stopped:
        shop.call("slow", timeout=0.15)
    assert stopped.value.timed_out and shop.rows("quick") == [(1,)]
    if database.kind != "sqlite":
        eventually(lambda: len(connections(database)) == 1, 3)


def test_a_cancelled_write_never_commits_and_frees_its_connection(accounts, connect):
    shop = connect(accounts, tables=OPEN, connections=1)

    async def cancel_while_it_waits_for_a_lock():
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(shop.adapter.execute(shop.invocation("account_delete", FIRST)), 0.1)

    accounts.sql("BEGIN")
    accounts.sql("UPDATE account SET balance = 11 WHERE id = 1")
    shop.run(cancel_while_it_waits_for_a_lock())
    accounts.sql("ROLLBACK")
    assert shop.call("account_update", FIRST | {"set": {"balance": 10}}) == {"count": 1}
    assert stored(accounts) == ACCOUNTS


def test_a_call_waits_only_briefly_for_a_connection(postgresql, connect, monkeypatch):
    monkeypatch.setattr("registry.adapters.sql.pool.Pool.patience", 0.02)
    shop = connect(postgresql, statements={"slow": {"sql": "SELECT 1 FROM pg_sleep(0.2)"}}, connections=1)

    async def both():
        calls = [shop.adapter.execute(shop.invocation("slow")) for _ in range(2)]
        return await asyncio.gather(*calls, return_exceptions=True)

    first, second = shop.run(both())
    assert first.value["rows"] and isinstance(second, Temporary) and "in use" in str(second)
