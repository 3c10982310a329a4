"""OAuth 2 client credentials (RFC 6749) and token exchange (RFC 8693). Errors have those standards' shape."""

from django.utils import timezone
from rest_framework.response import Response

from gateway.api.auth import ClientSecretAuthentication
from gateway.api.formats import OAuthFormParser
from gateway.api.request import GatewayRequest, Request
from gateway.api.schemas import Token
from gateway.api.views import AsyncAPIView
from gateway.holds import confirmations
from gateway.identity import delegation
from gateway.ledger.commands import Count
from gateway.ledger.verdicts import OverLimit
from gateway.limits.rates import meter
from permissions.sessions import SessionRefused, claimed, continue_session, open_session
from registry.adapters.base import JSON
from registry.models import Agent

EXCHANGE = "urn:ietf:params:oauth:grant-type:token-exchange"
ACCESS_TOKEN = "urn:ietf:params:oauth:token-type:access_token"
JWT_BEARER = "urn:ietf:params:oauth:grant-type:jwt-bearer"
SIGN_IN_GRANTS = ("authorization_code", "refresh_token", JWT_BEARER)


def is_for_sign_in(request: GatewayRequest) -> bool:
    """OAuth's metadata can name only one token endpoint, so Django's views for sign-in share this path."""
    if request.path != "/v1/token":
        return False
    try:
        return OAuthFormParser().parse(request).get("grant_type") in SIGN_IN_GRANTS
    except SessionRefused:
        return False


class OAuthView(AsyncAPIView):
    """For the application, which holds the client secret. A model has only a session's token, so it is refused."""

    authentication_classes = (ClientSecretAuthentication,)
    permission_classes = ()
    parser_classes = (OAuthFormParser,)


class TokenView(OAuthView):
    async def initial(self, request: Request) -> None:  # type: ignore[override]
        grant_type = request.data.get("grant_type")
        if grant_type not in ("client_credentials", EXCHANGE):
            code = "unsupported_grant_type" if grant_type else "invalid_request"
            raise SessionRefused("Send the form field grant_type=client_credentials.", code)
        await super().initial(request)

    async def post(self, request: Request) -> Response:
        agent, form, claims = request.auth, request.data, None
        if form.get("subject_token_type") != delegation.TOKEN_TYPE:
            claims = await _verified_claims(request, agent, form)
        await _throttle(request, agent)
        return Response(await request.gateway.orm(_issue, agent, form, claims))


class ConfirmView(OAuthView):
    async def post(self, request: Request, call_id: str) -> Response:
        agent, form = request.auth, request.data
        user, decision = form.get("user", ""), form.get("decision", "")
        claims = await _verified_claims(request, agent, form)
        if claims is not None:
            user, _tenant = claimed(agent, claims, user)
        return Response(await request.gateway.orm(confirmations.decide, call_id, agent, user, decision))


async def _verified_claims(request: Request, agent: Agent, form: dict[str, str]) -> JSON | None:
    """The claims of the user's JWT, where the agent must prove its user."""
    provider = agent.settings.identity_provider if agent.settings.user == "verified" else None
    if provider and "subject_token" in form:
        return await request.gateway.verifier.claims(provider, form["subject_token"])
    if provider:
        raise SessionRefused("This agent must prove its user: send the user's JWT as `subject_token`.")
    if "subject_token" in form or form.get("grant_type") == EXCHANGE:
        raise SessionRefused("This agent has no verified users. Staff allow them with `user: verified`.")
    return None


async def _throttle(request: Request, agent: Agent) -> None:
    key = f"tokens:{agent.pk}"
    verdict = await request.gateway.ledger.commit(Count(meters=[meter(key, agent.settings.limits.tokens)], locks=[key]))
    if isinstance(verdict, OverLimit):
        message = "This agent has asked for too many tokens. Keep one for the whole of a task."
        raise SessionRefused(message, "slow_down", verdict.retry_after)


def _issue(agent: Agent, form: dict[str, str], claims: JSON | None) -> Token:
    names: JSON = {key: form.get(key, "") for key in ("user", "tenant", "scene")} | {"scope": form.get("scope")}
    if "session_id" in form:
        session, token = continue_session(agent, form["session_id"], claims, **names)
    elif form.get("subject_token_type") == delegation.TOKEN_TYPE:
        session, token = delegation.exchange(agent, form.get("subject_token", ""), **names)
    else:
        session, token = open_session(agent, **names, claims=claims)
    lifetime = round((session.expires_at - timezone.now()).total_seconds())
    issued = Token(access_token=token, token_type="Bearer", expires_in=lifetime, session_id=str(session.id))
    if form["grant_type"] == EXCHANGE:
        issued["issued_token_type"] = ACCESS_TOKEN
    if session.scope:
        issued["scope"] = " ".join(session.scope)
    return issued
