"""The commit before an answer leaves. An outcome that could not be recorded is not given out."""

import asyncio
import contextlib
import logging
from typing import Any

from msgspec import structs

from audit import crypto, events, exactjson
from audit.masking import Pass
from gateway.calls import cutting, failures, labelling, records
from gateway.calls.paging import Viewer
from gateway.calls.release import release, structured
from gateway.domain.answers import Outcome
from gateway.domain.calls import Admitted, Finished, Resumed
from gateway.domain.states import Kind, Status
from gateway.holds import alerts
from gateway.ledger.batching import Unavailable
from gateway.ledger.client import FINISH_SECONDS, SHARED_BYTES
from gateway.ledger.commands import Finish
from gateway.ledger.stored import encrypt, encrypted_request
from gateway.limits import rates
from gateway.runtime.process import Gateway
from permissions.labels import WHY_CREDENTIAL
from registry.adapters.base import JSON, OutcomeUnknown
from registry.adapters.shares import LARGE_BYTES, compute, hold, holds_large

LARGE_RESULT_SECONDS = 10
ABANDON_SECONDS = 3600
OVERTAKEN_SECONDS = 30
WITHHELD = "Not recorded, since the call carries a credential."

logger = logging.getLogger(__name__)


async def finish(gateway: Gateway, admitted: Admitted, finished: Finished, seconds: float) -> Finished:
    call, call_id, status = finished.call, finished.call.request.id, finished.outcome.status
    try:
        result = await compute(holds_large(), exactjson.dumps, _reply(finished.outcome))
        if len(result) > LARGE_BYTES and not holds_large():  # Only a reply over HTTP is counted as it is read.
            await hold(len(result))
        finished = structs.replace(finished, large=len(result) > LARGE_BYTES or bool(finished.outcome.error))
        event = await compute(finished.large, _event, admitted, finished, result, seconds)
        finished = await compute(finished.large, _with_answer, finished)
    except Exception:  # Whatever is wrong with the reply, the call has happened.
        logger.exception("The reply to call %s could not be described.", call_id)
        unread = Outcome(status, error=release(finished.outcome, None).error, labels=finished.outcome.labels)
        unread = unread.noting("The system's reply could not be read.")
        finished = _with_answer(Finished(call, unread, healthy=finished.healthy))
        event = records.event(admitted.event_fields, "call.finished", status)
    try:
        if await _commit(gateway, admitted, finished, event):
            gateway.labels.add(call.request.caller.memory, finished.marks)
            return finished
        late = records.event(admitted.event_fields, "call.answered_late", status)
        await gateway.orm(alerts.answered_late, call_id, finished.outcome, late)
    except Unavailable:
        logger.error("The outcome of call %s (%s) could not be recorded.", call_id, status)
        if finished.outcome.retryable and call.tool.writes and call.kind != Kind.WORKFLOW:
            # It had no effect. Say so, and go on trying to record that, or it would end `unknown`.
            unsent = _with_answer(Finished(call, release(finished.outcome, None), finished.attempts))
            gateway.in_background(_record_no_effect(gateway, admitted, unsent))
            return unsent
    if call.kind == Kind.WORKFLOW:  # Another process takes it up.
        return Finished(call, Outcome(Status.RUNNING), finished.attempts)
    fault = OutcomeUnknown("The gateway could not record the outcome in time.")
    return Finished(call, failures.outcome(call, fault, acted=call.tool.writes and call.is_live), finished.attempts)


def _reply(outcome: Outcome) -> Any:
    """What the audit log digests and keeps: the result, with any content that came beside it."""
    if outcome.content:
        return {"result": outcome.result, "content": outcome.content}
    return outcome.result


def _with_answer(finished: Finished) -> Finished:
    """The answer is made before the commit, which stores its labels. Nobody waits for a worker's call or a lookup."""
    call, request = finished.call, finished.call.request
    if request.is_lookup or isinstance(request.origin, Resumed):
        return finished
    viewer = Viewer(call.policy, request.caller)
    released = release(finished.outcome, call.allowed, request.body.fields, viewer, call.result_budget)
    return structs.replace(
        finished, released=released, marks=labelling.marks(released.labels, call.tool.name, request.id)
    )


async def _commit(gateway: Gateway, admitted: Admitted, finished: Finished, event: events.Row) -> bool:
    """If the database will not take a large result, the outcome is recorded without it."""
    command = await compute(finished.large, _command, admitted, finished, event)
    gateway.kept_results.count(finished.call.request.caller, len(command.outcome or b""))
    if command.size > SHARED_BYTES and _reply(finished.outcome) is not None:
        with contextlib.suppress(Unavailable):
            return await gateway.ledger.finish(command, LARGE_RESULT_SECONDS)
        without = structs.replace(finished.outcome, result=None, content=None)
        without = without.noting("The result was too large to keep.")
        command = _command(admitted, structs.replace(finished, outcome=without), event)
    return await gateway.ledger.finish(command, FINISH_SECONDS)


async def abandon(gateway: Gateway, admitted: Admitted) -> None:
    """End a call that was never sent, and whose start may or may not have been committed."""
    await _record_no_effect(gateway, admitted, Finished(admitted.call, failures.lost_database()))


async def _record_no_effect(gateway: Gateway, admitted: Admitted, finished: Finished) -> None:
    """No caller waits for this, so it outlasts a long outage."""
    event = _event(admitted, finished, b"", 0)
    command = _command(admitted, finished, event)
    with contextlib.suppress(Unavailable):
        # A database that comes back may run this before the statement that started the call, which it still holds.
        for _ in range(OVERTAKEN_SECONDS):
            if await gateway.ledger.finish(command, ABANDON_SECONDS):
                return
            await asyncio.sleep(1)
        late = records.event(admitted.event_fields, "call.answered_late", finished.outcome.status)
        await gateway.orm(alerts.answered_late, command.id, finished.outcome, late)


async def park(gateway: Gateway, admitted: Admitted, outcome: Outcome) -> None:
    """Give up the lease of a built-in call that waits. A worker takes it up again."""
    call_id = admitted.call.request.id
    command = Finish(
        id=call_id,
        lease=admitted.lease,
        status=Status.RUNNING,
        outcome=encrypt(call_id, "outcome", outcome),
        waits_on=outcome.waits_on,
        event=records.event(admitted.event_fields, "call.parked", Status.RUNNING, waits_on=outcome.waits_on),
    )
    with contextlib.suppress(Unavailable):  # Then its lease runs out, which comes to the same.
        await gateway.ledger.finish(command)


def _has_more_to_read(finished: Finished) -> bool:
    """Its answer was cut, or fits its budget only because the call's `fields` narrowed it."""
    if finished.released and finished.released.cut:
        return True
    budget = finished.call.result_budget if finished.call.request.body.fields else None
    return bool(budget and cutting.size_of(finished.outcome, budget) > budget.size)


def _command(admitted: Admitted, finished: Finished, event: events.Row) -> Finish:
    call, outcome, connector = finished.call, finished.outcome, finished.call.tool.connector
    succeeded = outcome.status == Status.SUCCEEDED
    keep, kept = admitted.kept or outcome.status == Status.UNKNOWN, None
    request = None
    if keep:
        kept = outcome
    elif _has_more_to_read(finished):
        # Its rest is read under the grants of that moment, which decide on the request.
        keep, kept, request = True, outcome, encrypted_request(call)
    elif call.tool.settings.facts and succeeded and not call.request.is_lookup:
        # Facts are filtered first: once a hidden field is gone, nothing tells that a fact repeats its value.
        result = structured(release(outcome, call.allowed, call.tool.settings.facts).result)
        keep, kept = True, Outcome(outcome.status, result, notices=["Only its facts are kept."], labels=outcome.labels)
    elif outcome.error:
        kept = release(outcome, None)
    # Unless it succeeded, it may give back what it reserved.
    locks = [] if succeeded else [meter.key for meter in rates.budgets(call)]
    command = Finish(
        id=call.request.id,
        lease=admitted.lease,
        status=outcome.status,
        event=event,
        keep=keep,
        request=request,
        outcome=encrypt(call.request.id, "outcome", kept) if kept else None,
        retryable=outcome.retryable,
        unproven=outcome.unproven,
        locks=locks,
        memory=call.request.caller.memory,
        marks=finished.marks or None,
    )
    if finished.healthy is None:
        return command
    return structs.replace(command, healthy=finished.healthy, probe=admitted.probe, guard=rates.guard(connector))


def _event(admitted: Admitted, finished: Finished, result: bytes, seconds: float) -> events.Row:
    call, outcome, tool = finished.call, finished.outcome, finished.call.tool
    details: JSON = {"duration_ms": call.request.duration_ms, "attempts": finished.attempts}
    details["upstream_ms"] = round(seconds * 1000)
    if admitted.cached:
        details["cached"] = True
    # A credential that the call carries may look like any other text, so nothing that could quote it is recorded.
    has_credential = admitted.event_fields.get("exposure") == WHY_CREDENTIAL
    if outcome.error and has_credential:
        details["error"] = {"code": outcome.error["code"], "message": WITHHELD}
    elif finished.would_send is not None and has_credential:
        details["would_send"] = WITHHELD
    elif outcome.error:
        said = {key: outcome.error[key] for key in ("code", "message", "upstream") if key in outcome.error}
        if outcome.steps:  # Its step's event has what the system said, under that tool's rules.
            said.pop("upstream", None)
        # A system's error often quotes what it was sent, so mask it with the parameters in view.
        masking = Pass()
        masking.learn(call.allowed.params, tool.masker.root)
        masking.learn(call.request.body.context)
        masking.learn(said)
        masking.learn_sums(said.get("upstream"))
        details["error"] = masking.show(said) | {"code": outcome.error["code"]}
    elif finished.would_send is not None:  # The query and the body are the parameters again, and those are masked.
        details["would_send"] = tool.masker.text(finished.would_send, call.allowed.params)
    else:
        details["result_digest"] = crypto.digest("result", result)
    if outcome.status == Status.SUCCEEDED and (tool.writes or tool.settings.keep_results):
        details["original"] = "result", _reply(outcome)
    return records.event(admitted.event_fields, "call.finished", outcome.status, **details)
