"""OAuth 2 client credentials (RFC 6749) and token exchange (RFC 8693). Errors have those standards' shape."""

import base64
from urllib.parse import parse_qsl, unquote_plus

from django.utils import timezone

from gateway.api.views import Door, Request, Response, respond
from gateway.holds import confirmations
from gateway.identity import delegation, system_tokens
from gateway.limits.rates import meter
from permissions.sessions import SessionRefused, claimed, continue_session, open_session
from registry.adapters.base import JSON
from registry.models import Agent
from registry.services import authenticate_client

EXCHANGE = "urn:ietf:params:oauth:grant-type:token-exchange"
ACCESS_TOKEN = "urn:ietf:params:oauth:token-type:access_token"
HTTP_STATUS = {"invalid_client": 401, "slow_down": 429, "temporarily_unavailable": 503}


class Token(Door):
    async def post(self, request: Request) -> Response:
        try:
            form = read_form(request)
            if form.get("grant_type") not in ("client_credentials", EXCHANGE):
                code = "unsupported_grant_type" if "grant_type" in form else "invalid_request"
                raise SessionRefused("Send the form field grant_type=client_credentials.", code)
            delegated = form.get("subject_token_type") == delegation.TOKEN_TYPE
            agent, claims = (await _client(request, form), None) if delegated else await authenticate(request, form)
            await _count(request, agent)
            return respond(await request.gateway.orm(_issue, agent, form, claims))
        except SessionRefused as refused:
            return oauth_error(refused)


class Confirm(Door):
    async def post(self, request: Request, call_id: str) -> Response:
        """It takes the client's secret and never a session's token, so the model cannot confirm."""
        try:
            form = read_form(request)
            agent, claims = await authenticate(request, form)
            user = form.get("user", "") if claims is None else claimed(agent, claims, form.get("user", ""))[0]
            return respond(
                await request.gateway.orm(confirmations.decide, call_id, agent, user, form.get("decision", ""))
            )
        except SessionRefused as refused:
            return oauth_error(refused)


class KeySet(Door):
    async def get(self, request: Request) -> Response:
        return respond(system_tokens.key_set())


def oauth_error(refused: SessionRefused) -> Response:
    response = respond({"error": refused.code, "error_description": str(refused)}, HTTP_STATUS.get(refused.code, 400))
    if response.status == 401:
        response.headers["www-authenticate"] = 'Basic realm="Agent-Reach"'
    elif response.status > 401:
        response.headers["retry-after"] = str(refused.retry_after)
    return response


def read_form(request: Request) -> dict[str, str]:
    """The form's fields, with the client's id and secret from Basic authentication where that is used."""
    scheme, _, basic = request.header(b"authorization").partition(" ")
    try:
        if request.content is None:
            raise ValueError
        pairs = parse_qsl(request.content.decode(), errors="strict", max_num_fields=50)
        if len(form := dict(pairs)) != len(pairs):
            raise ValueError
        if scheme.lower() == "basic":
            name, _, secret = map(unquote_plus, base64.b64decode(basic).decode().partition(":"))
            if form.setdefault("client_id", name) != name or form.setdefault("client_secret", secret) != secret:
                raise ValueError
    except ValueError:
        raise SessionRefused("Send a short UTF-8 form with each field, and the client's credentials, once.") from None
    return form


async def _client(request: Request, form: dict[str, str]) -> Agent:
    agent = await request.gateway.orm(authenticate_client, form.get("client_id", ""), form.get("client_secret", ""))
    if agent is None:
        request.gateway.strangers += 1
        raise SessionRefused("The client id or secret is wrong, or the agent is suspended.", "invalid_client")
    return agent


async def authenticate(request: Request, form: dict[str, str]) -> tuple[Agent, JSON | None]:
    """The application, by its client secret, and its user's claims where the agent must prove them."""
    agent = await _client(request, form)
    provider = agent.settings.identity_provider if agent.settings.user == "verified" else None
    if provider and "subject_token" in form:
        return agent, await request.gateway.verifier.claims(provider, form["subject_token"])
    if provider:
        raise SessionRefused("This agent must prove its user: send the user's JWT as `subject_token`.")
    if "subject_token" in form or form.get("grant_type") == EXCHANGE:
        raise SessionRefused("This agent has no verified users. Staff allow them with `user: verified`.")
    return agent, None


async def _count(request: Request, agent: Agent) -> None:
    key = f"tokens:{agent.pk}"
    verdict = await request.gateway.ledger.admit({"meters": [meter(key, agent.settings.limits.tokens)], "locks": [key]})
    if verdict != "ok":
        message = "This agent has asked for too many tokens. Keep one for the whole of a task."
        raise SessionRefused(message, "slow_down", max(1, int(verdict.split(":")[1])))


def _issue(agent: Agent, form: dict[str, str], claims: JSON | None) -> JSON:
    names: JSON = {key: form.get(key, "") for key in ("user", "tenant", "scene")} | {"scope": form.get("scope")}
    if "session_id" in form:
        session, token = continue_session(agent, form["session_id"], claims, **names)
    elif form.get("subject_token_type") == delegation.TOKEN_TYPE:
        session, token = delegation.exchange(agent, form.get("subject_token", ""), **names)
    else:
        session, token = open_session(agent, **names, claims=claims)
    issued = {
        "access_token": token,
        "token_type": "Bearer",
        "expires_in": round((session.expires_at - timezone.now()).total_seconds()),
        "session_id": session.id,
    }
    if form["grant_type"] == EXCHANGE:
        issued["issued_token_type"] = ACCESS_TOKEN
    return issued | ({"scope": " ".join(session.scope)} if session.scope else {})
