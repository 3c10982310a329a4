"""Changes of a tool's version that can break agents, and telling those who look after them."""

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
        _tell(accepted, accepted[0].switch_at)
    return accepted


@transaction.atomic
def restore(version: SchemaVersion, *, by: Actor) -> None:
    _tell([lifecycle.restore(version, by=by)], None)


def tell_of_import(report: importing.Report) -> None:
    """Of the breaking changes that took effect with no wait."""
    names = [name for name in (*report.changed, *report.removed) if differences.breaking(report.changes[name])]
    _tell(list(Tool.objects.filter(name__in=names)), None)


def _tell(tools: Sequence[Tool], at: datetime | None) -> None:
    def title(some: Sequence[Tool]) -> str:
        facts = {"tools": few([tool.name for tool in some]), "day": at and f"{at.astimezone(UTC):%Y-%m-%d %H:%M} UTC"}
        return (
            _("A change to %(tools)s takes effect on %(day)s") if at else _("A change to %(tools)s is in force")
        ) % facts

    now = timezone.now().timestamp()
    for connector in Connector.objects.filter(pk__in={tool.connector_id for tool in tools}):
        own = [tool for tool in tools if tool.connector_id == connector.pk]
        key = f"version:{connector.pk}:{now}"
        notifications.notify(health.keepers(connector), title(own), health.page_of(connector), key=key)
    used: dict[Agent, dict[Tool, None]] = {}
    for tool, grants in grants_on(tools).items():
        for agent in (agent for grant in grants for agent in grant.role.agents.all()):
            used.setdefault(agent, {})[tool] = None
    for agent, its in used.items():
        if owners := staff.named("own_agent", agent).filter(is_active=True):
            url = f"{settings.REACH_PUBLIC_URL}/admin/registry/agent/{agent.pk}/change/"
            notifications.notify(owners, f"{agent}: {title(list(its))}", url, key=f"version:agent:{agent.pk}:{now}")
