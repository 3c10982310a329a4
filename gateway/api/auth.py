"""Authentication and permission classes. Their checks are coroutines, so only an `AsyncAPIView` may use them."""

import base64
import hmac
from typing import Any
from urllib.parse import unquote_plus

from django.conf import settings
from rest_framework.authentication import BaseAuthentication
from rest_framework.permissions import BasePermission

from gateway.api.formats import BAD_FORM
from gateway.api.request import Request
from gateway.limits import in_flight
from permissions.live import Caller
from permissions.sessions import SessionRefused
from registry.models import Agent
from registry.services import authenticate_client


def _credentials(request: Request, scheme: str) -> str | None:
    given, _, credentials = request.headers.get("authorization", "").partition(" ")
    return credentials.strip() if given.lower() == scheme else None


class SessionTokenAuthentication(BaseAuthentication):
    """A bearer token from /v1/token. Tokens are cached, so this does not prove that the session is still live."""

    async def authenticate(self, request: Request) -> tuple[Caller, None]:  # type: ignore[override]
        caller = await request.gateway.authenticate(_credentials(request, "bearer") or "")
        in_flight.assign(request.claim, caller)
        await request.receive_rest()
        return caller, None


class ClientSecretAuthentication(BaseAuthentication):
    """An agent's client id and secret, in the form or as Basic authentication. The agent becomes `request.auth`."""

    async def authenticate(self, request: Request) -> tuple[None, Agent]:  # type: ignore[override]
        form = request.data
        name, secret = form.get("client_id", ""), form.get("client_secret", "")
        basic = _credentials(request, "basic")
        if basic is not None:
            try:
                name, _, secret = map(unquote_plus, base64.b64decode(basic).decode().partition(":"))
            except ValueError:
                raise SessionRefused(BAD_FORM) from None
            if form.get("client_id", name) != name or form.get("client_secret", secret) != secret:
                raise SessionRefused(BAD_FORM)
        agent = await request.gateway.orm(authenticate_client, name, secret)
        if agent is None:
            request.gateway.strangers += 1
            raise SessionRefused("The client id or secret is wrong, or the agent is suspended.", "invalid_client")
        request.claim.agent = agent.name
        return None, agent


class HasLiveSession(BasePermission):
    """Asks the database, so that a revocation holds from the next request. An ended session raises `SessionEnded`."""

    async def has_permission(self, request: Request, view: Any) -> bool:  # type: ignore[override]
        request.policy = await request.gateway.current_policy(request.user)
        return True


class HasMetricsToken(BasePermission):
    @property
    def message(self) -> str:
        if not settings.REACH_METRICS_TOKEN:
            return "Metrics are closed. Set REACH_METRICS_TOKEN to open them."
        return "Send REACH_METRICS_TOKEN as `Authorization: Bearer <token>`."

    async def has_permission(self, request: Request, view: Any) -> bool:  # type: ignore[override]
        token = _credentials(request, "bearer")
        return bool(token and hmac.compare_digest(token.encode("latin-1"), settings.REACH_METRICS_TOKEN.encode()))
