"""Answers about earlier calls. Each is decided and shaped again, under the grants as they are now."""

import contextlib
import time
from collections import defaultdict
from collections.abc import Collection, Iterator
from datetime import UTC, datetime
from uuid import UUID

import msgspec
from django.db.models import OuterRef, QuerySet, Subquery

from approvals.models import Approval
from gateway.builtins.effects import Composed, Source
from gateway.calls import result_filter
from gateway.domain.answers import Answer, Refusal
from gateway.domain.job import Job, Stored, key_digest, unseal
from gateway.domain.states import OPEN, Kind, Status
from gateway.holds import held_calls
from gateway.ledger.batching import Unavailable
from gateway.models import Call
from gateway.runtime.process import Gateway
from gateway.services import kill_switches
from permissions import policy as decision
from permissions.live import Caller, Policy
from permissions.verdicts import Allowed, Denied
from registry.adapters.base import JSON
from registry.catalogue import LiveTool

MAX_WAIT = 60
PAGE = 100
PAGE_BYTES = 5_000_000
# These hold nothing from the system, and an agent that has lost its grant still learns why its call did not run.
NEVER_RAN = (Status.REFUSED, Status.REJECTED, Status.EXPIRED, Status.CANCELLED)


def own_calls(caller: Caller) -> QuerySet[Call]:
    """The calls of the same agent, user and tenant, in any session."""
    approval = Approval.objects.filter(pk=OuterRef("pk"))
    calls = Call.objects.filter(agent_id=caller.agent_id, user=caller.user, tenant=caller.tenant)
    return calls.annotate(
        waits_until=Subquery(approval.values("expires_at")), waits_as=Subquery(approval.values("kind"))
    ).defer("facts")


def answer(policy: Policy, caller: Caller, call: Call, fields: list[str] | None = None) -> Answer:
    """Raises `Refusal` where no grant covers the call any more."""
    found = Answer(str(call.id), call.tool, Status(call.status), call.trace_id)
    outcome = Composed(found.status)
    if call.outcome:
        outcome = msgspec.convert(unseal(call.id, "outcome", call.outcome), Composed)
    if call.resubmitted_as:
        found.notices.append(f"It was sent again as the call {call.resubmitted_as}.")
    if call.status in NEVER_RAN:
        found.error = outcome.error
        return found

    tool, stored, now = policy.catalogue.tools.get(call.tool), Stored.of(call), datetime.now(UTC)
    try:
        if stored is None:
            if not (tool and decision.applicable_grants(policy, caller, tool, now)[0]):
                raise Denied("")
            if call.status == Status.SUCCEEDED:
                found.notices.append("Its result is not kept. Only held, async and keyed calls keep theirs.")
            found.error = outcome.error
            return found
        allowed = _decide(policy, caller, call.tool, stored.request.params or {}, stored.lookups)
    except Denied:
        message = "No grant lets this session see that call any more. This says nothing of whether it ran."
        raise Refusal("not_granted", message) from None
    if allowed.tool.connector.key != call.system:
        raise Refusal("not_granted", "That call was made in another environment.")
    if call.status == Status.PENDING_APPROVAL:
        held_calls.show_wait(
            found, vars(call)["waits_until"], confirming=vars(call)["waits_as"] == held_calls.CONFIRMATION
        )
    if not all(_still_seen(policy, caller, source) for source in outcome.sources):
        outcome.result = None
        outcome.error = outcome.error and {key: value for key, value in outcome.error.items() if key != "upstream"}
        found.notices.append("This session may now see less of one of its steps, so what they answered is withheld.")
    # What a request asked for narrows its own answer, and never the facts.
    return result_filter.fill(
        found, outcome, allowed, fields or (None if allowed.tool.settings.facts else stored.request.fields)
    )


def _decide(policy: Policy, caller: Caller, tool: str, params: JSON, lookups: dict[str, bool]) -> Allowed:
    # A look at a call reads nothing from the system, so only the lookups that it passed then count.
    found, passed = policy.catalogue.tools.get(tool), defaultdict(bool, lookups)
    return decision.decide(policy, caller, found, params, datetime.now(UTC), final=True, lookups=passed)


def sources(policy: Policy, caller: Caller, steps: Collection[str]) -> list[Source]:
    """What these steps, and the steps of those that are workflows, could show under this policy."""
    found = []
    for call in Call.objects.filter(pk__in=steps).exclude(status__in=NEVER_RAN):
        if stored := Stored.of(call):
            found.append(source := Source(call.tool, stored.request.params or {}, stored.lookups, [], []))
            with contextlib.suppress(Denied):  # Granted since, so it may have shown anything.
                allowed = _decide(policy, caller, source.tool, source.params, source.lookups)
                source.hide, source.returns = sorted(allowed.hide), allowed.tool.settings.returns
        if call.kind == Kind.WORKFLOW and call.outcome:
            found += msgspec.convert(unseal(call.id, "outcome", call.outcome), Composed).sources
    return found


def _still_seen(policy: Policy, caller: Caller, source: Source) -> bool:
    """A workflow may have renamed or computed a field, so what is hidden since cannot be taken out of its result."""
    try:
        allowed = _decide(policy, caller, source.tool, source.params, source.lookups)
    except Denied:
        return False
    returns = allowed.tool.settings.returns
    narrower = returns and not (source.returns and set(source.returns) <= set(returns))
    return not narrower and allowed.hide <= set(source.hide)


async def poll(gateway: Gateway, caller: Caller, call_id: str, wait: float = 0) -> Answer:
    """A call's answer, after up to `wait` seconds for it to end."""
    call = await _wait(gateway, caller, call_id, wait)
    return answer(await gateway.current_policy(caller), caller, call)


async def _wait(gateway: Gateway, caller: Caller, call_id: str, wait: float) -> Call:
    deadline = time.monotonic() + min(wait, MAX_WAIT)
    call = await gateway.orm(_find, caller, call_id)
    if call and call.status in OPEN and wait:
        await gateway.current_policy(caller)
        while time.monotonic() < deadline and not gateway.stopping:
            if await gateway.next_status(str(call.id)) not in OPEN:
                break
        call = await gateway.orm(_find, caller, call_id)
    if call is None:
        await gateway.current_policy(caller)
        raise Refusal("not_found", "This agent, user and tenant have no such call. A refused call is not kept.")
    return call


def _find(caller: Caller, call_id: str) -> Call | None:
    try:
        return own_calls(caller).filter(pk=UUID(call_id)).first()
    except ValueError:
        return None


async def repeat(gateway: Gateway, job: Job, earlier: str) -> Answer:
    """The first call's answer, for a request that repeats it. A caller that waits waits for that call."""

    async def replay(policy: Policy) -> Answer:
        await job.compute(job.describe, job.allowed)
        job.facts["call_id"] = earlier
        event = job.event("call.replayed", Status(call.status))
        await gateway.record(policy, job.caller, event)
        return answer(policy, job.caller, call, job.request.fields)

    try:
        call = await _wait(gateway, job.caller, earlier, 0)
        if call.status in (Status.QUEUED, Status.RUNNING) and not (job.allowed.waits or job.is_async):
            call = await _wait(gateway, job.caller, earlier, job.timeout + 1)
        found = await gateway.on_current_policy(replay)
    except Unavailable:
        raise Refusal("unavailable", f"This repeats the call {earlier}. Poll it in a moment.", retry_after=2) from None
    found.notices.append("This repeats an earlier call, so nothing new was sent. This is that call's answer.")
    return found


async def cancel(gateway: Gateway, caller: Caller, call_id: str) -> Answer:
    call = await _wait(gateway, caller, call_id, 0)
    await gateway.current_policy(caller)
    await gateway.orm(kill_switches.cancel, Call.objects.filter(pk=call.pk), by=f"agent:{caller.agent}")
    return await poll(gateway, caller, call_id)


async def search(
    gateway: Gateway, caller: Caller, *, status: str, key: str, before: UUID | None
) -> tuple[list[Answer], str | None]:
    """A page of the caller's own calls, newest first, and the id to go on from."""
    policy = await gateway.current_policy(caller)
    calls, tools = own_calls(caller), _tools(policy, caller)
    if status:
        calls = calls.filter(status=status)
    if key:
        digests = [key_digest(caller, tool, "key", key) for tool in tools]
        calls = calls.filter(keys__digest__in=digests, keys__foreign=False)
    elif not caller.user:  # Nothing else tells one person's conversation from another's.
        calls = calls.filter(session_id=caller.id)
    found, last = await gateway.orm(_page, policy, caller, calls, tools, before)
    return [each for _, each in found], last


async def facts(gateway: Gateway, caller: Caller, before: UUID | None = None) -> tuple[list[JSON], str | None]:
    """A page of the facts that this session's calls have given, newest first, and the id to go on from."""
    policy = await gateway.current_policy(caller)
    tools = {tool.name: tool for tool in _tools(policy, caller) if tool.settings.facts}
    calls = own_calls(caller).filter(session_id=caller.id, status=Status.SUCCEEDED, outcome__isnull=False)
    found, last = await gateway.orm(_page, policy, caller, calls, list(tools.values()), before)
    return [
        {"id": call.id, "tool": call.tool, "at": call.finished_at}
        | {"facts": result_filter.facts(each.result, tools[call.tool].settings.facts)}
        for call, each in found
    ], last


def _tools(policy: Policy, caller: Caller) -> list[LiveTool]:
    now = datetime.now(UTC)
    granted = (
        tool for tool in policy.catalogue.tools.values() if decision.applicable_grants(policy, caller, tool, now)[0]
    )
    return [tool for each in granted if (tool := decision.routed(policy, caller, each))]


def _page(
    policy: Policy, caller: Caller, calls: QuerySet[Call], tools: list[LiveTool], before: UUID | None
) -> tuple[list[tuple[Call, Answer]], str | None]:
    calls = calls.filter(tool__in=[tool.name for tool in tools], **{"id__lt": before} if before else {})
    found, size = [], 0
    for count, call in enumerate(_one_by_one(calls.order_by("-id")), 1):
        with contextlib.suppress(Refusal):
            found.append((call, answer(policy, caller, call)))
        size += len(call.outcome or b"") + len(call.request or b"")
        if count == PAGE or size > PAGE_BYTES:
            return found, str(call.id)
    return found, None


def _one_by_one(calls: QuerySet[Call]) -> Iterator[Call]:
    """Results can be large, so a page is never read whole."""
    ids = list(calls.values_list("pk", flat=True)[:PAGE])
    for start in range(0, len(ids), 10):
        yield from calls.filter(pk__in=ids[start : start + 10])
