"""What a workflow has done. The ledger is its only memory: each step is a call that names it as its parent."""

from collections.abc import Mapping

from django.db.models import Q, QuerySet
from django.db.models.functions import Now

from gateway.domain import answers
from gateway.domain.answers import Outcome
from gateway.domain.states import NEVER_RAN, OPEN, Kind, Status
from gateway.ledger import transitions
from gateway.ledger.stored import outcome_of
from gateway.models import Call
from registry.adapters.base import JSON

HARMLESS = (*NEVER_RAN, Status.FAILED, Status.SHADOWED)


def steps_of(workflow_id: object, repeats: Mapping[str, str] = {}) -> dict[str, Call]:
    """By name. `repeats` names, by their ids, the steps that an earlier call answered."""
    calls = Call.objects.filter(Q(parent=str(workflow_id)) | Q(pk__in=repeats)).defer("request", "outcome")
    return {repeats.get(str(call.id)) or transitions.event_fields(call)["step"]: call for call in calls.order_by("pk")}


def steps_so_far(workflow: Call) -> dict[str, Call]:
    """Of a workflow that no process is running. A step that a person sent again counts as that new call."""
    steps = steps_of(workflow.id, outcome_of(workflow).steps)
    for name in steps:
        while (later := steps[name].resubmitted_as) and (call := Call.objects.filter(pk=later).first()):
            steps[name] = call
    return steps


def idle(calls: QuerySet[Call]) -> QuerySet[Call]:
    """The workflows among them that are parked, or have lost their process."""
    return calls.filter(status=Status.RUNNING, kind=Kind.WORKFLOW).exclude(lease_until__gt=Now())


def acted(steps: dict[str, Call]) -> bool:
    return any(_may_have_acted(call) for call in steps.values())


def _may_have_acted(step: Call) -> bool:
    return step.writes and (step.unproven or step.status not in HARMLESS)


def stopped(steps: dict[str, Call], why: str, cause: JSON | None = None) -> Outcome:
    """The end of a workflow that cannot go on. It says which steps took effect, since none is undone."""
    listed = [{"step": name, "tool": c.tool, "id": str(c.id), "status": c.status} for name, c in steps.items()]
    writes = {name: call.status for name, call in steps.items() if _may_have_acted(call)}
    done = [name for name, status in writes.items() if status == Status.SUCCEEDED]
    message = f"{why} " + (
        f"These steps took effect: {', '.join(done)}." if done else "No step is known to have taken effect."
    )
    more: JSON = {"steps": listed} | ({"upstream": cause} if cause else {})
    if unsure := [name for name, status in writes.items() if status in (Status.UNKNOWN, *OPEN)]:
        error = answers.outcome_unknown(f"{message} The step {unsure[0]} may have.")
        return Outcome(Status.UNKNOWN, error=error | more)
    if writes:
        more["may_have_acted"] = True
    return Outcome(Status.FAILED, error=answers.error("step_failed", message, **more))
