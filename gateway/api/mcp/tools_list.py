"""A session's tools, as `tools/list` gives them."""

from typing import Any

from gateway.api.mcp.builtins import CALL, Cancel, Describe, Facts, Follow, Search
from gateway.discovery.names import wire_name
from gateway.discovery.tool_listing import ToolListing, flat
from gateway.domain.answers import Refusal
from registry.adapters.base import JSON, Risk
from registry.catalogue import LiveTool

LARGE = 100  # Some models take no more than 128 tools, and all choose badly among so many.
PAGE = 200
AFTER = "after:"


def page(listing: ToolListing, mode: str, cursor: str | None) -> JSON:
    """A cursor names the last tool, so a grant that changes between pages skips or repeats no other."""
    if mode not in ("", "all", "search"):
        raise Refusal("invalid_request", "`tools` in the URL is all or search.")
    if cursor and not cursor.startswith(AFTER):
        raise Refusal("invalid_request", "`cursor` comes from `nextCursor`.")
    tools, own = listing.tools(), [Follow.entry(), Cancel.entry(), Facts.entry()]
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
    schema = _without_mirroring(flat(listing.input_schema(tool)))
    # Clients of earlier revisions refuse the whole list if one parameter's schema is `true` or `false`.
    properties = {
        name: part if isinstance(part, dict) else {} if part else {"not": {}}
        for name, part in schema.get("properties", {}).items()
    }
    return {
        "name": wire_name(tool.name),
        "description": listing.description(tool),
        "inputSchema": schema | {"type": "object", "properties": properties},
        "annotations": {"readOnlyHint": tool.risk == Risk.READ, "destructiveHint": tool.risk == Risk.HIGH},
    }


def _without_mirroring(schema: Any) -> Any:
    """`x-mcp-header` in a system's schema would make clients copy arguments into headers, which proxies log."""
    if isinstance(schema, list):
        return [_without_mirroring(part) for part in schema]
    if not isinstance(schema, dict):
        return schema
    return {
        key: _without_mirroring(part) for key, part in schema.items() if key != "x-mcp-header" or isinstance(part, dict)
    }
