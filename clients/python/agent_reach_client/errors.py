"""Errors, named for what happened."""

from typing import Any

from agent_reach_client.answers import JSON, Answer


class ReachError(Exception):
    """The base of this package's errors."""


class AuthenticationFailed(ReachError):
    """The gateway gave no token, or no longer takes this one. `code` is OAuth's word for why."""

    def __init__(self, message: str, code: str = "invalid_token") -> None:
        super().__init__(message)
        self.code = code


class NoAnswer(ReachError):
    """The gateway's answer never arrived. Where a call may have run, `idempotency_key` finds or repeats it."""

    def __init__(self, message: str, idempotency_key: str | None = None) -> None:
        super().__init__(message)
        self.idempotency_key = idempotency_key


class PagesMissing(ReachError):
    """The system has more than the pages that were read, and no call leads there."""


class BadSignature(ReachError):
    """A callback is not the gateway's, or is too old."""


class CallError(ReachError):
    """The gateway answered, and the call has not succeeded."""

    def __init__(self, answer: Answer) -> None:
        super().__init__(answer)
        self.answer = answer
        self.code: str = answer.error.get("code", answer.status)
        self.details: list[JSON] = answer.error.get("details", [])
        self.retryable: bool = answer.error.get("retryable", False)
        self.retry_after: float = float(answer.error.get("retry_after", 0))

    def __str__(self) -> str:
        return str(self.answer.error.get("message", f"The call {self.answer.id} is {self.answer.status}."))


class Refused(CallError):
    """The gateway said no, and sent nothing for this request."""


class NotGranted(Refused):
    """No grant allows it, or there is no such tool."""


class NotFound(Refused):
    """This agent, user and tenant have no such call, or the gateway no longer keeps it."""


class InvalidParams(Refused):
    """The parameters do not fit the tool's schema. `details` says how."""

    def __str__(self) -> str:
        problems = (f"`{detail['param']}` {detail['problem']}." for detail in self.details)
        return " ".join([super().__str__(), *problems])


class IdempotencyConflict(Refused):
    """The key was used with other parameters, or an identical call is open under another key."""


class ChallengeRequired(Refused):
    """Check `preview`, then send the same call with `challenge`."""

    @property
    def challenge(self) -> str:
        return str(self.answer.error["challenge"])

    @property
    def preview(self) -> Any:
        return self.answer.error["preview"]


class RateLimited(Refused):
    """A limit is used up for `retry_after` seconds."""


class Unavailable(Refused):
    """The gateway or the system takes no calls for now."""


class Rejected(CallError):
    """A person said no."""

    @property
    def comment(self) -> str:
        return str(self.answer.error.get("comment", ""))


class Expired(CallError):
    """Nobody approved or started it in time."""


class Cancelled(CallError):
    """It was withdrawn before it started."""


class Failed(CallError):
    """The system reported an error, or could not be reached."""

    @property
    def upstream(self) -> Any:
        """The system's own answer, if it gave one."""
        return self.answer.error.get("upstream")

    @property
    def may_have_acted(self) -> bool:
        return bool(self.answer.error.get("may_have_acted"))


class OutcomeUnknown(CallError):
    """The write may have happened. Do not send it again: a person settles it, and `get` then shows the outcome."""


class Shadowed(CallError):
    """The connector is in shadow mode."""

    def __str__(self) -> str:
        return "The connector is in shadow mode, so nothing was sent and nothing has changed."


class StillWaiting(CallError):
    """The time to wait ran out. The call stays open, and may yet run."""


_BY_STATUS: dict[str, type[CallError]] = {
    "rejected": Rejected,
    "expired": Expired,
    "cancelled": Cancelled,
    "failed": Failed,
    "unknown": OutcomeUnknown,
    "shadowed": Shadowed,
}
_REFUSALS: dict[str, type[CallError]] = {
    "not_granted": NotGranted,
    "not_found": NotFound,
    "invalid_params": InvalidParams,
    "idempotency_conflict": IdempotencyConflict,
    "challenge_required": ChallengeRequired,
    "rate_limited": RateLimited,
    "unavailable": Unavailable,
}


def error_for(answer: Answer) -> CallError:
    """The error for an answer that is no success."""
    if answer.is_open:
        return StillWaiting(answer)
    if answer.status == "refused":
        return _REFUSALS.get(answer.error.get("code", ""), Refused)(answer)
    return _BY_STATUS.get(answer.status, CallError)(answer)
