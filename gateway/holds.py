"""A held call, as a subject of the approval queue."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from django.contrib.auth.models import User
from django.db import transaction

from approvals import services
from approvals.models import Approval, State
from approvals.subjects import Subject
from gateway import answers, doorbell
from gateway.answers import Outcome
from gateway.job import Job
from gateway.ledger import moves
from gateway.models import Call
from gateway.states import Status
from registry.adapters.base import JSON
from registry.staff import Actor

ENDINGS = {
    State.REJECTED: (Status.REJECTED, "A person rejected this call."),
    State.EXPIRED: (Status.EXPIRED, "Nobody decided on this call in time."),
    State.WITHDRAWN: (Status.CANCELLED, "The call was cancelled before it started."),
}


@transaction.atomic
def hold(job: Job, item: JSON) -> str:
    """Admit the call and put it in the queue, or do neither. Gives the ledger's verdict."""
    verdict = moves.admit(item)
    if verdict == "ok":
        job.waits_until = services.ask(
            HeldCall.kind,
            job.id,
            item["call"]["digest"],
            wait=timedelta(seconds=job.tool.settings.approval_expiry),
            id=job.id,
            title=job.tool.name,
            why=job.allowed.hold,
            connector_id=job.tool.connector.id,
            agent_id=job.caller.agent_id,
            user=job.caller.user,
            quorum=job.tool.settings.quorum,
        ).expires_at
    return verdict


def was_approved(call: Call) -> bool:
    return Approval.objects.filter(pk=call.pk, state=State.APPROVED, digest=call.digest).exists()


def ending(state: State, comment: str) -> Outcome:
    status, message = ENDINGS[state]
    more: JSON = {"comment": comment} if comment and state == State.REJECTED else {}
    return Outcome(status, error=answers.error(status, f"{message} {comment}".strip(), **more))


class HeldCall(Subject):
    kind = "call"

    def facts(self, approval: Approval) -> dict[str, Any]:
        return moves.facts(Call.objects.only("facts").get(pk=approval.subject_id))

    def release(self, approval: Approval, approvers: Sequence[User]) -> None:
        moves.release(approval.subject_id, [person.username for person in approvers])
        transaction.on_commit(lambda: doorbell.ring(approval.subject_id))

    def close(self, approval: Approval, by: Actor, comment: str) -> None:
        waiting = Call.objects.filter(pk=approval.subject_id, status=Status.PENDING_APPROVAL)
        moves.end(waiting, ending(State(approval.state), comment), by=by)
