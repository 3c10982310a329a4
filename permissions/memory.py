"""What sessions remember, away from the call path. The ledger adds to it, and only a person clears it."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime

from django.db import transaction

from audit import events
from permissions import labels
from permissions.labels import MarkKind
from permissions.live import Caller
from permissions.models import Mark, Session
from registry.staff import Actor


@dataclass
class Origin:
    """The first call of one tool that brought a session labels."""

    tool: str
    call: str
    at: datetime
    labels: list[str]


def labels_of(memories: Iterable[str]) -> frozenset[str]:
    return frozenset(Mark.objects.filter(memory__in=memories, kind=MarkKind.LABEL).values_list("name", flat=True))


def holds_anything(memory: str) -> bool:
    return Mark.objects.filter(memory=memory).exclude(name=labels.WATCHED).exists()


def caller_of(session: Session) -> Caller:
    """The session with the labels that it has now."""
    return session.as_caller().knowing(labels_of([session.memory]))


def credentials_of(memory: str) -> frozenset[str]:
    return frozenset(Mark.objects.filter(memory=memory, kind=MarkKind.CREDENTIAL).values_list("name", flat=True))


def origins(memory: str, until: datetime | None = None) -> list[Origin]:
    """Oldest first."""
    marks = Mark.objects.filter(memory=memory, kind=MarkKind.LABEL).exclude(name=labels.WATCHED)
    if until:
        marks = marks.filter(at__lte=until)
    found: dict[tuple[str, str], Origin] = {}
    for mark in marks.order_by("at", "pk"):
        origin = found.setdefault((mark.tool, str(mark.call)), Origin(mark.tool, str(mark.call), mark.at, []))
        origin.labels = labels.in_conditions([*origin.labels, mark.name])
    return list(found.values())


def hand_down(parent: Session, child: Session, *, tool: str, call: str, had: Iterable[str]) -> None:
    """Give a delegated session all that its parent remembers, and the labels that it `had` when it wrote the task."""
    marks = list(Mark.objects.filter(memory=parent.memory))
    cleared = set(had).difference(mark.name for mark in marks)
    marks += [Mark(kind=MarkKind.LABEL, name=name, tool=tool, call=call) for name in cleared]
    for mark in marks:
        mark.pk, mark.memory = None, child.memory
    Mark.objects.bulk_create(marks)


@transaction.atomic
def clear(session: Session, *, by: Actor) -> bool:
    """A person's word that the model has started afresh. False if there was nothing to clear."""
    had = labels.in_conditions(labels_of([session.memory]))
    count, _by_model = Mark.objects.filter(memory=session.memory).delete()
    if count:
        about = {"session_id": session.id, "agent": session.agent.name, "user": session.user}
        events.record("session.labels_cleared", actor=by, client=session.client or None, labels=had, **about)
    return bool(count)
