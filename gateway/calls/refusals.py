"""Records why a request was turned away, and words the answer."""

from gateway.calls import matched_paths, records
from gateway.calls.admission import MaybeAccepted
from gateway.calls.authorization import find_tool
from gateway.domain import answers
from gateway.domain.answers import Answer, Refusal
from gateway.domain.calls import Request
from gateway.domain.states import Status
from gateway.ledger.batching import Unavailable
from gateway.ledger.commands import Count
from gateway.ledger.verdicts import SessionEnded
from gateway.runtime.process import Gateway
from permissions.live import Policy
from registry.adapters.shares import compute


async def record(gateway: Gateway, policy: Policy, request: Request, refusal: Refusal) -> None:
    """A refusal too stands only if the policy is current, since the grant may have just been made."""
    event = await compute(request.large, records.refusal_event, policy, request, refusal)
    await gateway.record(policy, request.caller, request.labels, refusal.marks, event)
    if tool := find_tool(policy, request):
        await matched_paths.note_refusal(gateway, policy, request, tool)


async def answer(gateway: Gateway, request: Request, failure: Refusal | SessionEnded | Unavailable) -> Answer:
    match failure:
        case Refusal():
            refusal = failure
        case SessionEnded():
            refusal = answers.unauthenticated()
            gateway.forget(request.caller)
            try:
                await gateway.ledger.commit(Count(event=records.refusal_event(gateway.policy, request, refusal)))
            except Unavailable as outage:
                return await answer(gateway, request, outage)
        case MaybeAccepted():
            advice = f"Poll {request.id} before you send it again."
            message = f"The gateway lost its database while it accepted the call. {advice}"
            refusal = Refusal("unavailable", message, retry_after=2, retryable=False)
        case _:
            message = "The gateway cannot record calls at the moment, so it sent nothing."
            refusal = Refusal("unavailable", message, retry_after=2)
    tool = request.body.tool or None
    return Answer(request.id, tool, Status.REFUSED, request.trace.id, list(refusal.notices), error=refusal.error)
