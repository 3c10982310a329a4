"""What staff do with versions: accept or decline one that waits, and roll back. Each raises `BadConfig` or commits."""

from collections.abc import Sequence
from datetime import UTC, timedelta

from django.db import transaction
from django.db.models import Q, QuerySet
from django.utils import timezone
from django.utils.translation import gettext as _

from audit import events
from registry import approval_requirements, importing
from registry.adapters.base import JSON, BadConfig
from registry.models import SchemaVersion, Tool
from registry.secrets import digest_of
from registry.services import lock_policy
from registry.staff import Actor

NOTICE = timedelta(days=7)
NOW = timedelta(0)


def pending(tools: QuerySet[Tool]) -> QuerySet[Tool]:
    """Those with a version or a removal that is not in force yet, accepted or not."""
    return tools.filter(Q(next_version__isnull=False) | Q(leaving=True))


def undecided(tools: QuerySet[Tool]) -> QuerySet[Tool]:
    return pending(tools).filter(switch_at=None)


def stamp(tools: QuerySet[Tool]) -> str:
    """Stands for what waits, so that staff decide on what they saw."""
    return digest_of(list(pending(tools).order_by("pk").values_list("pk", "version", "next_version")))


def _locked(tools: QuerySet[Tool], shown: str | None) -> list[Tool]:
    lock_policy()
    if shown not in (None, stamp(tools)):
        raise BadConfig(_("What waits has changed since this page was opened. Read the difference again."))
    return list(pending(tools).select_related("version", "next_version").prefetch_related("connector"))


def _event(kind: str, tool: Tool, by: Actor, to: SchemaVersion | None, **more: object) -> events.Row:
    about: JSON = {"tool": tool.name, "connector": tool.connector.name, **more}
    before, after = ({"schema_version": each and each.number} for each in (tool.version, to))
    return events.build(kind, actor=events.actor_of(by), before=before, after=after, **about)


@transaction.atomic
def accept(tools: QuerySet[Tool], notice: timedelta = NOTICE, *, shown: str | None = None, by: Actor) -> list[Tool]:
    """Let what waits take effect after `notice`, during which agents are told. Returns the tools."""
    found, at = _locked(tools, shown), timezone.now() + notice
    events.append([_event("version.accepted", tool, by, tool.next_version, effective=at.isoformat()) for tool in found])
    if not notice:
        _switch(found, by)
        return found
    day = f"{at.astimezone(UTC):%Y-%m-%d %H:%M} UTC"
    for tool in found:
        # It names no field, since a grant may hide that field from the reader.
        what = "is withdrawn" if tool.leaving else "changes its schema, and calls may then fail. Read it again then"
        tool.switch_at, tool.notice = at, f"On {day} this tool {what}."
    approval_requirements.save(found, importing.DERIVED)
    return found


@transaction.atomic
def decline(tools: QuerySet[Tool], *, shown: str | None = None, by: Actor) -> None:
    """Keep the current versions. Nothing waits again until the connector describes the tool in yet another way."""
    found = _locked(tools, shown)
    events.append([_event("version.declined", tool, by, tool.next_version) for tool in found])
    for tool in found:
        importing.await_nothing(tool)
    approval_requirements.save(found, importing.DERIVED)


@transaction.atomic
def switch_due() -> list[Tool]:
    """End the notices that have run out. Returns the tools."""
    due = Tool.objects.filter(switch_at__lte=timezone.now())
    if not due.exists():
        return []
    tools = _locked(due, None)
    _switch(tools, "system")
    return tools


def _switch(tools: Sequence[Tool], by: Actor) -> None:
    events.append([_event("version.applied", tool, by, tool.next_version) for tool in tools])
    for tool in tools:
        importing.switch(tool, tool.next_version)
    approval_requirements.hold(tools, by=by)
    approval_requirements.save(tools, importing.DERIVED)


def why_not_restore(version: SchemaVersion) -> str:
    tool = version.tool
    if version.pk in (tool.version_id, tool.next_version_id):
        return _("This version is current, or waits to be accepted.")
    if tool.removed:
        return _("Its connector no longer offers the tool.")
    if version.number < tool.earliest:
        return _("The connector's settings have changed the tool since, and this version would ignore them.")
    return ""


@transaction.atomic
def restore(version: SchemaVersion, *, by: Actor) -> Tool:
    """Make a version current at once. Approvals stay as strict as they are, until two people sign for less."""
    lock_policy()
    version = SchemaVersion.objects.select_related("tool__version").get(pk=version.pk)
    if problem := why_not_restore(version):
        raise BadConfig(problem)
    tool = version.tool
    events.append([_event("version.restored", tool, by, version)])
    importing.switch(tool, version)
    approval_requirements.hold([tool], by=by)
    approval_requirements.save([tool], importing.DERIVED)
    return tool
