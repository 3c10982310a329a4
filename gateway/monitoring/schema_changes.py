"""Changes of a tool's version that can break agents, and the notices to their owners."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from django.conf import settings
from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone
from django.utils.translation import gettext as _

from approvals import notifications
from gateway.monitoring import health, outdated_calls
from permissions.impact import grants_on
from registry import differences, importing, lifecycle, staff
from registry.models import Agent, Connector, SchemaVersion, Tool
from registry.staff import Actor
from registry.wording import few


@transaction.atomic
def accept(
    tools: QuerySet[Tool], notice: timedelta = lifecycle.NOTICE, *, shown: str | None = None, by: Actor
) -> list[Tool]:
    accepted = lifecycle.accept(tools, notice, shown=shown, by=by)
    if accepted:
        _notify(accepted, accepted[0].switch_at)
        _cancel_outdated(accepted, by)
    return accepted


@transaction.atomic
def restore(version: SchemaVersion, *, by: Actor) -> None:
    tool = lifecycle.restore(version, by=by)
    _notify([tool], None)
    _cancel_outdated([tool], by)


@transaction.atomic
def end_notices() -> None:
    if switched := lifecycle.switch_due():
        _cancel_outdated(switched, "system")


def _cancel_outdated(tools: Sequence[Tool], by: Actor) -> None:
    outdated_calls.cancel({tool.connector.name for tool in tools}, by=by)


def follow_import(connector: Connector, report: importing.Report, *, by: Actor) -> None:
    """Notify owners of breaking changes that took effect at once. Cancel the held calls that can no longer run.

    Call it in the transaction that saved the connector. It adds those calls to the report.
    """
    names = [name for name in (*report.changed, *report.removed) if differences.breaking(report.changes[name])]
    _notify(list(Tool.objects.filter(name__in=names)), None)
    if cancelled := outdated_calls.cancel([connector.name], by=by):
        report.cancelled = [call.pk for call in cancelled]
        listing = few([f"{call.tool} of {call.agent} ({call.pk})" for call in cancelled])
        report.warnings.append(f"This cancels held calls, which could no longer run as they were made: {listing}.")


def _notify(tools: Sequence[Tool], at: datetime | None) -> None:
    def title(some: Sequence[Tool]) -> str:
        names = few([tool.name for tool in some])
        if at is None:
            return _("A change to %(tools)s is in force") % {"tools": names}
        day = f"{at.astimezone(UTC):%Y-%m-%d %H:%M} UTC"
        return _("A change to %(tools)s takes effect on %(day)s") % {"tools": names, "day": day}

    now = timezone.now().timestamp()
    for connector in Connector.objects.filter(pk__in={tool.connector_id for tool in tools}):
        own = [tool for tool in tools if tool.connector_id == connector.pk]
        key = f"version:{connector.pk}:{now}"
        notifications.notify(staff.responsible_for(connector.name), title(own), health.admin_url(connector), key=key)
    used: dict[Agent, dict[Tool, None]] = {}
    for tool, grants in grants_on(tools).items():
        for agent in (agent for grant in grants for agent in grant.role.agents.all()):
            used.setdefault(agent, {})[tool] = None
    for agent, agent_tools in used.items():
        owners = staff.named("own_agent", agent).filter(is_active=True)
        if owners:
            url = f"{settings.REACH_PUBLIC_URL}/admin/registry/agent/{agent.pk}/change/"
            key = f"version:agent:{agent.pk}:{now}"
            notifications.notify(owners, f"{agent}: {title(list(agent_tools))}", url, key=key)
