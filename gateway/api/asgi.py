"""The lean handler for agents' requests.

Django's own starts a thread and runs the admin's middleware for each request, which costs several times the call.
This one keeps what an API needs of that: it checks the Host, caps the body and sets the security headers.
"""

from collections.abc import Awaitable, Callable, Mapping
from functools import lru_cache
from typing import Any
from urllib.parse import parse_qsl

from django.conf import settings
from django.core.exceptions import DisallowedHost
from django.http.request import split_domain_port, validate_host
from django.urls import Resolver404, resolve

from gateway.api.views import Door, Request, Response, respond_with
from gateway.domain.answers import Answer, Refusal
from gateway.runtime.process import Gateway

Scope = dict[str, Any]
Receive = Callable[[], Awaitable[Mapping[str, Any]]]
Send = Callable[[Mapping[str, Any]], Awaitable[None]]
Application = Callable[[Scope, Receive, Send], Awaitable[None]]

PROBES = ("/healthz", "/readyz", "/metrics")
PREFIXES = ("/v1/", "/mcp", "/.well-known/", *PROBES)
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
        return [(name.encode(), value.encode()) for name, value in (self._headers | dict(own)).items()]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._lifespan(receive, send)
        elif scope["type"] == "http" and scope["path"].startswith(PREFIXES):
            await self._serve(scope, receive, send)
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

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Nothing listens for a disconnect once the body is in, so a caller that leaves cancels nothing."""
        try:
            query = dict(parse_qsl(scope["query_string"].decode(), max_num_fields=50)) if scope["query_string"] else {}
            request = Request(self.gateway, scope["method"], scope["path"], query, dict(scope["headers"]))
            request.header_lines = scope["headers"]
            # Probes come to a node by its address.
            if not _is_our_host(request.header(b"host")) and request.path not in PROBES:
                raise DisallowedHost
            door, arguments = _route(request.path)
            request.content = await _read(request, receive)
        except Resolver404:
            response = _refuse("not_found", "There is no such route. Calls go to POST /v1/calls.")
        except DisallowedHost:
            response = _refuse("invalid_request", "The Host header is not one that this gateway answers to.")
        except ValueError:
            response = _refuse("invalid_request", "The request's query cannot be read.")
        except ConnectionError:
            return
        else:
            response = await door.dispatch(request, **arguments)
        body = response.body
        headers = [*self._encoded(tuple(response.headers.items())), (b"content-length", b"%d" % len(body))]
        await send({"type": "http.response.start", "status": response.status, "headers": headers})
        await send({"type": "http.response.body", "body": body})


@lru_cache(maxsize=256)
def _route(path: str) -> tuple[Door, dict[str, Any]]:
    match = resolve(path, "gateway.urls")
    return match.func.cls(), match.kwargs  # type: ignore[attr-defined]


@lru_cache(maxsize=64)
def _is_our_host(host: str) -> bool:
    return validate_host(split_domain_port(host)[0], settings.ALLOWED_HOSTS)


def _refuse(code: str, message: str) -> Response:
    return respond_with(Answer.refusing(Refusal(code, message)))


async def _read(request: Request, receive: Receive) -> bytes | None:
    left = settings.REACH_MAX_REQUEST_BYTES
    if int(request.headers.get(b"content-length") or 0) > left:
        return None
    chunks = []
    while True:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise ConnectionError
        chunks.append(message.get("body", b""))
        if (left := left - len(chunks[-1])) < 0:
            return None
        if not message.get("more_body"):
            return b"".join(chunks)
