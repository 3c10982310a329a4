from uuid import UUID

from gateway import pipeline
from gateway.api.views import Door, Request, Response, respond, respond_with
from gateway.calls import queries
from gateway.domain import requests
from gateway.domain.answers import Refusal
from gateway.domain.job import LARGE_BYTES, Job
from gateway.domain.states import Status


class Calls(Door):
    async def post(self, request: Request) -> Response:
        caller, malformed = await request.caller(), None
        try:
            asked = requests.read(request.json(), request.header(b"idempotency-key"))
        except Refusal as refusal:
            asked, malformed = requests.CallRequest(""), refusal
        job = Job(caller, asked, requests.trace(request.header(b"traceparent")))
        job.large = len(request.content or b"") > LARGE_BYTES
        return respond_with(await pipeline.submit(request.gateway, job, malformed))

    async def get(self, request: Request) -> Response:
        caller, query = await request.caller(), request.query
        status, key = query.get("status", ""), query.get("idempotency_key", "")
        if status and status not in list(Status):
            raise Refusal("invalid_request", f"`status` is one of {', '.join(Status)}.")
        found, last = await queries.search(request.gateway, caller, status=status, key=key, before=_cursor(request))
        return respond({"results": found, "next": request.next_page(last)})


class OneCall(Door):
    async def get(self, request: Request, call_id: str) -> Response:
        caller = await request.caller()
        return respond(
            await queries.poll(request.gateway, caller, call_id, request.number("wait", 0, queries.MAX_WAIT))
        )


class Cancel(Door):
    async def post(self, request: Request, call_id: str) -> Response:
        """Gives the call as it now is: with 409 where it was too late."""
        answer = await queries.cancel(request.gateway, await request.caller(), call_id)
        if answer.status == Status.CANCELLED:
            return respond(answer)
        answer.notices.append("It was not cancelled, since it had already started or ended.")
        return respond(answer, 409)


class Facts(Door):
    async def get(self, request: Request) -> Response:
        found, last = await queries.facts(request.gateway, await request.caller(), _cursor(request))
        return respond({"results": found, "next": request.next_page(last)})


def _cursor(request: Request) -> UUID | None:
    try:
        return UUID(request.query["cursor"]) if request.query.get("cursor") else None
    except ValueError:
        raise Refusal("invalid_request", "`cursor` comes from `next`.") from None
