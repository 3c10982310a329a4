"""Opens the database, embedded or not, with its keys loaded and its tables current."""

import hashlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import metadata
from pathlib import Path

import psycopg
from django.apps import apps
from django.conf import settings
from django.core.management import call_command
from django.db import connection, connections
from django.db.migrations.executor import MigrationExecutor
from psycopg import sql
from psycopg.conninfo import make_conninfo

from reach_project import keys
from reach_project.embedded import keeper
from reach_project.home import StartError

MIGRATION_LOCK = 0x7265616368  # "reach"


def conninfo() -> str:
    """The libpq connection string of the database that Django uses, with its TLS options."""
    parameters = connection.get_connection_params()
    return make_conninfo("", **{name: value for name, value in parameters.items() if isinstance(value, str | int)})


@contextmanager
def opened() -> Iterator[keeper.Keeper | None]:
    """Yield the keeper of the embedded database, which runs for the length of the block, or None for another."""
    keys.load()
    home = settings.REACH_HOME
    with ExitStack() as stack:
        embedded = settings.REACH_EMBEDDED_DATABASE
        running = stack.enter_context(keeper.running(home, keys.database_password(home))) if embedded else None
        stack.callback(connections.close_all)
        yield running


def ensure_tables(*, upgrade: bool) -> None:
    """Fill an empty database. Change one that is in use only with `upgrade`: other nodes may run on it."""
    with connection.cursor() as cursor:
        cursor.execute("SELECT obj_description(to_regclass('django_migrations'), 'pg_class')")
        (stamp,) = cursor.fetchone()
    if stamp == _fingerprint():
        return
    if upgrade or stamp is None:
        call_command("migrate", verbosity=0, interactive=False, skip_checks=True)
    elif _has_pending_migrations():
        raise StartError("The database is older than this version of Agent-Reach. Run `reach migrate` first.")


@contextmanager
def migrating() -> Iterator[None]:
    """One migration at a time. Only one that ran to its end is stamped, and spares later starts the work."""
    with psycopg.connect(conninfo()) as guard:
        # A transaction's lock, unlike a session's, also holds behind a connection pooler.
        guard.execute("SELECT pg_advisory_xact_lock(%s)", [MIGRATION_LOCK])
        yield
        stamp = "incomplete" if _has_pending_migrations() else _fingerprint()
        guard.execute(sql.SQL("COMMENT ON TABLE django_migrations IS {}").format(stamp))


def _has_pending_migrations() -> bool:
    executor = MigrationExecutor(connection)
    return bool(executor.migration_plan(executor.loader.graph.leaf_nodes()))


def _fingerprint() -> str:
    digest = hashlib.sha256(metadata.version("django-agent-reach").encode())
    for app in apps.get_app_configs():
        for migration in sorted(Path(app.path).glob("migrations/*.py")):
            digest.update(migration.read_bytes())
    return digest.hexdigest()
