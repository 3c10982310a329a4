"""Tells people about calls that ended in a way that only a person can put right."""

from django.conf import settings
from django.db import transaction
from django.utils.translation import gettext as _

from approvals.notifications import notify
from audit import events
from gateway.domain.answers import Outcome
from gateway.domain.states import Status
from gateway.ledger import transitions
from registry import staff


@transaction.atomic
def answered_late(call_id: str, outcome: Outcome, event: events.Row) -> None:
    """Record what the system said after a person had settled the call, and tell people where the two disagree."""
    call = transitions.note_late(call_id, outcome, event)
    if call and call.writes and {call.status, outcome.status} == {Status.SUCCEEDED, Status.FAILED}:
        title = _("The system's late answer contradicts how a call of %s was settled") % call.tool
        url = f"{settings.REACH_PUBLIC_URL}/admin/audit/event/timeline/?call={call_id}"
        notify(staff.responsible_for(call.connector), title, url, key=f"late:{call_id}")


def dead_key(letter_id: object) -> str:
    """The key of a dead letter's notification."""
    return f"dead:{letter_id}"
