"""A call that waits for its user's word, which the application gives. It waits as an approval that no staff decide."""

from uuid import UUID

from django.contrib.auth.models import User
from django.db import transaction
from django.db.models import Q, QuerySet

from approvals import services
from approvals.models import Approval, State
from gateway.domain.answers import Refusal
from gateway.holds.held_calls import CONFIRMATION, HeldCall, subject_for
from gateway.ledger import transitions
from gateway.ledger.stored import Stored
from gateway.models import Call
from registry.adapters.base import JSON
from registry.models import Agent


class Confirmation(HeldCall):
    kind = CONFIRMATION

    def deciders(self, approval: Approval) -> QuerySet[User]:
        return User.objects.none()

    def decided_by(self, person: User) -> Q:
        return Q(pk__in=[])


@transaction.atomic
def decide(call_id: str, agent: Agent, user: str, decision: str) -> JSON:
    """Show, confirm or decline a call of this agent for this user. Raises `Refusal`."""
    if decision not in ("show", "confirm", "decline"):
        raise Refusal("invalid_request", "Send the form field `decision`: show, confirm or decline.")
    try:
        approval = Approval.objects.select_for_update().filter(pk=UUID(call_id), kind=CONFIRMATION, agent=agent).first()
    except ValueError:
        approval = None
    if approval is None or approval.user != user or not approval.is_open:
        raise Refusal("not_found", "No such call of this agent waits for this user's confirmation.")

    by = f"agent:{agent.name}"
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
    call = Call.objects.get(pk=approval.pk)
    return {"id": call.id, "tool": call.tool, "status": call.status, "params": Stored.of(call).request.params}
