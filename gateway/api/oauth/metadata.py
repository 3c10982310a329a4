"""Tells a client where to get a token: RFC 9728 for the endpoint, RFC 8414 for its issuer."""

from django.conf import settings
from rest_framework.response import Response

from gateway.api.oauth.token import EXCHANGE, JWT_BEARER
from gateway.api.request import Request
from gateway.api.views import PublicAPIView
from gateway.identity import system_tokens
from permissions.sessions import SessionRefused
from registry.adapters.base import JSON

SECRET_METHODS = ["client_secret_basic", "client_secret_post"]


def challenge(request: Request) -> str:
    error = 'error="invalid_token", ' if request.headers.get("authorization") else ""
    return f'Bearer {error}resource_metadata="{settings.REACH_PUBLIC_URL}/.well-known/oauth-protected-resource/mcp"'


class ResourceView(PublicAPIView):
    async def get(self, request: Request) -> Response:
        return Response(
            {
                "resource": f"{settings.REACH_PUBLIC_URL}/mcp",
                "resource_name": "Agent-Reach",
                "authorization_servers": [settings.REACH_PUBLIC_URL],
                "bearer_methods_supported": ["header"],
            }
        )


class IssuerView(PublicAPIView):
    async def get(self, request: Request) -> Response:
        url, policy = settings.REACH_PUBLIC_URL, await request.gateway.current_policy(None)
        metadata: JSON = {
            "issuer": url,
            "authorization_endpoint": f"{url}/v1/authorize",
            "token_endpoint": f"{url}/v1/token",
            "response_types_supported": [],
            "grant_types_supported": ["client_credentials", EXCHANGE],
            "token_endpoint_auth_methods_supported": SECRET_METHODS,
        }
        if any("sign_in" in agent.stored_settings for agent in policy.agents.values()):
            metadata |= _sign_in(url, metadata["grant_types_supported"])
        return Response(metadata)


def _sign_in(url: str, other_grants: list[str]) -> JSON:
    """It lists no scopes, since a client would then send them with client credentials too, and narrow its tools."""
    metadata: JSON = {
        "authorization_endpoint": f"{url}/oauth/authorize",
        "registration_endpoint": f"{url}/oauth/register",
        "revocation_endpoint": f"{url}/oauth/revoke",
        "response_types_supported": ["code"],
        "response_modes_supported": ["query"],
        "grant_types_supported": ["authorization_code", "refresh_token", *other_grants],
        "token_endpoint_auth_methods_supported": [*SECRET_METHODS, "none"],
        "revocation_endpoint_auth_methods_supported": [*SECRET_METHODS, "none"],
        "code_challenge_methods_supported": ["S256"],
        "client_id_metadata_document_supported": True,
        "authorization_response_iss_parameter_supported": True,
    }
    if settings.REACH_OIDC:
        metadata["grant_types_supported"].append(JWT_BEARER)
        metadata["authorization_grant_profiles_supported"] = ["urn:ietf:params:oauth:grant-profile:id-jag"]
    return metadata


class KeySetView(PublicAPIView):
    async def get(self, request: Request) -> Response:
        return Response(system_tokens.key_set())


class AuthorizeView(PublicAPIView):
    """For when sign-in is off. The RFC lets us leave it out, but the official clients refuse metadata without one."""

    async def get(self, request: Request) -> Response:
        message = "No agent has `sign_in`. Use client credentials, or ask security staff for a long token."
        raise SessionRefused(message, "unsupported_response_type")
