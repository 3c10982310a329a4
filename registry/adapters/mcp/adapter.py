"""The adapter for an upstream MCP server."""

import asyncio
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from mcp.shared.inbound import mcp_param_headers

from audit import exactjson
from registry.adapters import fetching, shares
from registry.adapters.base import (
    JSON,
    Adapter,
    Ambiguous,
    BadConfig,
    Business,
    Description,
    Document,
    Invocation,
    Limits,
    OutcomeUnknown,
    Preview,
    Problem,
    Result,
)
from registry.adapters.http import rpc
from registry.adapters.mcp import content, resources, tools
from registry.adapters.mcp.client import McpClient
from registry.adapters.mcp.config import McpConfig
from registry.labels import Label

MOST_PAGES = 500
MOST_TOOLS = 5000


class McpAdapter(Adapter[McpConfig]):
    config_class = McpConfig
    preview_reads = False
    unclassified = True

    def __init__(self, config: McpConfig, secrets: Mapping[str, str], limits: Limits) -> None:
        super().__init__(config, secrets, limits)
        self._client = McpClient(config, secrets, limits)

    @classmethod
    def vet(cls, operation: JSON, params: JSON) -> list[Problem]:
        return resources.vet(params) if operation.get("method") == resources.READ else []

    @classmethod
    def own_labels(cls, operation: JSON, input_schema: JSON, *, writes: bool) -> Collection[str]:
        if operation.get("method") == resources.READ:  # Its URI names one of the server's own resources.
            return {Label.UNTRUSTED}
        return {Label.UNTRUSTED, *fetching.labels(input_schema, writes=writes)}

    async def describe(self, document: Document | None) -> Description:
        deadline = asyncio.get_running_loop().time() + rpc.DESCRIBE_SECONDS
        warnings: list[str] = []
        with rpc.asking(self.config, self.secrets, "url: the server did not list its tools."):
            entries = await self._list_tools(deadline, warnings)
            methods = await self._resource_methods(deadline)
        found = await asyncio.to_thread(tools.describe, entries, self.limits)
        readers = resources.tools(methods, taken={tool.name for tool in found.tools})
        return Description([*found.tools, *readers], warnings=[*warnings, *found.warnings])

    async def check(self) -> None:
        await self._client.check()

    async def preview(self, invocation: Invocation) -> Preview:
        method, params = _request(invocation)
        preview = self._client.preview(method, params, invocation)
        return replace(preview, summary=f"{preview.summary} {invocation.operation.get('name', method)}")

    async def execute(self, invocation: Invocation) -> Result:
        method, params = _request(invocation)
        mirrored = {tuple(path): token for token, path in invocation.operation.get("headers", {}).items()}
        headers = mcp_param_headers(mirrored, invocation.params)
        result = await self._client.request(method, params, invocation, headers)
        if result.get("resultType", "complete") != "complete":
            raise OutcomeUnknown("The tool stopped to ask for input, which the gateway cannot give.")
        if method in resources.LISTS:
            return resources.page(method, result)
        if method == resources.READ:
            result = resources.as_tool_result(result)
        failed = bool(result.get("isError"))  # A connector's `refusals` read the fields of an error.
        read = partial(content.read, result, self.limits.nesting, as_fields=invocation.reads_fields or failed)
        found = await shares.compute(shares.holds_large(), read)
        if failed:
            # SDKs report an exception that nothing caught just as they report a tool's own refusal.
            raise Ambiguous("The tool reported an error.", content.as_error(found))
        return found

    async def aclose(self) -> None:
        await self._client.aclose()

    async def _list_tools(self, deadline: float, warnings: list[str]) -> list[Any]:
        """All that the cursors lead to, or nothing: a list that was cut short would remove tools."""
        entries: list[Any] = []
        listed: set[bytes] = set()
        cursors: list[Any] = []
        params: JSON = {}
        room = self.limits.document_bytes
        for _ in range(MOST_PAGES):
            try:
                page = await self._ask_by(deadline, "tools/list", params)
            except Business:
                only_resources = "resources" in self._client.capabilities and "tools" not in self._client.capabilities
                # An empty cursor is valid, but some servers write one where they mean none, and then refuse it.
                if params == {"cursor": ""} or (only_resources and not params):
                    return entries
                raise
            if not isinstance(page.get("tools"), list):
                raise BadConfig("url: the server's answer is not a list of tools.")
            entries += [entry for entry in page["tools"] if exactjson.canonical(entry) not in listed]
            listed.update(map(exactjson.canonical, page["tools"]))
            room -= len(exactjson.dumps(page))
            if len(entries) > MOST_TOOLS or room < 0:
                limit = f"{self.limits.document_bytes:,} bytes" if room < 0 else f"{MOST_TOOLS:,} tools"
                raise BadConfig(f"url: the server's list is past the limit of {limit}.")
            cursor = page.get("nextCursor")
            if cursor and cursor in cursors:
                warnings.append("The server's list leads back to an earlier page, so it was read only that far.")
            if cursor is None or cursor in cursors:
                return entries
            cursors.append(cursor)
            params = {"cursor": cursor}
        raise BadConfig(f"url: the server's list is past the limit of {MOST_PAGES} pages.")

    async def _resource_methods(self, deadline: float) -> list[str]:
        """None where the server lists nothing, since SDKs declare resources whether or not a server has any."""
        if "resources" not in self._client.capabilities:
            return []
        methods, has_any = [resources.READ], False
        for method, key in resources.LISTS.items():
            with suppress(Business):  # A server need not have both lists.
                page = await self._ask_by(deadline, method, {})
                methods.append(method)
                has_any |= bool(page.get(key) or page.get("nextCursor"))
        return methods if has_any else []

    async def _ask_by(self, deadline: float, method: str, params: JSON) -> JSON:
        invocation = Invocation({}, {}, timeout=deadline - asyncio.get_running_loop().time())
        return await self._client.request(method, params, invocation, {})


def _request(invocation: Invocation) -> tuple[str, JSON]:
    """The method and its parameters."""
    if "method" in invocation.operation:
        return invocation.operation["method"], invocation.params
    return "tools/call", {"name": invocation.operation["name"], "arguments": invocation.params}
