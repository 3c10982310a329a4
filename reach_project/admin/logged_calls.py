"""What the log knows of calls. One that was refused on arrival has no row, and neither has one that ended a week ago.

Everything here is read from events, so it is masked as they are.
"""

from collections.abc import Collection
from typing import cast
from uuid import UUID

from django.db.models import Exists, OuterRef, QuerySet

from audit.models import Event
from audit.search import CALL_STATES, made_at
from gateway.models import Call
from registry import refusals, visibility
from registry.models import Agent, Connector
from registry.visibility import Person

LONGEST_CAUSE = 500


def without_row(person: Person) -> QuerySet[Event]:
    """The last state of each call that has no row, among the calls that the person may see."""
    states = Event.objects.filter(type__in=CALL_STATES, call_id__isnull=False)
    later = states.filter(call_id=OuterRef("call_id"), pk__gt=OuterRef("pk"))
    found = states.filter(~Exists(later), ~Exists(Call.objects.filter(pk=OuterRef("call_id"))))
    if visibility.may(person, "view", Call):
        return found
    # An event has only its agent's name, which may have belonged to another agent at that time.
    deleted = Event.objects.filter(type="agent.deleted", agent=OuterRef("agent"), pk__gt=OuterRef("pk"))
    of_agents = found.filter(~Exists(deleted), agent__in=visibility.visible(person, Agent).values("name"))
    return of_agents | found.filter(connector__in=visibility.visible(person, Connector).values("name"))


def as_calls(states: list[Event]) -> list[Call]:
    """Unsaved calls, to show in place of rows."""
    made = made_at(states)
    same = ("status", "agent", "session_id", "user", "tenant", "connector", "tool", "trace_id")
    return [
        Call(
            id=cast(UUID, event.call_id),
            created_at=made[event.call_id],
            finished_at=event.at,
            dead=False,
            **{name: getattr(event, name) for name in same},
        )
        for event in states
    ]


def _latest(ids: Collection[UUID], types: Collection[str]) -> QuerySet[Event]:
    return Event.objects.filter(call_id__in=ids, type__in=types).order_by("call_id", "-pk").distinct("call_id")


def statuses(ids: Collection[UUID]) -> dict[UUID | None, str]:
    found = dict(_latest(ids, CALL_STATES).values_list("call_id", "status"))
    found.update(Call.objects.filter(pk__in=ids).values_list("pk", "status"))
    return found


def causes(ids: Collection[UUID]) -> dict[UUID | None, str]:
    """Why each of these calls went wrong: the gateway's message, and then what the system said."""
    found = {}
    for event in _latest(ids, ["call.finished", "call.refused"]):
        if error := event.details.get("error"):
            found[event.call_id] = f"{error['message']} {_quoted(error.get('upstream'))}".strip()
    return found


def _quoted(body: object) -> str:
    if not body:
        return ""
    words = "; ".join(f"{each.code} {each.text}".strip() for each in refusals.reported(body))
    if len(words) > LONGEST_CAUSE:
        words = f"{words[:LONGEST_CAUSE]}…"
    return f"“{words}”"
