"""Sends an admitted call, tries again only where that cannot repeat a write, and commits how it ended."""

import asyncio
import contextlib
import logging
import random
import time
from typing import Any

from audit import crypto, events, exactjson
from audit.masking import Pass
from gateway.builtins.base import BuiltIn
from gateway.calls import admission, matched_paths, result_filter
from gateway.domain import answers
from gateway.domain.answers import Outcome
from gateway.domain.job import Job, seal
from gateway.domain.states import Kind, Status
from gateway.holds import callbacks
from gateway.identity import delegation, system_tokens
from gateway.ledger.batching import Unavailable
from gateway.ledger.client import LEASE_SECONDS
from gateway.limits import rates
from gateway.runtime.process import Gateway
from registry.adapters.base import (
    JSON,
    Ambiguous,
    Business,
    Fault,
    NotDelivered,
    OutcomeUnknown,
    Outdated,
    Permanent,
    Result,
    Risk,
    Temporary,
)

FIRST_PAUSE = 0.5
GRACE = 0.1  # Lets an adapter's own timeout come first, since only it can tell whether anything left.
SHADOW = "Shadow mode: nothing was sent, and nothing has changed in the system. Do not report this as done."

logger = logging.getLogger(__name__)


async def run(gateway: Gateway, job: Job) -> Outcome:
    began = gateway.ledger.leases[job.id] = time.monotonic()
    try:
        if job.cached:
            outcome, attempts = Outcome(Status.SUCCEEDED, job.cached.value, notices=job.cached.notices), 0
        elif job.sends and job.tool.traits and issubclass(maker := job.tool.connector.adapter_class, BuiltIn):
            outcome, attempts = await maker.run(gateway, job), 1
            if outcome.status == Status.RUNNING:
                return await _park(gateway, job, outcome)
        elif began - job.leased_at < LEASE_SECONDS:
            outcome, attempts = await _execute(gateway, job)
        else:  # A person may have been told by now that the outcome is unknown, and have sent it themselves.
            outcome, attempts = _failure(NotDelivered("The gateway was too slow to start the call."), acted=False), 0
        seconds = time.monotonic() - began
        details = {"attempts": attempts, "upstream_ms": round(seconds * 1000), "cached": job.cached and True}
        outcome = await _finish(gateway, job, outcome, **details)
        gateway.telemetry.executed(job, outcome.status, outcome.error, attempts, seconds)
        await matched_paths.note_call(gateway, job, outcome.result)
        return outcome
    finally:
        del gateway.ledger.leases[job.id]


async def _park(gateway: Gateway, job: Job, outcome: Outcome) -> Outcome:
    item: JSON = {"step": "finish", "id": job.id, "lease": job.lease, "status": Status.RUNNING}
    item |= {"outcome": seal(job.id, "outcome", outcome)} | ({"waits_on": job.waits_on} if job.waits_on else {})
    item["event"] = job.event("call.parked", Status.RUNNING, waits_on=job.waits_on)
    with contextlib.suppress(Unavailable):  # Then its lease runs out, which comes to the same.
        await gateway.ledger.finish(item)
    return outcome


async def abandon(gateway: Gateway, job: Job) -> None:
    await _finish(gateway, job, _failure(NotDelivered("The gateway lost its database, and sent nothing."), acted=False))


async def _execute(gateway: Gateway, job: Job) -> tuple[Outcome, int]:
    tool, asked = job.tool, job.request.retries
    deadline = time.monotonic() + job.timeout
    retries = tool.settings.retries if asked is None else min(asked, tool.settings.retries)
    shadow = tool.connector.settings.mode == "shadow"
    attempt, acted = 0, False
    while True:
        attempt += 1
        try:
            result = await _send(gateway, job, deadline - time.monotonic(), shadow)
        except Fault as caught:
            fault = caught
        else:
            if shadow:
                return Outcome(Status.SHADOWED, notices=result.notices), attempt
            job.healthy = True
            gateway.cache.put(job, result)
            return Outcome(Status.SUCCEEDED, result.value, notices=result.notices), attempt

        lost = isinstance(fault, OutcomeUnknown)
        acted = acted or (lost and tool.writes and not shadow)
        harmless = not tool.writes or bool(tool.settings.idempotency.header)
        pause = max(FIRST_PAUSE * 2 ** (attempt - 1) * random.uniform(1, 1.5), fault.retry_after or 0)
        again = isinstance(fault, NotDelivered | Temporary) or (
            isinstance(fault, OutcomeUnknown | Outdated) and harmless
        )
        if not again or attempt > retries or time.monotonic() + pause + GRACE > deadline or gateway.stopping:
            break
        await asyncio.sleep(pause)
        if not await admission.retry(gateway, job, attempt + 1, str(fault)) or time.monotonic() + GRACE > deadline:
            break
    # The breaker must not open on what one caller can bring about: its own short deadline, or a bad request.
    if not (shadow or isinstance(fault, Permanent | Outdated) or (fault.timed_out and job.timeout < tool.timeout)):
        job.healthy = isinstance(fault, Business)
    if tool.writes and not (shadow or acted) and isinstance(fault, Ambiguous) and not tool.is_refusal(fault):
        return _ambiguous(job, fault), attempt
    return _failure(fault, acted=acted), attempt


def _ambiguous(job: Job, fault: Ambiguous) -> Outcome:
    """The system may have refused the write, or crashed after it. Where that matters, a person finds out which."""
    budgeted = any(match.rules.budget for match in job.allowed.matches)
    dangerous = job.tool.risk == Risk.HIGH or job.tool.danger(job.allowed.params)
    if dangerous or budgeted or job.tool.key_fields:
        return Outcome(Status.UNKNOWN, error=answers.outcome_unknown(str(fault), upstream=fault.body, ambiguous=True))
    message = f"{fault} An effect is not ruled out, so check the system before you send it again."
    error = answers.error("upstream_rejected", message, upstream=fault.body, ambiguous=True, may_have_acted=True)
    return Outcome(Status.FAILED, error=error)


async def _send(gateway: Gateway, job: Job, timeout: float, shadow: bool) -> Result:
    try:
        async with gateway.links.to(job.tool.connector) as adapter, asyncio.timeout(timeout + GRACE):
            if shadow:
                job.preview = await adapter.preview(job.invocation(timeout))
                return Result(None, (SHADOW,))
            invocation = job.invocation(timeout)
            if job.tool.connector.settings.user_token:
                invocation.user_token = system_tokens.issue(job.caller, job.tool, job.id)
            if job.tool.traits.get("delegates_to"):
                invocation.delegation = delegation.issue(job, timeout)
            return await adapter.execute(invocation)
    except TimeoutError:
        raise OutcomeUnknown("The system did not answer in time.", timed_out=True) from None
    except Fault:
        raise
    except crypto.WrongKey:
        raise Permanent("The gateway cannot decrypt the connector's secret.") from None
    except Exception:
        logger.exception("The adapter of %s failed.", job.tool.connector.name)
        raise OutcomeUnknown("The gateway failed while it spoke to the system.") from None


def _failure(fault: Fault, *, acted: bool) -> Outcome:
    """Once any try may have acted, no later refusal proves that the write did not happen."""
    if acted:
        words: JSON = {"upstream": fault.body} if isinstance(fault, Business) else {}
        return Outcome(Status.UNKNOWN, error=answers.outcome_unknown(str(fault), **words))
    if isinstance(fault, Business):
        return Outcome(Status.FAILED, error=answers.error("upstream_rejected", str(fault), upstream=fault.body))
    more: JSON = {"retry_after": fault.retry_after} if fault.retry_after else {}
    code = "timeout" if fault.timed_out else "upstream_error"
    return Outcome(
        Status.FAILED, error=answers.error(code, str(fault), retryable=not isinstance(fault, Permanent), **more)
    )


async def _finish(gateway: Gateway, job: Job, outcome: Outcome, **details: Any) -> Outcome:
    """The commit before the answer leaves. An outcome that could not be recorded is not given out."""
    error = outcome.error
    try:
        event = await asyncio.to_thread(_event, job, outcome, details) if error else _event(job, outcome, details)
    except Exception:  # Whatever is wrong with the reply, the call has happened.
        logger.exception("The reply to call %s could not be described.", job.id)
        error = error and _without_upstream(error)
        outcome = Outcome(outcome.status, error=error, notices=["The system's reply could not be read."])
        event = job.event("call.finished", outcome.status)
    item: JSON = {"step": "finish", "id": job.id, "lease": job.lease, "status": outcome.status, "event": event}
    if job.background or job.keyed or outcome.status == Status.UNKNOWN:
        item |= {"keep": True, "outcome": seal(job.id, "outcome", outcome)}
    elif job.tool.settings.facts and outcome.status == Status.SUCCEEDED and not job.lookup_for:
        kept = Outcome(
            outcome.status,
            result_filter.facts_to_keep(outcome.result, job.allowed),
            notices=["Only its facts are kept."],
        )
        item |= {"keep": True, "outcome": seal(job.id, "outcome", kept)}
    elif error:
        item["outcome"] = seal(job.id, "outcome", Outcome(outcome.status, error=_without_upstream(error)))
    if error and error["retryable"]:
        item["retryable"] = True
    if outcome.unproven:
        item["unproven"] = True
    # Unless it succeeded, it may give back what it reserved.
    item["locks"] = [] if outcome.status == Status.SUCCEEDED else [meter["key"] for meter in rates.budgets(job)]
    if job.healthy is not None:
        item |= {"healthy": job.healthy, "probe": job.probe, "guard": rates.guard(job.tool.connector)}
        item["locks"].append(job.tool.connector.key)
    try:
        if await gateway.ledger.finish(item):
            return outcome
        await gateway.orm(callbacks.answered_late, job.id, outcome, job.event("call.answered_late", outcome.status))
    except Unavailable:
        logger.error("The outcome of call %s (%s) could not be recorded.", job.id, outcome.status)
    if job.kind == Kind.WORKFLOW:  # Another process takes it up.
        return Outcome(Status.RUNNING)
    return _failure(OutcomeUnknown("The gateway could not record the outcome in time."), acted=job.tool.writes)


def _without_upstream(error: JSON) -> JSON:
    return {key: value for key, value in error.items() if key != "upstream"}


def _event(job: Job, outcome: Outcome, details: JSON) -> events.Row:
    if error := outcome.error:
        # A system's error often quotes what it was sent, so mask it with the parameters in view.
        said = {key: error[key] for key in ("code", "message", "upstream") if key in error}
        if job.kind == Kind.WORKFLOW:  # Its step's event has it, under that tool's rules.
            said.pop("upstream", None)
        masking = Pass()
        masking.learn(job.allowed.params, job.masker.root)
        masking.learn(job.request.context)
        masking.learn(said)
        details["error"] = masking.show(said) | {"code": error["code"]}
    elif outcome.status == Status.SUCCEEDED:
        details["result_digest"] = crypto.digest("result", exactjson.dumps(outcome.result))
    elif job.preview:  # The query and the body are the parameters again, and those are masked.
        details["would_send"] = job.masker.text(job.preview.summary, job.allowed.params)
    event = job.event("call.finished", outcome.status, duration_ms=job.duration_ms, **details)
    if outcome.status == Status.SUCCEEDED and (job.tool.writes or job.tool.settings.keep_results):
        events.keep(event, "result", outcome.result)
    return event
