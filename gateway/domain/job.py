"""A call on its way through the pipeline: what was asked, what was decided, and how both are recorded."""

import asyncio
import random
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, TypeVar

import msgspec

from audit import crypto, events, exactjson
from audit.ids import Finder
from audit.masking import DEFAULT, Masker
from gateway.discovery import names
from gateway.discovery.tool_listing import ToolListing, successor
from gateway.domain.answers import Refusal
from gateway.domain.requests import CallRequest, Trace
from gateway.domain.states import Kind, Status
from gateway.holds.redaction import Veiled
from gateway.models import Call
from permissions import policy as decision
from permissions.live import Caller, Policy
from permissions.verdicts import Allowed, Denied, Why
from registry import ids, paths
from registry.adapters.base import JSON, Invocation, Preview, Problem, Result
from registry.catalogue import LiveTool
from registry.settings import PRODUCTION

LARGE_BYTES = 32_000
MAX_DEPTH = 5

T = TypeVar("T")


def new_id() -> str:
    """A version 7 UUID, so that new rows land at the end of each index. It is no secret."""
    moment, noise = f"{time.time_ns() // 1_000_000:012x}", f"{random.getrandbits(72):018x}"
    return f"{moment[:8]}-{moment[8:]}-7{noise[:3]}-a{noise[3:6]}-{noise[6:]}"


def seal(call_id: object, part: str, value: Any) -> bytes:
    return crypto.encrypt(exactjson.dumps(value), f"call.{part}:{call_id}")


def unseal(call_id: object, part: str, blob: bytes | memoryview) -> Any:
    return exactjson.loads(crypto.decrypt(bytes(blob), f"call.{part}:{call_id}"))


def key_digest(caller: Caller, tool: LiveTool, kind: str, value: Any) -> str:
    """Keyed, and scoped so that nothing matches across agents, users, tenants, environments or tools."""
    return crypto.digest(
        f"call.{kind}",
        exactjson.canonical(
            [caller.agent_id, caller.user, caller.tenant, tool.connector.environment, tool.name, value]
        ),
    )


def folded(params: JSON, path: str) -> list[Any]:
    return [value.casefold() if isinstance(value, str) else value for value in paths.values(params, path)]


@dataclass(slots=True)
class Stored:
    """What the ledger keeps of a request, encrypted."""

    request: CallRequest  # With the final parameters.
    terms: JSON  # What it was decided on, besides the request.
    trace: Trace
    upstream_key: str
    preview: Preview | None = None
    lookups: dict[str, bool] = field(default_factory=dict)
    veiled: Veiled | None = None  # What approvers see instead, where a held call has secrets.
    choices: list[str] = field(default_factory=list)  # Of a to-do card.
    answer: JSON | None = None  # What a person wrote on it.

    @classmethod
    def of(cls, call: Call) -> "Stored | None":
        return msgspec.convert(unseal(call.id, "request", call.request), cls) if call.request else None


@dataclass(slots=True)
class Job:
    caller: Caller
    request: CallRequest
    trace: Trace
    id: str = field(default_factory=new_id)
    began: float = field(default_factory=time.monotonic)
    lease: int = field(default_factory=lambda: random.getrandbits(62))
    leased_at: float = 0
    large: bool = False  # Big enough that checking and masking it would hold up other calls.
    final: bool = False  # Its parameters come from the ledger.
    replaces: str = ""  # The dead letter that a person resubmits with it.
    upstream_key: str = ""  # Set where it repeats an earlier call, so that the system sees the same key.
    status: Status = Status.REFUSED
    background: bool = False
    keyed: bool = False
    waits_until: datetime | None = None
    preview: Preview | None = None
    veiled: Veiled | None = None
    notices: list[str] = field(default_factory=list)
    facts: JSON = field(default_factory=dict)  # Arguments of `events.build` that all its events share.
    lookups: dict[str, bool] = field(default_factory=dict)  # Which of its grants' lookups passed.
    needed_by: "Job | None" = None  # The call whose decision waits on this lookup.
    resubmitted_by: str = ""
    slot: str = ""  # The connector whose share of this process it takes up.
    probe: int | None = None  # The opening of the breaker that it probes.
    healthy: bool | None = None  # What it tells the breaker about the system, if anything.
    cached: Result | None = None
    lineage: JSON = field(
        default_factory=dict
    )  # For a step: its `parent` call, its name, the workflows it is `within`.
    waits_on: str | None = None  # The step for which this workflow is parked.
    answer: JSON | None = None
    found: LiveTool | None = None
    masker: Masker = DEFAULT
    allowed: Allowed = field(init=False)

    @classmethod
    def resuming(cls, call: Call, caller: Caller, stored: Stored) -> "Job":
        job = cls(caller, stored.request, stored.trace, str(call.id), final=True, background=True)
        job.upstream_key, job.preview, job.answer = stored.upstream_key, stored.preview, stored.answer
        job.facts = exactjson.loads(call.facts or "")
        job.lineage = {key: job.facts[key] for key in ("parent", "step", "within") if key in job.facts}
        job.large = len(call.request or b"") > LARGE_BYTES
        job.began -= (datetime.now(UTC) - call.created_at).total_seconds()
        return job

    def __post_init__(self) -> None:
        if self.caller.trace_id not in ("", self.trace.id):  # A delegated task stays in its trace.
            self.trace = Trace(self.caller.trace_id)

    @property
    def lookup_for(self) -> str:
        return self.needed_by.id if self.needed_by else ""

    @property
    def kind(self) -> str | None:
        traits = self.tool.traits
        return Kind.DELEGATION if "delegates_to" in traits else traits.get("kind")

    @property
    def tool(self) -> LiveTool:
        return self.allowed.tool

    @property
    def span_id(self) -> str:
        """The parent that the system sees."""
        return self.id[-17:].replace("-", "")

    async def compute(self, work: Callable[..., T], *args: Any) -> T:
        return await asyncio.to_thread(work, *args) if self.large else work(*args)

    def decide(self, policy: Policy) -> None:
        """Resolve the tool and ask the decision. Raises `Refusal` or `NeedsLookup`."""
        now, name, params = datetime.now(UTC), names.tool_name(policy, self.request.tool), self.request.params or {}
        self.notices = []
        self.found = tool = decision.resolve(policy, self.caller, name, now)
        self.masker = tool.masker if tool else policy.catalogue.masker
        pinned = self.request.schema_version
        if (
            tool
            and pinned
            and pinned != tool.version.number
            and decision.applicable_grants(policy, self.caller, tool, now)[0]
        ):
            message = f"The tool's schema is now version {tool.version.number}. Read it again from /v1/tools."
            raise Refusal("schema_outdated", message)
        if tool and tool.settings.ask and not self.final:
            ToolListing(policy, self.caller, now).ask_back(tool, params)
        try:
            self.allowed = decision.decide(
                policy, self.caller, tool, params, now, final=self.final, lookups=self.lookups
            )
        except Denied as denied:
            if not (denied.misses or self.final) and (near := ToolListing(policy, self.caller, now).near(name)):
                self.notices.append(f"Did you mean {' or '.join(near)}?")
            raise _refusal(denied, tool) from None
        if not self.tool.connector.enabled:
            raise Refusal("unavailable", "Staff have disabled this connector.", retry_after=60)
        if self.tool.drifted:
            raise Refusal(
                "unavailable", "The system no longer matches this tool. Staff have been told.", retry_after=300
            )
        if self.tool.traits:
            self._refuse_loops(now)
        if self.tool.settings.lifecycle != "active":
            self.notices.append(f"This tool is deprecated.{successor(self.tool)}")
        if self.tool.notice:
            self.notices.append(self.tool.notice)
        if name != self.tool.name:
            self.notices.append(f"'{name}' is an alias of {self.tool.name}.")
        if coerced := self.allowed.prepared.coerced:
            self.notices.append(f"Converted to the type that the schema asks for: {', '.join(coerced)}.")

    def _refuse_loops(self, now: datetime) -> None:
        if self.kind == Kind.DELEGATION:
            chain = [*self.caller.chain, self.caller.agent, self.tool.traits["delegates_to"] or self.tool.name]
            if self.caller.deadline and self.caller.deadline <= now:
                raise Refusal("not_granted", "The deadline of the delegated task has passed.")
            depth = len(chain) - 1
        elif self.kind == Kind.WORKFLOW:
            chain = [*self.lineage.get("within", ()), self.tool.name]
            depth = len(chain)
        else:
            return
        if chain[-1] in chain[:-1] or depth > MAX_DEPTH:
            fault = f"is more than {MAX_DEPTH} deep" if depth > MAX_DEPTH else "goes in a circle"
            raise Refusal("loop_detected", f"The chain {' → '.join(chain)} {fault}.")

    def terms(self) -> JSON:
        tool = self.tool
        return {
            "tool version": [tool.name, tool.version.digest, tool.settings.idempotency.header],
            "destination": [tool.connector.route, tool.connector.settings.user_token],
            "mode": tool.connector.settings.mode,
        }

    def digest(self) -> str:
        """Covers who asks, the final parameters and context, and the terms. This is what an approver signs."""
        return key_digest(self.caller, self.tool, "digest", [self.allowed.params, self.request.context, self.terms()])

    def fingerprint(self) -> str:
        """Without the context, or a model could pass off a repeat as new by changing that."""
        return key_digest(self.caller, self.tool, "fingerprint", self.tool.normalise(self.allowed.params))

    def keys(self) -> list[JSON]:
        """Its idempotency keys: the caller's, and the one that its tool derives from business fields."""
        found: list[JSON] = []
        if self.lookup_for:  # It must see the system as it is now.
            return found
        if given := self.request.idempotency_key:
            found.append({"digest": key_digest(self.caller, self.tool, "key", given), "derived": False})
        if fields := self.tool.key_fields:
            read = paths.values if self.tool.settings.idempotency.fields else folded
            values = [read(self.tool.normalise(self.allowed.params), path) for path in fields]
            if not any(values):
                # With no key a retry would run twice, and with an empty one all such calls would count as one.
                problems = [
                    Problem(path, "is missing", "a value: it tells a repeat from a new call") for path in fields
                ]
                raise Refusal("invalid_params", "The parameters are not valid.", details=problems)
            found.append({"digest": key_digest(self.caller, self.tool, "derived", values), "derived": True})
        return found

    def sealed(self) -> bytes:
        request = msgspec.structs.replace(self.request, tool=self.tool.name, params=self.allowed.params, challenge=None)
        stored = Stored(
            request, self.terms(), self.trace, self.upstream_key or self.id, self.preview, self.lookups, self.veiled
        )
        if self.kind == Kind.TODO:
            stored.choices = self.tool.version.spec.operation["choices"]
        return seal(self.id, "request", stored)

    @property
    def is_async(self) -> bool:
        mode = self.request.mode
        return mode == "async" if mode else self.tool.traits.get("background", False)

    @property
    def sends(self) -> bool:
        return self.cached is None and self.tool.connector.settings.mode == "live"

    @property
    def timeout(self) -> float:
        """A caller can lower it, never raise it."""
        asked, most = self.request.timeout_ms, self.tool.timeout
        if self.caller.deadline and self.kind == Kind.DELEGATION:
            most = min(most, self.caller.deadline.timestamp() - time.time())
        return min(most, asked / 1000) if asked else most

    def invocation(self, timeout: float) -> Invocation:
        header = self.tool.settings.idempotency.header
        return Invocation(
            self.tool.version.spec.operation,
            self.allowed.params,
            self.id,
            self.caller.agent,
            self.caller.user,
            self.caller.tenant,
            f"00-{self.trace.id}-{self.span_id}-{self.trace.flags}",
            self.request.context or {},
            (header, self.upstream_key or self.id) if header else None,
            self.allowed.hide,
            self.preview,
            timeout,
            writes=self.tool.writes,
        )

    def describe(self, allowed: Allowed | None) -> None:
        """Work out, once, what its events will say."""
        caller, request, tool = self.caller, self.request, self.found
        params = allowed.params if allowed else request.params
        finder = ids.finder(tool.version) if tool else Finder(request.tool)
        self.facts = {
            "call_id": self.id,
            "session_id": caller.id,
            "agent": caller.agent,
            "user": caller.user,
            "tenant": caller.tenant,
            "tool": tool.name if tool else DEFAULT.text(request.tool),
            "trace_id": self.trace.id,
            "described": events.describe(self.masker, params, request.reason or "", request.context, finder),
        }
        if caller.user:
            self.facts["user_verified"] = caller.verified
        if self.lookup_for:
            self.facts["lookup_for"] = self.lookup_for
        if self.replaces:
            self.facts |= {"replaces": self.replaces, "resubmitted_by": self.resubmitted_by}
        if self.lineage:
            self.facts |= self.lineage
        if caller.chain:
            self.facts["chain"] = [*caller.chain, caller.agent]
        if caller.scene:
            self.facts["scene"] = caller.scene
        if tool:
            self.facts |= {"connector": tool.connector.name, "risk": tool.risk, "schema_version": tool.version.number}
        if allowed:
            if allowed.tool.connector.environment != PRODUCTION:
                self.facts["environment"] = allowed.tool.connector.environment
            self.facts["grants"] = [match.grant.id for match in allowed.matches]
            if allowed.exempt:
                self.facts["exempt"] = allowed.exempt
            changed = {
                "defaulted": allowed.prepared.defaulted,
                "coerced": [DEFAULT.text(path) for path in allowed.prepared.coerced],
                "bound": sorted({path for match in allowed.matches for path in match.rules.bind}),
            }
            self.facts.update((key, found) for key, found in changed.items() if found)

    def event(self, kind: str, status: Status, **details: Any) -> events.Row:
        return events.build(kind, actor=f"agent:{self.caller.agent}", status=status, **self.facts, **details)

    @property
    def duration_ms(self) -> int:
        return round((time.monotonic() - self.began) * 1000)


def _refusal(denied: Denied, tool: LiveTool | None) -> Refusal:
    if tool and any(miss.why == Why.RETIRED for miss in denied.misses):
        return Refusal("not_granted", f"This tool is retired.{successor(tool)}", why=denied.why)
    if problems := denied.problems:
        return Refusal(
            "invalid_params", "The parameters are not valid. Correct each one in `details`.", details=problems
        )
    # The same words for a tool that does not exist, so that an agent cannot map what it has not been granted.
    advice = " ".join(denied.hints) or "/v1/tools lists what this session may call."
    return Refusal("not_granted", f"No grant allows this call. {advice}", why=denied.why)
