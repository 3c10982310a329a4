"""The way of a call. Every door, worker, workflow step and resubmission comes through here.

authorize   Finds the tool and asks the decision. Pure; a grant's lookups are calls of their own.
            Where the connector has personal accounts, the user's own is chosen next.
            A request that contains a credential which its session was given is held.
admit       One commit: policy and labels are current, the session live, the key claimed, limits counted, the event
            stored.
execute     Sends it through the connector's adapter, and commits how it ended.
release     Filters what the system said down to what this session may see. Its labels are committed with the end.
"""

from functools import partial

from msgspec import structs

from gateway.calls import accounts, attempts, lookups, queries, refusals, screening
from gateway.calls.admission import Admission, admit
from gateway.calls.authorization import authorize, find_tool
from gateway.calls.execution import execute
from gateway.calls.release import release
from gateway.domain import digests
from gateway.domain.answers import Answer, Outcome, Refusal
from gateway.domain.calls import Admitted, Authorized, Held, Queued, Repeat, Request
from gateway.domain.states import Status
from gateway.holds import held_calls
from gateway.ledger.batching import Unavailable
from gateway.ledger.verdicts import SessionEnded
from gateway.limits.in_flight import Slot
from gateway.models import Call
from gateway.runtime.process import Gateway
from permissions.live import Policy
from permissions.policy import routed
from permissions.verdicts import NeedsLookup
from registry.adapters.base import JSON
from registry.adapters.shares import compute


async def submit(gateway: Gateway, request: Request) -> Answer:
    """Take a new call as far as it can go now."""
    with Slot(gateway.slots) as slot:
        try:
            admission = await gateway.on_current_policy(partial(_authorize_and_admit, gateway, request, slot))
        except (Refusal, SessionEnded, Unavailable) as failure:
            answer, tool = await refusals.answer(gateway, request, failure), find_tool(gateway.policy, request)
            tool = routed(gateway.policy, request.caller, tool) or tool
        else:
            answer, tool = await _go_on(gateway, admission, slot), admission.call.tool
    gateway.telemetry.answered(request, tool, answer)
    return answer


async def _authorize_and_admit(gateway: Gateway, request: Request, slot: Slot, policy: Policy) -> Admission:
    """Sends nothing but lookups and previews, so it can run again when the ledger finds the policy stale."""
    request, call = await screening.screen(gateway, policy, _with_labels(gateway, request)), None
    try:
        try:
            call = await compute(request.large, authorize, policy, request)
        except NeedsLookup:
            if repeat := await lookups.find_repeat(gateway, policy, request):
                return repeat
            call = await lookups.authorize_with_lookups(gateway, policy, request)
        return await admit(gateway, await accounts.choose(gateway, call), slot)
    except Refusal as refusal:
        if call:
            refusal.notices = call.notices
        await refusals.record(gateway, policy, request, refusal)
        raise


def _with_labels(gateway: Gateway, request: Request) -> Request:
    """A step or a resubmission also keeps the labels that its session had when its parameters were written."""
    labels = gateway.labels.of(request.caller.memory)
    return structs.replace(request, caller=request.caller.knowing(labels), labels=labels)


async def _go_on(gateway: Gateway, admission: Admission, slot: Slot) -> Answer:
    match admission:
        case Admitted():
            finished = await execute(gateway, admission)
            if finished.released:
                return _answer(finished.call, finished.released)
            # It is parked, or its end was not recorded, and so neither were any labels.
            return _answer(finished.call, release(finished.outcome, None).noting(*finished.outcome.notices))
        case Held(call, until):
            answer = _answer(call, Outcome(Status.PENDING_APPROVAL))
            held_calls.show_wait(answer, call.request.caller, until, confirming=call.allowed.confirm)
            return answer
        case Queued(call):
            return _answer(call, Outcome(Status.QUEUED))
        case Repeat():
            slot.give_back()
            return await queries.replay(gateway, admission)


def _answer(call: Authorized, outcome: Outcome) -> Answer:
    return Answer.of(call.request.id, call.tool.name, call.request.trace.id, call.notices, outcome)


async def resume(gateway: Gateway, request: Request, terms: JSON, row: Call) -> bool:
    """Run a queued or parked call. False where it must wait. Raises `Refusal` or `SessionEnded` if it may not run."""

    async def authorize_and_start(policy: Policy) -> Admitted | None:
        try:
            return await attempts.start(gateway, await _authorize_stored(gateway, policy, request, terms), row)
        except Refusal:
            await gateway.verify(policy, request.caller)
            raise

    admitted = await gateway.on_current_policy(authorize_and_start)
    if admitted:
        await execute(gateway, admitted)
    return admitted is not None


async def resubmit(gateway: Gateway, request: Request, terms: JSON) -> Admission:
    """Hold or queue a new call of a dead letter's request. Raises `Refusal` or `SessionEnded`."""

    async def authorize_and_admit(policy: Policy) -> Admission:
        current = await screening.screen(gateway, policy, _with_labels(gateway, request))
        try:
            return await admit(gateway, await _authorize_stored(gateway, policy, current, terms), Slot(gateway.slots))
        except Refusal:
            await gateway.record(policy, request.caller, current.labels, marks=())
            raise

    return await gateway.on_current_policy(authorize_and_admit)


async def _authorize_stored(gateway: Gateway, policy: Policy, request: Request, terms: JSON) -> Authorized:
    """Grants and lookups are checked again, and the call must go where it would have gone when it was made."""
    call = await lookups.authorize_with_lookups(gateway, policy, request)
    call = await accounts.choose(gateway, call)
    if changed := digests.changed_terms(call, terms):
        code = "schema_outdated" if "tool version" in changed else "not_granted"
        raise Refusal(code, f"The {' and the '.join(changed)} changed while the call waited. Make the call again.")
    return call
