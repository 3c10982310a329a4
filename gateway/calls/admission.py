"""The commit before a request leaves: no record, no call."""

import asyncio
import time
from datetime import UTC, datetime

from audit import events, exactjson
from audit.masking import DEFAULT
from gateway.calls import result_filter
from gateway.domain.answers import Refusal
from gateway.domain.job import Job, Stored
from gateway.domain.states import Kind, Status
from gateway.holds import challenges, held_calls
from gateway.ledger import transitions
from gateway.ledger.batching import Unavailable
from gateway.ledger.client import LEASE_SECONDS
from gateway.limits import in_flight, rates
from gateway.models import Call
from gateway.runtime import wakeup
from gateway.runtime.process import Gateway, SessionEnded, check
from permissions.live import Policy
from permissions.verdicts import Allowed, NeedsLookup
from registry.adapters.base import JSON, Business, Fault, Preview

FIRST_EVENT = {Status.PENDING_APPROVAL: "call.held", Status.QUEUED: "call.queued", Status.RUNNING: "call.started"}


class Repeats(Exception):
    """The request repeats an earlier call, and gets that call's answer."""

    def __init__(self, earlier: str) -> None:
        self.earlier = earlier


async def accept(gateway: Gateway, policy: Policy, job: Job) -> None:
    """Write a decided call into the ledger. Raises `Refusal` or `Repeats`."""
    if job.allowed.waits and not job.lookup_for:
        job.status = Status.PENDING_APPROVAL
        job.preview = await preview_of(gateway, policy, job)
        await held_calls.veil(gateway.links, job)
    else:
        job.status = Status.QUEUED if job.is_async else Status.RUNNING
    job.background = job.status != Status.RUNNING
    job.cached = gateway.cache.get(job)
    if job.sends and not job.background:
        await gateway.slots.take(job)
    item, since = await job.compute(new_call, policy, job), time.monotonic()
    if job.status == Status.PENDING_APPROVAL:
        verdict = check(await gateway.orm(held_calls.hold, job, item))
    else:
        while (verdict := check(await gateway.ledger.admit(item))) == "busy" and await in_flight.patiently(since):
            pass

    _raise_if_met(job, verdict)
    if verdict == "over_budget":
        job.allowed = rates.past_budget(job)
        await accept(gateway, policy, job)
        return
    if verdict == "crowded":
        raise Refusal("rate_limited", "Too many of this agent's calls already wait for a person.", retry_after=60)
    if verdict == "delegating":
        raise Refusal("rate_limited", "Too many of this agent's tasks are with other agents.", retry_after=30)
    if verdict == "challenge":
        raise await _challenge(gateway, policy, job)
    if not _passed(job, verdict):
        raise rates.refusal(verdict)
    if job.status == Status.QUEUED:
        wakeup.ring(job.id)


def _raise_if_met(job: Job, verdict: str) -> None:
    kind, _, earlier = verdict.partition(":")
    if kind == "repeat":
        raise Repeats(earlier)
    if kind == "twin":
        message = (
            f"The identical call {earlier} was made under another key, so nothing was done for this one. If this "
            "repeats it, poll that call. If it is a second operation, make its parameters differ, as by a reference."
        )
        raise Refusal("idempotency_conflict", message, call=earlier)
    if kind == "conflict":
        message = "This idempotency key was used with other parameters. A new operation needs a new key."
        if fields := job.tool.key_fields:
            message += f" This tool's key is made of {', '.join(fields)}."
        raise Refusal("idempotency_conflict", message)


def _check_item(policy: Policy, job: Job) -> JSON:
    keys = job.keys()
    call = {"agent_id": job.caller.agent_id, "fingerprint": job.fingerprint(), "digest": job.digest()}
    item: JSON = {"step": "check", "epoch": policy.epoch, "session": job.caller.id, "call": call}
    item["locks"] = [f"agent:{job.caller.agent_id}", *(key["digest"] for key in keys)]
    if keys:
        item["keys"] = keys
    if job.replaces:
        item["replaces"] = job.replaces
    return item


async def check_new(gateway: Gateway, policy: Policy, job: Job) -> None:
    """Raise `Repeats` or `Refusal` where the call would meet an earlier one."""
    _raise_if_met(job, check(await gateway.ledger.admit(await job.compute(_check_item, policy, job))))


def new_call(policy: Policy, job: Job) -> JSON:
    caller, tool, keys = job.caller, job.tool, job.keys()
    kind = job.kind
    job.keyed = bool(keys) or kind == Kind.WORKFLOW  # Either way, its request and its outcome are kept.
    job.describe(job.allowed)
    event = job.event(FIRST_EVENT[job.status], job.status, why=job.allowed.hold or None)
    if job.allowed.params:
        events.keep(event, "params", job.allowed.params)
    call = {
        "status": job.status,
        "agent_id": caller.agent_id,
        "agent": caller.agent,
        "user": caller.user,
        "tenant": caller.tenant,
        "connector": tool.connector.name,
        "system": tool.connector.key,
        "tool": tool.name,
        "trace_id": job.trace.id,
        "writes": _may_act(job),
        "facts": exactjson.dumps(job.facts).decode(),
    }
    item: JSON = {"step": "accept", "id": job.id, "epoch": policy.epoch, "session": caller.id, "call": call}
    item["event"] = event
    item["locks"] = locks = [key["digest"] for key in keys]
    rates.count_caller(item, policy, job)
    if kind or job.lineage:
        call |= {"kind": kind, "parent": job.lineage.get("parent")}
    if kind == Kind.DELEGATION:
        item["open_delegations"] = policy.agents[caller.agent_id].settings.limits.open_delegations
    if tool.writes or job.background or job.keyed or tool.settings.facts:
        call |= {"fingerprint": job.fingerprint(), "request": job.sealed()}
    if job.background or kind == Kind.WORKFLOW:
        call["digest"] = job.digest()
    if job.status == Status.RUNNING:
        item |= _lease(job)
        rates.guard_system(item, job)
    elif job.status == Status.QUEUED:
        call["start_by"] = datetime.now(UTC) + transitions.START_WITHIN
    else:
        item["open_approvals"] = policy.agents[caller.agent_id].settings.limits.open_approvals
    if not job.allowed.hold and (budgets := rates.budgets(job)):
        item["budgets"] = budgets
        locks += [meter["key"] for meter in budgets]
    if keys:
        item["keys"] = keys
    if job.replaces:
        item["replaces"] = job.replaces
    elif tool.settings.challenge and not job.lookup_for:
        item["challenge"] = challenges.claim(job)
        locks.append(item["challenge"])
    return item


def _may_act(job: Job) -> bool:
    return job.tool.writes and job.tool.connector.settings.mode == "live"


async def preview_of(gateway: Gateway, policy: Policy, job: Job) -> Preview:
    """A preview may read from the system. A revoked agent must not cause that, and a repeat must not depend on it."""
    item = await job.compute(_check_item, policy, job)
    rates.count_preview(item, policy, job)
    if job.tool.connector.adapter_class.preview_reads:
        await job.compute(job.describe, job.allowed)
        item["event"] = events.build("call.previewed", actor=f"agent:{job.caller.agent}", **job.facts)
    verdict = check(await gateway.ledger.admit(item))
    _raise_if_met(job, verdict)
    if verdict != "ok":
        raise rates.refusal(verdict)
    try:
        async with asyncio.timeout(job.timeout + 1), gateway.links.to(job.tool.connector) as adapter:
            return await adapter.preview(job.invocation(job.timeout))
    except Business as fault:
        raise Refusal("invalid_params", str(fault)) from None
    except (Fault, TimeoutError) as fault:
        raise Refusal("unavailable", f"The call could not be previewed. {fault}".strip(), retry_after=5) from None


async def _challenge(gateway: Gateway, policy: Policy, job: Job) -> Refusal:
    preview = job.preview or await preview_of(gateway, policy, job)
    message = (
        "Nothing was done yet. Check `preview`, then send the same call again with this `challenge` "
        f"within {challenges.LIFETIME // 60} minutes. A code works once."
    )
    shown = {"tool": job.tool.name, "params": job.allowed.params, **result_filter.of_preview(preview.data, job.allowed)}
    return Refusal("challenge_required", message, challenge=challenges.issue(job), preview=shown)


def refusal_event(job: Job, refusal: Refusal) -> events.Row:
    job.describe(None)
    error = refusal.error
    event = job.event(
        "call.refused",
        Status.REFUSED,
        error={"code": error["code"], "message": DEFAULT.text(error["message"])},
        why=refusal.why or None,
        bad_params=[DEFAULT.text(problem.param) for problem in error["details"]] or None,
        duration_ms=job.duration_ms,
    )
    if job.request.params and not job.large:
        events.keep(event, "params", job.request.params)
    return event


async def start(gateway: Gateway, policy: Policy, job: Job, call: Call, stored: Stored) -> bool:
    """Claim a queued call that was just decided again. False where it is gone, or must wait. Raises `Refusal`."""
    if changed := [name for name, value in job.terms().items() if stored.terms.get(name) != value]:
        code = "schema_outdated" if "tool version" in changed else "not_granted"
        raise Refusal(code, f"The {' and the '.join(changed)} changed while the call waited. Make the call again.")
    if job.digest() != call.digest or (call.held and not await gateway.orm(held_calls.was_approved, call)):
        raise Refusal("not_granted", "The call is not the one that was accepted and approved.")
    if job.allowed.hold and len(job.facts.get("approvers", ())) < job.tool.settings.quorum:
        raise Refusal("not_granted", "The call now needs more approvals than it has. Make the call again.")
    if job.allowed.confirm and not job.facts.get("confirmed"):
        raise Refusal("not_granted", "The call now needs the user's confirmation. Make the call again.")
    job.facts["grants"] = [match.grant.id for match in job.allowed.matches]
    if job.allowed.exempt and not job.facts.get("approvers"):
        job.facts["exempt"] = job.allowed.exempt
    item: JSON = {"step": "start", "writes": _may_act(job), "facts": exactjson.dumps(job.facts).decode()}
    # Where a person let it pass the budget, it still counts.
    if call.held and not call.reserved and (budgets := rates.budgets(job)):
        item |= {"budget": budgets[0], "locks": [budgets[0]["key"]]}
    event = job.event("call.resumed" if call.status == Status.RUNNING else "call.started", Status.RUNNING)
    return await _step(gateway, policy, job, item | {"event": event})


async def retry(gateway: Gateway, job: Job, attempt: int, cause: str) -> bool:
    """Record another try before it leaves. False unless the same call is still allowed, and still ours."""
    terms, held = job.terms(), job.allowed.waits

    async def confirm(policy: Policy) -> bool:
        asker = job.needed_by or job
        again = Job(job.caller, asker.request, job.trace, final=asker.final, lookups=asker.lookups)
        try:
            again.decide(policy)
        except Refusal:
            return False
        except NeedsLookup as need:
            again.allowed = Allowed(need.tool, need.params, (), frozenset(), "")
        if bool(again.allowed.matches) == bool(job.needed_by):
            return False
        same = (again.terms(), again.allowed.params, again.tool.writes) == (terms, job.allowed.params, job.tool.writes)
        if not same or (again.allowed.waits and not held):
            return False
        job.allowed = again.allowed
        event = job.event("call.retried", Status.RUNNING, attempt=attempt, why=cause)
        return await _step(gateway, policy, job, {"step": "retry", "event": event})

    try:
        return await gateway.on_current_policy(confirm)
    except (Unavailable, SessionEnded):
        return False


async def _step(gateway: Gateway, policy: Policy, job: Job, item: JSON) -> bool:
    item = {"id": job.id, "epoch": policy.epoch, "session": job.caller.id, "locks": [], **item, **_lease(job)}
    rates.guard_system(item, job)
    return _passed(job, check(await gateway.ledger.admit(item)))


def _passed(job: Job, verdict: str) -> bool:
    kind, _, opening = verdict.partition(":")
    if kind == "ok" and opening:
        job.probe = int(opening)
    return kind in ("ok", "done")


def _lease(job: Job) -> JSON:
    job.leased_at = time.monotonic()
    return {"lease": job.lease, "lease_seconds": LEASE_SECONDS}
