"""What every view behind the lean handler shares."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

from django.conf import settings
from django.utils.http import urlencode
from rest_framework.views import APIView

from audit import exactjson
from gateway.domain import answers
from gateway.domain.answers import Answer, Refusal
from gateway.ledger.batching import Unavailable
from gateway.runtime.process import Gateway, SessionEnded
from permissions.live import Caller

logger = logging.getLogger(__name__)


@dataclass(slots=True)
class Request:
    """The little that a door needs. Django's request and response would cost a tenth of the call."""

    gateway: Gateway
    method: str
    path: str
    query: dict[str, str]
    headers: dict[bytes, bytes]
    content: bytes | None = None  # None where the body is past the limit.
    header_lines: Sequence[tuple[bytes, bytes]] = ()  # With those that were sent twice.

    def header(self, name: bytes) -> str:
        return self.headers.get(name, b"").decode("latin-1")

    def json(self, wrapping: int = 0) -> Any:
        """Raises `Refusal`. The levels that a protocol wraps around a call do not count towards its nesting."""
        if self.content is None:
            raise Refusal("too_large", f"A request has at most {settings.REACH_MAX_REQUEST_BYTES} bytes.")
        try:
            return exactjson.parse(self.content, max_depth=settings.REACH_MAX_NESTING + wrapping)
        except exactjson.BadJSON as exc:
            raise Refusal("invalid_request", str(exc)) from None

    async def caller(self) -> Caller:
        scheme, _, token = self.header(b"authorization").partition(" ")
        return await self.gateway.authenticate(token.strip() if scheme.lower() == "bearer" else "")

    def number(self, name: str, default: float, most: float) -> float:
        """A query parameter, cut down to `most`."""
        try:
            if (value := float(self.query.get(name) or default)) >= 0:
                return min(value, most)
        except ValueError:
            pass
        raise Refusal("invalid_request", f"`{name}` is a number from 0 to {most}.")

    def next_page(self, cursor: str | None) -> str | None:
        query = urlencode({**self.query, "cursor": cursor or ""})
        return f"{settings.REACH_PUBLIC_URL}{self.path}?{query}" if cursor else None


@dataclass(slots=True)
class Response:
    body: bytes
    status: int
    headers: dict[str, str]


def respond(body: object, status: int = 200) -> Response:
    return Response(exactjson.dumps(body), status, {"content-type": "application/json"})


def respond_with(answer: Answer) -> Response:
    response = respond(answer, answer.http_status)
    if answer.error and "retry_after" in answer.error:
        response.headers["retry-after"] = str(math.ceil(answer.error["retry_after"]))
    if response.status == 401:
        response.headers["www-authenticate"] = "Bearer"
    return response


class Door(APIView):
    """An async view with no state. The gateway parses and authenticates by itself, so those steps are left out."""

    allow = ""  # The methods to offer, where they are fewer than those that it answers.

    async def dispatch(self, request: Request, **kwargs: Any) -> Response:  # type: ignore[override]
        try:
            method = request.method.lower()
            if method not in ("get", "post") or not hasattr(self, method):
                allowed = self.allow or ", ".join(name.upper() for name in ("get", "post") if hasattr(self, name))
                response = self.refuse(request, Refusal("method_not_allowed", f"Use {allowed}."))
                response.headers["allow"] = allowed
                return response
            return cast(Response, await getattr(self, method)(request, **kwargs))
        except Refusal as caught:
            refusal = caught
        except SessionEnded:
            refusal = answers.unauthenticated()
        except Unavailable:
            refusal = Refusal("unavailable", "The gateway cannot reach its database.", retry_after=2)
        except Exception:
            logger.exception("%s failed.", type(self).__name__)
            refusal = Refusal("internal_error", "The gateway failed. Look the call up before you send it again.")
        return self.refuse(request, refusal)

    def refuse(self, request: Request, refusal: Refusal) -> Response:
        return respond_with(Answer.refusing(refusal))
