"""What the ledger answers to a command, and the one place that reads its text."""

from enum import Enum

from msgspec import Struct


class Stale(Exception):
    """Policy has changed since the snapshot that this was decided on."""


class LabelsChanged(Exception):
    """The session has other labels than this was decided on."""

    def __init__(self, memory: str, labels: frozenset[str]) -> None:
        self.memory, self.labels = memory, labels


class SessionEnded(Exception):
    pass


class Ok(Struct, frozen=True):
    probe: int | None = None  # The opening of the breaker that the call probes.


class RepeatOf(Struct, frozen=True):
    earlier: str


class TwinOf(Struct, frozen=True):
    """An identical call that is another request, so its answer would not be true of this one."""

    earlier: str


class OverLimit(Struct, frozen=True):
    name: str
    retry_after: int


class BreakerOpen(Struct, frozen=True):
    retry_after: int


class No(Enum):
    KEY_CONFLICT = "conflict"
    NEEDS_CHALLENGE = "challenge"
    TOO_MANY_PENDING = "too_many_pending"
    TOO_MANY_DELEGATIONS = "too_many_delegations"
    OVER_BUDGET = "over_budget"
    BUSY = "busy"
    DEGRADED = "degraded:30"
    GONE = "gone"  # The call has ended, or another process has it.


Verdict = Ok | RepeatOf | TwinOf | OverLimit | BreakerOpen | No


def missed_lock(text: str) -> str | None:
    """The lock for which a command was put off: empty for a row's or a table's, and None if it has a verdict."""
    return text.removeprefix("locked:") if text.startswith("locked:") else None


def parse(text: str) -> Verdict:
    """Raises `Stale`, `LabelsChanged` and `SessionEnded`, so that no caller can overlook a revocation."""
    match text.split(":"):
        case ["ok" | "done"]:
            return Ok()
        case ["ok", opening]:
            return Ok(int(opening))
        case ["stale"]:
            raise Stale
        case ["labels", memory, *labels]:
            raise LabelsChanged(memory, frozenset(":".join(labels).split()))
        case ["ended"]:
            raise SessionEnded
        case ["repeat", earlier]:
            return RepeatOf(earlier)
        case ["twin", earlier]:
            return TwinOf(earlier)
        case ["limit", seconds, name, *_]:
            return OverLimit(name, max(1, int(seconds)))
        case ["open", seconds]:
            return BreakerOpen(int(seconds))
    return No(text)
