"""Grants as they were: behind an event, after each change, and once revoked. The log is the only source."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from django.http import HttpRequest
from django.utils.translation import gettext as _

from audit.models import Event
from gateway.ledger.transitions import KEEP
from gateway.models import Call
from permissions import sentences
from permissions.insight import history
from permissions.models import Grant, Role
from reach_project.admin import stories
from reach_project.admin.base import address
from reach_project.admin.display import Detail, Table, badge, link, when
from registry import visibility

DECISIONS = ("call.previewed", "call.held", "call.queued", "call.started", "call.retried")
MOST_CALLS, MOST_READ = 10, 2000


def _sentence(grant: history.Held | None) -> str:
    if grant is None:
        return _("The log no longer has its terms.")
    return sentences.sentence(grant.role, grant.patterns or sorted(grant.tools), grant.rules)


def behind(request: HttpRequest, event: Event) -> list[tuple[str, str]]:
    """The grants that an event names, each with its terms when the call was last decided, up to that event."""
    if not (event.call_id and event.details.get("grants") and visibility.may_list(request.user, Event)):
        return []
    # A call may finish, or be refused, after its grant has changed. Its events still name what allowed it.
    decisions = Event.objects.filter(call_id=event.call_id, type__in=DECISIONS, pk__lte=event.pk)
    moment = max(decisions.values_list("at", flat=True), default=event.at)
    found = []
    for grant_id in event.details["grants"]:
        changes = history.changes_to(grant_id)
        terms = _sentence(history.grant_at(grant_id, moment, changes))
        since = {change.type for change in changes if change.at > moment}
        if "grant.revoked" in since:
            terms += " " + _("It has been revoked since.")
        elif "grant.changed" in since:
            terms += " " + _("It has been changed since.")
        found.append((stories.linked(_("Grant #%s") % grant_id, address(request, Grant, grant_id)), terms))
    return found


def tables(request: HttpRequest, grant_id: int, tools: Sequence[str], until: datetime) -> list[Table]:
    """Its latest calls, and its changes. Both are read from the log."""
    if not visibility.may_list(request.user, Event):
        return []
    return [_calls(grant_id, tools, until), _changes(grant_id)]


def _calls(grant_id: int, tools: Sequence[str], until: datetime) -> Table:
    """No index has an event's grants, so only the latest calls of its tools are read."""
    decided = Event.objects.filter(type__in=DECISIONS, tool__in=tools, at__range=(until - KEEP, until))
    recent = Event.objects.filter(pk__in=decided.order_by("-at").values("pk")[:MOST_READ])
    named = recent.filter(data__regex=rf'"grants":\[([0-9]+,)*{grant_id}[],]').order_by("-at")[: MOST_CALLS * 5]
    by_call = {event.call_id: event for event in named if grant_id in event.details.get("grants", ())}
    rows = [[link(Call(pk=each.call_id), when(each.at)), each.tool, each.agent] for each in by_call.values()]
    return Table(_("Some recent calls under it"), [_("Time"), _("Tool"), _("Agent")], rows[:MOST_CALLS])


def _changes(grant_id: int) -> Table:
    verbs = {"created": _("granted"), "changed": _("changed"), "signed": _("signed"), "revoked": _("revoked")}
    changes, rows = history.changes_to(grant_id), []
    for event in reversed(changes):
        what = f"{verbs[event.type.removeprefix('grant.')]}, {event.actor}"
        grant = history.grant_at(grant_id, event.at, changes)
        rows.append([link(event, when(event.at)), what, _sentence(grant) if grant else ""])
    return Table(_("History"), [_("Time"), _("Change"), _("Its terms from then on")], rows)


def revocation(grant_id: str) -> Event | None:
    if not (grant_id.isascii() and grant_id.isdecimal() and len(grant_id) < 19):
        return None
    return next((event for event in history.changes_to(int(grant_id)) if event.type == "grant.revoked"), None)


def revoked(request: HttpRequest, event: Event) -> Detail:
    grant_id, name = event.details["grant"], event.details["name"]
    last = history.grant_at(grant_id, event.at - timedelta.resolution, history.changes_to(grant_id))
    role = visibility.visible(request.user, Role).filter(name=name).first()
    detail = Detail(_("Grant %(grant)s of %(role)s") % {"grant": Grant(pk=grant_id), "role": name})
    detail.badges = [badge(_("revoked"), "bad")]
    detail.properties = [
        (_("Role"), link(role) if role else name),
        (_("Its last terms"), _sentence(last)),
        (_("Revoked by"), event.actor),
        (_("Revoked at"), when(event.at)),
    ]
    detail.tables = tables(request, grant_id, last.tools if last else [], event.at)
    return detail
