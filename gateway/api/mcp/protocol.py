"""The official SDK's part: handshakes, revisions, headers and protocol errors.

It vets a request and words the envelope, and runs no tool. Its own reading of JSON rounds decimals and keeps the last
of two keys, and it cancels a handler whose caller has left. Importing it is slow, so the first MCP request does that.
"""

import asyncio
import logging
from collections.abc import MutableMapping
from importlib.metadata import version
from typing import Any

from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.shared.inbound import InboundModernRoute, classify_inbound_request
from mcp_types import methods
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS, MODERN_PROTOCOL_VERSIONS

from audit import exactjson
from gateway.api.views import Request, Response
from registry.adapters.base import JSON

INSTRUCTIONS = (
    "These tools reach the company's systems. Some calls wait for a person: follow such a call with reach_status, "
    "and do not send it again. An error says what to correct."
)
ROUTING = (b"mcp-protocol-version", b"mcp-method", b"mcp-name")


async def _no_tools(context: Any, params: Any) -> types.ListToolsResult:
    return types.ListToolsResult(tools=[])


async def _no_content(context: Any, params: Any) -> types.CallToolResult:
    return types.CallToolResult(content=[])


SERVER: Server[Any] = Server(
    "agent-reach",
    version=version("django-agent-reach"),
    instructions=INSTRUCTIONS,
    on_list_tools=_no_tools,
    on_call_tool=_no_content,
    get_tool_input_schema=lambda name: None,
)
SERVER.middleware.clear()  # The pipeline makes the spans.
MODERN_ENVELOPE: JSON = {"resultType": "complete", "_meta": {types.SERVER_INFO_META_KEY: SERVER.server_info_stamp}}
logging.getLogger("mcp.server").setLevel(logging.WARNING)  # It logs several lines for each request.


def can_ask(request: Request, params: JSON) -> bool:
    """Whether the client shows forms. Earlier revisions need a connection that remembers, which we do not keep."""
    if request.header(b"mcp-protocol-version") not in MODERN_PROTOCOL_VERSIONS:
        return False
    modes = params["_meta"][types.CLIENT_CAPABILITIES_META_KEY].get("elicitation")
    return modes is not None and (not modes or "form" in modes)


def plain_call(request: Request, message: Any) -> JSON | None:
    """A result's envelope, for a `tools/call` that passes the SDK's checks. Its transport costs more than a call."""
    if not (
        isinstance(message, dict)
        and message.keys() == {"jsonrpc", "id", "method", "params"}
        and (message["jsonrpc"], message["method"]) == ("2.0", "tools/call")
        and type(message["id"]) in (int, str)
        and request.header(b"content-type") == "application/json"
        and request.header(b"accept").startswith(("application/json,", "*/*"))
        and len(request.header_lines) == len(request.headers)
    ):
        return None
    revision = request.header(b"mcp-protocol-version") or types.DEFAULT_NEGOTIATED_VERSION
    if modern := revision not in HANDSHAKE_PROTOCOL_VERSIONS:
        headers = {name.decode(): request.header(name) for name in ROUTING if name in request.headers}
        if not isinstance(classify_inbound_request(message, headers=headers), InboundModernRoute):
            return None
    try:
        methods.validate_client_request("tools/call", revision, _without_arguments(message)["params"])
    except ValueError:
        return None
    return MODERN_ENVELOPE if modern else {}


def _without_arguments(message: Any) -> Any:
    match message:
        case {"params": {"arguments": dict()} as params}:
            return message | {"params": params | {"arguments": {}}}
    return message


async def exchange(request: Request, message: Any) -> Response:
    """The SDK's reply to our reading of the request. Lists and results in it are empty."""
    response = Response(b"", 500, {})
    incoming = [{"type": "http.request", "body": exactjson.dumps(_without_arguments(message))}]

    async def receive() -> JSON:
        # After the body the SDK only watches for a disconnect, on which it would drop its answer.
        return incoming.pop() if incoming else await asyncio.Future[JSON]()

    async def send(event: MutableMapping[str, Any]) -> None:
        response.status = event.get("status", response.status)
        response.body += event.get("body", b"")

    headers = [line for line in request.header_lines if line[0] != b"content-length"]
    scope = {"type": "http", "method": "POST", "path": request.path, "query_string": b"", "headers": headers}
    manager = StreamableHTTPSessionManager(SERVER, json_response=True, stateless=True)
    async with manager.run():
        await manager.handle_request(scope, receive, send)
    if response.body:
        response.headers["content-type"] = "application/json" if response.body.startswith(b"{") else "text/plain"
    return response
