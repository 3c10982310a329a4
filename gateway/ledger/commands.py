"""What the ledger can be asked to commit. `gateway_run` in functions.sql reads these as JSON.

A field with its default value is left out, and the SQL tests for its presence.
"""

from collections.abc import Sequence
from datetime import datetime
from decimal import Decimal

from msgspec import Raw, Struct

from audit.events import Row, size_of
from gateway.domain.answers import Mark
from registry.adapters.base import JSON

LEASE_SECONDS = 15


class Meter(Struct, frozen=True, omit_defaults=True):
    """At most `most` in a period of `seconds`, which begins with its first use."""

    key: str
    most: int | Decimal
    seconds: float
    amount: Decimal | None = None  # Otherwise one.


class Command(Struct, frozen=True, kw_only=True, omit_defaults=True, tag_field="step"):
    locks: list[str] = []  # Taken before the batch's first command runs, and held until it commits.
    meters: list[Meter] = []  # All are counted if all have room.
    event: Row | None = None  # Stored only if the verdict is `Ok`.
    memory: str | None = None  # Whose `marks` and `labels` these are.
    marks: Sequence[Mark] | None = None  # Remembered only if the verdict is `Ok`.
    again: bool = False  # The reply to an earlier try was lost, so it may be committed already.

    @property
    def size(self) -> int:
        """Roughly how many bytes it carries."""
        return size_of(self.event) if self.event else 0


class Count(Command, tag="count", frozen=True, kw_only=True):
    """Counts meters and stores an event, on behalf of no session."""


class VerifyPolicy(Command, tag="verify_policy", frozen=True, kw_only=True):
    epoch: int


class Verify(Command, tag="verify", frozen=True, kw_only=True):
    """Passes only if the policy is current and the session live, as does every command built on it."""

    epoch: int
    session: str
    labels: str | None = None  # It passes only if the memory has just these, as `spell_labels` gives them.


def spell_labels(labels: frozenset[str] | None) -> str | None:
    return None if labels is None else " ".join(sorted(labels))


class Compared(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What the ledger compares with earlier calls."""

    agent_id: int
    fingerprint: str | None = None
    digest: str | None = None


class NewCall(Compared, frozen=True, kw_only=True):
    """The columns of a new `Call`."""

    status: str
    agent: str
    user: str
    person: str
    tenant: str
    connector: str
    system: str
    tool: str
    trace_id: str
    writes: bool
    facts: str
    kind: str | None = None
    parent: str | None = None
    request: bytes | None = None
    start_by: datetime | None = None


class FindEarlier(Verify, tag="find_earlier", frozen=True, kw_only=True):
    """Passes if the call would meet no earlier one. It admits nothing."""

    call: Compared
    keys: list[JSON] = []
    replaces: str | None = None


class Attempt(Verify, frozen=True, kw_only=True):
    """A command after which a request may leave for its system."""

    id: str
    lease: int | None = None
    lease_seconds: int | None = None
    guard: Raw | None = None  # The connector's breaker and its cap on calls in flight.
    short_deadline: bool = False


class Accept(Attempt, tag="accept", frozen=True, kw_only=True):
    call: NewCall
    keys: list[JSON] = []
    replaces: str | None = None
    challenge: str | None = None  # Empty where the tool needs a code and the call has no valid one.
    budgets: list[Meter] = []  # The first with room pays.
    open_approvals: int | None = None
    own_waiting: int | None = None  # How many calls of its person may wait as it would: held, or queued.
    open_delegations: int | None = None

    @property
    def size(self) -> int:
        return super().size + len(self.call.facts) + len(self.call.request or b"")


class Start(Attempt, tag="start", frozen=True, kw_only=True):
    writes: bool
    facts: str
    budget: Meter | None = None  # Counted whether or not it has room.

    @property
    def size(self) -> int:
        return super().size + len(self.facts)


class Retry(Attempt, tag="retry", frozen=True, kw_only=True):
    """Passes if the call is still running under this lease."""


class Finish(Command, tag="finish", frozen=True, kw_only=True):
    """Needs no epoch or session: what has happened is recorded, whoever was revoked since."""

    id: str
    lease: int
    status: str  # `running` parks the call.
    outcome: bytes | None = None
    keep: bool = False  # Otherwise its request is dropped.
    request: bytes | None = None  # To keep, where none was stored when it was admitted.
    retryable: bool = False
    unproven: bool = False
    waits_on: str | None = None
    healthy: bool | None = None
    probe: int | None = None
    guard: Raw | None = None

    @property
    def size(self) -> int:
        return super().size + len(self.outcome or b"") + len(self.request or b"")
