"""`POST /mcp`. It keeps nothing between requests, so any process can answer any of them."""

import asyncio
from importlib import import_module
from typing import Any

from django.conf import settings

from audit import exactjson
from gateway.api.mcp import calls, results, tools_list
from gateway.api.oauth import metadata
from gateway.api.views import Door, Request, Response, respond, respond_with
from gateway.discovery.tool_listing import ToolListing
from gateway.domain.answers import Answer, Refusal
from permissions.live import Caller
from registry.adapters.base import JSON

PARSE_ERROR, INVALID_PARAMS, REFUSED = -32700, -32602, -32000


class Mcp(Door):
    allow = "POST"
    loaded = False

    async def post(self, request: Request) -> Response:
        caller = await _caller(request)
        try:
            message = request.json(wrapping=1)
        except Refusal as refusal:
            return _failure(request, await calls.refuse(request, caller, refusal), PARSE_ERROR)
        if not self.loaded:
            await asyncio.to_thread(import_module, "gateway.api.mcp.protocol")  # Or it would hold up other calls.
            self.loaded = True
        return await _serve(request, caller, message)

    async def get(self, request: Request) -> Response:
        """There is no stream to open. A client that probes with GET still learns where to get a token."""
        await request.gateway.current_policy(await _caller(request))
        raise Refusal("method_not_allowed", "Use POST.")

    def refuse(self, request: Request, refusal: Refusal) -> Response:
        return _failure(request, Answer.refusing(refusal))


async def _caller(request: Request) -> Caller:
    """The handler has checked the Host, so an origin that equals it is ours."""
    origin = request.header(b"origin")
    if origin and origin != settings.REACH_PUBLIC_URL and origin.partition("://")[2] != request.header(b"host"):
        raise Refusal("not_granted", "Pages from another origin may not use this endpoint.")
    return await request.caller()


async def _serve(request: Request, caller: Caller, message: Any) -> Response:
    from gateway.api.mcp import protocol

    if (envelope := protocol.plain_call(request, message)) is None:
        response = await protocol.exchange(request, message)
        envelope = exactjson.loads(response.body).get("result") if response.status == 200 else None
        method = message.get("method") if isinstance(message, dict) else None
        if method != "tools/call":
            listing = ToolListing(await request.gateway.current_policy(caller), caller)  # The session may have ended.
            if method == "tools/list" and envelope:
                return await asyncio.to_thread(_list, request, listing, message, envelope)
            return response
        if envelope is None:
            answer = await calls.refuse(request, caller, Refusal("invalid_request", "It is no valid MCP request."))
            return response if answer.http_status == 400 else _failure(request, answer)

    params = message["params"]
    try:
        result = await calls.run(request, caller, params, can_ask=protocol.can_ask(request, params))
    except Refusal as refusal:
        if refusal.error["code"] == "unauthenticated":
            raise
        result = results.of(Answer.refusing(refusal))
    return _reply(message, result=envelope | result)


def _list(request: Request, listing: ToolListing, message: JSON, envelope: JSON) -> Response:
    try:
        page = tools_list.page(listing, request.query.get("tools", ""), (message.get("params") or {}).get("cursor"))
    except Refusal as refusal:
        return _reply(message, error={"code": INVALID_PARAMS, "message": str(refusal)})
    return _reply(message, result=envelope | page)


def _reply(message: JSON, **outcome: JSON) -> Response:
    return respond({"jsonrpc": "2.0", "id": message["id"], **outcome})


def _failure(request: Request, answer: Answer, code: int = REFUSED) -> Response:
    """The HTTP status and headers that REST would give, around a JSON-RPC error."""
    assert answer.error is not None
    response = respond_with(answer)
    response.body = _reply({"id": None}, error={"code": code, "message": answer.error["message"], "data": answer}).body
    if response.status == 401:
        response.headers["www-authenticate"] = metadata.challenge(request)
    elif response.status == 405:
        response.headers["allow"] = "POST"
    return response
