"""The rate limits and budgets that the ledger counts for a call, and the refusals when one is reached."""

import os
import socket
from decimal import Decimal
from weakref import WeakKeyDictionary

from django.conf import settings
from msgspec import Raw

from audit import crypto, events, exactjson
from gateway.domain import digests
from gateway.domain.answers import Refusal
from gateway.domain.calls import Authorized, Resubmission, Step
from gateway.domain.states import Status
from gateway.ledger.commands import Meter
from gateway.ledger.verdicts import BreakerOpen, No, OverLimit, Verdict
from permissions.live import Caller
from registry.catalogue import LiveConnector
from registry.units import rate_of

REFUSALS = "3000/min"  # Of one agent, with its repeats. Each is an event, and no other limit counts them.
OWN_REFUSALS = "300/min"
REFUSAL_BYTES = 4_000_000  # In a minute, of one agent's large events of that kind.
LARGE_EVENT_BYTES = 4000  # The limits on calls and refusals bound what smaller events add up to.
LIMITS = {
    "refusals": "This agent, which keeps sending calls that are refused or repeated,",
    "log": "This agent or this gateway, in the bytes that large calls add to the log,",
    "session": "This session",
    "tool": "This session, for this tool,",
    "person": "This person",
    "agent": "This agent",
    "system": "This connector",
    "recipient": "This recipient",
    "previews": "This session",
}

_guards: WeakKeyDictionary[LiveConnector, Raw] = WeakKeyDictionary()  # Weak, since a connector holds its secrets.


def meter(key: str, rate: str) -> Meter:
    return Meter(key, *rate_of(rate))


def agent_lock(agent_id: int) -> str:
    """It covers the meters of the agent and of its sessions, and the search for its earlier calls."""
    return f"agent:{agent_id}"


def of_caller(call: Authorized) -> list[Meter]:
    if isinstance(call.request.origin, Resubmission):  # A person sends it, and the agent has paid for it once.
        return []
    caller = call.request.caller
    limits = call.policy.agents[caller.agent_id].settings.limits
    meters = [meter(f"agent:{caller.agent_id}", limits.agent), meter(f"session:{caller.id}", limits.session)]
    if caller.client:
        meters.append(meter(f"person:{caller.agent_id}:{caller.person}", limits.person))
    if not call.request.is_lookup:
        meters.append(meter(f"tool:{caller.id}:{call.tool.id}", limits.tool))
    return meters


def own_share(call: Authorized) -> int | None:
    """How many calls of a signed-in person may be held, queued or running, whichever this call is about to be."""
    request = call.request
    if not request.caller.client or request.is_lookup or isinstance(request.origin, Step | Resubmission):
        return None
    limits = call.policy.agents[request.caller.agent_id].settings.limits
    return limits.person_approvals if call.first_status == Status.PENDING_APPROVAL else limits.person_calls


def of_refusals(caller: Caller) -> list[Meter]:
    """One person's flood leaves most of the count to the others who share their agent."""
    meters = [meter(f"refusals:{caller.agent_id}", REFUSALS)]
    if caller.client:
        meters.append(meter(f"refusals:{caller.agent_id}:{caller.person}", OWN_REFUSALS))
    return meters


def of_log(caller: Caller, event: events.Row, *, sent: bool) -> list[Meter]:
    """A large event's bytes count for the process, the agent and its person. Each needs a lock of its own."""
    size = events.size_of(event)
    if size <= LARGE_EVENT_BYTES:
        return []
    process = f"log:{socket.gethostname()}/{os.getpid()}"
    agent, share = f"{process}:{caller.agent_id}", settings.REACH_MAX_LOG_BYTES // 2
    if not sent:
        agent, share = f"refusals:bytes:{caller.agent_id}", REFUSAL_BYTES
    shares = {process: settings.REACH_MAX_LOG_BYTES, agent: share}
    if caller.client:
        shares[f"{agent}:{caller.person}"] = share // 4
    # An event that is larger than a whole share could otherwise never pass.
    return [Meter(key, most, 60, Decimal(min(size, most))) for key, most in shares.items()]


def of_recipients(call: Authorized) -> list[Meter]:
    """Agents share these, so each needs a lock of its own."""
    path, meters = call.tool.traits.get("rate_per"), []
    if path and not isinstance(call.request.origin, Resubmission):
        for value in digests.folded(call.allowed.params, path):
            recipient = crypto.digest("recipient", exactjson.canonical(value))
            meters.append(meter(f"recipient:{call.tool.connector.key}:{recipient}", call.tool.traits["rate"]))
    return meters


def of_previews(call: Authorized) -> list[Meter]:
    """A preview may read from the system before any call is admitted, so it has a count of its own."""
    caller = call.request.caller
    limits = call.policy.agents[caller.agent_id].settings.limits
    meters = [meter(f"previews:{caller.id}", limits.session), meter(f"previews:{caller.agent_id}", limits.agent)]
    if caller.client:
        meters.append(meter(f"previews:{caller.agent_id}:{caller.person}", limits.person))
    return meters


def of_system(connector: LiveConnector) -> list[Meter]:
    rate = connector.settings.limits.rate
    return [meter(f"system:{connector.key}", rate)] if rate else []


def guard(connector: LiveConnector) -> Raw:
    if connector not in _guards:
        limits = connector.settings.limits.model_dump(include={"concurrency"}, exclude_none=True)
        guard = {"system": connector.key, **dict(connector.settings.breaker), **limits}
        _guards[connector] = Raw(exactjson.dumps(guard))
    return _guards[connector]


def budgets(call: Authorized) -> list[Meter]:
    """The budgets that could pay for this call."""
    caller, found = call.request.caller, []
    for match in call.allowed.budgets:
        budget = match.rules.budget
        assert budget is not None
        owner = caller.agent_id if budget.per == "agent" else caller.variables[budget.per].casefold()
        key = f"budget:{exactjson.dumps([match.grant.id, budget.per, owner]).decode()}"
        found.append(Meter(key, budget.max, budget.every, match.spends))
    return found


def refusal(verdict: Verdict) -> Refusal:
    match verdict:
        case OverLimit(name, seconds):
            message = f"{LIMITS[name]} has reached its limit of calls. Wait {seconds} s."
            return Refusal("rate_limited", message, retry_after=seconds, why=f"the limit `{name}`")
        case No.TOO_MANY_PENDING:
            message = "Too many of this agent's calls, or of this user's, already wait for a person or a worker."
            return Refusal("rate_limited", message, retry_after=60)
        case No.TOO_MANY_DELEGATIONS:
            return Refusal("rate_limited", "Too many of this agent's tasks are with other agents.", retry_after=30)
        case No.BUSY:
            return Refusal("unavailable", "The connector has as many calls in flight as it may.", retry_after=1)
        case BreakerOpen(seconds):
            message = "The system has failed repeatedly, so nothing is sent to it for now."
            return Refusal("unavailable", message, retry_after=seconds)
        case No.DEGRADED:
            message = "The system fails its health check, so nothing is sent to it for now."
            return Refusal("unavailable", message, retry_after=30)
    raise ValueError(f"{verdict} is no limit.")
