"""One throw-away PostgreSQL cluster for each run. Tests connect as the product does: as the database's owner."""

import gc
import os
import re
import secrets
from contextlib import contextmanager
from pathlib import Path

import psycopg
import pytest
from django.conf import settings
from django.core.management import call_command
from django.db import connection, connections
from xdist.scheduler import LoadScopeScheduling

from reach_project.conf import keys
from reach_project.server import postgres

pytest_plugins = ["tests.harness", "tests.released"]

SUPERUSER_PASSWORD = secrets.token_hex()

EMPTY_TABLES = """
SET session_replication_role = replica;
SET lock_timeout = '10s';
DO $$
DECLARE name text;
BEGIN
    FOR name IN
        SELECT oid::regclass::text FROM pg_class
        WHERE relkind = 'r' AND pg_relation_size(oid) > 0
          AND (relnamespace = 'public'::regnamespace OR relname = 'q_celery')
          AND relname NOT IN ('django_migrations', 'django_content_type', 'auth_permission', 'auth_group',
                              'auth_group_permissions', 'registry_epoch')
    LOOP
        EXECUTE 'DELETE FROM ' || name;
    END LOOP;
    IF to_regclass('registry_epoch') IS NOT NULL THEN
        UPDATE registry_epoch SET value = value + 1;
    END IF;
END $$
"""


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Of the browser tests, `make test` has time only for the approver's."""
    for item in items:
        if "browser" in item.fixturenames and item.path.parent.name != "approvals":
            item.add_marker(pytest.mark.slow)


def pytest_collection_finish():
    """The collector would otherwise walk every imported module again and again."""
    gc.freeze()
    gc.set_threshold(20_000)


def pytest_xdist_make_scheduler(config, log):
    class ByServers(LoadScopeScheduling):
        """A file stays in one process, and so does a folder whose tests share servers that are slow to start."""

        def _split_scope(self, nodeid):
            return re.match(r"tests/registry/adapters/(sql|files|queue|soap)/|[^:]*", nodeid)[0]

    return ByServers(config, log)


class ThrowAwayCluster(postgres.Cluster):
    @contextmanager
    def stopped(self):
        """The database is down inside the block, and up again after it. Use it with `committed_db`."""
        self.stop()
        try:
            yield
        finally:
            self.start()
            connections.close_all()


@pytest.fixture(scope="session", autouse=True)
def _open_database(django_db_blocker):
    """The gateway's threads outlive a test. Blocked between two tests, one would be stranded in its transaction."""
    with django_db_blocker.unblock():
        yield


@pytest.fixture(scope="session")
def cluster():
    cluster = ThrowAwayCluster(settings.REACH_HOME, {"fsync": "off", "full_page_writes": "off", "jit": "off"})
    cluster.create(keys.database_password(cluster.home), superuser_password=SUPERUSER_PASSWORD)
    cluster.start()
    yield cluster
    cluster.stop()


@pytest.fixture(scope="session")
def django_db_setup(cluster, django_test_environment):
    call_command("migrate", verbosity=0, skip_checks=True)


@pytest.fixture(scope="session")
def superuser_sql(cluster, django_db_setup):
    """`superuser_sql(statement, params)` commits on a connection of its own, and returns the rows if there are any."""

    address = {"host": str(cluster.host), "port": postgres.PORT, "dbname": postgres.NAME, "user": "postgres"}
    kept = []  # A new backend has cold caches, which would cost each test as much as its own work.

    def run(statement, params=None):
        try:
            kept[0].execute("RESET ALL")
        except (IndexError, psycopg.OperationalError):
            kept[:] = [psycopg.connect(**address, password=SUPERUSER_PASSWORD, autocommit=True)]
        cursor = kept[0].execute(statement, params)
        return cursor.fetchall() if cursor.description else None

    return run


@pytest.fixture
def committed_db(django_db_setup, superuser_sql):
    """Real commits, which other threads and processes see. Do not combine it with `db` or the `django_db` mark."""
    yield
    if connection.connection and not connection.is_usable():
        connection.close()
    superuser_sql(EMPTY_TABLES)


@pytest.fixture(scope="session")
def corpus():
    """Other people's files: `openapi/` and `wsdl/`, each listed in its SOURCES.tsv, and Chinook's scripts in `sql/`."""
    folder = Path(os.environ.get("REACH_TEST_CORPUS") or Path(__file__).resolve().parents[2] / "shared" / "corpus")
    if not folder.is_dir():
        pytest.skip("needs a corpus of real documents, named by REACH_TEST_CORPUS")
    return folder
