"""No admin page opens on a password alone, unless the gateway is reachable from this machine only.

The middleware checks every request, however its login was made, so a login that skipped our form gains nothing.
"""

import time
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

from allauth.mfa.models import Authenticator
from django.conf import settings
from django.contrib.auth import logout
from django.contrib.auth.views import redirect_to_login
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils.deprecation import MiddlewareMixin

from reach_project.login.config import is_loopback

FACTOR_STATE, ONWARD, BEGAN = "login.standing", "login.onward", "login.began"
PROVED, ENROLLING = "proved", "enrolling"
FACTORS = (Authenticator.Type.TOTP, Authenticator.Type.WEBAUTHN)

_FORWARDING = (
    *("forwarded", "x-forwarded", "x-original-", "via", "x-real-ip"),
    *("client-ip", "x-client-ip", "true-client-ip", "x-cluster-client-ip", "fastly-client-ip", "fly-client-ip"),
    *("cf-", "cdn-loop", "x-envoy-", "x-amzn-trace-id", "x-azure-", "tailscale-"),
)
_WHILE_ENROLLING = {
    "mfa_index",
    "mfa_activate_totp",
    "mfa_add_webauthn",
    "account_reauthenticate",
    "account_logout",
    "admin:logout",
    "set_language",
}


def may_skip_factor(request: HttpRequest) -> bool:
    return (
        is_loopback(settings.REACH_BIND_ADDRESS)
        and is_loopback(urlsplit(settings.REACH_PUBLIC_URL).hostname)
        and not any(name.lower().startswith(_FORWARDING) for name in request.headers)
    )


def has_factor(person: Any) -> bool:
    return bool(Authenticator.objects.filter(user=person, type__in=FACTORS).exists())


def must_enrol(request: HttpRequest) -> bool:
    return request.session.get(FACTOR_STATE) == ENROLLING and not may_skip_factor(request)


def _is_too_old(request: HttpRequest) -> bool:
    """Django counts from the last time the session was saved, so by itself it would let a login last for ever."""
    return BEGAN in request.session and time.time() - request.session[BEGAN] > settings.SESSION_COOKIE_AGE


def _start_again(request: HttpRequest) -> HttpResponse:
    logout(request)
    return redirect_to_login(request.get_full_path())


class MfaMiddleware(MiddlewareMixin):
    def process_view(self, request: HttpRequest, view: Callable[..., Any], *_: Any) -> HttpResponse | None:
        if _is_too_old(request):
            return _start_again(request)
        if not request.user.is_authenticated or request.session.get(FACTOR_STATE) == PROVED:
            return None
        # Once the account has a factor, a browser that knew only the password is out, on loopback too.
        if has_factor(request.user):
            return _start_again(request)
        if may_skip_factor(request):
            return None
        if not must_enrol(request):
            return _start_again(request)
        if request.resolver_match and request.resolver_match.view_name in _WHILE_ENROLLING:
            return None
        if request.method == "GET":
            request.session[ONWARD] = request.get_full_path()
        return redirect("mfa_index")
