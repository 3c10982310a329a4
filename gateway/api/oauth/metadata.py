"""Tells a client where to get a token: RFC 9728 for the endpoint, RFC 8414 for its issuer."""

from django.conf import settings
from rest_framework.response import Response

from gateway.api.oauth.token import EXCHANGE
from gateway.api.request import Request
from gateway.api.views import PublicAPIView
from gateway.identity import system_tokens
from permissions.sessions import SessionRefused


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
        return Response(
            {
                "issuer": settings.REACH_PUBLIC_URL,
                "authorization_endpoint": f"{settings.REACH_PUBLIC_URL}/v1/authorize",
                "token_endpoint": f"{settings.REACH_PUBLIC_URL}/v1/token",
                "response_types_supported": [],
                "grant_types_supported": ["client_credentials", EXCHANGE],
                "token_endpoint_auth_methods_supported": ["client_secret_basic", "client_secret_post"],
            }
        )


class KeySetView(PublicAPIView):
    async def get(self, request: Request) -> Response:
        return Response(system_tokens.key_set())


class AuthorizeView(PublicAPIView):
    """The RFC lets us leave this endpoint out, but the official clients refuse metadata without one."""

    async def get(self, request: Request) -> Response:
        message = "Agents do not log in with a browser. Use client credentials, or ask security staff for a long token."
        raise SessionRefused(message, "unsupported_response_type")
