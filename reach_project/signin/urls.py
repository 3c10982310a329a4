"""None of allauth's own routes is served: no ID tokens, implicit flow, device flow or user information."""

from django.urls import path

from reach_project.signin import consent, endpoints

urlpatterns = [
    path("oauth/authorize", consent.authorize),
    path("oauth/register", endpoints.register),
    path("oauth/revoke", endpoints.revoke),
    path("v1/token", endpoints.token),
]
