"""The agents' routes. `gateway.api.asgi` serves them, without the admin's middleware."""

from django.urls import path

from gateway.api.mcp.views import McpView
from gateway.api.oauth import metadata, token
from gateway.api.rest import access, calls, health, openapi, tools

urlpatterns = [
    path("v1/access-requests", access.AccessRequestView.as_view()),
    path("v1/calls", calls.CallListView.as_view()),
    path("v1/calls/<call_id>", calls.CallDetailView.as_view()),
    path("v1/calls/<call_id>/result", calls.ResultView.as_view()),
    path("v1/calls/<call_id>/cancel", calls.CancelView.as_view()),
    path("v1/calls/<call_id>/confirm", token.ConfirmView.as_view()),
    path("v1/token", token.TokenView.as_view()),
    path("v1/authorize", metadata.AuthorizeView.as_view()),
    path("v1/tools", tools.ToolListView.as_view()),
    path("v1/tools/<name>", tools.ToolDetailView.as_view()),
    path("v1/facts", calls.FactListView.as_view()),
    path("v1/docs", openapi.SwaggerView.as_view()),
    path("v1/docs/<asset>", openapi.SwaggerView.as_view()),
    path("v1/openapi.json", openapi.DocumentView.as_view()),
    path("mcp", McpView.as_view()),
    path("mcp/", McpView.as_view()),
    path(".well-known/jwks.json", metadata.KeySetView.as_view()),
    path(".well-known/oauth-protected-resource", metadata.ResourceView.as_view()),
    path(".well-known/oauth-protected-resource/mcp", metadata.ResourceView.as_view()),
    path(".well-known/oauth-authorization-server", metadata.IssuerView.as_view()),
    path("metrics", health.MetricsView.as_view()),
    path("healthz", health.LivenessView.as_view()),
    path("readyz", health.ReadinessView.as_view()),
]
