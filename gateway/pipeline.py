"""The way of a call, for every door and for the worker.

authenticate → resolve tool → decide → admit ─┬→ execute → finish → shape the result
                                              ├→ hold: a person decides ─┐
                                              └→ queue ←─────────────────┘
                                                  └→ worker: decide again → claim → execute → finish
"""

from functools import partial

from gateway.builtins import progress
from gateway.calls import admission, execution, lookups, matched_paths, queries, result_filter
from gateway.domain import answers
from gateway.domain.answers import Answer, Outcome, Refusal
from gateway.domain.job import Job, Stored
from gateway.domain.states import Status
from gateway.holds import held_calls
from gateway.ledger import transitions
from gateway.ledger.batching import Unavailable
from gateway.models import Call
from gateway.runtime.process import Gateway, SessionEnded
from gateway.services import kill_switches
from permissions.live import Caller, Policy


async def submit(gateway: Gateway, job: Job, malformed: Refusal | None = None) -> Answer:
    """Take an authenticated call as far as it can go now. A door passes one that it could not read as `malformed`."""
    try:
        answer = await _submit(gateway, job, malformed)
        gateway.telemetry.answered(job, answer.status, answer.error)
        return answer
    finally:
        gateway.slots.give_back(job)


async def _submit(gateway: Gateway, job: Job, malformed: Refusal | None) -> Answer:
    try:
        try:
            try:
                await gateway.on_current_policy(partial(_admit, gateway, job, malformed))
            except admission.Repeats as repeat:
                gateway.slots.give_back(job)
                return await queries.repeat(gateway, job, repeat.earlier)
        except SessionEnded:
            gateway.forget(job.caller)
            await gateway.ledger.admit({"event": admission.refusal_event(job, answers.unauthenticated())})
            raise answers.unauthenticated() from None
    except Refusal as refusal:
        return _refused(job, refusal)
    except Unavailable as failure:
        return _refused(job, _unrecorded(gateway, job, failure))

    answer = Answer(job.id, job.tool.name, job.status, job.trace.id, job.notices)
    if job.status == Status.PENDING_APPROVAL:
        held_calls.show_wait(answer, job.waits_until, confirming=job.allowed.confirm)
    if job.background:
        return answer
    outcome = await execution.run(gateway, job)
    answer.status = outcome.status
    return result_filter.fill(answer, outcome, job.allowed, job.request.fields)


async def _admit(gateway: Gateway, job: Job, malformed: Refusal | None, policy: Policy) -> None:
    try:
        if malformed:
            raise malformed
        await lookups.decide(gateway, policy, job)
        await admission.accept(gateway, policy, job)
    except Refusal as refusal:
        # A refusal too stands only if the policy is current: the grant may have just been made.
        await gateway.record(policy, job.caller, await job.compute(admission.refusal_event, job, refusal))
        await matched_paths.note_refusal(gateway, policy, job)
        raise


def _refused(job: Job, refusal: Refusal) -> Answer:
    return Answer(job.id, job.request.tool or None, Status.REFUSED, job.trace.id, job.notices, error=refusal.error)


def _unrecorded(gateway: Gateway, job: Job, failure: Unavailable) -> Refusal:
    if failure.uncertain and job.background and not job.keyed:
        message = f"The gateway lost its database while it accepted the call. Poll {job.id} before you send it again."
        return Refusal("unavailable", message, retry_after=2, retryable=False)
    if failure.uncertain and job.status == Status.RUNNING:
        # If it was admitted after all, say that it never left, or it would become a false `unknown`.
        gateway.in_background(execution.abandon(gateway, job))
    return Refusal("unavailable", "The gateway cannot record calls at the moment, so it sent nothing.", retry_after=2)


async def resume(gateway: Gateway, call: Call, caller: Caller | None) -> bool:
    """Run a queued call or a parked workflow, if it is still exactly what was allowed. False where it must wait."""
    stored, queued = Stored.of(call), Call.objects.filter(pk=call.pk, status=Status.QUEUED)
    assert stored is not None

    async def claim(job: Job, policy: Policy) -> bool:
        try:
            await lookups.decide(gateway, policy, job)
            return await admission.start(gateway, policy, job, call, stored)
        except Refusal:
            await gateway.confirm(policy, job.caller)
            raise

    try:
        if caller is None:
            raise SessionEnded
        job = Job.resuming(call, caller, stored)
        if not await gateway.on_current_policy(partial(claim, job)):
            return False
        await execution.run(gateway, job)
    except SessionEnded:
        await gateway.orm(kill_switches.cancel, queued, by="system", why="Its session was ended.")
        await gateway.orm(progress.cut_short, call, "Its session was ended.")
    except lookups.LookupFailed:
        return False  # It stays queued, and is picked up again until it expires.
    except Refusal as refusal:
        error = refusal.error | {"message": f"The call did not run. {refusal}", "retryable": False}
        await gateway.orm(
            transitions.end, queued, Outcome(Status.REFUSED, error=error), by="system", why=refusal.why or None
        )
        await gateway.orm(progress.cut_short, call, str(refusal))
    return True
