"""Looks at every part that a gateway needs. It repairs nothing, and no finding holds a secret."""

import asyncio
import os
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from datetime import timedelta
from typing import Literal, NamedTuple, TypeVar

import pgtrigger
import psycopg
from django.conf import settings
from django.db import DatabaseError, connection
from django.db.models import F
from django.db.models.functions import Now

from approvals import notifications
from audit import chain, conf, crypto
from audit.models import Pending
from gateway.runtime import readiness
from gateway.runtime.adapter_pool import AdapterPool
from gateway.runtime.database import STATEMENT_SECONDS, patience
from reach_project.celery import app
from reach_project.conf import keys
from reach_project.conf.home import StartError
from reach_project.ops import heartbeat, keyring, stored_rules
from reach_project.server import broker, database
from reach_project.server.database import fetch
from registry import catalogue, describing
from registry.adapters.base import BadConfig, Fault
from registry.adapters.messages import alerting
from registry.catalogue import LiveConnector
from registry.models import Tool

T = TypeVar("T")

OLDEST_POSTGRESQL = 15
START_SECONDS = 20
SEALED_WITHIN = timedelta(minutes=1)
BEAT_WITHIN = timedelta(seconds=3 * heartbeat.EVERY_SECONDS)
AUDIT_TABLES = ("audit_event", "audit_seal", "audit_checkpoint", "audit_archive")
IN_FORCE = "SELECT tgrelid::regclass::text, tgname FROM pg_trigger WHERE tgenabled IN ('O', 'A') AND NOT tgisinternal"


class Finding(NamedTuple):
    verdict: Literal["ok", "warn", "FAIL", "skip"]
    part: str
    text: str  # Unless all is well, it ends with the fix.


def examine(wait: float) -> Iterator[Finding]:
    """`wait` is how many seconds a worker has to answer, and then beat."""
    with ExitStack() as stack:
        try:
            stack.enter_context(patience(STATEMENT_SECONDS))
            stack.enter_context(database.opened(create=False, seconds=START_SECONDS))
            yield from _server()
            yield (tables := _migrations())
            if tables.verdict == "FAIL":
                yield Finding("skip", "the rest", "It needs the tables.")
                return
            yield _triggers()
            yield (key_check := _keys())
            if key_check.verdict != "FAIL":
                yield (writes := _writes())
                if writes.verdict == "FAIL":
                    yield Finding("skip", "the rest", "It needs a database that takes writes.")
                    return
            yield from _background(wait)
            yield _sealer()
            yield _checkpoint_file()
            yield from _rules()
            if key_check.verdict == "FAIL":
                yield Finding("skip", "alerts, connectors", "They need the keys.")
            else:
                yield from _alerts()
                yield from _connectors()
        except StartError as error:
            yield Finding("FAIL", "database", str(error))
        except (DatabaseError, psycopg.Error) as error:
            where = f"{settings.REACH_HOME}/postgres.log" if settings.REACH_EMBEDDED_DATABASE else "DATABASE_URL"
            yield Finding("FAIL", "database", f"{database.explain(error)} Check {where}, and that the server runs.")


def _server() -> Iterator[Finding]:
    ((version, encoding, standby, fsync, commit, role, superuser),) = fetch(
        """SELECT current_setting('server_version_num')::int, current_setting('server_encoding'), pg_is_in_recovery(),
                  current_setting('fsync'), current_setting('synchronous_commit'), rolname, rolsuper
           FROM pg_roles WHERE rolname = current_user"""
    )
    pooled = " behind a pooler" if database.is_pooled(connection.connection) else ""
    name = f"{'Embedded ' * settings.REACH_EMBEDDED_DATABASE}PostgreSQL {version // 10_000}.{version % 10_000}{pooled}"
    if version // 10_000 < OLDEST_POSTGRESQL:
        yield Finding("FAIL", "database", f"{name} is too old. Use {OLDEST_POSTGRESQL} or later.")
    elif encoding != "UTF8":
        yield Finding("FAIL", "database", f"Its encoding is {encoding}. Create it with ENCODING 'UTF8'.")
    elif standby:
        yield Finding("FAIL", "database", "It is a standby, and takes no writes. Name the primary in DATABASE_URL.")
    elif "off" in (fsync, commit):
        yield Finding("warn", "database", f"{name} can lose events in a crash. Turn on fsync and synchronous_commit.")
    else:
        yield Finding("ok", "database", f"{name}.")
    if superuser:
        yield Finding("FAIL", "role", f"{role} is a superuser. Connect as a plain role that owns the database.")
    else:
        yield Finding("ok", "role", f"{role} is no superuser.")


def _writes() -> Finding:
    try:
        readiness.try_an_event()
    except DatabaseError as error:
        fix = "No call can be recorded. See that its disk has room, and that it is not read-only."
        return Finding("FAIL", "writes", f"{database.explain(error)} {fix}")
    return Finding("ok", "writes", "An event can be stored.")


def _migrations() -> Finding:
    if database.has_pending_migrations():
        return Finding("FAIL", "migrations", "Some have not been applied. Run `reach migrate`.")
    return Finding("ok", "migrations", "All are applied.")


def _triggers() -> Finding:
    wanted = {(table, name) for table in AUDIT_TABLES for name in ("append_only", "archive_first")}
    wanted |= {(model._meta.db_table, trigger.get_pgid(model)) for model, trigger in pgtrigger.registered()}
    if lacking := sorted(wanted - set(fetch(IN_FORCE))):
        names = ", ".join(f"{name} on {table}" for table, name in lacking)
        fix = "Run `ALTER TABLE ... ENABLE TRIGGER USER` (a backup and restore bring back one that was dropped)"
        return Finding("FAIL", "triggers", f"Off or gone: {names}. {fix}, then `reach audit verify`.")
    return Finding("ok", "triggers", "The audit log is append-only, and calls and policy are guarded.")


def _keys() -> Finding:
    if missing := keys.missing():
        return Finding("FAIL", "keys", f"Missing: {', '.join(missing)}. Set them as the running gateway has them.")
    tried, unopened = keyring.try_stored()
    problems = keyring.identity_problems()
    if unopened:
        problems.append(f"{unopened[0]} Put the old key back after the new one ({len(unopened)} of {tried} fail).")
    if problems:
        return Finding("FAIL", "keys", " ".join(problems))
    return Finding("ok", "keys", f"All are present, fit the audit log, and open the {tried} stored value(s) tried.")


def _background(wait: float) -> Iterator[Finding]:
    sender = secrets.token_hex(8)
    try:
        broker.check_address()
        with app.connection_for_write() as link:
            link.ensure_connection(max_retries=0)
            app.send_task(heartbeat.TASK, [sender], expires=wait + 60, connection=link)
            kind = link.transport.driver_type
    except Exception as error:
        yield Finding("FAIL", "broker", _broker_problem(error))
        yield Finding("skip", "workers", "They are reached through the broker, and so is beat.")
        return
    yield Finding("ok", "broker", f"It takes messages ({kind}).")

    if not (answered := _within(wait, lambda: heartbeat.heard(sender))):
        text = f"None answered in {wait:g} s. Start `reach worker` or `reach up` on this database and this broker."
        yield Finding("FAIL", "workers", text)
        yield Finding("skip", "beat", "Only a worker can hear it.")
        return
    yield Finding("ok", "workers", f"{min(answered)} answered.")
    if ages := _within(wait, lambda: [age for age in heartbeat.heard(heartbeat.BEAT).values() if age < BEAT_WITHIN]):
        yield Finding("ok", "beat", f"Its last tick was {min(ages).total_seconds():.0f} s ago.")
    else:
        yield Finding("FAIL", "beat", "No tick arrives, so nothing is sealed, swept or sent. Start `reach beat`.")


def _broker_problem(error: BaseException) -> str:
    """By the type of its cause alone: the text can quote the address, with its password."""
    if isinstance(error, StartError):
        return str(error)
    error = error.__cause__ or error  # kombu wraps every client's error in one of its own.
    fix = "Check BROKER_URL, and that the broker runs." if settings.REACH_BROKER_URL else "Run `reach migrate`."
    return f"It takes no message ({type(error).__name__}). {fix}"


def _within(seconds: float, look: Callable[[], T]) -> T:
    give_up = time.monotonic() + seconds
    while not (found := look()) and time.monotonic() < give_up:
        time.sleep(0.05)
    return found


def _sealer() -> Finding:
    lag = Pending.objects.order_by("pk").values_list(Now() - F("event__at"), flat=True).first()
    if lag is None or lag < SEALED_WITHIN:
        return Finding("ok", "sealer", f"{chain.head():,} event(s) are sealed, and none has waited a minute.")
    waiting = f"{Pending.objects.count():,} event(s) wait, the oldest for {lag.total_seconds():,.0f} s."
    return Finding("FAIL", "sealer", f"{waiting} See that a worker and beat run; if so, run `reach audit verify`.")


def _checkpoint_file() -> Finding:
    path = conf.checkpoint_file().absolute()
    try:
        chain.check_end()
    except chain.Damaged as error:
        return Finding("FAIL", "checkpoints", f"{error} Run `reach audit verify`.")
    except OSError as error:
        return Finding("warn", "checkpoints", f"{path} cannot be read ({error.strerror}), so exports are refused here.")
    nearest = next(each for each in (path, *path.parents) if os.path.exists(each))
    if os.access(nearest, os.W_OK) and os.path.isdir(nearest) != (nearest == path):
        return Finding("ok", "checkpoints", f"They can be copied to {path}.")
    text = f"{path} cannot be written here, so a log that is cut off would not show."
    return Finding("warn", "checkpoints", f"{text} On the workers, set REACH_AUDIT_CHECKPOINT_FILE.")


def _alerts() -> Iterator[Finding]:
    problems = {}
    for failure in notifications.failures():
        problems[failure.place] = f"{failure.count:,} alert(s) have not arrived. {failure.problem}"
    channels = notifications.chat_urls().values()
    for number, url in enumerate(channels, 1):
        try:
            alerting.account_of(url)
        except Fault as fault:
            problems[notifications.chat_place(number)] = str(fault)
    for place, problem in problems.items():
        yield Finding("FAIL", "alerts", f"{problem} Check {place}, and that the workers have it and reach its server.")
    if not problems:
        email = "on" if settings.REACH_EMAIL_ENABLED else "off"
        yield Finding(
            "ok", "alerts", f"None has failed. Email is {email}, and {len(channels)} chat channel(s) are set."
        )


def _rules() -> list[Finding]:
    findings = [Finding("warn", "rules", entry.text) for entry in [*stored_rules.refused(), *stored_rules.marked()]]
    if held := stored_rules.held(Tool.objects.all()):
        text = f"These look dangerous, and their calls are held until staff classify them: {', '.join(held)}."
        findings.append(Finding("warn", "rules", f"{text} Give each a `risk`, in the admin or in reach.yaml."))
    return findings or [Finding("ok", "rules", "Every stored rule is in force as it is written.")]


def _connectors() -> list[Finding]:
    connectors = catalogue.load(None).connectors.values()

    async def check_all() -> list[Finding]:
        adapters = AdapterPool()
        try:
            return await asyncio.gather(*(_connector(adapters, view) for view in views))
        finally:
            await adapters.close()

    views: list[LiveConnector] = []
    broken = []
    for connector in connectors:
        try:
            views += connector.environments.values()
        except BadConfig as error:  # Its adapter's extra is not installed here.
            broken.append(Finding("FAIL", f"connector {connector.name}", str(error)))
    return broken + asyncio.run(check_all())


async def _connector(adapters: AdapterPool, connector: LiveConnector) -> Finding:
    part = f"connector {connector.key}"
    try:
        if problems := connector.secrets.problems():
            return Finding("FAIL", part, " ".join(problems.values()))
        if not connector.enabled:
            return Finding("warn", part, "It is disabled, so its system was not asked. Staff enable it in the admin.")
        if connector.settings.mode == "shadow":
            return Finding("ok", part, "It is in shadow mode, so its system was not asked.")
        async with adapters.lend(connector) as adapter:
            problem = await describing.check_health(adapter)
    except (BadConfig, crypto.WrongKey) as error:
        return Finding("FAIL", part, str(error))
    except Fault as fault:
        problem = str(fault)
    except Exception as error:
        return Finding("FAIL", part, f"Its check broke ({type(error).__name__}). Check its configuration.")
    if problem:
        return Finding("FAIL", part, f"{problem} Check its address and secrets, and that this machine reaches it.")
    return Finding("ok", part, "Its secrets are usable, and its health check passes.")
