"""A session's tools, as `tools/list` gives them."""

from gateway.api.mcp.builtins import CALL, Cancel, Describe, Facts, Follow, Read, Search
from gateway.discovery.names import wire_name
from gateway.discovery.tool_listing import ToolListing
from gateway.domain.answers import Refusal
from registry import portable
from registry.adapters.base import JSON, Risk
from registry.catalogue import LiveTool

LARGE = 100  # Some models take no more than 128 tools, and all choose badly among so many.
PAGE = 200
AFTER = "after:"
ADDING_METHODS = ("POST", "INSERT", "PUBLISH")


def page(listing: ToolListing, mode: str, cursor: str | None) -> JSON:
    """A cursor names the last tool, so a grant that changes between pages skips or repeats no other."""
    if mode not in ("", "all", "search"):
        raise Refusal("invalid_request", "`tools` in the URL is all or search.")
    if cursor and not cursor.startswith(AFTER):
        raise Refusal("invalid_request", "`cursor` comes from `nextCursor`.")
    tools, own = listing.tools(), [Follow.entry(), Read.entry(), Cancel.entry(), Facts.entry()]
    if mode == "search" or (not mode and len(tools) > LARGE):
        return {"tools": [Search.entry(), Describe.entry(), CALL, *own]}
    if cursor:
        tools, own = [tool for tool in tools if tool.name > cursor.removeprefix(AFTER)], []
    elif any(tool.settings.challenge for tool in tools):
        own.append(CALL)  # A model cannot write `_meta`, so this is how it answers a challenge.
    following = {"nextCursor": AFTER + tools[PAGE - 1].name} if len(tools) > PAGE else {}
    return {"tools": [*own, *(_entry(listing, tool) for tool in tools[:PAGE])], **following}


def _entry(listing: ToolListing, tool: LiveTool) -> JSON:
    """With no `outputSchema`: clients would throw away a held, narrowed or off-schema result."""
    # MCP's `destructiveHint: false` promises that a write only adds.
    adds = tool.risk == Risk.WRITE and tool.version.spec.method in ADDING_METHODS
    return {
        "name": wire_name(tool.name),
        "description": listing.description(tool),
        "inputSchema": portable.for_providers(listing.input_schema(tool)),
        "annotations": {"readOnlyHint": not tool.writes, "destructiveHint": tool.writes and not adds},
    }
