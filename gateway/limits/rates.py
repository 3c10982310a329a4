"""What the ledger counts for a call. A meter's period begins with its first use."""

from dataclasses import replace
from functools import lru_cache

from msgspec import Raw

from audit import crypto, exactjson
from gateway.domain.answers import Refusal
from gateway.domain.job import Job, folded
from permissions.live import Policy
from permissions.verdicts import Allowed
from registry.adapters.base import JSON
from registry.catalogue import LiveConnector
from registry.settings import rate_of

REFUSALS = "3000/min"  # Of one agent, with its repeats. Each is an event, and no other limit counts them.
LIMITS = {
    "refusals": "This agent, which keeps sending calls that are refused or repeated,",
    "session": "This session",
    "tool": "This session, for this tool,",
    "agent": "This agent",
    "system": "This connector",
    "recipient": "This recipient",
    "previews": "This session",
}


def meter(key: str, rate: str) -> JSON:
    most, seconds = rate_of(rate)
    return {"key": key, "most": most, "seconds": seconds}


def count_caller(item: JSON, policy: Policy, job: Job) -> None:
    """Count the call against its agent's limits."""
    caller, limits = job.caller, policy.agents[job.caller.agent_id].settings.limits
    item["locks"].append(f"agent:{caller.agent_id}")
    if job.replaces:  # A person sends it, and the agent has paid for it once.
        return
    item["meters"] = [meter(f"agent:{caller.agent_id}", limits.agent), meter(f"session:{caller.id}", limits.session)]
    if not job.lookup_for:
        item["meters"].append(meter(f"tool:{caller.id}:{job.tool.id}", limits.tool))
    if path := job.tool.traits.get("rate_per"):
        for value in folded(job.allowed.params, path):
            key = f"recipient:{job.tool.connector.key}:{crypto.digest('recipient', exactjson.canonical(value))}"
            item["meters"].append(meter(key, job.tool.traits["rate"]))
            item["locks"].append(key)


def count_preview(item: JSON, policy: Policy, job: Job) -> None:
    """A preview may read from the system before any call is admitted, so it has a count of its own."""
    caller, limits = job.caller, policy.agents[job.caller.agent_id].settings.limits
    item["meters"] = [
        meter(f"previews:{caller.id}", limits.session),
        meter(f"previews:{caller.agent_id}", limits.agent),
    ]


def guard_system(item: JSON, job: Job) -> None:
    """Put a request that is about to leave under its connector's limits and breaker."""
    if job.sends:
        connector = job.tool.connector
        item["guard"] = guard(connector)
        item["locks"].append(connector.key)
        if job.request.timeout_ms and job.timeout < job.tool.timeout:
            item["hasty"] = True
        if rate := connector.settings.limits.rate:
            item.setdefault("meters", []).append(meter(f"system:{connector.key}", rate))


@lru_cache(maxsize=1024)
def guard(connector: LiveConnector) -> Raw:
    limits = connector.settings.limits.model_dump(include={"concurrency"}, exclude_none=True)
    return Raw(exactjson.dumps({"system": connector.key, **dict(connector.settings.breaker), **limits}))


def refusal(verdict: str) -> Refusal:
    """For a verdict of `gateway_pass` other than "ok"."""
    kind, seconds, name, *_ = *verdict.split(":"), "1", ""
    if kind == "limit":
        message = f"{LIMITS[name]} has reached its limit of calls. Wait {seconds} s."
        return Refusal("rate_limited", message, retry_after=max(1, int(seconds)), why=f"the limit `{name}`")
    if kind == "busy":
        return Refusal("unavailable", "The connector has as many calls in flight as it may.", retry_after=1)
    cause = "has failed repeatedly" if kind == "open" else "fails its health check"
    return Refusal("unavailable", f"The system {cause}, so nothing is sent to it for now.", retry_after=int(seconds))


def budgets(job: Job) -> list[JSON]:
    """The budgets that could pay for this call. The first with room does."""
    found = []
    for match in job.allowed.budgets:
        budget = match.rules.budget
        assert budget is not None
        owner = job.caller.agent_id if budget.per == "agent" else job.caller.variables[budget.per].casefold()
        key = f"budget:{exactjson.dumps([match.grant.id, budget.per, owner]).decode()}"
        found.append({"key": key, "amount": match.spends, "most": budget.max, "seconds": budget.every})
    return found


def past_budget(job: Job) -> Allowed:
    return replace(job.allowed, hold=f"It would pass the budget of the role {job.allowed.budgets[0].grant.role}.")
