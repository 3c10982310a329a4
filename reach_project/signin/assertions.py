"""Company-managed access: the identity provider vouches for a person and a client, so nobody sees a consent page.

This is MCP's enterprise-managed authorization: an identity assertion (ID-JAG) sent as a JWT bearer grant (RFC 7523).
"""

import time
from datetime import timedelta

import jwt
from allauth.idp.oidc.models import Client as Registration
from asgiref.sync import async_to_sync
from django.conf import settings
from django.core.cache import cache
from django.db import transaction
from django.http import HttpRequest
from django.utils import timezone
from requests import RequestException

from permissions.claims import omitted
from permissions.sessions import TOKEN_PREFIX, SessionRefused
from permissions.user_tokens import Verifier
from reach_project.login import oidc, people
from reach_project.signin import access, clients, connections, server
from registry import secrets
from registry.adapters.base import JSON
from registry.models import Agent
from registry.services import lock_policy
from registry.settings import IdentityProvider

TYPE = "oauth-id-jag+jwt"
MAX_SECONDS = 3600
AGENT_SCOPE = "agent:"

_verifier = Verifier()


def exchange(request: HttpRequest, registration: Registration, assertion: str, scope: str) -> JSON:
    """The answer with a token. It has no refresh token, so the provider is asked each time. Raises `SessionRefused`."""
    provider = settings.REACH_OIDC
    if provider is None:
        raise SessionRefused("Assertions need an identity provider: REACH_OIDC_ISSUER.", "unsupported_grant_type")
    if clients.is_public(registration):
        raise SessionRefused("An assertion is accepted only from a client with a secret.", "unauthorized_client")
    claims = _verify(request, registration, assertion)
    if provider.group_claim in omitted(claims):
        raise _refused("leaves out the person's groups, and names them in _claim_names")
    groups = people.groups_in(claims, provider.group_claim)
    agent, token = _choose(groups, str(claims.get("scope", "")), scope), secrets.generate(TOKEN_PREFIX)

    with transaction.atomic():
        lock_policy()
        if not cache.add(f"signin.jti:{claims['jti']}", True, MAX_SECONDS + 60):
            raise _refused("was used before")
        person, client = people.find_or_add(provider, claims), clients.client_of(registration)
        # A session whose token is about to expire is continued. Another may be in use on the person's other device.
        due = timezone.now() - timedelta(seconds=settings.REACH_SIGN_IN_TOKEN_SECONDS * 0.8)
        own = connections.live(person).filter(registration_id=registration.pk, grant_id=None, session__agent=agent)
        connection = own.filter(refreshed_at__lt=due).order_by("-refreshed_at").first()
        if connection is None:
            connection = connections.connect(person, groups, agent, client, registration.pk)
        seconds = connections.renew(connection, token, groups)
    return {"access_token": token, "token_type": "Bearer", "expires_in": seconds, "scope": f"{AGENT_SCOPE}{agent.name}"}


def _verify(request: HttpRequest, registration: Registration, assertion: str) -> JSON:
    try:
        kind = str(jwt.get_unverified_header(assertion).get("typ"))
    except (jwt.PyJWTError, ValueError, RecursionError):
        raise _refused("is no JWT") from None
    if kind.lower().removeprefix("application/") != TYPE:
        raise _refused(f"must have the type {TYPE}. An ID token or an access token will not do")
    claims = async_to_sync(_verifier.claims)(_provider(request), assertion)

    if claims["aud"] not in (settings.REACH_PUBLIC_URL, [settings.REACH_PUBLIC_URL]):
        raise _refused("must have this gateway as its only audience")
    if claims.get("client_id") != registration.pk:
        raise _refused("is for another client")
    if not (people.is_subject(claims.get("sub")) and people.is_subject(claims.get("jti")) and "iat" in claims):
        raise _refused("needs the claims sub, jti and iat")
    if int(claims["exp"]) > time.time() + MAX_SECONDS:
        raise _refused("may last an hour at most")
    if "cnf" in claims:
        raise _refused("is bound to a key, which this gateway cannot check")
    resources = claims.get("resource", [])
    server.check_resources(resources if isinstance(resources, list) else [resources])
    return claims


def _provider(request: HttpRequest) -> IdentityProvider:
    provider = oidc.Provider(request)
    key = f"signin.provider:{provider.oidc.issuer}"
    found = cache.get(key)
    if found is None:
        try:
            found = provider.get_oauth2_adapter(request).openid_config
        except (oidc.Unfit, RequestException):
            raise SessionRefused("The identity provider cannot be reached.", "temporarily_unavailable") from None
        cache.set(key, found, 3600)
    return IdentityProvider(issuer=found["issuer"], audience=settings.REACH_PUBLIC_URL, jwks_url=found["jwks_uri"])


def _choose(groups: list[str], *scopes: str) -> Agent:
    """The person's only agent, among those that the assertion's scope and the request's each name, if they do."""
    agents = access.agents_of_groups(groups)
    if not agents:
        raise _refused("names none of the groups that may use an agent")
    for scope in scopes:
        named = [word.removeprefix(AGENT_SCOPE) for word in scope.split() if word.startswith(AGENT_SCOPE)]
        if named:
            agents = [agent for agent in agents if agent.name in named]
    if not agents:
        raise SessionRefused("The scope names no agent that this person may use.", "invalid_scope")
    if len(agents) > 1:
        choices = ", ".join(f"{AGENT_SCOPE}{agent.name}" for agent in agents)
        raise SessionRefused(f"This person may use several agents. Ask for one scope of: {choices}.", "invalid_scope")
    return agents[0]


def _refused(why: str) -> SessionRefused:
    return SessionRefused(f"The assertion {why}.", "invalid_grant")
