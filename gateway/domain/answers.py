"""The one shape of every answer about a call, and the errors in it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypedDict

from msgspec import UNSET, Struct, UnsetType, structs

from gateway.domain.states import OPEN, Status
from registry.adapters.base import JSON, Problem, Result

HTTP_STATUS = {
    "invalid_request": 400,
    "unauthenticated": 401,
    "not_granted": 403,
    "account_required": 403,
    "not_found": 404,
    "method_not_allowed": 405,
    "idempotency_conflict": 409,
    "schema_outdated": 409,
    "loop_detected": 409,
    "rejected": 409,
    "expired": 409,
    "cancelled": 409,
    "too_large": 413,
    "invalid_params": 422,
    "upstream_rejected": 424,
    "step_failed": 424,
    "challenge_required": 428,
    "rate_limited": 429,
    "internal_error": 500,
    "upstream_error": 502,
    "unavailable": 503,
    "timeout": 504,
    "outcome_unknown": 504,
}


def error(code: str, message: str, *, retryable: bool = False, details: Sequence[Problem] = (), **more: Any) -> JSON:
    """`retryable` means safe to send again unchanged."""
    return {"code": code, "message": message, "retryable": retryable, "details": list(details), **more}


def outcome_unknown(cause: str, **more: Any) -> JSON:
    advice = (
        "The write may have happened. Do not send it again: a person will check, and this call will show the result."
    )
    return error("outcome_unknown", f"{cause} {advice}", **more)


class Mark(Struct, frozen=True):
    """What a session must remember of an answer, as in `permissions.models.Mark`. It is committed first."""

    kind: str
    name: str
    tool: str
    call: str


class Refusal(Exception):
    """The gateway said no, and nothing was sent."""

    def __init__(self, code: str, message: str, *, why: str = "", **more: Any) -> None:
        super().__init__(message)
        self.error = error(code, message, **{"retryable": "retry_after" in more, **more})
        self.why = why  # For the audit log alone: it may say more than an agent should learn.
        self.notices: Sequence[str] = ()
        self.marks: Sequence[Mark] = ()  # Where it repeats what a system said.


def unauthenticated() -> Refusal:
    message = "Send a live access token from /v1/token as `Authorization: Bearer <token>`."
    return Refusal("unauthenticated", message)


@dataclass(frozen=True)
class Source:
    """Another call that an outcome was made from, and the rules under which its answer was seen."""

    tool: str
    params: JSON
    lookups: dict[str, bool]
    hide: list[str]
    returns: list[str]


class Cut(TypedDict):
    bytes: int  # Of the whole.
    outline: JSON
    rest: list[JSON]  # A `Selection` for each piece that is missing.


class Outcome(Struct, frozen=True):
    """How a call ended. The ledger stores it under these names, and only `release` may give it to an agent."""

    status: Status
    result: Any = None
    error: JSON | None = None
    notices: Sequence[str] = ()
    steps: Mapping[str, str] = {}  # The names of the calls that it made, by their ids.
    sources: Sequence[Source] = ()
    waits_on: str | None = None  # The call that a parked one waits for.
    headers: Mapping[str, str] = {}
    next: JSON | None = None  # The parameters of the call that gives the next page.
    content: list[Any] | None = None  # As in `Result`, and so is `blocks_at`.
    blocks_at: str | None = None
    cut: Cut | None = None  # Only `release` cuts, so what is stored is whole.
    labels: Sequence[str] = ()  # Those that it has from its steps or from a peer. `release` adds its tool's.

    @classmethod
    def of(cls, result: Result) -> "Outcome":
        return cls(
            Status.SUCCEEDED,
            result.value,
            notices=result.notices,
            headers=result.headers,
            next=result.next,
            content=result.content,
            blocks_at=result.blocks_at,
        )

    def noting(self, *notices: str) -> "Outcome":
        return structs.replace(self, notices=[*self.notices, *notices])

    @property
    def retryable(self) -> bool:
        return bool(self.error and self.error["retryable"])

    @property
    def unproven(self) -> bool:
        """It failed, and yet an effect is not ruled out."""
        return bool(self.error and self.error.get("may_have_acted"))


class NextCall(TypedDict):
    params: JSON


@dataclass(slots=True)
class Answer:
    id: str | None
    tool: str | None
    status: Status
    trace_id: str | None
    notices: list[str] = field(default_factory=list)
    result: Any = None
    error: JSON | None = None
    approval: JSON | None = None
    # These keys are sent only where they apply.
    headers: dict[str, str] | UnsetType = UNSET
    next: NextCall | UnsetType = UNSET
    cut: Cut | UnsetType = UNSET
    content: list[Any] | UnsetType = UNSET
    blocks_at: str | UnsetType = UNSET

    @classmethod
    def of(cls, id: str, tool: str, trace_id: str, notices: Sequence[str], released: Outcome) -> "Answer":
        notices = [*notices, *released.notices]
        answer = cls(id, tool, released.status, trace_id, notices, released.result, released.error)
        if released.headers:
            answer.headers = dict(released.headers)
        if released.next is not None:
            answer.next = NextCall(params=released.next)
        answer.cut = released.cut or UNSET
        answer.content = released.content or UNSET
        answer.blocks_at = released.blocks_at or UNSET
        return answer

    @classmethod
    def refusing(cls, refusal: Refusal) -> "Answer":
        """For a request that did not get as far as being a call."""
        return cls(None, None, Status.REFUSED, None, error=refusal.error)

    @property
    def http_status(self) -> int:
        if self.error:
            return HTTP_STATUS[self.error["code"]]
        return 202 if self.status in OPEN else 200
