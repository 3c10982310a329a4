"""Events for wrong passwords and for changes to second factors."""

from typing import Any

from allauth.mfa import signals
from allauth.mfa.models import Authenticator
from django.contrib.auth import user_login_failed
from django.contrib.auth.models import User
from django.dispatch import receiver
from django.http import HttpRequest

from audit import events
from audit.signals import address_of
from reach_project.login import attempts, mfa_middleware


@receiver(user_login_failed)
def wrong_password(credentials: dict[str, Any], request: HttpRequest | None = None, **_: Any) -> None:
    attempts.failed(request, attempts.account_named(credentials.get("username", "")), "password")


@receiver([signals.authenticator_added, signals.authenticator_reset])
def factor_added(request: HttpRequest, user: User, authenticator: Authenticator, **_: Any) -> None:
    _record("user.factor_added", request, user, authenticator)
    if authenticator.type == Authenticator.Type.TOTP:
        # allauth marks a code as used when it logs someone in, but not when it confirms a new app.
        authenticator.wrap().validate_code(request.POST["code"])
    if authenticator.type in mfa_middleware.FACTORS:
        request.session.cycle_key()  # A stolen password-only cookie must not count as having the factor.
        request.session[mfa_middleware.FACTOR_STATE] = mfa_middleware.PROVED


@receiver(signals.authenticator_removed)
def factor_removed(request: HttpRequest, user: User, authenticator: Authenticator, **_: Any) -> None:
    _record("user.factor_removed", request, user, authenticator)
    proved = request.session.get(mfa_middleware.FACTOR_STATE) == mfa_middleware.PROVED
    if proved and not mfa_middleware.has_factor(user):
        request.session[mfa_middleware.FACTOR_STATE] = mfa_middleware.ENROLLING


def _record(kind: str, request: HttpRequest, user: User, factor: Authenticator) -> None:
    events.record(kind, actor=user, name=user.username, factor=factor.type, address=address_of(request))
