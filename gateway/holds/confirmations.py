"""A call that waits for its user's word, as an approval that no staff decide.

The application passes that word on. A person who signed in gives it on their own page.
"""

from uuid import UUID

from django.contrib.auth.models import User
from django.db import transaction
from django.db.models import Q, QuerySet
from django.utils import timezone

from approvals import services
from approvals.models import Approval, State
from gateway.domain.answers import Refusal
from gateway.domain.states import Status
from gateway.holds.held_calls import CONFIRMATION, HeldCall, session_of, subject_for
from gateway.ledger import transitions
from gateway.ledger.stored import Stored
from gateway.models import Call
from permissions import memory
from permissions.models import Session
from registry.adapters.base import JSON
from registry.models import Agent
from registry.staff import Actor


class Confirmation(HeldCall):
    kind = CONFIRMATION

    def deciders(self, approval: Approval) -> QuerySet[User]:
        return User.objects.none()

    def decided_by(self, person: User) -> Q:
        return Q(pk__in=[])


def waiting_for(person: str) -> QuerySet[Approval]:
    calls = Call.objects.filter(person=person, status=Status.PENDING_APPROVAL).values("pk")
    return Approval.objects.filter(pk__in=calls, kind=CONFIRMATION, state=State.OPEN, expires_at__gt=timezone.now())


@transaction.atomic
def decide_own(call_id: UUID, person: str, decision: str, *, clear_labels: bool = False, by: User) -> bool:
    """Confirm or decline one's own call, and perhaps clear its session's labels. False if it no longer waits."""
    approval = waiting_for(person).select_for_update().filter(pk=call_id).first()
    if approval is None:
        return False
    _apply(approval, decision, by)
    if clear_labels and (session := session_of(Call.objects.get(pk=call_id))) and not session.chain:
        memory.clear(session, by=by)
    return True


@transaction.atomic
def decide(call_id: str, agent: Agent, user: str, decision: str) -> JSON:
    """Show, confirm or decline a call of this agent for this user. Raises `Refusal`."""
    if decision not in ("show", "confirm", "decline"):
        raise Refusal("invalid_request", "Send the form field `decision`: show, confirm or decline.")
    try:
        approval = Approval.objects.select_for_update().filter(pk=UUID(call_id), kind=CONFIRMATION, agent=agent).first()
    except ValueError:
        approval = None
    if approval is None or approval.user != user or not approval.is_open or _is_of_a_signed_in_person(approval):
        raise Refusal("not_found", "No such call of this agent waits for this user's confirmation.")
    _apply(approval, decision, f"agent:{agent.name}")
    call = Call.objects.get(pk=approval.pk)
    return {"id": call.id, "tool": call.tool, "status": call.status, "params": Stored.of(call).request.params}


def _is_of_a_signed_in_person(approval: Approval) -> bool:
    """No application speaks for them, though it may name a user of the same name."""
    session = Call.objects.filter(pk=approval.pk).values("session_id")
    return Session.objects.filter(pk__in=session).exclude(client="").exists()


def _apply(approval: Approval, decision: str, by: Actor) -> None:
    if decision == "decline":
        services.settle(approval, State.REJECTED)
        Confirmation().close(approval, by, "The user declined.")
    elif decision == "confirm":
        transitions.confirm(approval.pk, by=by)
        if approval.quorum:
            subject = subject_for(Call.objects.only("kind").get(pk=approval.pk).kind)
            Approval.objects.filter(pk=approval.pk).update(kind=subject, announced=False, reminded=False)
        else:
            services.settle(approval, State.APPROVED)
            Confirmation().release(approval, [])
