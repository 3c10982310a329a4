"""Drift: checks each connector's system every hour, and stops the tools that no longer match it."""

import asyncio
import logging
import threading
import time
from collections.abc import Iterator
from datetime import timedelta
from functools import partial
from typing import Any, NamedTuple

from django.db import transaction
from django.db.models import Q
from django.db.models.functions import Now
from django.utils import timezone, translation
from django.utils.translation import gettext as _

from audit import events
from gateway.monitoring import drift_check, health, schema_changes
from registry import describing, differences, importing, lifecycle, services, staff
from registry.adapters.base import JSON, Adapter, BadConfig, Business, Description, Document, Fault, Permanent
from registry.differences import Change
from registry.models import Connector, Patrol, StoredDocument, Tool
from registry.secrets import digest_of
from registry.staff import Actor

EVERY = timedelta(hours=1)
DESCRIBE_SECONDS = 120
ROUND_SECONDS = 20  # A round starts no connector after this. The next round takes the rest.
MOST_CHANGES = 200  # Kept for one tool.

logger = logging.getLogger(__name__)
_checking = threading.Lock()  # So that slow systems never take more than one of a worker's threads.


class Finding(NamedTuple):
    tool: Tool
    digest: str | None  # Of the tool as the system describes it: empty if gone, None if only the sample read differs.
    changes: list[Change]


class Down(Exception):
    """The system does not answer. The health check reports that, so it is no drift."""


def check_due() -> None:
    if not _checking.acquire(blocking=False):
        return
    try:
        ends = time.monotonic() + ROUND_SECONDS
        for connector in Connector.objects.filter(enabled=True).order_by("patrol__checked_at"):
            if time.monotonic() < ends and connector.settings.mode == "live" and _claim(connector):
                try:
                    check(connector)
                except Exception:
                    logger.exception("The drift check of %s failed.", connector.name)
    finally:
        _checking.release()


def _claim(connector: Connector) -> bool:
    Patrol.objects.bulk_create([Patrol(connector_id=connector.pk)], ignore_conflicts=True)
    due = Patrol.objects.filter(Q(checked_at=None) | Q(checked_at__lte=Now() - EVERY), pk=connector.pk)
    return bool(due.update(checked_at=Now()))


@translation.override(None)  # What it finds is stored, and must not depend on who asked.
def check(connector: Connector, *, by: Actor = "system") -> Patrol:
    """Describe the production system and make its sample read. A part that fails keeps its earlier findings."""
    connector = Connector.objects.get(pk=connector.pk)
    if not connector.enabled or connector.settings.mode != "live":
        raise BadConfig(_("Nothing is sent to a connector that is disabled or in shadow mode, not even a check."))
    before = _stored_state(connector)
    found: dict[str, JSON | None] = {}
    problems, down = [], False
    for key, look in (("described", partial(_describe, connector)), ("probed", partial(_sample, connector, by))):
        try:
            seen = look()
            found[key] = None if seen is None else {each.tool.name: _stored(each) for each in seen}
        except BadConfig as bad:
            problems.append(str(bad))
        except Down:
            down = True
    with transaction.atomic():
        services.lock_policy()
        state = Patrol.objects.get_or_create(connector_id=connector.pk)[0]
        if before == _stored_state(Connector.objects.get(pk=connector.pk)):  # An edit meanwhile voids the findings.
            _record(connector, state, found, problems, down=down)
        return state


def _stored_state(connector: Connector) -> object:
    tools = connector.tools.values_list("pk", "version", "offered", "removed", "switch_at")
    return services.connector_state(connector), list(tools)


def _stored(finding: Finding) -> JSON:
    changes = [list(change) for change in finding.changes[:MOST_CHANGES]]
    return {"version": finding.tool.version_id, "digest": finding.digest, "changes": changes}


async def _live_description(adapter: Adapter[Any], *, documented: bool) -> Description | None:
    """None where only a stored document describes the system."""
    try:
        async with asyncio.timeout(DESCRIBE_SECONDS):
            if isinstance(adapter, describing.Publishing):
                document = await adapter.fetch()
                return await adapter.describe(document) if document else None
            try:
                return None if documented else await adapter.describe(None)
            except BadConfig:
                await adapter.check()  # `describe` also raises `BadConfig` for a system that is down.
                raise
    except (Business, Permanent) as fault:
        raise BadConfig(_("It could not be described. %s") % fault) from None
    except (Fault, TimeoutError):
        raise Down from None


def _describe(connector: Connector) -> list[Finding] | None:
    documented = StoredDocument.objects.filter(pk=connector.pk).exists()
    description = describing.ask(connector, lambda adapter: _live_description(adapter, documented=documented))
    return list(_compare(connector, description)) if description else None


def _compare(connector: Connector, description: Description) -> Iterator[Finding]:
    specs = importing.specs_by_name(connector, description)
    for tool in connector.tools.filter(removed=False).select_related("version"):
        assert tool.version is not None
        spec = specs.get(tool.name)
        digest = digest_of(spec) if spec else ""
        known = digest == tool.offered
        # Staff who scheduled this same change have judged that the current version works until the switch.
        if digest == tool.version.digest or (known and tool.switch_at and not tool.drift):
            continue
        changes = differences.between(importing.spec_of(tool.version.spec), spec)
        if not known or differences.breaking(changes):
            yield Finding(tool, digest, changes)


def _sample(connector: Connector, by: Actor) -> list[Finding] | None:
    try:
        sampled = drift_check.run(connector, by)
    except Business:  # A fault's own message may quote the system's data, so it is left out.
        raise BadConfig(_("The system rejected its probe.")) from None
    except Permanent:
        raise BadConfig(_("Its probe could not be made.")) from None
    except (Fault, TimeoutError):
        raise Down from None
    if sampled is None:
        return None
    tool, changes = sampled
    return [Finding(tool, None, changes)] if changes else []


def findings(connector: Connector) -> list[Finding]:
    """What the last check found about versions that are still current. Breaking changes come first."""
    state = Patrol.objects.filter(pk=connector.pk).first()
    if state is None:
        return []
    found = []
    for tool in connector.tools.filter(name__in=[*state.described, *state.probed], removed=False):
        parts: list[JSON] = [each.get(tool.name, {}) for each in (state.described, state.probed)]
        described, sampled = [part if part.get("version") == tool.version_id else {} for part in parts]
        if changes := [Change(*change) for part in (sampled, described) for change in part.get("changes", ())]:
            found.append(Finding(tool, described.get("digest"), changes))
    return sorted(found, key=lambda finding: not differences.breaking(finding.changes))


def _record(connector: Connector, state: Patrol, found: JSON, problems: list[str], *, down: bool) -> None:
    known = {(each.tool.name, change) for each in findings(connector) for change in each.changes}
    fresh_problems = [problem for problem in problems if problem not in state.problems]
    state.described, state.probed = (found.get(key, getattr(state, key)) or {} for key in ("described", "probed"))
    state.blind = list(found.values()) == [None, None]
    state.problems = [*state.problems, *fresh_problems] if down else problems
    state.checked_at, state.down = timezone.now(), down
    state.save()

    now, name = findings(connector), connector.name
    drift = {each.tool.pk: "\n".join(map(str, differences.breaking(each.changes))) for each in now}
    mended = []
    for tool in connector.tools.filter(~Q(drift="") | Q(pk__in=drift)):
        text = drift.get(tool.pk, "")
        if tool.drift != text:  # Even an update of no row would reload every snapshot.
            Tool.objects.filter(pk=tool.pk).update(drift=text)
            if not text:
                mended.append(tool.name)
    news = [each for each in now if any((each.tool.name, change) not in known for change in each.changes)]
    security = staff.members(staff.SECURITY)  # Only they can accept a change.
    if news:
        stopped = [each.tool.name for each in news if drift[each.tool.pk]]
        title = _("%s no longer matches its system, and some tools take no calls") if stopped else _("%s has changed")
        tools = [each.tool.name for each in news]
        health.alert(name, "connector.drifted", title % name, security, tools=tools, stopped=stopped)
    if mended:
        health.alert(name, "connector.mended", _("Tools of %s match their system again") % name, security, tools=mended)
    if fresh_problems:
        health.alert(name, "connector.unchecked", _("%s answers, but cannot be checked for changes") % name)


def stamp(found: list[Finding]) -> str:
    """A digest of the findings that a page shows, by which a stale form is recognised."""
    return digest_of([[each.tool.pk, each.tool.version_id, each.digest] for each in found])


def reimport(
    connector: Connector, *, shown: str | None = None, accept_breaking: bool = False, by: Actor
) -> importing.Report:
    """Import the tools as the system describes them now. Raises `BadConfig`.

    `shown` is the `stamp` of the findings that a person has read. A tool that is stopped and turns out as they read
    takes its new version at once, since a notice would only keep it stopped.
    """
    connector = Connector.objects.get(pk=connector.pk)
    document = importing.stored_document(connector)
    if document:  # A connector with no stored document is described live instead.
        document = describing.ask(connector, _fetch) or document
    given = connector.name, connector.type, connector.stored_config, connector.stored_settings
    described = services.describe_connector(*given, document=document)
    if described.problem:
        raise BadConfig(described.problem)
    with transaction.atomic():
        services.lock_policy()
        found, current = findings(connector), Connector.objects.get(pk=connector.pk)
        edited = services.connector_state(current) != services.connector_state(connector)
        if edited or shown not in (None, stamp(found)):
            raise BadConfig(_("The connector or its differences changed meanwhile. Look at them again."))
        for tool in connector.tools.exclude(drift="").select_related("version"):
            # Offer a declined or rolled-back version again: it may end the drift.
            if tool.version and not tool.pending:
                Tool.objects.filter(pk=tool.pk).update(offered=tool.version.digest)
        report = services.save_connector(
            *given, document=document, described=described, accept_breaking=accept_breaking, by=by
        )[1]
        if shown and not connector.adapter_class.unclassified:
            _accept_shown(connector, found, report, by)
        schema_changes.follow_import(current, report, by=by)
        events.record("connector.reimported", actor=by, connector=connector.name)
    if found and connector.enabled and connector.settings.mode == "live":
        check(connector, by=by)  # Only a new check clears what the sample read found, or a change since undone.
    return report


def _accept_shown(connector: Connector, found: list[Finding], report: importing.Report, by: Actor) -> None:
    read = {each.tool.pk: each for each in found if each.tool.drift}
    waiting = lifecycle.pending(connector.tools.filter(pk__in=read))
    same = [pk for pk, offered in waiting.values_list("pk", "offered") if offered == read[pk].digest]
    for tool in lifecycle.accept(connector.tools.filter(pk__in=same), lifecycle.NOW, by=by):
        report.waiting = [name for name in report.waiting if name != tool.name]
        (report.removed if tool.removed else report.changed).append(tool.name)
        report.changes.setdefault(tool.name, read[tool.pk].changes)


async def _fetch(adapter: Adapter[Any]) -> Document | None:
    try:
        return await adapter.fetch() if isinstance(adapter, describing.Publishing) else None
    except Fault as fault:
        raise BadConfig(_("Its document could not be fetched. %s") % fault) from None
