"""allauth's OAuth server, narrowed to codes with PKCE and refresh tokens, and tied to our sessions."""

from collections.abc import Iterable
from typing import Any

from allauth.core import context
from allauth.idp.oidc.internal.oauthlib import authorization_codes
from allauth.idp.oidc.internal.oauthlib.request_validator import OAuthLibRequestValidator
from allauth.idp.oidc.internal.oauthlib.server import validate_code_challenge_method
from allauth.idp.oidc.internal.oauthlib.utils import get_validator_context
from allauth.idp.oidc.models import Client as Registration
from django.conf import settings
from django.core.cache import cache
from django.db import transaction
from django.http import QueryDict
from oauthlib.common import Request
from oauthlib.oauth2 import InvalidGrantError, WebApplicationServer

from audit import events
from permissions.sessions import TOKEN_PREFIX, SessionRefused
from reach_project.login import attempts
from reach_project.signin import clients, connections
from reach_project.signin.models import Connection
from registry import secrets


def fields(given: QueryDict, names: Iterable[str]) -> dict[str, str]:
    """Only these go to oauthlib, which makes an attribute of every field that it is sent. Raises `SessionRefused`."""
    for name in names:
        if len(given.getlist(name)) > 1 or "\0" in given.get(name, ""):
            raise SessionRefused(f"`{name}` is repeated, or holds a NUL character.")
    return {name: str(given[name]) for name in names if given.get(name)}


def check_resources(resources: Iterable[object]) -> None:
    """RFC 8707. There is one resource, which clients name by the endpoint or by its origin."""
    ours = f"{settings.REACH_PUBLIC_URL}/mcp"
    for resource in resources:
        if str(resource).removesuffix("/") not in (ours, settings.REACH_PUBLIC_URL):
            raise SessionRefused(f"Tokens from here are only for the resource {ours}.", "invalid_target")


def build(registration: Registration) -> WebApplicationServer:
    """A server for one request of this client, which the caller has identified and, for a token, authenticated."""
    server = WebApplicationServer(
        Validator(registration),
        token_generator=lambda request: secrets.generate(TOKEN_PREFIX),
        refresh_token_generator=lambda request: secrets.generate("reach_rt"),
        token_expires_in=settings.REACH_SIGN_IN_TOKEN_SECONDS,
    )
    server.auth_grant.custom_validators.pre_auth.append(validate_code_challenge_method)
    server.auth_grant.custom_validators.post_token.append(_spend_code)
    return server


class Validator(OAuthLibRequestValidator):
    def __init__(self, registration: Registration) -> None:
        self.registration = registration

    def _lookup_client(self, request: Request, client_id: str) -> Registration:
        return self.registration

    def client_authentication_required(self, request: Request, *args: Any, **kwargs: Any) -> bool:
        return True

    def authenticate_client(self, request: Request, *args: Any, **kwargs: Any) -> bool:
        self._use_client(request, self.registration)
        return True

    def is_pkce_required(self, client_id: str, request: Request) -> bool:
        return True  # allauth lets a client with a secret do without.

    def validate_redirect_uri(self, client_id: str, redirect_uri: str, *args: Any, **kwargs: Any) -> bool:
        return clients.may_return_to(self.registration, redirect_uri)

    def get_default_scopes(self, *args: Any, **kwargs: Any) -> list[str]:
        return [clients.SCOPE]

    def validate_refresh_token(self, refresh_token: str, *args: Any, **kwargs: Any) -> bool:
        if super().validate_refresh_token(refresh_token, *args, **kwargs):
            return True
        # allauth deletes a token that it has rotated, so only our note tells a reused one from an unknown one.
        if grant_id := cache.get(_spent(refresh_token)):
            _end_after_reuse(grant_id, "refresh_token")
        return False

    @transaction.atomic
    def save_bearer_token(self, token: dict[str, Any], request: Request, *args: Any, **kwargs: Any) -> None:
        """Raises `SessionRefused`."""
        super().save_bearer_token(token, request, *args, **kwargs)
        grant_id = get_validator_context().grant_id
        connection = Connection.objects.filter(grant_id=grant_id).first()
        if connection is None:
            raise SessionRefused("This sign-in has ended. Sign in again.", "invalid_grant")
        if not attempts.within("refresh", context.request, key=grant_id):
            raise SessionRefused("This client refreshes too often. Keep a token until it expires.", "slow_down", 60)
        token["expires_in"] = connections.renew(connection, token["access_token"])
        del token["refresh_expires_in"]  # The session may end before the token would.
        if request.grant_type == "refresh_token":
            cache.set(_spent(request.refresh_token), grant_id, settings.IDP_OIDC_REFRESH_TOKEN_EXPIRES_IN)


def _spent(refresh_token: str) -> str:
    return f"signin.spent:{refresh_token}"  # The cache stores only a keyed digest of its keys.


def _spend_code(request: Request) -> None:
    if not authorization_codes.claim(request.client_id, request.code, request):
        _end_after_reuse(get_validator_context().grant_id, "code")
        raise InvalidGrantError(request=request)


def _end_after_reuse(grant_id: str, what: str) -> None:
    """Two parties have held it, and nothing tells which of them is the person's client."""
    found = Connection.objects.filter(grant_id=grant_id)
    if connections.disconnect(found, by="system", why="Its client used a code or a refresh token twice."):
        session = found.get().session
        events.record(
            "session.token_reused",
            actor="system",
            session_id=session.pk,
            agent=session.agent.name,
            user=session.user,
            client=session.client,
            reused=what,
        )
