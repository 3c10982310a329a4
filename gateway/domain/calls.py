"""What the stages of a call return. No stage changes a value that it was given.

Request → Authorized → Admitted | Held | Queued | Repeat, and Admitted → Finished, which holds the Outcome.
"""

import random
import time
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import cast

from msgspec import Struct, field, structs

from gateway.domain.answers import Mark, Outcome, Refusal
from gateway.domain.reading import Reading, ResultBudget
from gateway.domain.requests import CallRequest, Trace
from gateway.domain.states import Kind, Status
from permissions.live import Caller, Policy
from permissions.verdicts import Allowed
from registry.adapters.base import JSON, Invocation, Preview, Result
from registry.catalogue import LiveTool


def new_id() -> str:
    """A version 7 UUID, so that new rows land at the end of each index. It is no secret."""
    moment, noise = f"{time.time_ns() // 1_000_000:012x}", f"{random.getrandbits(72):018x}"
    return f"{moment[:8]}-{moment[8:]}-7{noise[:3]}-a{noise[3:6]}-{noise[6:]}"


def span_id(call_id: str) -> str:
    """The span that the system sees as its parent."""
    return call_id[-17:].replace("-", "")


class FromAgent(Struct, frozen=True):
    """An agent sent the request through a door."""


class Lookup(Struct, frozen=True):
    """A grant's `require` needs this read before another request can be decided."""

    asker: "Request"
    passed: Mapping[str, bool]  # The asker's earlier lookups.


class Step(Struct, frozen=True):
    parent: str  # The workflow's call.
    name: str
    within: Sequence[str]  # The tools of the workflows around it, outermost first.


class Resubmission(Struct, frozen=True):
    """A person sends a dead letter again."""

    letter: str
    letter_status: str  # As the person saw it.
    upstream_key: str
    by: str
    note: str | None
    dry_run: bool


class Resumed(Struct, frozen=True):
    """A worker has taken the call from the ledger."""

    event_fields: JSON
    upstream_key: str
    preview: Preview | None  # What its approvers saw.
    answer: JSON | None  # What a person wrote on a to-do card.


class Simulation(Struct, frozen=True):
    """Explain or what-if asks about a call that is never sent."""

    final: bool


class Request(Struct, frozen=True):
    caller: Caller
    body: CallRequest
    trace: Trace
    origin: FromAgent | Lookup | Step | Resubmission | Resumed | Simulation = FromAgent()
    large: bool = False
    over_mcp: bool = False
    malformed: Refusal | None = None  # Why a door could not read it. It is still recorded.
    # The session's labels, which the ledger must find unchanged. None for a call that keeps those it was accepted with.
    labels: frozenset[str] | None = None
    id: str = field(default_factory=new_id)
    began: float = field(default_factory=time.monotonic)

    def __post_init__(self) -> None:
        if self.caller.trace_id not in ("", self.trace.id):  # A delegated task stays in its trace.
            structs.force_setattr(self, "trace", Trace(self.caller.trace_id))

    @property
    def final(self) -> bool:
        """Whether its parameters come from the ledger, and so are not bound or defaulted again."""
        if isinstance(self.origin, Simulation):
            return self.origin.final
        return isinstance(self.origin, Resubmission | Resumed)

    @property
    def reading(self) -> Reading:
        return Reading(self.over_mcp, self.body.result_budget, self.body.fields)

    @property
    def is_lookup(self) -> bool:
        return isinstance(self.origin, Lookup)

    @property
    def is_released(self) -> bool:
        """Whether a person has approved or confirmed it."""
        if not isinstance(self.origin, Resumed):
            return False
        return bool(self.origin.event_fields.get("approvers") or self.origin.event_fields.get("confirmed"))

    @property
    def upstream_key(self) -> str:
        """The idempotency key that the system sees. A resubmission keeps the first call's."""
        return self.origin.upstream_key if isinstance(self.origin, Resubmission | Resumed) else self.id

    @property
    def within(self) -> Sequence[str]:
        if isinstance(self.origin, Resumed):
            return tuple(self.origin.event_fields.get("within", ()))
        return self.origin.within if isinstance(self.origin, Step) else ()

    @property
    def duration_ms(self) -> int:
        return round((time.monotonic() - self.began) * 1000)


class Authorized(Struct, frozen=True):
    """A request that `policy` allows. It counts only once the ledger finds that policy current."""

    request: Request
    policy: Policy
    allowed: Allowed
    lookups: Mapping[str, bool] = {}  # Which of its grants' lookups passed.
    notices: Sequence[str] = ()
    account: str = ""  # The id of the user's own account, where the connector has personal ones.
    tool: LiveTool = cast(LiveTool, None)  # Always that of `allowed`. A call reads it too often for a property.

    def __post_init__(self) -> None:
        structs.force_setattr(self, "tool", self.allowed.tool)

    @property
    def kind(self) -> str | None:
        traits = self.tool.traits
        return Kind.DELEGATION if "delegates_to" in traits else traits.get("kind")

    @property
    def first_status(self) -> Status:
        if self.allowed.waits and not self.request.is_lookup:
            return Status.PENDING_APPROVAL
        mode = self.request.body.mode
        if mode == "async" or (mode is None and self.tool.traits.get("background")):
            return Status.QUEUED
        return Status.RUNNING

    @property
    def may_preview(self) -> bool:
        """Not where that would carry outward the parameters of a call that the labels hold."""
        return not (self.allowed.exposure and self.tool.connector.adapter_class.preview_reads)

    @property
    def is_live(self) -> bool:
        return self.tool.connector.settings.mode == "live"

    @property
    def timeout(self) -> float:
        """A caller can lower it, never raise it."""
        most, deadline = self.tool.timeout, self.request.caller.deadline
        if deadline and self.kind == Kind.DELEGATION:
            most = min(most, deadline.timestamp() - time.time())
        if self.request.body.timeout_ms:
            most = min(most, self.request.body.timeout_ms / 1000)
        return most

    @property
    def reads_fields(self) -> bool:
        """Whether the tool's schema, a rule or a workflow names fields of the result."""
        request, settings = self.request, self.tool.settings
        by_rule = self.allowed.hide or settings.returns or settings.facts or request.is_lookup
        return bool(self.tool.version.spec.declares_fields or by_rule or request.within)

    @property
    def result_budget(self) -> ResultBudget | None:
        agent = self.policy.agents[self.request.caller.agent_id]
        return self.request.reading.budget(agent.settings, self.tool, self.notices)

    def invocation(self, timeout: float) -> Invocation:
        request, caller = self.request, self.request.caller
        header = self.tool.settings.idempotency.header
        binds: Sequence[tuple[JSON, list[str]]] = ()
        if self.tool.writes:
            binds = self.policy.tenant_binds(caller, self.tool, [match.grant for match in self.allowed.matches])
        return Invocation(
            self.tool.version.spec.operation,
            self.allowed.params,
            request.id,
            caller.agent,
            caller.user,
            caller.tenant,
            traceparent=f"00-{request.trace.id}-{span_id(request.id)}-{request.trace.flags}",
            context=request.body.context or {},
            idempotency=(header, request.upstream_key) if header else None,
            hidden=self.allowed.hide,
            approved=request.origin.preview if isinstance(request.origin, Resumed) else None,
            timeout=timeout,
            writes=self.tool.writes,
            person=caller.person,
            account=self.account,
            reads_fields=self.reads_fields,
            tenant_binds=binds,
        )


class Admitted(Struct, frozen=True):
    """Its event is committed, and this process holds its lease. Only such a call can be sent."""

    call: Authorized
    event_fields: JSON  # What all its events say, masked.
    kept: bool  # The ledger keeps its request and its outcome, for a poll or a repeat.
    cached: Result | None = None
    probe: int | None = None  # The opening of the breaker that it probes.
    lease: int = field(default_factory=lambda: random.getrandbits(62))
    leased_at: float = field(default_factory=time.monotonic)

    @property
    def sends(self) -> bool:
        return self.cached is None and self.call.is_live


class Held(Struct, frozen=True):
    call: Authorized
    until: datetime


class Queued(Struct, frozen=True):
    call: Authorized


class Repeat(Struct, frozen=True):
    call: Authorized
    earlier: str  # The call whose answer it gets.


class Finished(Struct, frozen=True):
    call: Authorized  # As decided before its last try.
    outcome: Outcome
    attempts: int = 0
    healthy: bool | None = None  # What it tells the breaker about the system, if anything.
    would_send: str | None = None  # In shadow mode.
    released: Outcome | None = None  # What a waiting caller gets.
    marks: Sequence[Mark] = ()  # Its labels, which are committed before it leaves.
    large: bool = False
