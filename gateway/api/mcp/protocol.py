"""The official SDK's part: handshakes, revisions, headers and protocol errors.

The SDK validates a request and builds the envelope. It runs no tool, because its parser rounds decimals and accepts
duplicate keys, and it cancels a handler whose caller has left. It is slow to import, so that waits until first use.
"""

import asyncio
import logging
from collections.abc import MutableMapping
from importlib.metadata import version
from typing import Any

from django.http import HttpResponse
from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.shared.inbound import InboundModernRoute, classify_inbound_request
from mcp_types import methods
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS, MODERN_PROTOCOL_VERSIONS

from audit import exactjson
from gateway.api.request import GatewayRequest
from registry.adapters.base import JSON

INSTRUCTIONS = (
    "These tools reach the company's systems. Some calls wait for a person: follow such a call with reach_status, "
    "and do not send it again. An error says what to correct."
)
ROUTING = ("mcp-protocol-version", "mcp-method", "mcp-name")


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


def can_ask(request: GatewayRequest, params: JSON) -> bool:
    """Whether the client shows forms. Earlier revisions need a connection that remembers, which we do not keep."""
    if request.headers.get("mcp-protocol-version", "") not in MODERN_PROTOCOL_VERSIONS:
        return False
    modes = params["_meta"][types.CLIENT_CAPABILITIES_META_KEY].get("elicitation")
    return modes is not None and (not modes or "form" in modes)


def plain_call(request: GatewayRequest, message: Any) -> JSON | None:
    """The envelope for a valid `tools/call`, made without the SDK's transport, which costs more than a call."""
    if not (
        isinstance(message, dict)
        and message.keys() == {"jsonrpc", "id", "method", "params"}
        and (message["jsonrpc"], message["method"]) == ("2.0", "tools/call")
        and type(message["id"]) in (int, str)
        and request.headers.get("content-type", "") == "application/json"
        and request.headers.get("accept", "").startswith(("application/json,", "*/*"))
        and len(request.scope["headers"]) == len(request.headers)  # No header was sent twice.
    ):
        return None
    revision = request.headers.get("mcp-protocol-version", "") or types.DEFAULT_NEGOTIATED_VERSION
    modern = revision not in HANDSHAKE_PROTOCOL_VERSIONS
    if modern:
        headers = {name: request.headers[name] for name in ROUTING if name in request.headers}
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


async def exchange(request: GatewayRequest, message: Any) -> HttpResponse:
    """The SDK's reply to our reading of the request. Lists and results in it are empty."""
    response = HttpResponse(status=500, content_type="text/plain")
    incoming = [{"type": "http.request", "body": exactjson.dumps(_without_arguments(message))}]

    async def receive() -> JSON:
        # After the body the SDK only watches for a disconnect, on which it would drop its answer.
        return incoming.pop() if incoming else await asyncio.Future[JSON]()

    async def send(event: MutableMapping[str, Any]) -> None:
        response.status_code = event.get("status", response.status_code)
        response.write(event.get("body", b""))

    headers = [line for line in request.scope["headers"] if line[0] != b"content-length"]
    scope = {"type": "http", "method": "POST", "path": request.path, "query_string": b"", "headers": headers}
    manager = StreamableHTTPSessionManager(SERVER, json_response=True, stateless=True)
    async with manager.run():
        await manager.handle_request(scope, receive, send)
    if response.content.startswith(b"{"):
        response["content-type"] = "application/json"
    elif not response.content:
        del response["content-type"]
    return response
