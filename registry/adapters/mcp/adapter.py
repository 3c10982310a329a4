"""The adapter for an upstream MCP server."""

import asyncio
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from mcp.shared.inbound import mcp_param_headers

from audit import exactjson
from registry.adapters.base import (
    JSON,
    Adapter,
    Ambiguous,
    BadConfig,
    Description,
    Document,
    Invocation,
    Limits,
    OutcomeUnknown,
    Preview,
    Result,
)
from registry.adapters.http import rpc
from registry.adapters.http.replies import Unusable
from registry.adapters.mcp import tools
from registry.adapters.mcp.client import McpClient
from registry.adapters.mcp.config import McpConfig
from registry.adapters.mcp.streams import json_in

MOST_PAGES = 500
MOST_TOOLS = 5000


class McpAdapter(Adapter[McpConfig]):
    config_class = McpConfig
    preview_reads = False
    unclassified = True

    def __init__(self, config: McpConfig, secrets: Mapping[str, str], limits: Limits) -> None:
        super().__init__(config, secrets, limits)
        self._client = McpClient(config, secrets, limits)

    async def describe(self, document: Document | None) -> Description:
        with rpc.asking(self.config, self.secrets, "url: the server did not list its tools."):
            entries = await self._list()
        return await asyncio.to_thread(tools.describe, entries, self.limits)

    async def check(self) -> None:
        await self._client.check()

    async def preview(self, invocation: Invocation) -> Preview:
        preview = self._client.preview("tools/call", _params(invocation), invocation)
        return replace(preview, summary=f"{preview.summary} {invocation.operation['name']}")

    async def execute(self, invocation: Invocation) -> Result:
        mirrored = {tuple(path): token for token, path in invocation.operation["headers"].items()}
        headers = mcp_param_headers(mirrored, invocation.params)
        result = await self._client.request("tools/call", _params(invocation), invocation, headers)
        if result.get("resultType", "complete") != "complete":
            raise OutcomeUnknown("The tool stopped to ask for input, which the gateway cannot give.")
        value = self._value(result)
        if result.get("isError"):
            # SDKs report an exception that nothing caught just as they report a tool's own refusal.
            raise Ambiguous("The tool reported an error.", {"message": value} if isinstance(value, str) else value)
        return Result(value)

    async def aclose(self) -> None:
        await self._client.aclose()

    async def _list(self) -> list[Any]:
        """All of it or nothing: a list that was cut short would remove tools."""
        loop, room = asyncio.get_running_loop(), self.limits.document_bytes
        deadline = loop.time() + rpc.DESCRIBE_SECONDS
        entries: list[Any] = []
        params: JSON = {}
        for _ in range(MOST_PAGES):
            page = await self._client.request(
                "tools/list", params, Invocation({}, {}, timeout=deadline - loop.time()), {}
            )
            if not isinstance(page.get("tools"), list):
                raise BadConfig("url: the server's answer is not a list of tools.")
            entries += page["tools"]
            room -= len(exactjson.dumps(page))
            if len(entries) > MOST_TOOLS or room < 0:
                limit = f"{self.limits.document_bytes:,} bytes" if room < 0 else f"{MOST_TOOLS:,} tools"
                raise BadConfig(f"url: the server's list is past the limit of {limit}.")
            if not page.get("nextCursor"):
                return entries
            params = {"cursor": page["nextCursor"]}
        raise BadConfig(f"url: the server's list is past the limit of {MOST_PAGES} pages.")

    def _value(self, result: JSON) -> Any:
        """One copy of the result, as fields where it has any, so that `hide` and `returns` reach them."""
        match result:
            # SDKs wrap what a tool returns as text, which is often JSON.
            case {"structuredContent": {"result": str() | [str(), *_] as wrapped} as whole, "content": [*blocks]}:
                texts = wrapped if isinstance(wrapped, list) else [wrapped]
                if len(whole) == 1 and texts == [each.get("text") for each in blocks if isinstance(each, dict)]:
                    return [*map(self._read, texts)] if isinstance(wrapped, list) else self._read(wrapped)
        if result.get("structuredContent") is not None:
            return result["structuredContent"]
        if not isinstance(result.get("content"), list):
            raise OutcomeUnknown("The reply is not a tool's result.")
        parts = [self._part(block) for block in result["content"]]
        return parts[0] if len(parts) == 1 else parts or None

    def _part(self, block: Any) -> Any:
        match block:
            case {"type": "text", "text": str(text)}:
                return self._read(text)
            case {"type": "resource", "resource": {"text": str(text)} as resource}:
                return block | {"resource": resource | {"text": self._read(text)}}
        return block

    def _read(self, text: Any) -> Any:
        try:
            return json_in(text.strip().encode(), self.limits.nesting) if _may_be_json(text) else text
        except Unusable:
            return text


def _may_be_json(text: Any) -> bool:
    return isinstance(text, str) and text.lstrip().startswith(("{", "["))


def _params(invocation: Invocation) -> JSON:
    return {"name": invocation.operation["name"], "arguments": invocation.params}
