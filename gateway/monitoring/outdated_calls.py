"""Held calls whose tool, destination or mode has changed. No approval could make them run, so they are cancelled."""

from collections.abc import Iterable

from django.db import transaction
from django.db.models import QuerySet
from django.utils import translation
from django.utils.translation import gettext as _

from approvals import eligibility, notifications, services, subjects
from approvals.models import Approval
from gateway.domain import digests
from gateway.domain.states import Status
from gateway.ledger.stored import Stored
from gateway.models import Call
from registry import catalogue
from registry.models import Tool
from registry.services import lock_policy
from registry.settings import PRODUCTION
from registry.staff import Actor


def held_for(tools: Iterable[Tool]) -> QuerySet[Call]:
    """The calls that another version of these tools would cancel."""
    return Call.objects.filter(status=Status.PENDING_APPROVAL, tool__in=[tool.name for tool in tools]).order_by("pk")


@transaction.atomic
def cancel(connectors: Iterable[str], *, by: Actor) -> list[Call]:
    """Call it once these connectors have changed. Tells the approvers, and returns the calls."""
    lock_policy()
    held = list(Call.objects.filter(status=Status.PENDING_APPROVAL, connector__in=connectors).order_by("pk"))
    if not held:
        return []
    current, cancelled = catalogue.load(), []
    for call in held:
        if changed := _changed_terms(call, current):
            why = f"The {' and the '.join(changed)} changed while the call waited. Make the call again."
            if services.withdraw(call.pk, by=by, why=why):
                _tell_approvers(Approval.objects.get(pk=call.pk))
                cancelled.append(call)
    return cancelled


def _changed_terms(call: Call, current: catalogue.Catalogue) -> list[str]:
    if call.tool not in current.tools:
        return ["tool version"]
    tool = current.tools[call.tool].environments.get(call.system.partition("@")[2] or PRODUCTION)
    if tool is None:
        return ["destination"]
    earlier = Stored.of(call).terms
    return [name for name, value in digests.tool_terms(tool).items() if earlier.get(name) != value]


@translation.override(None)  # Others read it, so it must not take the language of whoever made the change.
def _tell_approvers(approval: Approval) -> None:
    if people := eligibility.eligible(approval):
        title = _("Cancelled, since its tool or connector changed: %s") % subjects.of(approval).headline(approval)
        notifications.notify(people, title, services.url_of(approval.pk), key=f"outdated:{approval.pk}")
