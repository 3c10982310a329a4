"""The ASGI handler for agents' requests.

Django's own starts a thread and runs the admin's middleware for each request, which costs several times the call, and
it cancels a view whose caller has left. This one checks the Host, caps the body and sets the security headers.
"""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

from django.conf import settings
from django.core.exceptions import DisallowedHost
from django.http.request import split_domain_port, validate_host
from django.urls import Resolver404, ResolverMatch, resolve

from gateway.api.oauth.token import is_for_sign_in
from gateway.api.request import GatewayRequest, Receive, Scope
from gateway.api.views import Rendered, json_response
from gateway.domain.answers import Answer, Refusal
from gateway.runtime.process import Gateway
from registry.adapters.shares import Claim

Send = Callable[[Mapping[str, Any]], Awaitable[None]]
Application = Callable[[Scope, Receive, Send], Awaitable[None]]

MONITORING_PATHS = ("/healthz", "/readyz", "/metrics")
PREFIXES = ("/v1/", "/mcp", "/.well-known/", *MONITORING_PATHS)
PIECE_BYTES = 256_000
DOWNLOAD_SECONDS = 60
HEADERS = {
    "cache-control": "no-store",
    "x-content-type-options": "nosniff",
    "content-security-policy": "default-src 'none'; frame-ancestors 'none'",
}


class Handler:
    gateway: Gateway

    def __init__(self, admin: Application) -> None:
        self._admin, self._headers = admin, dict(HEADERS)
        if settings.SECURE_HSTS_SECONDS:
            self._headers["strict-transport-security"] = f"max-age={settings.SECURE_HSTS_SECONDS}"
        self._encoded = lru_cache(maxsize=64)(self._encode)

    def _encode(self, own: tuple[tuple[str, str], ...]) -> list[tuple[bytes, bytes]]:
        headers = self._headers | {name.lower(): value for name, value in own}
        return [(name.encode(), value.encode()) for name, value in headers.items()]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._lifespan(receive, send)
        elif scope["type"] == "http" and scope["path"].startswith(PREFIXES):
            with Claim(self.gateway.shares) as claim:
                await self._serve(scope, receive, send, claim)
        else:
            await self._admin(scope, receive, send)

    async def _lifespan(self, receive: Receive, send: Send) -> None:
        await receive()
        self.gateway = Gateway()
        await self.gateway.start()
        await send({"type": "lifespan.startup.complete"})
        await receive()
        await self.gateway.stop()
        await send({"type": "lifespan.shutdown.complete"})

    async def _serve(self, scope: Scope, receive: Receive, send: Send, claim: Claim) -> None:
        """Nothing listens for a disconnect once the body is in, so a caller that leaves cancels nothing."""
        try:
            request = GatewayRequest(scope, self.gateway, claim)
            # Load balancers and Prometheus reach a node by its address.
            if not _is_our_host(request.headers.get("host", "")) and request.path not in MONITORING_PATHS:
                raise DisallowedHost
            route = _route(request.path)
            await request.receive_body(receive)
        except Resolver404:
            response = _refuse("not_found", "There is no such route. Calls go to POST /v1/calls.")
        except DisallowedHost:
            response = _refuse("invalid_request", "The Host header is not one that this gateway answers to.")
        except ValueError:
            response = _refuse("invalid_request", "The request's query cannot be read.")
        except ConnectionError:
            return
        else:
            if is_for_sign_in(request):
                await self._admin(scope, _again(request.read(), receive), send)
                return
            response = await route.func(request, **route.kwargs)
        body = response.content
        headers = [*self._encoded(tuple(response.headers.items())), (b"content-length", b"%d" % len(body))]
        await send({"type": "http.response.start", "status": response.status_code, "headers": headers})
        if len(body) <= PIECE_BYTES:
            await send({"type": "http.response.body", "body": body})
        else:
            await _send_in_pieces(body, send)


async def _send_in_pieces(body: bytes, send: Send) -> None:
    """The server would buffer a whole body for a caller that does not read, outside of that caller's share."""
    with suppress(TimeoutError):  # The server closes a connection whose response is left unfinished.
        async with asyncio.timeout(DOWNLOAD_SECONDS):
            for start in range(0, len(body), PIECE_BYTES):
                end = start + PIECE_BYTES
                await send({"type": "http.response.body", "body": body[start:end], "more_body": end < len(body)})


def _again(body: bytes, receive: Receive) -> Receive:
    """Gives a body that was already received, and then whatever follows it."""
    waiting = [{"type": "http.request", "body": body}]

    async def receive_again() -> Mapping[str, Any]:
        return waiting.pop() if waiting else await receive()

    return receive_again


@lru_cache(maxsize=256)
def _route(path: str) -> ResolverMatch:
    return resolve(path, "gateway.urls")


@lru_cache(maxsize=64)
def _is_our_host(host: str) -> bool:
    return validate_host(split_domain_port(host)[0], settings.ALLOWED_HOSTS)


def _refuse(code: str, message: str) -> Rendered:
    answer = Answer.refusing(Refusal(code, message))
    return json_response(answer, answer.http_status)
