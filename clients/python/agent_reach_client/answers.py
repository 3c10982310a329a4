"""What the gateway says about calls and tools."""

from dataclasses import dataclass, field, fields
from datetime import datetime
from typing import Any, Literal, Self

JSON = dict[str, Any]
Status = Literal[
    "pending_approval",
    "queued",
    "running",
    "succeeded",
    "shadowed",
    "failed",
    "unknown",
    "refused",
    "rejected",
    "expired",
    "cancelled",
]


def known_fields(cls: Any, data: JSON) -> JSON:
    """The keys that a dataclass has fields for, since a later gateway may send more."""
    return {each.name: data[each.name] for each in fields(cls) if each.name in data}


@dataclass(frozen=True)
class Approval:
    url: str
    expires_at: datetime | None


@dataclass(frozen=True)
class Answer:
    """A call as it stands. The fields that can hold a system's data are left out of `repr`, and so out of logs."""

    id: str
    tool: str
    status: Status
    trace_id: str | None = None
    approval: Approval | None = None
    notices: list[str] = field(default_factory=list, repr=False)
    result: Any = field(default=None, repr=False)
    error: JSON = field(default_factory=dict, repr=False)
    headers: dict[str, str] = field(default_factory=dict, repr=False)
    next: JSON | None = field(default=None, repr=False)
    cut: JSON | None = field(default=None, repr=False)
    content: list[Any] = field(default_factory=list, repr=False)

    @classmethod
    def from_json(cls, data: JSON) -> Self:
        given = {name: value for name, value in known_fields(cls, data).items() if value is not None}
        if "approval" in given:
            url, until = given["approval"]["url"], given["approval"]["expires_at"]
            given["approval"] = Approval(url, until and datetime.fromisoformat(until))
        # A request that was refused before it became a call has neither an id nor a tool.
        return cls(**{"id": "", "tool": "", **given})

    @property
    def is_open(self) -> bool:
        """It waits for a person or a worker, or is running."""
        return self.status in ("pending_approval", "queued", "running")


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    risk: str
    schema_version: int
    input_schema: JSON
    output_schema: Any
    domain: str = ""
    team: str = ""
    environment: str = ""
