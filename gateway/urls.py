"""The routes that the lean handler serves."""

from django.urls import include, path

from gateway.api.oauth import token
from gateway.api.rest import access, calls, health, metrics, openapi, tools

urlpatterns = [
    path("v1/access-requests", access.AccessRequests.as_view()),
    path("v1/calls", calls.Calls.as_view()),
    path("v1/calls/<call_id>", calls.OneCall.as_view()),
    path("v1/calls/<call_id>/cancel", calls.Cancel.as_view()),
    path("v1/calls/<call_id>/confirm", token.Confirm.as_view()),
    path("v1/token", token.Token.as_view()),
    path("v1/tools", tools.Tools.as_view()),
    path("v1/tools/<name>", tools.OneTool.as_view()),
    path("v1/facts", calls.Facts.as_view()),
    path("v1/docs", openapi.Page.as_view()),
    path("v1/docs/<asset>", openapi.Page.as_view()),
    path("v1/openapi.json", openapi.Document.as_view()),
    path(".well-known/jwks.json", token.KeySet.as_view()),
    path("metrics", metrics.Metrics.as_view()),
    path("healthz", health.Alive.as_view()),
    path("readyz", health.Ready.as_view()),
    path("", include("gateway.api.mcp.urls")),
]
