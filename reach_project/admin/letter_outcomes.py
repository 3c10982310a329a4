"""What became of calls that were dead letters, whichever request or person brought it about."""

from collections.abc import Sequence
from enum import Enum, auto

from django.utils.translation import gettext as _

from audit.models import Event
from gateway.models import Call


class Closed(Enum):
    RESUBMITTED = auto()
    RETRIED = auto()  # By its agent.
    DISCARDED = auto()
    SETTLED = auto()
    OTHERWISE = auto()  # As when the system answered late.

    def of_many(self, count: int) -> str:
        wordings = {
            Closed.RESUBMITTED: _("Resubmitted %d."),
            Closed.RETRIED: _("Already sent again by their agent: %d."),
            Closed.DISCARDED: _("Discarded %d."),
            Closed.SETTLED: _("Already settled: %d."),
            Closed.OTHERWISE: _("No longer waiting for a person: %d."),
        }
        return wordings[self] % count

    def of_one(self, call: Call) -> str:
        wordings = {
            Closed.RESUBMITTED: _("Resubmitted as %(later)s already. Nothing more was sent."),
            Closed.RETRIED: _("Its agent has sent it again, as %(later)s. Nothing more was sent."),
            Closed.DISCARDED: _("Discarded already."),
            Closed.SETTLED: _("Settled already. Its status is: %(status)s."),
            Closed.OTHERWISE: _("It no longer waits for a person. Its status is: %(status)s."),
        }
        return wordings[self] % {"later": call.resubmitted_as, "status": call.get_status_display()}


_BY_EVENT = {"call.resubmitted": Closed.RESUBMITTED, "call.discarded": Closed.DISCARDED, "call.settled": Closed.SETTLED}


def of(calls: Sequence[Call]) -> list[Closed]:
    """For calls that are not dead letters now. Only their events tell a discarded call from a settled one."""
    closing = Event.objects.filter(call_id__in=[str(call.pk) for call in calls], type__in=_BY_EVENT).order_by("id")
    found = {}
    for call_id, kind, actor in closing.values_list("call_id", "type", "actor"):
        found[str(call_id)] = Closed.RETRIED if actor.startswith("agent:") else _BY_EVENT[kind]
    return [found.get(str(call.pk), Closed.OTHERWISE) for call in calls]
