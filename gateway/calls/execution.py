"""Sends an admitted call, and tries again only where that cannot repeat a write."""

import asyncio
import logging
import random
import time

from msgspec import structs

from audit import crypto
from gateway.calls import accounts, attempts, failures, finishing, labelling, matched_paths
from gateway.calls.builtin import BuiltIn
from gateway.domain.answers import Outcome
from gateway.domain.calls import Admitted, Authorized, Finished
from gateway.domain.states import Status
from gateway.identity import delegation, system_tokens
from gateway.ledger.batching import Unavailable
from gateway.ledger.commands import LEASE_SECONDS
from gateway.runtime.process import Gateway
from permissions.credentials import TOO_MANY
from permissions.labels import SESSION_LABELS
from registry.adapters import shares
from registry.adapters.base import Fault, Invocation, NotDelivered, OutcomeUnknown, Outdated, Permanent, Temporary

FIRST_PAUSE = 0.5
GRACE = 0.1  # Lets an adapter's own timeout come first, since only it can tell whether anything left.
SHADOW = "Shadow mode: nothing was sent, and nothing has changed in the system. Do not report this as done."

logger = logging.getLogger(__name__)


async def execute(gateway: Gateway, admitted: Admitted) -> Finished:
    """Run the call, and commit how it ended."""
    call, began = admitted.call, time.monotonic()
    gateway.ledger.leases[call.request.id] = began
    try:
        finished = await _run(gateway, admitted)
        if finished.outcome.status == Status.RUNNING:
            await finishing.park(gateway, admitted, finished.outcome)
            return finished
        seconds = time.monotonic() - began
        finished = await finishing.finish(gateway, admitted, finished, seconds)
    finally:
        del gateway.ledger.leases[call.request.id]
    gateway.telemetry.executed(admitted, finished, seconds)
    await matched_paths.note_call(gateway, finished)
    return finished


async def _run(gateway: Gateway, admitted: Admitted) -> Finished:
    call, adapter_class = admitted.call, admitted.call.tool.connector.adapter_class
    if admitted.cached:
        return Finished(call, Outcome.of(admitted.cached))
    if call.tool.traits and call.is_live and issubclass(adapter_class, BuiltIn):
        return Finished(call, await adapter_class.run(gateway, call), attempts=1)
    if call.tool.traits.get("delegates_to"):
        return await _delegate(gateway, admitted)
    return await _send_with_retries(gateway, admitted)


async def _delegate(gateway: Gateway, admitted: Admitted) -> Finished:
    """Another agent is told what this session knows, and its reply may hold all that it was given here."""
    try:
        await gateway.orm(delegation.update_peer, admitted.call)
    except Unavailable:
        return Finished(admitted.call, failures.lost_database())
    finished = await _send_with_retries(gateway, admitted)
    try:
        known, digests = await gateway.orm(delegation.remembered_by_peer, finished.call)
    except Unavailable:
        known, digests = frozenset(SESSION_LABELS), frozenset([TOO_MANY])
    labels = labelling.from_peer(known, digests, finished.call.tool)
    return structs.replace(finished, outcome=structs.replace(finished.outcome, labels=labels))


async def _send_with_retries(gateway: Gateway, admitted: Admitted) -> Finished:
    call = admitted.call
    if time.monotonic() - admitted.leased_at >= LEASE_SECONDS:
        # A person may have been told by now that the outcome is unknown, and have sent it themselves.
        return Finished(call, failures.no_effect(NotDelivered("The gateway was too slow to start the call.")))
    deadline, retries = time.monotonic() + call.timeout, call.tool.settings.retries
    if call.request.body.retries is not None:
        retries = min(retries, call.request.body.retries)
    attempt, acted = 1, False
    while True:
        try:
            return await _send(gateway, call, deadline - time.monotonic(), attempt)
        except Fault as caught:
            fault = caught
        if isinstance(fault, OutcomeUnknown) and call.tool.writes and call.is_live:
            acted = True  # From now on, no refusal proves that the write did not happen.

        pause = max(FIRST_PAUSE * 2 ** (attempt - 1) * random.uniform(1, 1.5), fault.retry_after or 0)
        too_late = time.monotonic() + pause + GRACE > deadline or gateway.stopping
        if attempt > retries or too_late or not _safe_to_retry(call, fault):
            break
        await asyncio.sleep(pause)
        again = await attempts.retry(gateway, admitted, attempt + 1, str(fault))
        if again is None:
            break
        admitted, call = again, again.call
        if time.monotonic() + GRACE > deadline:
            break
        attempt += 1
    return Finished(call, failures.outcome(call, fault, acted=acted), attempt, failures.health(call, fault))


def _safe_to_retry(call: Authorized, fault: Fault) -> bool:
    if isinstance(fault, NotDelivered | Temporary):
        return True
    repeat_is_harmless = not call.tool.writes or bool(call.tool.settings.idempotency.header)
    return repeat_is_harmless and isinstance(fault, OutcomeUnknown | Outdated)


async def _send(gateway: Gateway, call: Authorized, timeout: float, attempt: int) -> Finished:
    """One try. Raises `Fault`."""
    ends = asyncio.get_running_loop().time() + timeout + GRACE
    try:
        async with gateway.adapters.lend(call.tool.connector) as adapter:
            with shares.deadline(ends):
                if not call.is_live:
                    summary = (await adapter.preview(call.invocation(timeout))).summary
                    return Finished(call, Outcome(Status.SHADOWED, notices=[SHADOW]), attempt, would_send=summary)
                if call.account:
                    result = await accounts.execute(gateway, call, adapter, _with_tokens(call, timeout))
                else:
                    result = await adapter.execute(_with_tokens(call, timeout))
    except TimeoutError:
        raise OutcomeUnknown("The system did not answer in time.", timed_out=True) from None
    except Fault:
        raise
    except crypto.WrongKey:
        raise Permanent("The gateway cannot decrypt the connector's secret.") from None
    except Exception:
        logger.exception("The adapter of %s failed.", call.tool.connector.name)
        raise OutcomeUnknown("The gateway failed while it spoke to the system.") from None
    gateway.cache.put(call, result)
    return Finished(call, Outcome.of(result), attempt, healthy=True)


def _with_tokens(call: Authorized, timeout: float) -> Invocation:
    """No preview gets these."""
    invocation, tool = call.invocation(timeout), call.tool
    if tool.connector.settings.user_token:
        invocation.user_token = system_tokens.issue(call.request.caller, tool, call.request.id)
    if tool.traits.get("delegates_to"):
        invocation.delegation = delegation.issue(call, timeout)
    return invocation
