"""Changes of a tool's version that can break agents, and the notices to their owners."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from django.conf import settings
from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone
from django.utils.translation import gettext as _

from approvals import notifications
from gateway.monitoring import health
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
    return accepted


@transaction.atomic
def restore(version: SchemaVersion, *, by: Actor) -> None:
    _notify([lifecycle.restore(version, by=by)], None)


def tell_of_import(report: importing.Report) -> None:
    """Notify owners of an import's breaking changes that took effect at once."""
    names = [name for name in (*report.changed, *report.removed) if differences.breaking(report.changes[name])]
    _notify(list(Tool.objects.filter(name__in=names)), None)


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
