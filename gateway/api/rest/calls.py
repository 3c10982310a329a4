import msgspec
from rest_framework.response import Response

from gateway.api.exceptions import error_headers
from gateway.api.request import GatewayRequest, Request
from gateway.api.rest import query
from gateway.api.schemas import ResultRequest
from gateway.api.views import AsyncAPIView, LeanAPIView, Rendered, json_response, submit
from gateway.calls import queries
from gateway.domain import requests
from gateway.domain.answers import Refusal
from gateway.domain.reading import Asked, Reading, check_budget
from gateway.domain.requests import CallRequest
from gateway.domain.states import Status
from gateway.services import kill_switches
from registry.adapters import shares


class CallListView(LeanAPIView):
    async def post(self, request: GatewayRequest) -> Rendered:
        answer = await submit(request, await shares.compute(request.large, self._read, request))
        return await shares.compute(
            shares.holds_large(), json_response, answer, answer.http_status, error_headers(answer)
        )

    def _read(self, request: GatewayRequest) -> CallRequest | Refusal:
        try:
            return requests.read(self.parse(request), request.headers.get("idempotency-key"))
        except Refusal as refusal:
            return refusal

    async def get(self, request: Request) -> Response:
        status = request.query_params.get("status", "")
        if status and status not in list(Status):
            raise Refusal("invalid_request", f"`status` is one of {', '.join(Status)}.")
        key, before = request.query_params.get("idempotency_key", ""), query.cursor(request)
        found, last = await queries.search(request.gateway, request.user, status=status, key=key, before=before)
        return Response(query.page(request, found, last))


class CallDetailView(AsyncAPIView):
    permission_classes = ()  # `poll` checks the session itself, since it may end during the wait.

    async def get(self, request: Request, call_id: str) -> Response:
        wait = query.number(request, "wait", 0, queries.MAX_WAIT)
        asked: Asked = request.query_params.get("result_budget")
        if asked in ("true", "false"):
            asked = asked == "true"
        check_budget(asked)
        return Response(await queries.poll(request.gateway, request.user, call_id, wait, Reading(result_budget=asked)))


class ResultView(AsyncAPIView):
    async def post(self, request: Request, call_id: str) -> Response:
        """It only reads. What an agent searches for may be personal, so that travels in a body and not in the URL."""
        given = request.data or {}
        if isinstance(given, dict):  # A framework's tool passes on a model's arguments as they are.
            given = requests.reader_of(ResultRequest).read(given).params
        try:
            selection = msgspec.convert(given, ResultRequest, strict=False)
        except msgspec.ValidationError as exc:
            keys = ", ".join(ResultRequest.__struct_fields__)
            raise Refusal("invalid_request", f"{str(exc)[:300]}. The body is an object with the keys {keys}.") from None
        check_budget(selection.result_budget)
        reading = Reading(result_budget=selection.result_budget, selection=selection)
        return Response(await queries.poll(request.gateway, request.user, call_id, reading=reading))


class CancelView(AsyncAPIView):
    async def post(self, request: Request, call_id: str) -> Response:
        """Gives the call as it now is: with 409 where it was too late."""
        answer = await kill_switches.cancel_own(request.gateway, request.user, call_id)
        if answer.status == Status.CANCELLED:
            return Response(answer)
        return Response(answer, 409)


class FactListView(AsyncAPIView):
    async def get(self, request: Request) -> Response:
        found, last = await queries.facts(request.gateway, request.user, query.cursor(request))
        return Response(query.page(request, found, last))
