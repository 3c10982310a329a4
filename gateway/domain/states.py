"""The states of a call. The database refuses any move that is not in this table."""

from enum import StrEnum


class Status(StrEnum):
    PENDING_APPROVAL = "pending_approval"
    QUEUED = "queued"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    UNKNOWN = "unknown"
    REFUSED = "refused"
    REJECTED = "rejected"
    EXPIRED = "expired"
    CANCELLED = "cancelled"
    SHADOWED = "shadowed"


class Kind(StrEnum):
    """The calls that the ledger treats apart."""

    DELEGATION = "delegation"  # An agent may have only so many open.
    TODO = "todo"  # A person's answer is its result.
    WORKFLOW = "workflow"  # It sends nothing itself, so it can be parked, and taken up again after a crash.


TRANSITIONS = {
    Status.PENDING_APPROVAL: (Status.QUEUED, Status.REJECTED, Status.EXPIRED, Status.CANCELLED),
    Status.QUEUED: (Status.RUNNING, Status.REFUSED, Status.EXPIRED, Status.CANCELLED),
    # Nothing leads back to `queued`, so no call can start twice.
    Status.RUNNING: (Status.SUCCEEDED, Status.FAILED, Status.UNKNOWN, Status.SHADOWED),
    # A person settles it, or the answer arrives after the lease ran out.
    Status.UNKNOWN: (Status.SUCCEEDED, Status.FAILED),
}

UNSTARTED = (Status.PENDING_APPROVAL, Status.QUEUED)
NEVER_RAN = (Status.REFUSED, Status.REJECTED, Status.EXPIRED, Status.CANCELLED)
OPEN = (*UNSTARTED, Status.RUNNING)
