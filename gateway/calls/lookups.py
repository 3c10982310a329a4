"""The reads that a grant's `require` asks for. Each is a call of its own, recorded, whose result no agent sees."""

from collections import defaultdict
from dataclasses import replace

from gateway.calls import admission, execution, matched_paths
from gateway.domain.answers import Refusal
from gateway.domain.job import Job
from gateway.domain.requests import CallRequest
from gateway.domain.states import Status
from gateway.runtime.process import Gateway
from permissions.live import Policy
from permissions.verdicts import Allowed, NeedsLookup


class LookupFailed(Refusal):
    """The system gave no answer, so nothing is known either way."""

    def __init__(self) -> None:
        super().__init__("unavailable", "The check that this call needs could not be made.", retry_after=5)


async def decide(gateway: Gateway, policy: Policy, job: Job) -> None:
    """`Job.decide`, with every lookup that it turns out to need. Raises `Refusal`."""
    job.lookups = {}
    while True:
        try:
            return await job.compute(job.decide, policy)
        except NeedsLookup as need:
            if not (job.lookups or job.final):
                await _check_new(gateway, policy, job)
            job.lookups[need.requirement.key] = await _passes(gateway, policy, job, need)


async def _check_new(gateway: Gateway, policy: Policy, job: Job) -> None:
    """A repeat must not depend on a lookup, whose answer the first call may have changed."""
    hoped = replace(job, lookups=defaultdict(lambda: True))
    try:
        await job.compute(hoped.decide, policy)
    except Refusal:
        return
    if hoped.tool.writes or hoped.request.idempotency_key:
        try:
            await admission.check_new(gateway, policy, hoped)
        except admission.Repeats:
            job.found, job.allowed = hoped.found, hoped.allowed
            raise


async def _passes(gateway: Gateway, policy: Policy, parent: Job, need: NeedsLookup) -> bool:
    if not need.tool.connector.enabled or need.tool.drifted:
        raise LookupFailed
    job = Job(parent.caller, CallRequest(need.tool.name, mode="sync"), parent.trace, needed_by=parent)
    job.found = need.tool
    job.allowed, job.masker = Allowed(need.tool, need.params, (), frozenset(), ""), need.tool.masker
    try:
        await admission.accept(gateway, policy, job)
        outcome = await execution.run(gateway, job)
    except Refusal as refusal:
        raise (refusal if refusal.error["code"] == "rate_limited" and not parent.final else LookupFailed) from None
    finally:
        gateway.slots.give_back(job)
    if outcome.error and outcome.error["code"] != "upstream_rejected":
        raise LookupFailed
    await matched_paths.note_lookup(gateway, need, outcome.result)
    return outcome.status == Status.SUCCEEDED and need.passes(outcome.result)
