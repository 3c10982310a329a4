"""Copies every row out of one snapshot, while the gateway runs.

It streams COPY rather than running pg_dump, whose output is not meant for a server older than itself: the embedded
PostgreSQL is newer than most external ones. The tables are not in the file, since the migrations make them.
"""

from collections.abc import Generator
from contextlib import closing
from datetime import datetime
from importlib import metadata
from typing import IO, Any

import msgspec
from django.db import connection, transaction
from django.db.migrations.loader import MigrationLoader
from django.utils import timezone
from psycopg import sql

from audit import chain, crypto, events
from audit.progress import ProgressLine
from reach_project.conf import keys
from reach_project.ops import backup_format, keyring
from reach_project.ops.backup_format import Refused
from reach_project.server import database
from reach_project.server.database import fetch

FRAME_BYTES = 1 << 20

COLUMNS = """
SELECT relname, attname, atttypid = 'bytea'::regtype FROM pg_class JOIN pg_attribute ON attrelid = pg_class.oid
WHERE relnamespace = to_regnamespace(quote_ident(current_schema())) AND relkind = 'r'
  AND relname <> 'django_migrations' AND pg_has_role(relowner, 'USAGE')
  AND attnum > 0 AND NOT attisdropped AND attgenerated = ''
ORDER BY 1, 2
"""
SEQUENCES = "SELECT sequencename, last_value FROM pg_sequences WHERE schemaname = current_schema() AND last_value > 0"
# COPY's text must read the same on the server that restores it, whatever either one's settings.
PORTABLE = "SET LOCAL DateStyle = ISO; SET LOCAL IntervalStyle = postgres; SET LOCAL extra_float_digits = 3"


class Manifest(msgspec.Struct):
    """The first frame. Each later one is a table's name, a line break, and whole rows in COPY's text format."""

    taken_at: datetime
    version: str
    migrations: list[tuple[str, str]]
    tables: dict[str, list[str]]
    sequences: dict[str, int]
    encryption_keys: list[str]  # The id of each key that some stored value is encrypted with.
    digest_mark: str
    signed: dict[str, Any]  # A signed statement, by which a restore recognises the signing key.
    sealed: int  # The seq of the last sealed event.


def tables() -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for table, column, _ in fetch(COLUMNS):
        found.setdefault(table, []).append(column)
    return found


def copying(table: str, columns: list[str], direction: str) -> sql.Composed:
    names = sql.SQL(", ").join(map(sql.Identifier, columns))
    return sql.SQL("COPY {} ({}) {}").format(sql.Identifier(table), names, sql.SQL(direction))


def require_keys() -> None:
    if lacking := [name for name in keys.missing() if name in keyring.FOR_DATA]:
        raise Refused(f"Keys are missing: {', '.join(lacking)}. Set those of the gateway that the data belongs to.")


def write(file: IO[bytes], progress: ProgressLine | None = None) -> Manifest:
    """Raise `Refused` rather than write a backup that the gateway's own keys could not restore."""
    require_keys()
    loader = MigrationLoader(connection)
    if not loader.applied_migrations:
        raise Refused("The database is empty, so there is nothing to back up.")
    if set(loader.graph.nodes) != {key for key in loader.applied_migrations if key[0] in loader.migrated_apps}:
        raise Refused("The database belongs to another version of Agent-Reach. Back it up with that version.")
    if "audit_event" not in tables():
        raise Refused("A backup needs the role that owns the gateway's tables. Name it in DATABASE_URL.")
    tried, unopened = keyring.try_stored()
    problems = keyring.identity_problems()
    # Some values may be under a key that was retired on purpose, so a backup is refused only if none opens.
    if len(unopened) == tried:
        problems += unopened[:1]
    if problems:
        raise Refused(" ".join(problems))
    events.record("backup.started", actor="operator")
    with transaction.atomic():
        fetch("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
        fetch(f"{PORTABLE}; {database.NO_TIME_LIMITS}")
        if fetch("SELECT pg_try_advisory_xact_lock_shared(%s)", database.MIGRATION_LOCK) != [(True,)]:
            raise Refused("A migration is running. Try again when it has ended.")
        manifest = Manifest(
            taken_at=timezone.now(),
            version=metadata.version("django-agent-reach"),
            migrations=sorted(loader.graph.nodes),
            tables=tables(),
            sequences=dict(fetch(SEQUENCES)),
            encryption_keys=_keys_in_use(),
            digest_mark=database.digest_mark(),
            signed=chain.sign("backup"),
            sealed=chain.head(),
        )
        with closing(_frames(manifest)) as parts:  # A COPY left open by a full disk would block the rollback.
            backup_format.write(file, progress.measured(parts) if progress else parts)
    return manifest


def _keys_in_use() -> list[str]:
    newest, *older = crypto.key_ids()
    used = {newest} | {key for _, blob, _ in keyring.factors() for key in older if blob.startswith(key)}
    for table, column, binary in fetch(COLUMNS):
        unseen = [key for key in older if key not in used]
        if binary and unseen:
            query = sql.SQL("SELECT DISTINCT substring({0} FOR 4) FROM {1} WHERE substring({0} FOR 4) = ANY(%s)")
            used |= {bytes(key) for (key,) in fetch(query.format(*map(sql.Identifier, (column, table))), unseen)}
    return sorted(key.hex() for key in used)


def _frames(manifest: Manifest) -> Generator[bytes]:
    yield msgspec.json.encode(manifest)
    for table, columns in manifest.tables.items():
        head, rows = f"{table}\n".encode(), bytearray()
        with connection.connection.cursor() as cursor, cursor.copy(copying(table, columns, "TO STDOUT")) as copy:
            for row in copy:
                rows += row
                if len(rows) >= FRAME_BYTES:
                    yield head + rows
                    rows.clear()
        if rows:
            yield head + rows
