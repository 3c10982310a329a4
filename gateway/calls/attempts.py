"""The commit before a call that the ledger already has is sent: by a worker, or in another try."""

from functools import partial
from typing import TypeVar

from msgspec import structs

from audit import exactjson
from gateway.calls import finishing, records
from gateway.calls.authorization import authorize
from gateway.domain import digests
from gateway.domain.answers import Refusal
from gateway.domain.calls import Admitted, Authorized, Lookup
from gateway.domain.states import Kind, Status
from gateway.holds import held_calls
from gateway.ledger import transitions
from gateway.ledger.batching import Unavailable
from gateway.ledger.commands import LEASE_SECONDS, Attempt, Retry, Start
from gateway.ledger.verdicts import Ok, SessionEnded, Verdict
from gateway.limits import rates
from gateway.models import Call
from gateway.runtime.process import Gateway
from permissions.live import Policy
from permissions.verdicts import NeedsLookup

A = TypeVar("A", bound=Attempt)


def leased(command: A, admitted: Admitted) -> A:
    """The command with the call's lease, under its connector's limits and breaker if a request is to leave."""
    call, connector = admitted.call, admitted.call.tool.connector
    if not admitted.sends:
        return structs.replace(command, lease=admitted.lease, lease_seconds=LEASE_SECONDS)
    # Processes take turns at a connector only if it has limits of its own, which they must count exactly.
    limits = connector.settings.limits
    locks = [connector.key] if limits.rate or limits.concurrency else []
    return structs.replace(
        command,
        lease=admitted.lease,
        lease_seconds=LEASE_SECONDS,
        guard=rates.guard(connector),
        short_deadline=bool(call.request.body.timeout_ms) and call.timeout < call.tool.timeout,
        locks=command.locks + locks,
        meters=command.meters + rates.of_system(connector),
    )


def passed(admitted: Admitted, verdict: Verdict) -> Admitted | None:
    return structs.replace(admitted, probe=verdict.probe) if isinstance(verdict, Ok) else None


async def start(gateway: Gateway, call: Authorized, row: Call) -> Admitted | None:
    """Claim a queued call that was just authorized again. None where it is gone, or must wait. Raises `Refusal`."""
    allowed, fields = call.allowed, transitions.event_fields(row)
    approvers = fields.get("approvers", ())
    if digests.digest(call) != row.digest or (row.held and not await gateway.orm(held_calls.was_approved, row)):
        raise Refusal("not_granted", "The call is not the one that was accepted and approved.")
    if allowed.hold and len(approvers) < call.tool.settings.quorum:
        raise Refusal("not_granted", "The call now needs more approvals than it has. Make the call again.")
    if allowed.confirm and not fields.get("confirmed") and (call.tool.settings.confirm or not approvers):
        raise Refusal("not_granted", "The call now needs the user's confirmation. Make the call again.")

    fields["grants"] = [match.grant.id for match in allowed.matches]
    if allowed.exempt and not approvers:
        fields["exempt"] = allowed.exempt
    budget = None
    if row.held and not row.reserved:  # Where a person let it pass the budget, it still counts.
        budget = next(iter(rates.budgets(call)), None)
    command = Start(
        id=call.request.id,
        epoch=call.policy.epoch,
        session=call.request.caller.id,
        writes=call.tool.writes and call.is_live,
        facts=exactjson.dumps(fields).decode(),
        budget=budget,
        locks=[budget.key] if budget else [],
        event=records.event(fields, "call.resumed" if row.status == Status.RUNNING else "call.started", Status.RUNNING),
    )
    admitted = Admitted(call, fields, kept=True)
    try:
        return passed(admitted, await gateway.ledger.commit(leased(command, admitted)))
    except Unavailable as failure:
        if failure.uncertain and call.kind != Kind.WORKFLOW:  # If it has started after all, it would become `unknown`.
            await finishing.abandon(gateway, admitted)
        raise


async def retry(gateway: Gateway, admitted: Admitted, attempt: int, cause: str) -> Admitted | None:
    """Record another try before it leaves. None unless the same call is still allowed, and still ours."""
    try:
        return await gateway.on_current_policy(partial(_retry, gateway, admitted, attempt, cause))
    except (Unavailable, SessionEnded):
        return None


async def _retry(gateway: Gateway, admitted: Admitted, attempt: int, cause: str, policy: Policy) -> Admitted | None:
    before, call = admitted.call, _authorize_again(policy, admitted.call)
    if call is None:
        return None
    call = structs.replace(call, account=before.account)  # Each try checks that it is still linked.
    if digests.digest(call) != digests.digest(before) or call.tool.writes != before.tool.writes:
        return None
    if call.allowed.waits and not before.allowed.waits:
        return None
    admitted = structs.replace(admitted, call=call)
    event = records.event(admitted.event_fields, "call.retried", Status.RUNNING, attempt=attempt, why=cause)
    command = Retry(id=call.request.id, epoch=policy.epoch, session=call.request.caller.id, event=event)
    return admitted if isinstance(await gateway.ledger.commit(leased(command, admitted)), Ok) else None


def _authorize_again(policy: Policy, call: Authorized) -> Authorized | None:
    """A lookup has no grant of its own. It is allowed for as long as its asker's decision needs it."""
    request, origin = call.request, call.request.origin
    try:
        if not isinstance(origin, Lookup):
            return authorize(policy, request, call.lookups)
        authorize(policy, origin.asker, origin.passed)
    except NeedsLookup as need:
        if request.is_lookup:
            return Authorized(request, policy, need.allowed)
    except Refusal:
        pass
    return None
