"""Opens the database, embedded or not, with its keys loaded and its tables current."""

import hashlib
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import metadata
from pathlib import Path
from typing import Any

import psycopg
from django.apps import apps
from django.conf import settings
from django.core.management import call_command
from django.db import connection, connections, transaction
from django.db.migrations.executor import MigrationExecutor
from psycopg import sql
from psycopg.conninfo import make_conninfo

from audit import crypto
from reach_project.conf import keys
from reach_project.conf.home import StartError
from reach_project.server import postgres, watchdog

MIGRATION_LOCK = 0x7265616368  # "reach"
MARK_LOCK = MIGRATION_LOCK + 1
DIGEST_MARKED = "audit_pending"  # The table whose comment names the digest key.
# For the rest of one transaction, whatever the server or the role sets.
NO_TIME_LIMITS = """
SELECT set_config(name, '0', true) FROM pg_settings
WHERE name IN ('statement_timeout', 'transaction_timeout', 'idle_in_transaction_session_timeout')
"""
OUTDATED = "The database is older than this version of Agent-Reach. Run `reach migrate` first."
OTHER_DIGEST_KEY = (
    "REACH_DIGEST_KEY is not the key that this database was written with. "
    "Give every node the same keys; `reach keys export` prints them where they work."
)


def conninfo() -> str:
    """The libpq connection string of the database that Django uses, with its TLS options."""
    parameters = connection.get_connection_params()
    return make_conninfo("", **{name: value for name, value in parameters.items() if isinstance(value, str | int)})


def fetch(statement: str | sql.Composed, *params: Any) -> list[tuple[Any, ...]]:
    with connection.cursor() as cursor:
        cursor.execute(statement if isinstance(statement, str) else statement.as_string(), params or None)
        return cursor.fetchall() if cursor.description else []


def is_pooled(client: psycopg.Connection[Any]) -> bool:
    """Whether a pooler stands in between. A pooler gives its client a made-up backend process id."""
    return client.execute("SELECT pg_backend_pid()").fetchone() != (client.info.backend_pid,)


def explain(error: BaseException) -> str:
    """Why the database cannot be used. The first line is the cause; the lines after it can quote a statement."""
    cause = str(error).partition("\n")[0].rpartition("failed: ")[2]
    which = "embedded database" if settings.REACH_EMBEDDED_DATABASE else "database in DATABASE_URL"
    return f"Cannot use the {which}: {' '.join(cause.split()).rstrip('.')}."


@contextmanager
def opened(*, create: bool = True, seconds: float = watchdog.START_SECONDS) -> Iterator[watchdog.Watchdog | None]:
    """Yield the watchdog of the embedded database, which runs for the length of the block, or None for another.

    Without `create`, neither a key nor an embedded database is made. The embedded one has `seconds` to get ready.
    """
    home, embedded = settings.REACH_HOME, settings.REACH_EMBEDDED_DATABASE
    if create:
        keys.load()
    elif embedded and not postgres.Cluster(home).exists():
        raise StartError(f"{home} holds no database. Set REACH_HOME or DATABASE_URL, or start one with `reach up`.")
    with ExitStack() as stack:
        running = None
        if embedded:
            running = stack.enter_context(watchdog.running(home, keys.database_password(home), seconds))
        stack.callback(connections.close_all)
        yield running


def ensure_tables(*, upgrade: bool) -> None:
    """Fill an empty database. Change one that is in use only with `upgrade`: other nodes may run on it."""
    stamp = _stamp_of("django_migrations")
    if stamp == _fingerprint():
        return
    if upgrade or stamp is None:
        call_command("migrate", verbosity=0, interactive=False, skip_checks=True)
    elif has_pending_migrations():
        raise StartError(OUTDATED)


def prepare(*, upgrade: bool) -> None:
    """`ensure_tables`, and refuse a digest key other than the one that the database was first used with.

    With another key, the sealer would record this process's events as forged, and that cannot be undone.
    """
    ensure_tables(upgrade=upgrade)
    if _stamp_of(DIGEST_MARKED) is None:
        with transaction.atomic():
            fetch("SELECT pg_advisory_xact_lock(%s)", MARK_LOCK)
            owns = fetch("SELECT pg_has_role(relowner, 'USAGE') FROM pg_class WHERE oid = %s::regclass", DIGEST_MARKED)
            if owns == [(True,)] and _stamp_of(DIGEST_MARKED) is None:
                fetch(f"COMMENT ON TABLE {DIGEST_MARKED} IS %s", digest_mark())
    if has_other_digest_key():
        raise StartError(OTHER_DIGEST_KEY)


def digest_mark() -> str:
    """Identifies the digest key without revealing it."""
    return crypto.digest("key mark", b"")[:32]


def has_other_digest_key() -> bool:
    return _stamp_of(DIGEST_MARKED) not in (None, digest_mark())


def _stamp_of(table: str) -> str | None:
    stamp: str | None = fetch("SELECT obj_description(to_regclass(%s), 'pg_class')", table)[0][0]
    return stamp


@contextmanager
def migrating() -> Iterator[None]:
    """One migration at a time. A complete one stamps the database, so that later starts skip the check."""
    with psycopg.connect(conninfo(), prepare_threshold=None) as guard:
        # A transaction's lock, unlike a session's, also holds behind a connection pooler. Those who wait for it hold
        # no transaction, or they could take up the pooler's last connection, which the migration needs.
        while guard.execute("SELECT pg_try_advisory_xact_lock(%s)", [MIGRATION_LOCK]).fetchone() != (True,):
            guard.rollback()
            time.sleep(0.2)
        guard.execute(NO_TIME_LIMITS)
        yield
        stamp = "incomplete" if has_pending_migrations() else _fingerprint()
        guard.execute(sql.SQL("COMMENT ON TABLE django_migrations IS {}").format(stamp))


def has_pending_migrations() -> bool:
    executor = MigrationExecutor(connection)
    return bool(executor.migration_plan(executor.loader.graph.leaf_nodes()))


def _fingerprint() -> str:
    digest = hashlib.sha256(metadata.version("django-agent-reach").encode())
    for app in apps.get_app_configs():
        for migration in sorted(Path(app.path).glob("migrations/*.py")):
            digest.update(migration.read_bytes())
    return digest.hexdigest()
