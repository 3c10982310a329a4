"""What became of calls that were dead letters, whichever request or person brought it about."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from enum import Enum, auto
from typing import Any
from uuid import UUID

from django.contrib import messages
from django.core.exceptions import ValidationError
from django.db.models import Model, QuerySet
from django.http import HttpRequest
from django.utils.html import escape, format_html
from django.utils.translation import gettext as _

from audit.models import Event
from gateway.domain.states import Status
from gateway.models import Call, DeadLetter
from gateway.services.dead_letters import LetterRefused
from reach_project.admin.display import url


class Closed(Enum):
    RESUBMITTED = auto()
    RETRIED = auto()  # By its agent.
    DISCARDED = auto()
    SETTLED = auto()  # As failed.
    SUCCEEDED = auto()  # As a person found.
    OTHERWISE = auto()  # As when the system answered late.

    def of_many(self, count: int) -> str:
        wordings = {
            Closed.RESUBMITTED: _("Resubmitted %d."),
            Closed.RETRIED: _("Already sent again by their agent: %d."),
            Closed.DISCARDED: _("Discarded %d."),
            Closed.SETTLED: _("Settled as failed: %d."),
            Closed.SUCCEEDED: _("Found to have succeeded: %d."),
            Closed.OTHERWISE: _("No longer waiting for a person: %d."),
        }
        return wordings[self] % count

    def of_one(self, call: Call) -> str:
        wordings = {
            Closed.RESUBMITTED: _("Resubmitted as %(later)s already. Nothing more was sent."),
            Closed.RETRIED: _("Its agent has sent it again, as %(later)s. Nothing more was sent."),
            Closed.DISCARDED: _("Discarded already."),
            Closed.SETTLED: _("Settled already. Its status is: %(status)s."),
            Closed.SUCCEEDED: _("Settled already. Its status is: %(status)s."),
            Closed.OTHERWISE: _("It no longer waits for a person. Its status is: %(status)s."),
        }
        return wordings[self] % {"later": call.resubmitted_as, "status": call.get_status_display()}


BY_EVENT = {"call.resubmitted": Closed.RESUBMITTED, "call.discarded": Closed.DISCARDED, "call.settled": Closed.SETTLED}


def of(calls: Sequence[Call]) -> list[Closed]:
    """For calls that are not dead letters now. Only their events tell a discarded call from a settled one."""
    closing = Event.objects.filter(call_id__in=[str(call.pk) for call in calls], type__in=BY_EVENT).order_by("id")
    found = {}
    for call_id, kind, actor, status in closing.values_list("call_id", "type", "actor", "status"):
        if actor.startswith("agent:"):
            found[str(call_id)] = Closed.RETRIED
        elif status == Status.SUCCEEDED:
            found[str(call_id)] = Closed.SUCCEEDED
        else:
            found[str(call_id)] = BY_EVENT[kind]
    return [found.get(str(call.pk), Closed.OTHERWISE) for call in calls]


def closing(call: Call) -> Event | None:
    """The event that says who dealt with a dead letter, and with what note."""
    return Event.objects.filter(call_id=call.pk, type__in=BY_EVENT).order_by("at").last()


def ticked(request: HttpRequest, model: type[Model]) -> list[Any]:
    """The primary keys among the ticks."""
    found = []
    for tick in request.POST.getlist("ticked"):
        with suppress(ValidationError):
            found.append(model._meta.pk.to_python(tick))
    return found


def act_on_ticked(request: HttpRequest, visible: QuerySet[Call], act: Callable[[UUID], object]) -> list[Closed]:
    """Say why any ticked call is left in place, and return what became of the others."""
    chosen = visible.filter(pk__in=ticked(request, Call)).order_by("pk")
    refusals = {}
    for call_id in list(chosen.filter(dead=True).values_list("pk", flat=True)):
        try:
            act(call_id)
        except LetterRefused as refusal:
            refusals[call_id] = refusal
    calls = list(chosen.only("dead"))
    left = Counter(explained(refusals[call.pk], call) for call in calls if call.dead and call.pk in refusals)
    for why, count in left.items():
        messages.error(request, format_html(_("{count} left in place. {why}"), count=count, why=why))
    return of([call for call in calls if not call.dead])


def report(request: HttpRequest, outcomes: list[Closed], asked: Closed) -> None:
    """Their stored state, since after a double click or from a stale page this request may have handled only some."""
    for outcome, count in Counter(outcomes).items():
        level = messages.SUCCESS if outcome == asked else messages.WARNING
        messages.add_message(request, level, outcome.of_many(count))
    if not outcomes and not messages.get_messages(request):
        messages.warning(request, _("Nothing that still waits was ticked."))


def explained(refusal: LetterRefused, letter: Call) -> str:
    if not refusal.later:
        return escape(refusal)
    later = f"{url(DeadLetter(pk=refusal.later))}?letter={letter.pk}"
    return format_html('{} <a href="{}"><u>{}</u></a>', refusal, later, _("See that call"))
