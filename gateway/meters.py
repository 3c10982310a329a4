"""What the ledger counts for a call. A meter's period begins with its first use."""

from audit import exactjson
from gateway.job import Job
from registry.adapters.base import JSON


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
