"""What a person can do with a dead letter. Each verb happens once, however many try it at the same time."""

import asyncio
from functools import partial
from uuid import UUID

import msgspec
from django.db import transaction
from django.utils.translation import gettext as _

from approvals.notifications import retract
from approvals.services import MAX_COMMENT
from audit import events
from audit.masking import DEFAULT
from gateway.builtins import effects
from gateway.calls import admission, lookups
from gateway.domain import answers
from gateway.domain.answers import Outcome, Refusal
from gateway.domain.job import Job, Stored
from gateway.domain.states import OPEN, Kind, Status
from gateway.holds import held_calls
from gateway.holds.callbacks import dead_key
from gateway.ledger import transitions
from gateway.ledger.batching import Unavailable
from gateway.limits import rates
from gateway.models import Call
from gateway.runtime import wakeup
from gateway.runtime.process import Gateway, SessionEnded, Stale
from permissions import snapshot
from permissions.live import Policy
from permissions.models import Session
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
    retract(dead_key(call))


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
    retract(dead_key(call))


def resubmit(
    call_id: UUID | str, *, by: Actor, note: str = "", even_unknown: bool = False, dry_run: bool = False
) -> Job:
    """Make a new async call of the stored request, through the decision and admission. A dry run is rolled back."""
    call = _letter(call_id)
    if call.needs_check and not even_unknown:
        raise LetterRefused(_("It may have acted. Resubmit it from its own page, and tick that you have checked."))
    verdict = ""
    for _attempt in range(5):
        policy, job = snapshot.load(), _job_like(call)
        job.resubmitted_by = events.actor_of(by)
        try:
            asyncio.run(_decide_again(policy, job, call, over_budget=verdict == "over_budget"))
            item = admission.new_call(policy, job)
        except admission.Repeats as repeat:
            raise _refused(f"repeat:{repeat.earlier}") from None
        except Refusal as refusal:
            if twin := refusal.error.get("call"):
                raise _refused(f"twin:{twin}") from None
            raise LetterRefused(f"{_('Not allowed now:')} {refusal.why or refusal}") from None
        except SessionEnded:
            raise _refused("ended") from None
        except (Stale, Unavailable):
            verdict = "stale"
            continue
        with transaction.atomic():
            # Keys first, then the row, as the agent's own retry takes them.
            transitions.lock_keys(call, item)
            if _letter(call_id, lock=True).status != call.status:
                raise LetterRefused(_("The system has answered in the meantime. Look at the call again."))
            transitions.supersede(call, job.id, by=by, note=_masked(note))
            verdict = held_calls.hold(job, item) if job.allowed.waits else transitions.admit(item)
            retract(dead_key(call))
            if job.status == Status.QUEUED:
                transaction.on_commit(partial(wakeup.ring, job.id))
            transaction.set_rollback(dry_run or verdict != "ok")
        if verdict == "ok":
            return job
        if verdict not in ("stale", "over_budget"):
            break
    raise _refused(verdict)


def _job_like(call: Call) -> Job:
    session = Session.objects.select_related("agent").filter(pk=call.session_id, ended_at=None).first()
    if session is None:
        raise _refused("ended")
    stored = Stored.of(call)
    assert stored is not None  # The ledger keeps the request of every call that can become a dead letter.
    request = msgspec.structs.replace(stored.request, mode="async")
    job = Job(session.as_caller(), request, stored.trace, final=True, background=True, replaces=str(call.id))
    job.upstream_key = stored.upstream_key
    return job


async def _decide_again(policy: Policy, job: Job, call: Call, *, over_budget: bool) -> None:
    gateway, stored = Gateway(threads=1), Stored.of(call)
    assert stored is not None
    await gateway.start()
    try:
        await lookups.decide(gateway, policy, job)
        if changed := [name for name, value in job.terms().items() if stored.terms.get(name) != value]:
            raise LetterRefused(
                _("Changed since the call was made: %s. The agent must ask again.") % ", ".join(changed)
            )
        if over_budget and not job.allowed.hold:
            job.allowed = rates.past_budget(job)
        job.status = Status.PENDING_APPROVAL if job.allowed.waits else Status.QUEUED
        if job.allowed.waits:
            job.preview = await admission.preview_of(gateway, policy, job)
            await held_calls.veil(gateway.links, job)
    finally:
        await gateway.stop()


def _refused(verdict: str) -> LetterRefused:
    kind, _colon, twin = verdict.partition(":")
    message = {
        "ended": _("Its session has ended, so nothing may be sent in its name."),
        "repeat": _("It would repeat the call %s. Deal with that one first.") % twin,
        "twin": _("The identical call %s was made since, so this would do the work twice.") % twin,
        "conflict": _("Its idempotency key now belongs to a call with other parameters."),
        "crowded": _("Too many of this agent's calls already wait for approval."),
    }.get(kind, _("The gateway cannot admit it at the moment (%s). Try again.") % kind)
    return LetterRefused(message, twin if kind in ("repeat", "twin") else "")


def _letter(call_id: UUID | str, *, lock: bool = False) -> Call:
    calls = Call.objects.select_for_update() if lock else Call.objects.all()
    if call := calls.filter(pk=call_id, dead=True).first():
        return call
    raise LetterRefused(_("This call no longer waits for a person."))


def _masked(note: str) -> str | None:
    if len(note) > MAX_COMMENT or "\x00" in note:
        raise LetterRefused(_("A note is plain text of at most %d characters.") % MAX_COMMENT)
    return DEFAULT.text(note) or None
