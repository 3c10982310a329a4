"""What a person can do with a dead letter. Each verb happens once, however many try it at the same time."""

import asyncio
from typing import NamedTuple
from uuid import UUID

import msgspec
from django.db import transaction
from django.utils.translation import gettext as _

from approvals.notifications import retract
from approvals.services import MAX_COMMENT
from audit import events
from audit.masking import DEFAULT
from gateway import pipeline
from gateway.builtins import effects
from gateway.calls.admission import Admission
from gateway.domain import answers
from gateway.domain.answers import Outcome, Refusal
from gateway.domain.calls import Repeat, Request, Resubmission
from gateway.domain.states import OPEN, Kind, Status
from gateway.holds.alerts import dead_key
from gateway.ledger import transitions
from gateway.ledger.batching import Unavailable
from gateway.ledger.stored import Stored
from gateway.ledger.verdicts import SessionEnded
from gateway.models import Call
from gateway.runtime.process import Gateway
from permissions.models import Session
from registry.adapters.base import JSON
from registry.staff import Actor


class LetterRefused(Exception):
    """Nothing was changed. The message is for the person who tried."""

    def __init__(self, message: str, later: str = "") -> None:
        super().__init__(message)
        self.later = later  # The id of the identical call that stands in the way.


@transaction.atomic
def discard(call_id: UUID | str, *, by: Actor, note: str = "") -> None:
    call = _letter(call_id, lock=True)
    if call.status != Status.FAILED:
        raise LetterRefused(_("A call whose outcome is unknown cannot be discarded. Settle it."))
    transitions.clear(call, "call.discarded", by=by, note=_masked(note))
    retract(dead_key(call.pk))


@transaction.atomic
def settle(call_id: UUID | str, *, succeeded: bool, by: Actor, note: str) -> None:
    """Say what became of an unknown call. After a failure the agent may send it again."""
    call = _letter(call_id, lock=True)
    if call.status != Status.UNKNOWN:
        raise LetterRefused(_("Its outcome is known, so there is nothing to settle."))
    if not note.strip():
        raise LetterRefused(_("Say in the note how you checked."))
    steps = effects.steps_so_far(call) if call.kind == Kind.WORKFLOW else {}
    if unsure := [name for name, step in steps.items() if step.status in (Status.UNKNOWN, *OPEN)]:
        raise LetterRefused(_("The outcome of its step %s is not known yet. Settle that call first.") % unsure[0])
    if succeeded:
        outcome = Outcome(Status.SUCCEEDED, notices=["A person checked that this call took effect. It has no result."])
    elif effects.acted(steps):  # A new try would begin at its first step.
        outcome = effects.stopped(steps, "A person checked that the workflow did not finish.")
    else:
        message = "A person checked that this call had no effect."
        outcome = Outcome(Status.FAILED, error=answers.error("upstream_error", message, retryable=True))
    transitions.end(Call.objects.filter(pk=call.pk), outcome, by=by, kind="call.settled", note=_masked(note))
    retract(dead_key(call.pk))


class Resubmitted(NamedTuple):
    id: str
    status: Status


def resubmit(
    call_id: UUID | str, *, by: Actor, note: str = "", even_unknown: bool = False, dry_run: bool = False
) -> Resubmitted:
    """Make a new async call of the stored request, through the pipeline. A dry run is rolled back."""
    call = _letter(call_id)
    if call.needs_check and not even_unknown:
        raise LetterRefused(_("It may have acted. Resubmit it from its own page, and tick that you have checked."))
    steps = list(effects.steps_so_far(call).values()) if call.kind == Kind.WORKFLOW else []
    _refuse_if_done_since([step for step in steps if step.status == Status.FAILED and step.writes])
    stored = Stored.of(call)
    origin = Resubmission(str(call.id), call.status, stored.upstream_key, events.actor_of(by), _masked(note), dry_run)
    try:
        session = Session.objects.select_related("agent").filter(pk=call.session_id, ended_at=None).first()
        if session is None:
            raise SessionEnded
        if even_unknown and not dry_run:
            transitions.rule_out_effect([step for step in steps if step.kind != Kind.WORKFLOW])
        body = msgspec.structs.replace(stored.request, mode="async")
        caller = session.as_caller().knowing(stored.labels)
        admission = asyncio.run(_resubmit(Request(caller, body, stored.trace, origin), stored.terms))
    except SessionEnded:
        raise LetterRefused(_("Its session has ended, so nothing may be sent in its name.")) from None
    except Unavailable:
        raise LetterRefused(_("The gateway cannot admit it at the moment. Try again.")) from None
    except transitions.LetterChanged:
        _refuse_if_done_since([_letter(call_id)])
        raise LetterRefused(_("The system has answered in the meantime. Look at the call again.")) from None
    except Refusal as refusal:
        raise _not_allowed(call, refusal) from None
    if isinstance(admission, Repeat):
        raise _repeats(admission.earlier)
    return Resubmitted(admission.call.request.id, admission.call.first_status)


async def _resubmit(request: Request, terms: JSON) -> Admission:
    gateway = Gateway(threads=1)
    await gateway.start()
    try:
        return await pipeline.resubmit(gateway, request, terms)
    finally:
        await gateway.stop()


def _refuse_if_done_since(failed: list[Call]) -> None:
    for call in failed:
        if other := transitions.done_since(call):
            raise _repeats(str(other.pk))


def _repeats(other: str) -> LetterRefused:
    return LetterRefused(_("It would repeat the call %s, which is identical. Look at that one first.") % other, other)


def _not_allowed(call: Call, refusal: Refusal) -> LetterRefused:
    if twin := refusal.error.get("call"):
        return _repeats(twin)
    if refusal.error["code"] == "idempotency_conflict":
        return LetterRefused(_("Its idempotency key now belongs to a call with other parameters."))
    message = f"{_('Not allowed now:')} {refusal.why or refusal}"
    if other := transitions.done_since(call):  # That call may be why a lookup or a preview no longer passes.
        return LetterRefused(f"{_repeats(str(other.pk))} {message}", str(other.pk))
    return LetterRefused(message)


def _letter(call_id: UUID | str, *, lock: bool = False) -> Call:
    calls = Call.objects.select_for_update() if lock else Call.objects.all()
    if call := calls.filter(pk=call_id, dead=True).first():
        return call
    raise LetterRefused(_("This call no longer waits for a person."))


def _masked(note: str) -> str | None:
    if len(note) > MAX_COMMENT or "\x00" in note:
        raise LetterRefused(_("A note is plain text of at most %d characters.") % MAX_COMMENT)
    return DEFAULT.text(note) or None
