"""How far a workflow has come. The ledger is its only memory: each step is a call that names it as its parent."""

from collections.abc import Mapping

from django.db import transaction
from django.db.models import Q
from django.db.models.functions import Now

from gateway import answers, stops
from gateway.answers import Outcome
from gateway.ledger import moves
from gateway.models import Call
from gateway.states import OPEN, Status
from registry.adapters.base import JSON

HARMLESS = (Status.FAILED, Status.REFUSED, Status.REJECTED, Status.EXPIRED, Status.CANCELLED, Status.SHADOWED)


def steps_of(workflow_id: object, repeats: Mapping[str | None, str] = {}) -> dict[str, Call]:
    """By name. `repeats` names, by their ids, the steps that an earlier call answered."""
    calls = Call.objects.filter(Q(parent=str(workflow_id)) | Q(pk__in=repeats)).defer("request", "outcome")
    return {repeats.get(str(call.id)) or moves.facts(call)["step"]: call for call in calls.order_by("pk")}


@transaction.atomic
def cut_short(call: Call, why: str) -> None:
    """End a workflow that has begun and may not go on. Any other call is left alone."""
    if call.status == Status.RUNNING:
        stops.cancel(Call.objects.filter(parent=call.pk), by="system", why=why)
        idle = Call.objects.filter(pk=call.pk, status=Status.RUNNING).exclude(lease_until__gt=Now())
        moves.end(idle, stopped(steps_of(call.pk), f"The workflow may not go on. {why}"), by="system")


def stopped(steps: dict[str, Call], why: str, cause: JSON | None = None) -> Outcome:
    """The end of a workflow that cannot go on. It says which steps took effect, since none is undone."""
    listed = [{"step": name, "tool": c.tool, "id": str(c.id), "status": c.status} for name, c in steps.items()]
    writes = {name: call.status for name, call in steps.items() if call.writes and call.status not in HARMLESS}
    done = [name for name, status in writes.items() if status == Status.SUCCEEDED]
    message = f"{why} " + (
        f"These steps took effect: {', '.join(done)}." if done else "No step is known to have taken effect."
    )
    more: JSON = {"steps": listed} | ({"upstream": cause} if cause else {})
    if unsure := [name for name, status in writes.items() if status in (Status.UNKNOWN, *OPEN)]:
        error = answers.outcome_unknown(f"{message} The step {unsure[0]} may have.")
        return Outcome(Status.UNKNOWN, error=error | more)
    return Outcome(Status.FAILED, error=answers.error("step_failed", message, **more))
