"""The API's request: a Django request that is cheap to build and never touches a thread or a temporary file."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from typing import Any
from urllib.parse import parse_qsl

import rest_framework.request
from django.conf import settings
from django.core.exceptions import RequestDataTooBig
from django.http import HttpRequest

from gateway.domain.answers import Refusal
from gateway.limits import in_flight
from gateway.runtime.process import Gateway
from permissions.live import Caller, Policy
from registry.adapters.shares import LARGE_BYTES, Claim

Scope = dict[str, Any]
Receive = Callable[[], Awaitable[Mapping[str, Any]]]

STRANGER_BYTES = 65_536  # What is received of a body before its sender is known.
UPLOAD_SECONDS = 60
COSTLY_BYTES = 8000  # Checking and masking cost far more for each byte than reading a reply does.


class GatewayRequest(HttpRequest):
    headers: dict[str, str]  # type: ignore[assignment]  # By lower-case name.
    GET: dict[str, str]  # type: ignore[assignment]
    user: Caller  # type: ignore[assignment]
    size = 0  # Of the body, in bytes.
    _read_started = False
    _body, _more = b"", True
    _refusal: Refusal | None = None

    def __init__(self, scope: Scope, gateway: Gateway, claim: Claim) -> None:
        """Raises `ValueError` for a query that cannot be read."""
        self.scope, self.gateway, self.claim = scope, gateway, claim
        self.method, self.path = scope["method"], scope["path"]
        self.headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]}
        self.GET = {}
        if scope["query_string"]:
            self.GET.update(parse_qsl(scope["query_string"].decode(), max_num_fields=50))

    @property
    def large(self) -> bool:
        return self.size > COSTLY_BYTES

    async def receive_body(self, receive: Receive) -> None:
        """Receive a small body, or the start of a large one. Raises `ConnectionError` if the sender leaves."""
        self._receive = receive
        self._declared = int(self.headers.get("content-length") or 0)
        self._limit: int = settings.REACH_MAX_REQUEST_BYTES
        if self._declared > self._limit:
            self.size = self._declared
        await self._receive_up_to(min(STRANGER_BYTES, self._limit))

    async def receive_rest(self) -> None:
        """Once the sender is known. A refusal is left to `read`, so that a view can record who sent the request."""
        if not LARGE_BYTES < self.size <= self._limit:
            return
        try:
            await in_flight.reserve_bytes(self.claim, self._declared or self._limit)
            async with asyncio.timeout(UPLOAD_SECONDS):
                await self._receive_up_to(self._limit)
        except Refusal as refusal:
            self._refusal = refusal
        except (TimeoutError, ConnectionError):
            self._refusal = Refusal("invalid_request", f"The request did not arrive whole within {UPLOAD_SECONDS} s.")

    async def _receive_up_to(self, limit: int) -> None:
        chunks = [self._body]
        while self._more and self.size <= limit:
            message = await self._receive()
            if message["type"] == "http.disconnect":
                raise ConnectionError
            chunks.append(message.get("body", b""))
            self.size += len(chunks[-1])
            self._more = bool(message.get("more_body"))
        self._body = b"".join(chunks)
        self.META = {"CONTENT_LENGTH": self.size}  # All that DRF needs of it. A chunked request declares none.

    def read(self, *args: Any) -> bytes:
        if self._refusal:
            raise self._refusal
        if self._more or self.size > self._limit:
            raise RequestDataTooBig
        return self._body


class Request(rest_framework.request.Request):
    """For annotations: what DRF's request holds by the time that a view's method runs."""

    gateway: Gateway
    claim: Claim
    receive_rest: Callable[[], Awaitable[None]]
    user: Caller  # type: ignore[assignment]
    auth: Any
    data: Any
    policy: Policy  # Set by `HasLiveSession`.
