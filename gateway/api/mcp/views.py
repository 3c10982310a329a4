"""`POST /mcp`. It keeps nothing between requests, so any process can answer any of them."""

import asyncio
from importlib import import_module
from typing import Any

from django.conf import settings
from django.http import HttpResponse
from rest_framework.response import Response

from audit import exactjson
from gateway.api.auth import SessionTokenAuthentication
from gateway.api.exceptions import error_headers, exception_handler
from gateway.api.formats import ExactJSONParser
from gateway.api.mcp import calls, results, tools_list
from gateway.api.oauth import metadata
from gateway.api.request import GatewayRequest, Request
from gateway.api.views import AnyResponse, LeanAPIView, json_response, submit
from gateway.discovery.tool_listing import ToolListing
from gateway.domain.answers import Answer, Refusal
from permissions.live import Caller
from registry.adapters import shares
from registry.adapters.base import JSON

PARSE_ERROR, INVALID_REQUEST, INVALID_PARAMS, REFUSED = -32700, -32600, -32602, -32000
BATCHING_REVISION = "2025-03-26"  # The only one that has batches.
MAX_BATCH = 20


class JsonRpcParser(ExactJSONParser):
    envelope_depth = 1


class SameOriginAuthentication(SessionTokenAuthentication):
    async def authenticate(self, request: Request) -> tuple[Caller, None]:  # type: ignore[override]
        origin = request.headers.get("origin", "")
        same_host = origin.partition("://")[2] == request.headers.get("host")  # The handler has checked the Host.
        if origin and origin != settings.REACH_PUBLIC_URL and not same_host:
            raise Refusal("not_granted", "Pages from another origin may not use this endpoint.")
        return await super().authenticate(request)


def json_rpc_exception_handler(exc: Exception, context: dict[str, Any]) -> Response:
    return _failure(context["request"], exception_handler(exc, context).data)


class McpView(LeanAPIView):
    authentication_classes = (SameOriginAuthentication,)
    parser_classes = (JsonRpcParser,)
    allowed_methods = ["POST"]
    sdk_loaded = False

    def get_exception_handler(self) -> Any:
        return json_rpc_exception_handler

    async def post(self, request: GatewayRequest) -> AnyResponse:
        try:
            message = await shares.compute(request.large, self.parse, request)
        except Refusal as refusal:
            return _failure(request, await submit(request, refusal), PARSE_ERROR)
        if not McpView.sdk_loaded:
            await asyncio.to_thread(import_module, "gateway.api.mcp.protocol")  # Or it would hold up other calls.
            McpView.sdk_loaded = True
        revision = request.headers.get("mcp-protocol-version") or BATCHING_REVISION  # It had no such header yet.
        if isinstance(message, list) and message and revision == BATCHING_REVISION:
            return await self._serve_batch(request, message)
        return await _serve(request, message)

    async def _serve_batch(self, request: GatewayRequest, messages: list[Any]) -> AnyResponse:
        """In order, each as if it had come alone. One that fails costs no other its answer."""
        if len(messages) > MAX_BATCH:
            refusal = Refusal("invalid_request", f"A batch has at most {MAX_BATCH} messages.")
            return _failure(request, await submit(request, refusal), INVALID_REQUEST)
        await request.gateway.current_policy(request.user)  # A client renews its token only on a 401 for the whole.
        replies = []
        for message in messages:
            try:
                response = await _serve(request, message)
            except Exception as exc:
                response = self.handle_exception(exc)
            match message:
                case {"method": str()} if "id" not in message:
                    pass  # A notification gets no reply.
                case _ if response.status_code != 202:
                    replies.append(
                        await shares.compute(shares.holds_large(), _in_batch, message, self.render(response))
                    )
        if not replies:
            return HttpResponse(status=202)
        return await shares.compute(shares.holds_large(), json_response, replies)

    async def get(self, request: Request) -> Response:
        """There is no stream to open. A client that tries GET without a token still learns where to get one."""
        await request.gateway.current_policy(request.user)
        raise Refusal("method_not_allowed", "Use POST.")


async def _serve(request: GatewayRequest, message: Any) -> AnyResponse:
    from gateway.api.mcp import protocol

    envelope = protocol.plain_call(request, message)
    if envelope is None:
        response = await protocol.exchange(request, message)
        if response.status_code == 200:
            envelope = exactjson.loads(response.content).get("result")
        method = message.get("method") if isinstance(message, dict) else None
        if method != "tools/call":
            policy = await request.gateway.current_policy(request.user)  # The session may have ended.
            if method == "tools/list" and envelope:
                return await shares.compute(True, _list, request, ToolListing(policy, request.user), message, envelope)
            return response
        if envelope is None:
            answer = await submit(request, Refusal("invalid_request", "It is no valid MCP request."))
            return response if answer.http_status == 400 else _failure(request, answer)

    params = message["params"]
    try:
        result = await calls.run(request, params, can_ask=protocol.can_ask(request, params))
    except Refusal as refusal:
        if refusal.error["code"] == "unauthenticated":
            raise
        result = results.of(Answer.refusing(refusal))
    revision = request.headers.get("mcp-protocol-version") or BATCHING_REVISION
    result = envelope | results.for_revision(result, revision)
    return await shares.compute(shares.holds_large(), lambda: _reply(message, result=result))


def _in_batch(message: Any, response: AnyResponse) -> JSON:
    """An error that HTTP would tie to its request needs the request's id here."""
    reply: JSON = {"jsonrpc": "2.0", "id": None, "error": {"code": INVALID_REQUEST, "message": "Invalid request."}}
    if response.content.startswith(b"{"):
        reply = exactjson.loads(response.content)
    if isinstance(message, dict) and type(message.get("id")) in (int, str):
        reply["id"] = message["id"]
    return reply


def _list(request: GatewayRequest, listing: ToolListing, message: JSON, envelope: JSON) -> AnyResponse:
    try:
        page = tools_list.page(listing, request.GET.get("tools", ""), (message.get("params") or {}).get("cursor"))
    except Refusal as refusal:
        return _reply(message, error={"code": INVALID_PARAMS, "message": str(refusal)})
    return _reply(message, result=envelope | page)


def _reply(message: JSON, **outcome: JSON) -> AnyResponse:
    return json_response({"jsonrpc": "2.0", "id": message["id"], **outcome})


def _failure(request: Any, answer: Answer, code: int = REFUSED) -> Response:
    """The HTTP status and headers that REST would give, around a JSON-RPC error."""
    assert answer.error is not None
    headers = error_headers(answer)
    if answer.http_status == 401:
        headers["www-authenticate"] = metadata.challenge(request)
    elif answer.http_status == 405:
        headers["allow"] = "POST"
    error = {"code": code, "message": answer.error["message"], "data": answer}
    return Response({"jsonrpc": "2.0", "id": None, "error": error}, answer.http_status, headers=headers)
