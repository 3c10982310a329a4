from django.urls import path

from gateway.api.mcp import views
from gateway.api.oauth import metadata

urlpatterns = [
    path("mcp", views.Mcp.as_view()),
    path("mcp/", views.Mcp.as_view()),
    path(".well-known/oauth-protected-resource", metadata.Resource.as_view()),
    path(".well-known/oauth-protected-resource/mcp", metadata.Resource.as_view()),
    path(".well-known/oauth-authorization-server", metadata.Issuer.as_view()),
    path("v1/authorize", metadata.NoLogin.as_view()),
]
