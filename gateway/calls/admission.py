"""The commit before a new call is sent, held or queued: no record, no call."""

import time
from datetime import UTC, datetime

from django.db import transaction
from msgspec import structs

from approvals.notifications import retract
from audit import exactjson
from gateway.calls import attempts, finishing, labelling, records, repeats
from gateway.calls.release import release
from gateway.domain import digests
from gateway.domain.answers import Outcome, Refusal
from gateway.domain.calls import Admitted, Authorized, Held, Queued, Repeat, Resubmission, Step
from gateway.domain.states import Kind, Status
from gateway.holds import challenges, held_calls
from gateway.holds.alerts import dead_key
from gateway.ledger import transitions
from gateway.ledger.batching import Unavailable
from gateway.ledger.commands import Accept, NewCall, spell_labels
from gateway.ledger.stored import Redacted, encrypted_request
from gateway.ledger.verdicts import No, Ok, Verdict
from gateway.limits import rates
from gateway.limits.in_flight import Slot, wait_for_room
from gateway.runtime import wakeup
from gateway.runtime.process import Gateway
from registry.adapters.base import JSON, Preview
from registry.adapters.shares import compute

Admission = Admitted | Held | Queued | Repeat
FIRST_EVENT = {Status.PENDING_APPROVAL: "call.held", Status.QUEUED: "call.queued", Status.RUNNING: "call.started"}


class MaybeAccepted(Unavailable):
    """The database was lost while it accepted a held or queued call that has no key to tell a repeat by."""


async def admit(gateway: Gateway, call: Authorized, slot: Slot) -> Admission:
    """Write the call into the ledger, unless it repeats one. Raises `Refusal`."""
    entered: Admission | Verdict
    preview = None
    if call.first_status == Status.RUNNING:
        entered = await _run_now(gateway, call, slot)
    elif call.first_status == Status.QUEUED:
        entered = await _defer(gateway, call)
    else:
        if repeat := await repeats.find(gateway, call, before_preview=True):
            return repeat
        preview = await _preview(gateway, call)
        entered = await _defer(gateway, call, preview, await held_calls.redact(gateway, call))

    match entered:
        case Admitted() | Held() | Queued() | Repeat():
            return entered
        case No.OVER_BUDGET:
            why = f"It would pass the budget of the role {call.allowed.budgets[0].grant.role}."
            return await admit(gateway, structs.replace(call, allowed=structs.replace(call.allowed, hold=why)), slot)
        case No.NEEDS_CHALLENGE:
            if preview is None and (repeat := await repeats.find(gateway, call, before_preview=True)):
                return repeat
            raise _challenge(call, preview or await _preview(gateway, call))
        case _:
            return repeats.repeat_or_refusal(call, entered)


async def _preview(gateway: Gateway, call: Authorized) -> Preview | None:
    """Raises `Refusal`, which may repeat what the system said."""
    if not call.may_preview:
        return None
    try:
        return await held_calls.preview(gateway, call)
    except Refusal as refusal:
        if call.tool.connector.adapter_class.preview_reads:
            refusal.marks = labelling.marks(labelling.of_tool(call.tool), call.tool.name, call.request.id)
        raise


async def _run_now(gateway: Gateway, call: Authorized, slot: Slot) -> Admitted | Repeat | Verdict:
    cached = gateway.cache.get(call)
    try:
        gateway.kept_results.require_room(call.request.caller)
        if call.is_live and cached is None:
            await slot.take(call.tool.connector.key, call.request.caller, rates.own_share(call))
    except Refusal:
        # A repeat sends nothing, and "refused" would tell its agent that a write which happened did not.
        if (call.tool.writes or digests.keys(call)) and (repeat := await repeats.find(gateway, call)):
            return repeat
        raise
    fields = await compute(call.request.large, records.describe, call)
    command = await compute(call.request.large, _accept, call, fields)
    admitted = Admitted(call, fields, kept=_is_keyed(call, command), cached=cached)
    command, since = attempts.leased(command, admitted), time.monotonic()
    try:
        verdict = await gateway.ledger.commit(command)
        while verdict is No.BUSY and await wait_for_room(since):
            verdict = await gateway.ledger.commit(command)
    except Unavailable as failure:
        if failure.uncertain:  # If it was admitted after all, say that it never left, or it would become `unknown`.
            gateway.in_background(finishing.abandon(gateway, admitted))
        raise
    return attempts.passed(admitted, verdict) or verdict


async def _defer(
    gateway: Gateway, call: Authorized, preview: Preview | None = None, redacted: Redacted | None = None
) -> Held | Queued | Verdict:
    fields = await compute(call.request.large, records.describe, call)
    command = await compute(call.request.large, _accept, call, fields, preview, redacted)
    try:
        if call.first_status == Status.PENDING_APPROVAL or isinstance(call.request.origin, Resubmission):
            return await gateway.orm(_commit_with_other_rows, call, command)
        verdict = await gateway.ledger.commit(command)
    except Unavailable as failure:
        if failure.uncertain and not _is_keyed(call, command):
            raise MaybeAccepted from None
        raise
    if not isinstance(verdict, Ok):
        return verdict
    wakeup.send(call.request.id)
    return Queued(call)


@transaction.atomic
def _commit_with_other_rows(call: Authorized, command: Accept) -> Held | Queued | Verdict:
    """A held call and its approval are written together or not at all, as are a resubmission and its letter's end."""
    origin = call.request.origin
    if isinstance(origin, Resubmission):
        transitions.supersede(origin, command)
        retract(dead_key(origin.letter))
    verdict = transitions.commit(command)
    if not isinstance(verdict, Ok):
        transaction.set_rollback(True)
        return verdict
    entered: Held | Queued = Queued(call)
    if call.first_status == Status.PENDING_APPROVAL:
        entered = held_calls.ask(call)
    else:
        transaction.on_commit(lambda: wakeup.send(call.request.id))
    transaction.set_rollback(isinstance(origin, Resubmission) and origin.dry_run)
    return entered


def _is_keyed(call: Authorized, command: Accept) -> bool:
    """A workflow counts as keyed, since its steps' keys come from its id."""
    return bool(command.keys) or call.kind == Kind.WORKFLOW


def _accept(call: Authorized, fields: JSON, preview: Preview | None = None, redacted: Redacted | None = None) -> Accept:
    """The command that admits the call. `fields` are those of its events."""
    request, caller, tool, status = call.request, call.request.caller, call.tool, call.first_status
    keys, kind, params = digests.keys(call), call.kind, call.allowed.params
    why = call.allowed.hold or call.allowed.exposure or None
    event = records.event(fields, FIRST_EVENT[status], status, why=why, original=("params", params) if params else None)

    resumable = status != Status.RUNNING or kind == Kind.WORKFLOW
    stored = bool(resumable or tool.writes or keys or tool.settings.facts)
    row = NewCall(
        status=status,
        agent_id=caller.agent_id,
        agent=caller.agent,
        user=caller.user,
        person=caller.person,
        tenant=caller.tenant,
        connector=tool.connector.name,
        system=tool.connector.key,
        tool=tool.name,
        trace_id=request.trace.id,
        writes=tool.writes and call.is_live,
        facts=exactjson.dumps(fields).decode(),
        kind=kind,
        parent=request.origin.parent if isinstance(request.origin, Step) else None,
        fingerprint=digests.fingerprint(call) if stored else None,
        request=encrypted_request(call, preview, redacted) if stored else None,
        digest=digests.digest(call) if resumable else None,
        start_by=datetime.now(UTC) + transitions.START_WITHIN if status == Status.QUEUED else None,
    )

    limits, recipients = call.policy.agents[caller.agent_id].settings.limits, rates.of_recipients(call)
    budgets = [] if call.allowed.hold else rates.budgets(call)
    challenge, log = challenges.claim(call), rates.of_log(caller, event, sent=True)
    locks = repeats.locks(call, keys)
    for meter in recipients + budgets + log:
        locks.append(meter.key)
    if challenge:
        locks.append(challenge)
    return Accept(
        id=request.id,
        epoch=call.policy.epoch,
        session=caller.id,
        memory=caller.memory,
        labels=spell_labels(request.labels),
        call=row,
        event=event,
        locks=locks,
        meters=rates.of_caller(call) + recipients + log,
        keys=keys,
        replaces=repeats.replaced(call),
        challenge=challenge,
        budgets=budgets,
        open_approvals=limits.open_approvals if status == Status.PENDING_APPROVAL else None,
        own_waiting=None if status == Status.RUNNING else rates.own_share(call),
        open_delegations=limits.open_delegations if kind == Kind.DELEGATION else None,
    )


def _challenge(call: Authorized, preview: Preview | None) -> Refusal:
    found = dict(preview.data) if preview else {}
    ours = {key: found.pop(key) for key in ("statement", "count") if key in found}  # No record is in them.
    released = release(Outcome(Status.REFUSED, found), call.allowed)
    shown = {"tool": call.tool.name, "params": call.allowed.params, **ours, **released.result}
    message = (
        "Nothing was done yet. Check `preview`, then send the same call again with this `challenge` "
        f"within {challenges.LIFETIME // 60} minutes. A code works once."
    )
    refusal = Refusal("challenge_required", message, challenge=challenges.issue(call), preview=shown)
    if preview and preview.data:
        refusal.marks = labelling.marks(released.labels, call.tool.name, call.request.id)
    return refusal
