"""Answers about earlier calls: polls, repeats, lists and facts. Each is decided again, under today's grants."""

import contextlib
from collections import defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import replace
from datetime import UTC, datetime
from typing import TypeVar
from uuid import UUID

from django.db.models import QuerySet
from msgspec import structs

from audit import events, exactjson
from gateway.calls import labelling, records, refusals, release
from gateway.calls.paging import Viewer
from gateway.domain import digests
from gateway.domain.answers import Answer, Mark, Outcome, Refusal, Source
from gateway.domain.calls import Repeat
from gateway.domain.reading import WHOLE, Reading, ResultBudget
from gateway.domain.states import NEVER_RAN, OPEN, Status
from gateway.holds import held_calls
from gateway.ledger.batching import Unavailable
from gateway.ledger.stored import Stored, outcome_of
from gateway.ledger.verdicts import SessionEnded
from gateway.models import OWNER, Call
from gateway.runtime import polls
from gateway.runtime.process import Gateway
from permissions import policy as decision
from permissions.live import Caller, Policy
from permissions.verdicts import Allowed, Denied
from registry.adapters.base import JSON
from registry.adapters.shares import LARGE_BYTES, compute, hold
from registry.catalogue import LiveTool

MAX_WAIT = 60
PAGE = 100
PAGE_BYTES = 5_000_000

T = TypeVar("T")


class _Look:
    """One session's look at earlier calls, under one policy. It gathers the marks of all that it answers."""

    def __init__(self, policy: Policy, caller: Caller) -> None:
        self.policy, self.caller = policy, caller
        self.marks: list[Mark] = []


async def _give(
    gateway: Gateway, caller: Caller, read: Callable[[_Look], Awaitable[T]], event: events.Row | None = None
) -> T:
    """What `read` finds, once the ledger has found its policy and labels current, and has stored its marks."""

    async def read_and_record(policy: Policy) -> T:
        labels = gateway.labels.of(caller.memory)
        look = _Look(policy, caller.knowing(labels))
        try:
            found = await read(look)
        except Refusal:
            await gateway.record(policy, caller, labels, look.marks, event)
            raise
        await gateway.record(policy, caller, labels, look.marks, event)
        return found

    return await gateway.on_current_policy(read_and_record)


def _own_calls(caller: Caller) -> QuerySet[Call]:
    """The calls of the same agent, user, person and tenant, in any session."""
    return polls.to_answer().filter(**_owner(caller))


def _owner(caller: Caller) -> JSON:
    return {"agent_id": caller.agent_id, "user": caller.user, "person": caller.person, "tenant": caller.tenant}


def _size(call: Call) -> int:
    return len(call.outcome or b"") + len(call.request or b"")


def _answer(look: _Look, call: Call, reading: Reading) -> Answer:
    """Raises `Refusal` where no grant covers the call any more."""
    try:
        outcome = _released(look, call, reading)
    except Denied:
        message = "No grant lets this session see that call any more. This says nothing of whether it ran."
        raise Refusal("not_granted", message) from None
    look.marks += labelling.marks(outcome.labels, call.tool, str(call.id))
    notices = [f"It was sent again as the call {call.resubmitted_as}."] if call.resubmitted_as else []
    answer = Answer.of(
        str(call.id), call.tool, call.trace_id, notices, structs.replace(outcome, status=Status(call.status))
    )
    if call.status == Status.PENDING_APPROVAL:
        confirming = vars(call)["waits_as"] == held_calls.CONFIRMATION
        held_calls.show_wait(answer, look.caller, vars(call)["waits_until"], confirming=confirming)
    return answer


def _released(look: _Look, call: Call, reading: Reading) -> Outcome:
    policy, caller, outcome = look.policy, look.caller, outcome_of(call)
    if call.status in NEVER_RAN:  # An agent that has lost its grant still learns why its call did not run.
        return release.release(outcome, None)
    if call.request is None:
        tool = policy.catalogue.tools.get(call.tool)
        if not (tool and decision.applicable_grants(policy, caller, tool, datetime.now(UTC))[0]):
            raise Denied("")
        if call.status == Status.SUCCEEDED:
            notice = "Its result is not kept. Only held, async and keyed calls keep theirs, and those that were cut."
            if reading.selection:
                raise Refusal("not_found", f"{notice} This call's first answer was whole.")
            return Outcome(Status.SUCCEEDED, notices=[notice])
        return release.labelled(release.release(outcome, None), tool, {})

    stored = Stored.of(call)
    if str(call.session_id) == caller.id:  # Or a condition on labels could keep a session from its own call's answer.
        caller = replace(caller, labels=stored.labels)
    allowed = decide_again(policy, caller, call.tool, stored.request.params or {}, stored.lookups)
    if allowed.tool.connector.key != call.system:
        raise Refusal("not_granted", "That call was made in another environment.")
    if not all(_still_seen(policy, caller, source) for source in outcome.sources):
        withheld = "This session may now see less of one of its steps, so what they answered is withheld."
        outcome = release.release(outcome, None).noting(withheld, *outcome.notices)
    # What a request asked for narrows its own answer, and never the facts.
    if not (reading.fields or allowed.tool.settings.facts):
        reading = structs.replace(reading, fields=stored.request.fields)
    if reading.result_budget is None:
        reading = structs.replace(reading, result_budget=stored.request.result_budget)
    budget = reading.budget(policy.agents[caller.agent_id].settings, allowed.tool)
    viewer = Viewer(policy, caller)
    try:
        return release.release(outcome, allowed, reading.fields, viewer, budget, reading.selection)
    except Refusal:  # A selection that leads nowhere is told which keys there are.
        look.marks += labelling.marks(release.release(outcome, allowed).labels, call.tool, str(call.id))
        raise


def decide_again(policy: Policy, caller: Caller, tool: str, params: JSON, lookups: dict[str, bool]) -> Allowed:
    """A look at a call reads nothing from the system, so only the lookups that it passed then count."""
    found, passed = policy.catalogue.tools.get(tool), defaultdict(bool, lookups)
    return decision.decide(policy, caller, found, params, datetime.now(UTC), final=True, lookups=passed)


def _still_seen(policy: Policy, caller: Caller, source: Source) -> bool:
    """A result may have renamed or computed a field of its source, so what is hidden since cannot be taken out."""
    try:
        allowed = decide_again(policy, caller, source.tool, source.params, source.lookups)
    except Denied:
        return False
    returns = allowed.tool.settings.returns
    narrower = returns and not (source.returns and set(source.returns) <= set(returns))
    return not narrower and allowed.hide <= set(source.hide)


async def poll(gateway: Gateway, caller: Caller, call_id: str, wait: float = 0, reading: Reading = WHOLE) -> Answer:
    """A call's answer, after up to `wait` seconds for it to end."""
    call = await _whole(gateway, await find(gateway, caller, call_id, wait))
    return await _give(gateway, caller, lambda look: compute(_size(call) > LARGE_BYTES, _answer, look, call, reading))


async def find(gateway: Gateway, caller: Caller, call_id: str, wait: float = 0) -> Call:
    """The caller's call, without its request and outcome if they are large. Raises `Refusal`."""
    call = await _find(gateway, caller, call_id)
    if call and call.status in OPEN and wait:
        await gateway.current_policy(caller)
        await gateway.polls.wait(call.id, min(wait, MAX_WAIT))
        call = await _find(gateway, caller, call_id)
    if call is None:
        await gateway.current_policy(caller)
        raise _not_found()
    return call


async def _find(gateway: Gateway, caller: Caller, call_id: str) -> Call | None:
    try:
        key = UUID(call_id)
    except ValueError:
        return None
    call = await gateway.polls.find(key, caller.agent_id)
    if call and all(getattr(call, name) == value for name, value in _owner(caller).items()):
        return call
    return None


async def _whole(gateway: Gateway, call: Call) -> Call:
    """The call with its request and outcome. Large ones are read once there is room for them."""
    size = vars(call)["size"]
    if size <= LARGE_BYTES:
        return call
    await hold(size)
    whole = await gateway.orm(polls.to_answer().filter(pk=call.pk).first)
    if whole is None:
        raise _not_found()
    return whole


def _not_found() -> Refusal:
    return Refusal("not_found", "This agent, user and tenant have no such call. A refused call is not kept.")


async def replay(gateway: Gateway, repeat: Repeat) -> Answer:
    """The first call's answer, for a request that repeats it. A caller that waits waits for that call."""
    request, caller = repeat.call.request, repeat.call.request.caller
    fields = await compute(request.large, records.describe, repeat.call) | {"call_id": repeat.earlier}

    async def read(look: _Look) -> Answer:
        return await compute(_size(call) > LARGE_BYTES, _answer, look, call, request.reading)

    try:
        call = await find(gateway, caller, repeat.earlier)
        if call.status in (Status.QUEUED, Status.RUNNING) and repeat.call.first_status == Status.RUNNING:
            call = await find(gateway, caller, repeat.earlier, repeat.call.timeout + 1)
        call = await _whole(gateway, call)
        answer = await _give(gateway, caller, read, records.event(fields, "call.replayed", call.status))
    except Unavailable:
        message = f"This repeats the call {repeat.earlier}. Poll it in a moment."
        return await refusals.answer(gateway, request, Refusal("unavailable", message, retry_after=2))
    except (Refusal, SessionEnded) as failure:
        return await refusals.answer(gateway, request, failure)
    answer.notices.append("This repeats an earlier call, so nothing new was sent. This is that call's answer.")
    return answer


async def search(
    gateway: Gateway, caller: Caller, *, status: str, key: str, before: UUID | None
) -> tuple[list[Answer], str | None]:
    """A page of the caller's own calls, newest first, and the id to go on from."""

    async def read(look: _Look) -> tuple[list[tuple[Call, Answer]], str | None]:
        calls, tools = _own_calls(caller), _tools(look.policy, caller)
        if status:
            calls = calls.filter(status=status)
        if key:
            keys = [digests.scoped(caller, tool, "key", key) for tool in tools]
            calls = calls.filter(keys__digest__in=keys)
        else:  # With no user, only the session tells one person's conversation from another's.
            calls = calls.alias(owner=OWNER).filter(owner=caller.user or caller.id)
        return await _page(gateway, look, calls, tools, before)

    found, last = await _give(gateway, caller, read)
    return [answer for _, answer in found], last


async def facts(
    gateway: Gateway, caller: Caller, before: UUID | None = None, reading: Reading = WHOLE
) -> tuple[list[JSON], str | None]:
    """A page of the facts that this session's calls have given, newest first, and the id to go on from."""

    async def read(look: _Look) -> tuple[Policy, tuple[list[tuple[Call, Answer]], str | None]]:
        tools = [tool for tool in _tools(look.policy, caller) if tool.settings.facts]
        calls = _own_calls(caller).filter(session_id=caller.id, status=Status.SUCCEEDED, outcome__isnull=False)
        return look.policy, await _page(gateway, look, calls, tools, before, reading, only_facts=True)

    policy, (found, last) = await _give(gateway, caller, read)
    page: list[JSON] = []
    for call, answer in found:
        entry = {"id": call.id, "tool": call.tool, "at": call.finished_at, "facts": release.structured(answer.result)}
        page.append(entry | {"cut": answer.cut} if answer.cut else entry)
    budget = reading.budget(policy.agents[caller.agent_id].settings, None)
    count = _how_many_fit(page, budget) if budget else len(page)
    if count < len(page):
        return page[:count], str(page[count - 1]["id"])
    return page, last


def _how_many_fit(page: list[JSON], budget: ResultBudget) -> int:
    """At least one, which `release` has cut to fit."""
    size = budget.spent
    for count, entry in enumerate(page):
        size += budget.cost(exactjson.dumps(entry)) + 2
        if count and size > budget.size:
            return count
    return len(page)


def _tools(policy: Policy, caller: Caller) -> list[LiveTool]:
    now, tools = datetime.now(UTC), policy.catalogue.tools.values()
    granted = (tool for tool in tools if decision.applicable_grants(policy, caller, tool, now)[0])
    return [tool for each in granted if (tool := decision.routed(policy, caller, each))]


async def _page(
    gateway: Gateway,
    look: _Look,
    calls: QuerySet[Call],
    tools: list[LiveTool],
    before: UUID | None,
    reading: Reading = WHOLE,
    only_facts: bool = False,
) -> tuple[list[tuple[Call, Answer]], str | None]:
    fields = {tool.name: tool.settings.facts if only_facts else None for tool in tools}
    calls = calls.filter(tool__in=fields)
    if before:
        calls = calls.filter(id__lt=before)
    ids, size, last = await gateway.orm(_next_page, calls)
    if not ids:
        return [], None
    if size > LARGE_BYTES:
        await hold(size)
    page = await gateway.orm(list, calls.filter(pk__in=ids).order_by("-id"))

    def answers() -> list[tuple[Call, Answer]]:
        found = []
        for call in page:
            with contextlib.suppress(Refusal):
                found.append((call, _answer(look, call, structs.replace(reading, fields=fields[call.tool]))))
        return found

    return await compute(True, answers), last


def _next_page(calls: QuerySet[Call]) -> tuple[list[UUID], int, str | None]:
    """The ids of a page, their bytes, and the id to go on from. Results can be large, so none is read here."""
    ids, total = [], 0
    for call_id, size in calls.order_by("-id").values_list("pk", polls.SIZE)[:PAGE]:
        ids.append(call_id)
        total += size
        if len(ids) == PAGE or total > PAGE_BYTES:
            return ids, total, str(call_id)
    return ids, total, None
