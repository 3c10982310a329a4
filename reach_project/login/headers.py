"""The security headers that Django has no setting for."""

from django.conf import settings
from django.http import HttpRequest, HttpResponseBase
from django.utils.deprecation import MiddlewareMixin

POLICY = "; ".join(
    (
        "default-src 'none'",
        "script-src 'self' 'unsafe-eval'",  # Unfold's Alpine compiles the expressions in its attributes.
        "style-src 'self' 'unsafe-inline'",  # Unfold writes its colours into each page.
        "img-src 'self' data:",
        "font-src 'self'",
        "connect-src 'self'",
        "form-action 'self'",  # The way to the identity provider is a link, so no form leads elsewhere.
        "base-uri 'none'",
        "frame-ancestors 'none'",
    )
)


class Headers(MiddlewareMixin):
    def process_response(self, request: HttpRequest, response: HttpResponseBase) -> HttpResponseBase:
        response.setdefault("Content-Security-Policy", POLICY)
        # Django sends it only when a trusted proxy says that the request came by https.
        if settings.SECURE_HSTS_SECONDS:
            response.setdefault("Strict-Transport-Security", f"max-age={settings.SECURE_HSTS_SECONDS}")
        return response
