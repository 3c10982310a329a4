"""The gateway's own tools. A connector's tool always has `__` in its name or ends in a digest, so none can clash."""

from typing import Annotated, ClassVar
from uuid import UUID

import msgspec
from msgspec import Meta

from gateway.api.mcp import results
from gateway.calls import queries
from gateway.discovery.names import wire_name
from gateway.discovery.tool_listing import ToolListing
from gateway.domain import requests
from gateway.domain.answers import Refusal
from gateway.domain.reading import OVER_MCP, Reading, Selection
from gateway.domain.requests import CallRequest, Short
from gateway.domain.states import Status
from gateway.runtime.process import Gateway
from gateway.services import kill_switches
from permissions.live import Caller
from registry.adapters import shares
from registry.adapters.base import JSON

DEFAULT_WAIT = 3  # The OpenAI Agents SDK gives up on a tool after 5 seconds.
MAX_WAIT = 25  # Other clients give up after 30 or 60.
MATCHES, SUMMARY = 10, 400
CallId = Annotated[Short, Meta(description="The call's id.")]


class Builtin(msgspec.Struct, forbid_unknown_fields=True):
    """Its fields are the tool's arguments."""

    name: ClassVar[str]
    description: ClassVar[str]
    reads: ClassVar[bool] = True

    async def run(self, gateway: Gateway, caller: Caller) -> JSON:
        raise NotImplementedError

    @classmethod
    def entry(cls) -> JSON:
        schema = requests.schema_of(cls)
        hints = {"readOnlyHint": cls.reads, "destructiveHint": False}
        return {"name": cls.name, "description": cls.description, "inputSchema": schema, "annotations": hints}

    @classmethod
    def read(cls, arguments: JSON) -> "Builtin":
        try:
            return msgspec.convert(requests.reader_of(cls).read(arguments).params, cls, strict=False)
        except msgspec.ValidationError as exc:
            keys = ", ".join(cls.__struct_fields__)
            raise Refusal("invalid_params", f"{str(exc)[:300]}. {cls.name} takes {keys}.") from None


class Follow(Builtin):
    name = "reach_status"
    description = (
        "Wait for a call that is held for a person, queued or running, and get its outcome. "
        "If it is still waiting, tell the user or call this again."
    )
    id: CallId
    wait: Annotated[float, Meta(ge=0, description=f"Seconds to wait, {MAX_WAIT} at most.")] = DEFAULT_WAIT

    async def run(self, gateway: Gateway, caller: Caller) -> JSON:
        return await results.render(await queries.poll(gateway, caller, self.id, min(self.wait, MAX_WAIT), OVER_MCP))


class Read(Builtin, Selection):
    name = "reach_result"
    description = (
        "Read more of a result that was cut, or search it, without calling the system again. "
        "Each entry of `cut.rest` is the arguments for a piece that is missing."
    )
    id: CallId

    async def run(self, gateway: Gateway, caller: Caller) -> JSON:
        reading = Reading(over_mcp=True, selection=self)
        return await results.render(await queries.poll(gateway, caller, self.id, reading=reading))


class Cancel(Builtin):
    name = "reach_cancel"
    description = "Withdraw a call that has not started."
    reads = False
    id: CallId

    async def run(self, gateway: Gateway, caller: Caller) -> JSON:
        answer = await kill_switches.cancel_own(gateway, caller, self.id, OVER_MCP)
        return await results.render(answer) | {"isError": answer.status != Status.CANCELLED}


class Facts(Builtin):
    name = "reach_facts"
    description = (
        "Get again, exactly, the ids, amounts and other facts that this session's calls returned, newest first."
    )
    cursor: Annotated[UUID | None, Meta(description="The `next` of the page before.")] = None

    async def run(self, gateway: Gateway, caller: Caller) -> JSON:
        found, last = await queries.facts(gateway, caller, self.cursor, OVER_MCP)
        return results.plain({"results": found, "next": last})


class Search(Builtin):
    name = "reach_search"
    description = "Find the company's tools for a task, best first. Then use reach_describe and reach_call."
    query: Annotated[str, Meta(max_length=1000, description="The task, in plain words.")]
    domain: str = ""
    team: str = ""

    async def run(self, gateway: Gateway, caller: Caller) -> JSON:
        listing = ToolListing(await gateway.current_policy(caller), caller)
        tools = await shares.compute(True, listing.tools, self.query, self.domain, self.team)
        found = [
            {"name": wire_name(tool.name), "description": listing.description(tool, SUMMARY), "risk": tool.risk}
            for tool in tools[:MATCHES]
        ]
        return results.plain({"results": found})


class Describe(Builtin):
    name = "reach_describe"
    description = "Get a tool's whole description, and the schema of its parameters."
    tool: Annotated[Short, Meta(description="A name from reach_search.")]

    async def run(self, gateway: Gateway, caller: Caller) -> JSON:
        listing = ToolListing(await gateway.current_policy(caller), caller)
        tool = listing.tool(self.tool)
        return results.plain({**listing.entry(tool), "name": wire_name(tool.name)})


BUILTINS = {each.name: each for each in (Follow, Read, Cancel, Facts, Search, Describe)}

# Its arguments are the body of POST /v1/calls.
CALL: JSON = {
    "name": "reach_call",
    "description": (
        "Call one of the company's tools by name. `params` follows its input schema. "
        "`reason` tells approvers why. Give a write an `idempotency_key`, and the same one if you send it again."
    ),
    "inputSchema": requests.schema_of(CallRequest),
    "annotations": {"readOnlyHint": False, "destructiveHint": True},
}
