"""What every message to a person shares. None can be recalled, so each has one recipient and names its event."""

import re
from abc import abstractmethod
from collections.abc import Collection
from typing import Annotated, TypeVar

from pydantic import Field

from registry.adapters.base import (
    JSON,
    Adapter,
    Config,
    Description,
    Document,
    Invocation,
    Permanent,
    Problem,
    Risk,
    ToolSpec,
    Traits,
)
from registry.adapters.http.config import Secret, never_literal
from registry.adapters.schemas import closed_object
from registry.labels import Label
from registry.units import Rate

DEADLINE = 60
# Controls, and the marks that reorder text: with them, an approver would read other words than were sent.
HIDDEN = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]|\r(?!\n)")

_EVENT_ID = {
    "type": "string",
    "pattern": "^[A-Za-z0-9][A-Za-z0-9._:/-]*$",
    "maxLength": 128,
    "description": "The business event that the message is about, such as `order-1042-shipped`. Take it from the "
    "record, and use the same one when you try again: a recipient gets one message for each event.",
}


NamedSecret = Annotated[Secret, never_literal("value")]
RecipientRate = Annotated[Rate, Field(description="How many messages one recipient may get, from all agents together.")]


class MessageConfig(Config):
    @abstractmethod
    def operation(self) -> JSON:
        """All that `vet` needs to judge a message, the allowlist above all."""


M = TypeVar("M", bound=MessageConfig)


class MessageAdapter(Adapter[M]):
    """One tool, `send`. `vet` accepts one spelling of each recipient, case aside, since key and rate follow it."""

    preview_reads = False

    @classmethod
    def own_labels(cls, operation: JSON, input_schema: JSON, *, writes: bool) -> Collection[str]:
        """Its result is only a receipt, so sending one message does not make the next one wait."""
        return Label.OUTBOUND, Label.PUBLIC

    @abstractmethod
    def tool(self) -> ToolSpec: ...

    async def describe(self, document: Document | None) -> Description:
        return Description([self.tool()])

    async def describe_offline(self, document: Document | None) -> Description | None:
        return await self.describe(document)

    def message(self, invocation: Invocation) -> JSON:
        """The parameters, judged again by this destination's own allowlist, which an environment may narrow."""
        if problems := self.vet(self.config.operation(), invocation.params):
            raise Permanent(f"The message cannot be sent. {problems[0].problem}")
        return invocation.params


def send_tool(description: str, operation: JSON, rate: str, required: JSON, optional: JSON | None = None) -> ToolSpec:
    properties = {"event_id": _EVENT_ID, **required}
    schema = closed_object(properties | (optional or {}), list(properties))
    traits = Traits(background=True, timeout=DEADLINE, key_fields=["event_id", "to"], rate_per="to", rate=rate)
    labels = {"side_effects": "A person gets the message, and it cannot be recalled."}
    return ToolSpec("send", description, Risk.WRITE, schema, operation, labels=labels, traits=traits)


def text_schema(longest: int) -> JSON:
    return {"type": "string", "minLength": 1, "maxLength": longest, "description": "Plain text, with no markup."}


def vet_text(text: str) -> list[Problem]:
    if HIDDEN.search(text):
        return [Problem("text", "The text holds a control character.", "plain text, with line breaks and tabs")]
    return [] if text.strip() else [Problem("text", "The text is blank.", "some words")]


def not_allowed(allow: list[str]) -> Problem:
    """Names the list's patterns, and never its people."""
    patterns = ", ".join(entry for entry in allow if "*" in entry)
    expected = "a recipient that staff have listed" + (f", or one that matches {patterns}" if patterns else "")
    return Problem("to", "The recipient is not on the connector's allowlist.", expected)
