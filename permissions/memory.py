"""What sessions remember, away from the call path. The ledger adds to it, and only a person clears it."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from operator import attrgetter

from django.db import transaction

from audit import events
from permissions import labels
from permissions.labels import MarkKind
from permissions.live import Caller
from permissions.models import Mark, Session
from registry.staff import Actor


@dataclass
class Origin:
    """The first call of one tool that brought a session labels, or a credential."""

    tool: str
    call: str
    at: datetime
    labels: list[str]
    gave_credential: bool = False


def labels_of(memories: Iterable[str]) -> frozenset[str]:
    return frozenset(Mark.objects.filter(memory__in=memories, kind=MarkKind.LABEL).values_list("name", flat=True))


def holds_anything(memory: str) -> bool:
    return Mark.objects.filter(memory=memory).exclude(name=labels.WATCHED).exists()


def caller_of(session: Session) -> Caller:
    """The session with the labels that it has now."""
    return session.as_caller().knowing(labels_of([session.memory]))


def credentials_of(*memories: str) -> frozenset[str]:
    marks = Mark.objects.filter(memory__in=memories, kind=MarkKind.CREDENTIAL)
    return frozenset(marks.values_list("name", flat=True))


def origins(memory: str, until: datetime | None = None) -> list[Origin]:
    """Oldest first."""
    marks = Mark.objects.filter(memory=memory).exclude(name=labels.WATCHED)
    if until:
        marks = marks.filter(at__lte=until)
    found: dict[tuple[str, str], Origin] = {}
    credentials = marks.filter(kind=MarkKind.CREDENTIAL).order_by("tool", "pk").distinct("tool")
    for mark in sorted([*marks.filter(kind=MarkKind.LABEL), *credentials], key=attrgetter("at", "pk")):
        origin = found.setdefault((mark.tool, str(mark.call)), Origin(mark.tool, str(mark.call), mark.at, []))
        origin.labels = labels.in_conditions([*origin.labels, mark.name])
        origin.gave_credential |= mark.kind == MarkKind.CREDENTIAL
    return list(found.values())


def hand_down(parent: Session | Caller, child: Session, *, tool: str, call: str, had: Iterable[str]) -> None:
    """Give a delegated session all that its parent remembers, and the labels that it `had` when it wrote the task."""
    marks = list(Mark.objects.filter(memory=parent.memory))
    cleared = set(had).difference(mark.name for mark in marks)
    marks += [Mark(kind=MarkKind.LABEL, name=name, tool=tool, call=call) for name in cleared]
    for mark in marks:
        mark.pk, mark.memory = None, child.memory
    Mark.objects.bulk_create(marks, ignore_conflicts=True)


@transaction.atomic
def clear(session: Session, *, by: Actor) -> bool:
    """A person's word that the model has started afresh. False if there was nothing to clear."""
    had = labels.in_conditions(labels_of([session.memory]))
    count, _by_model = Mark.objects.filter(memory=session.memory).delete()
    if count:
        about = {"session_id": session.id, "agent": session.agent.name, "user": session.user}
        events.record("session.labels_cleared", actor=by, client=session.client or None, labels=had, **about)
    return bool(count)
