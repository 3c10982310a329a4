"""The base views. DRF's own dispatch is synchronous and adrf runs its checks in a thread, so these await each step."""

from collections.abc import Sequence
from typing import Any

from django.http import HttpResponse
from msgspec import Struct
from rest_framework.exceptions import MethodNotAllowed, PermissionDenied
from rest_framework.response import Response
from rest_framework.views import APIView

from audit import exactjson
from gateway import pipeline
from gateway.api import auth, exceptions, formats
from gateway.api.request import GatewayRequest
from gateway.domain import requests
from gateway.domain.answers import Answer, Refusal
from gateway.domain.calls import Request
from gateway.domain.requests import CallRequest
from registry.adapters import shares


class Rendered(Struct):
    """As much of an `HttpResponse` as the handler reads. Django's costs more to build than its JSON does."""

    content: bytes
    status_code: int
    headers: dict[str, str]


AnyResponse = HttpResponse | Rendered


class AsyncAPIView(APIView):
    """A request holds no thread and no database connection: ORM code goes through `request.gateway.orm`."""

    authentication_classes: Sequence[Any] = (auth.SessionTokenAuthentication,)
    permission_classes: Sequence[Any] = (auth.HasLiveSession,)
    parser_classes: Sequence[Any] = (formats.ExactJSONParser,)
    renderer_classes = (formats.ExactJSONRenderer,)
    content_negotiation_class: Any = formats.SingleFormatNegotiation
    http_method_names = ["get", "post"]
    format_kwarg = None

    def get_exception_handler(self) -> Any:
        return exceptions.exception_handler

    async def dispatch(self, request: Any, **kwargs: Any) -> AnyResponse:  # type: ignore[override]
        self.request = request = self.initialize_request(request)
        try:
            method = request.method.lower()
            if method not in self.http_method_names or not hasattr(self, method):
                raise MethodNotAllowed(request.method)
            await self.initial(request)
            if request.large:
                await shares.compute(True, lambda: request.data)  # DRF keeps what it has parsed.
            response = await getattr(self, method)(request, **kwargs)
            return await shares.compute(shares.holds_large(), self.render, response)
        except Exception as exc:
            return self.render(self.handle_exception(exc))

    async def initial(self, request: Any) -> None:  # type: ignore[override]
        for authenticator in self.authentication_classes:  # One that fails raises: no request goes on anonymously.
            request.user, request.auth = await authenticator().authenticate(request)
        for permission_class in self.permission_classes:
            permission = permission_class()
            if not await permission.has_permission(request, self):
                raise PermissionDenied(permission.message)

    def render(self, response: AnyResponse) -> AnyResponse:
        if isinstance(response, Response):
            self.headers = {}
            self.finalize_response(self.request, response).render()
        return response


class PublicAPIView(AsyncAPIView):
    authentication_classes = ()
    permission_classes: Sequence[Any] = ()


class LeanAPIView(AsyncAPIView):
    """For calls: a POST uses the same classes, without DRF's `Request` and `Response`. See bench/dispatch.py."""

    permission_classes = ()  # The ledger checks the session in the transaction that records the call.

    def setup(self, request: Any, *args: Any, **kwargs: Any) -> None:
        self.request = request  # Django's version adds a reference cycle, which would keep each body until a GC run.

    async def dispatch(self, request: Any, **kwargs: Any) -> AnyResponse:  # type: ignore[override]
        if request.method != "POST":
            return await super().dispatch(request, **kwargs)
        try:
            await self.initial(request)
            return self.render(await self.post(request))
        except Exception as exc:
            return self.render(self.handle_exception(exc))

    async def post(self, request: GatewayRequest) -> AnyResponse:
        raise NotImplementedError

    def parse(self, request: GatewayRequest) -> Any:
        return self.parser_classes[0]().parse(request)


def json_response(data: object, status: int = 200, headers: dict[str, str] | None = None) -> Rendered:
    """A response that is rendered at once: on the lean path, or in a thread because it is large."""
    return Rendered(exactjson.dumps(data), status, {"content-type": "application/json", **(headers or {})})


async def submit(
    request: GatewayRequest, call: CallRequest | Refusal, traceparent: str = "", *, over_mcp: bool = False
) -> Answer:
    """Where REST and MCP enter the pipeline. A call that could not be read is submitted too, so that it is recorded."""
    malformed: Refusal | None = None
    if isinstance(call, Refusal):
        malformed = call
        call = CallRequest("")
    trace = requests.trace(traceparent or request.headers.get("traceparent"))
    submitted = Request(request.user, call, trace, large=request.large, over_mcp=over_mcp, malformed=malformed)
    return await pipeline.submit(request.gateway, submitted)
