"""The links between a call's events, its approval, dead letter, grants and session, and the calls around it.

A link is made only for someone who may open its page.
"""

from collections.abc import Iterator
from typing import Any
from uuid import UUID

from django.db.models import F
from django.http import HttpRequest
from django.utils.translation import gettext as _

from approvals.models import Approval
from audit.models import Event
from gateway.models import Call, DeadLetter
from permissions.models import Grant, Session
from reach_project.admin import letter_outcomes
from reach_project.admin.base import address
from reach_project.admin.display import Button, anchor, listed, url
from registry import visibility


def _other_calls() -> dict[str, str]:
    """The details of an event that hold the id of another call."""
    return {
        "resubmitted_as": _("The call that replaced it"),
        "replaces": _("The call that it replaced"),
        "parent": _("Its workflow"),
        "waits_on": _("The step that it waited for"),
        "lookup_for": _("The call that it was looked up for"),
    }


def events_of(call_id: UUID | str) -> list[Event]:
    # Sorted by an expression, or the planner might walk the whole log in id order.
    return list(Event.objects.filter(call_id=call_id).order_by(F("pk") + 0))


def links(request: HttpRequest, call_id: UUID | str) -> list[Button]:
    """From any page about this call to the others."""
    found = {target: Button(label, target) for label, target in _targets(request, call_id) if target}
    return [button for target, button in found.items() if target not in (request.path, request.get_full_path())]


def _targets(request: HttpRequest, call_id: UUID | str) -> Iterator[tuple[str, str]]:
    events, call = events_of(call_id), Call.objects.filter(pk=call_id).only("dead", "resubmitted_as").first()
    said: dict[str, Any] = {}
    for event in events:
        said |= event.details
    if call and call.resubmitted_as:  # When the agent sent it again, the event follows a moment later.
        said["resubmitted_as"] = call.resubmitted_as

    yield _("Call"), address(request, Call, call_id)
    yield _("Approval"), address(request, Approval, call_id)
    if (call and call.dead) or any(event.type in letter_outcomes.BY_EVENT for event in events):
        yield _("Dead letter"), address(request, DeadLetter, call_id)
    for name, label in _other_calls().items():
        if name in said:
            yield label, page_of_call(request, said[name])
    for grant_id in said.get("grants", ()):
        yield _("Grant #%s") % grant_id, address(request, Grant, grant_id)
    if events:
        yield _("Session"), address(request, Session, events[0].session_id)
    yield _("Timeline"), timeline(request, call=call_id)


def timeline(request: HttpRequest, **of: object) -> str:
    return url(Event, "timeline", **of) if visibility.may_list(request.user, Event) else ""


def page_of_call(request: HttpRequest, call_id: UUID | str) -> str:
    """An approver may open only its approval, and a revealer only its events."""
    return address(request, Call, call_id) or address(request, Approval, call_id) or timeline(request, call=call_id)


def linked(text: object, target: str) -> str:
    return anchor(target, text) if target else listed([text])


def detail_link(request: HttpRequest, name: str, value: Any) -> str:
    """A detail of an event that holds ids, as links. Empty for any other detail."""
    if name in _other_calls():
        return linked(value, page_of_call(request, value))
    match name:
        case "grants" if isinstance(value, list):  # An exemption's event has each grant's tools here too.
            return listed(detail_link(request, "grant", grant_id) for grant_id in value)
        case "grant":
            return linked(f"#{value}", address(request, Grant, value))
        case "approval":
            return linked(value, address(request, Approval, value))
    return ""
