"""OAuth 2 client credentials (RFC 6749, section 4.4). Errors have that standard's shape."""

import base64
from urllib.parse import parse_qsl, unquote_plus

from django.utils import timezone

from gateway.rest.door import Door, Request, Response, respond
from permissions.sessions import SessionRefused, open_session
from registry.adapters.base import JSON
from registry.services import authenticate_client


class Token(Door):
    async def post(self, request: Request) -> Response:
        try:
            form = read_form(request)
            if form.get("grant_type") != "client_credentials":
                code = "unsupported_grant_type" if "grant_type" in form else "invalid_request"
                raise SessionRefused("Send the form field grant_type=client_credentials.", code)
            return respond(await request.gateway.orm(_issue, form))
        except SessionRefused as refused:
            response = respond({"error": refused.code, "error_description": str(refused)}, 400)
            if refused.code == "invalid_client":
                request.gateway.strangers += 1
                response.status, response.headers["www-authenticate"] = 401, 'Basic realm="Agent-Reach"'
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


def _issue(form: dict[str, str]) -> JSON:
    agent = authenticate_client(form.get("client_id", ""), form.get("client_secret", ""))
    if agent is None:
        raise SessionRefused("The client id or secret is wrong, or the agent is suspended.", "invalid_client")
    names = {key: form.get(key, "") for key in ("user", "tenant", "scene")}
    session, token = open_session(agent, **names, scope=form.get("scope"))
    issued = {
        "access_token": token,
        "token_type": "Bearer",
        "expires_in": round((session.expires_at - timezone.now()).total_seconds()),
        "session_id": session.id,
    }
    return issued | ({"scope": " ".join(session.scope)} if session.scope else {})
