"""The API's request: a Django request that is cheap to build and never touches a thread or a temporary file."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any
from urllib.parse import parse_qsl

import rest_framework.request
from django.conf import settings
from django.core.exceptions import RequestDataTooBig
from django.http import HttpRequest

from gateway.runtime.process import Gateway
from permissions.live import Caller, Policy

Scope = dict[str, Any]
Receive = Callable[[], Awaitable[Mapping[str, Any]]]


class GatewayRequest(HttpRequest):
    headers: dict[str, str]  # type: ignore[assignment]  # By lower-case name.
    GET: dict[str, str]  # type: ignore[assignment]
    user: Caller  # type: ignore[assignment]
    size = 0  # Of the body, in bytes.
    _read_started = False

    def __init__(self, scope: Scope, gateway: Gateway) -> None:
        """Raises `ValueError` for a query that cannot be read."""
        self.scope, self.gateway = scope, gateway
        self.method, self.path = scope["method"], scope["path"]
        self.headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]}
        self.GET = {}
        if scope["query_string"]:
            self.GET.update(parse_qsl(scope["query_string"].decode(), max_num_fields=50))

    async def receive_body(self, receive: Receive) -> None:
        """Stop at the size limit, and leave the refusal to `read`, so that a view can record who sent it."""
        limit, chunks = settings.REACH_MAX_REQUEST_BYTES, []
        declared = int(self.headers.get("content-length") or 0)
        if declared > limit:
            self.size = declared
        while self.size <= limit:
            message = await receive()
            if message["type"] == "http.disconnect":
                raise ConnectionError
            chunks.append(message.get("body", b""))
            self.size += len(chunks[-1])
            if not message.get("more_body"):
                break
        self._body = b"".join(chunks)
        self.META = {"CONTENT_LENGTH": self.size}  # All that DRF needs of it. A chunked request declares none.

    def read(self, *args: Any) -> bytes:
        if self.size > settings.REACH_MAX_REQUEST_BYTES:
            raise RequestDataTooBig
        return self._body


class Request(rest_framework.request.Request):
    """For annotations: what DRF's request holds by the time that a view's method runs."""

    gateway: Gateway
    user: Caller  # type: ignore[assignment]
    auth: Any
    data: Any
    policy: Policy  # Set by `HasLiveSession`.
