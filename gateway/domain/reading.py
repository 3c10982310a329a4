"""How much of a result an agent gets at once, and which part of it the agent asks for."""

from collections.abc import Sequence
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from audit import exactjson
from gateway.domain.answers import Refusal
from registry.catalogue import LiveTool
from registry.settings import AgentSettings
from registry.units import size_in_bytes

DEFAULT_BYTES = 50_000
ENVELOPE_BYTES = 800  # An answer's ids and keys, what a door puts around it, and the notice of a repeat.
_AS_ZEROS = bytes.maketrans(b"123456789.", b"0" * 10)

Asked = bool | int | str | None  # A request's `result_budget`: a size, or true for the one that staff have set.
Positive = Annotated[int, Meta(gt=0, lt=2**31)]


def long_numbers(encoded: bytes) -> int:
    """No fewer than the numbers in this JSON that a double cannot hold. A pattern would take longer on every reply."""
    zeros = encoded.translate(_AS_ZEROS)
    return zeros.count(b"0" * 16) + zeros.count(b"0E")


class Selection(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True, kw_only=True):
    """A part of a stored result. The path applies first, then the fields, then `find`, then the range."""

    path: Annotated[str, Meta(max_length=4000, description="Where to read, such as `items.3.body`.")] = ""
    fields: Annotated[
        list[Annotated[str, Meta(min_length=1, max_length=320)]],
        Meta(max_length=200, description="Keep only these fields of what is there, such as `id` and `user.name`."),
    ] = []
    find: Annotated[
        str, Meta(max_length=200, description="List the lines and values that hold this text, in any case.")
    ] = ""
    offset: Annotated[
        int, Meta(description="Skip so many items, fields, characters or matches. If negative, count from the end.")
    ] = 0
    line: Annotated[Positive | None, Meta(description="Start a text at this line. `limit` then counts lines.")] = None
    limit: Annotated[Positive | None, Meta(description="Give at most so many.")] = None
    part: Annotated[Literal["result", "content", "error"], Meta(description="Only where `cut` names another part.")] = (
        "result"
    )


class ResultBudget(msgspec.Struct, frozen=True):
    """The most bytes that one reply may have."""

    size: int
    over_mcp: bool
    spent: int = 0  # On what the answer says besides its outcome.

    def cost(self, encoded: bytes) -> int:
        """What this JSON adds to a reply. MCP sends it twice: as text, escaped, and with its long numbers quoted."""
        if not self.over_mcp:
            return len(encoded)
        if len(encoded) > self.size:  # It is over, and exactly how far does not matter.
            return 2 * len(encoded)
        escapes = encoded.count(b'"') + encoded.count(b"\\")
        return 2 * len(encoded) + escapes + 2 * long_numbers(encoded)


class Reading(msgspec.Struct, frozen=True):
    """What a request asks of an answer."""

    over_mcp: bool = False
    result_budget: Asked = None
    fields: Sequence[str] | None = None
    selection: Selection | None = None

    def budget(self, agent: AgentSettings, tool: LiveTool | None, notices: Sequence[str] = ()) -> ResultBudget | None:
        """REST has a budget only where it asks for one. An MCP call can lower its budget, and never raise it."""
        if not (self.result_budget or self.over_mcp):
            return None
        set_by_staff = (agent.result_budget, tool.settings.result_budget if tool else None)
        size = min(filter(None, set_by_staff), default=DEFAULT_BYTES)
        if self.result_budget and self.result_budget is not True:
            asked = size_in_bytes(self.result_budget)
            size = min(size, asked) if self.over_mcp else asked
        besides = exactjson.dumps([tool and tool.name, notices])
        return ResultBudget(size, self.over_mcp, ENVELOPE_BYTES + 2 * len(besides))


WHOLE = Reading()
OVER_MCP = Reading(over_mcp=True)


def check_budget(asked: Asked) -> None:
    """Raises `Refusal`."""
    if asked is None or isinstance(asked, bool):
        return
    try:
        size_in_bytes(asked)
    except ValueError as exc:
        raise Refusal("invalid_request", f"`result_budget`: {exc}, or true.") from None
