"""The reads that a grant's `require` asks for. Each is a call of its own, recorded, whose result no agent sees."""

from collections import defaultdict

from gateway.calls import accounts, matched_paths, repeats
from gateway.calls.admission import admit
from gateway.calls.authorization import authorize
from gateway.calls.execution import execute
from gateway.calls.paging import is_partial
from gateway.domain.answers import Outcome, Refusal
from gateway.domain.calls import Admitted, Authorized, Lookup, Repeat, Request
from gateway.domain.requests import CallRequest
from gateway.domain.states import Status
from gateway.limits.in_flight import Slot
from gateway.runtime.process import Gateway
from permissions.live import Policy
from permissions.verdicts import NeedsLookup
from registry.adapters.shares import compute


class LookupFailed(Refusal):
    """The system gave no answer, so nothing is known either way."""

    def __init__(self) -> None:
        super().__init__("unavailable", "The check that this call needs could not be made.", retry_after=5)


async def find_repeat(gateway: Gateway, policy: Policy, request: Request) -> Repeat | None:
    """A repeat must not depend on a lookup, whose answer the first call may have changed."""
    try:
        call = await compute(request.large, authorize, policy, request, defaultdict(lambda: True))
        call = await accounts.choose(gateway, call)
    except Refusal:
        return None
    if call.tool.writes or request.body.idempotency_key:
        return await repeats.find(gateway, call)
    return None


async def authorize_with_lookups(gateway: Gateway, policy: Policy, request: Request) -> Authorized:
    """`authorize`, with every lookup that it turns out to need. Raises `Refusal`."""
    passed: dict[str, bool] = {}
    unjudged: list[str] = []
    while True:
        try:
            return await compute(request.large, authorize, policy, request, passed)
        except Refusal as refusal:
            refusal.why = "; ".join(filter(None, [refusal.why, *unjudged]))
            raise
        except NeedsLookup as need:
            if need.exposes and not request.is_released:
                passes = True  # The call is held, and the lookup is made once a person has released it.
            elif is_partial(outcome := await _look_up(gateway, policy, Lookup(request, passed), need)):
                passes = False  # The record that would fail the condition may be on another page.
                unjudged.append(f"{need.tool.name} gave only a part of its result, so narrow the lookup")
            else:
                passes = outcome.status == Status.SUCCEEDED and need.passes(outcome.result)
            passed = passed | {need.requirement.key: passes}


async def _look_up(gateway: Gateway, policy: Policy, origin: Lookup, need: NeedsLookup) -> Outcome:
    if not need.tool.connector.enabled or need.tool.drifted:
        raise LookupFailed
    asker = origin.asker
    request = Request(asker.caller, CallRequest(need.tool.name, mode="sync"), asker.trace, origin, labels=asker.labels)
    call = await accounts.choose(gateway, Authorized(request, policy, need.allowed))
    with Slot(gateway.slots) as slot:
        try:
            admitted = await admit(gateway, call, slot)
        except Refusal as refusal:
            if refusal.error["code"] == "rate_limited" and not asker.final:
                raise
            raise LookupFailed from None
        if not isinstance(admitted, Admitted):
            raise LookupFailed
        outcome = (await execute(gateway, admitted)).outcome
    if outcome.error and outcome.error["code"] == "account_required":
        raise Refusal("account_required", outcome.error["message"], url=outcome.error["url"])
    if outcome.error and outcome.error["code"] != "upstream_rejected":
        raise LookupFailed
    await matched_paths.note_lookup(gateway, need, outcome.result)
    return outcome
