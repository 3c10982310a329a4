"""The adapters through which allauth is configured: accounts, second factors and the identity provider."""

import base64
import time
from typing import Any
from urllib.parse import urlsplit

from allauth.account.adapter import DefaultAccountAdapter
from allauth.account.internal.flows.login import get_authentication_records
from allauth.core.exceptions import ImmediateHttpResponse
from allauth.mfa.adapter import DefaultMFAAdapter
from allauth.socialaccount.adapter import DefaultSocialAccountAdapter
from django.conf import settings
from django.contrib import messages
from django.contrib.auth.models import User
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils.http import url_has_allowed_host_and_scheme
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from audit import crypto
from audit.signals import METHOD, address_of
from reach_project.login import attempts, mfa_middleware, oidc
from reach_project.login.config import is_loopback
from reach_project.login.pages import TOO_MANY

FRESH_SECONDS = 300


class Accounts(DefaultAccountAdapter):
    error_messages = DefaultAccountAdapter.error_messages | {
        "too_many_login_attempts": TOO_MANY,
        "rate_limited": TOO_MANY,
        "username_password_mismatch": gettext_lazy("The username or the password is wrong."),
    }

    def is_open_for_signup(self, request: HttpRequest) -> bool:
        return False

    def get_client_ip(self, request: HttpRequest) -> str:
        return address_of(request) or "unknown"

    def is_safe_url(self, url: str) -> bool:
        """A login leads on to our own pages only, not to other ports of the hosts that we answer to."""
        return url_has_allowed_host_and_scheme(url, {urlsplit(settings.REACH_PUBLIC_URL).netloc})

    def _get_login_attempts_cache_key(self, request: HttpRequest, **credentials: Any) -> str:
        return attempts.password_key(credentials.get("username", ""))

    def validation_error(self, code: str, *args: Any) -> Any:
        if self.error_messages[code] is TOO_MANY:
            attempts.count(attempts.account_tried(self.request))
        return super().validation_error(code, *args)

    def respond_user_inactive(self, request: HttpRequest, user: User) -> HttpResponse:
        attempts.failed(request, user.username, "disabled")
        messages.error(request, _("This account is disabled."))
        return redirect("account_login")

    def login(self, request: HttpRequest, user: User) -> None:
        step = get_authentication_records(request, user)[-1]
        setattr(request, METHOD, "oidc" if step["method"] == "socialaccount" else step.get("type", "password"))
        super().login(request, user)
        request.session[mfa_middleware.BEGAN] = time.time()
        if step["method"] in ("mfa", "socialaccount"):
            request.session[mfa_middleware.FACTOR_STATE] = mfa_middleware.PROVED
        elif not mfa_middleware.may_skip_factor(request):
            request.session[mfa_middleware.FACTOR_STATE] = mfa_middleware.ENROLLING

    def is_reauthentication_required(self, **kwargs: Any) -> bool:
        """Someone who has only just logged in is not asked again before they set up a factor."""
        return bool(time.time() - self.request.session.get(mfa_middleware.BEGAN, 0) > FRESH_SECONDS)

    def add_message(self, request: HttpRequest, level: int, template: str = "", *args: Any, **kwargs: Any) -> None:
        """The page that follows shows what was done, so only errors need saying."""
        if level == messages.ERROR:
            super().add_message(request, level, template, *args, **kwargs)


class Factors(DefaultMFAAdapter):
    error_messages = DefaultMFAAdapter.error_messages | {
        "incorrect_code": gettext_lazy("That code or passkey was not accepted. A code works only once."),
    }

    def encrypt(self, text: str) -> str:
        return base64.b64encode(crypto.encrypt(text.encode(), "staff.factor")).decode()

    def decrypt(self, encrypted_text: str) -> str:
        return crypto.decrypt(base64.b64decode(encrypted_text), "staff.factor").decode()

    def validation_error(self, code: str, *args: Any) -> Any:
        setting_up = self.request.resolver_match.url_name in ("mfa_activate_totp", "mfa_add_webauthn")
        if code == "incorrect_code" and not setting_up:
            attempts.failed(self.request, attempts.account_tried(self.request), "second factor")
        return super().validation_error(code, *args)

    def get_totp_label(self, user: User) -> str:
        return f"{user.username}@{urlsplit(settings.REACH_PUBLIC_URL).hostname}"

    def generate_authenticator_name(self, user: User, type: str) -> str:
        return _("Passkey")

    def get_public_key_credential_rp_entity(self) -> dict[str, str]:
        """A passkey belongs to the public name, whatever Host a proxy sends."""
        host = str(urlsplit(settings.REACH_PUBLIC_URL).hostname)
        return {"id": "localhost" if is_loopback(host) else host, "name": "Agent-Reach"}


class ProviderAccounts(DefaultSocialAccountAdapter):
    def is_open_for_signup(self, request: HttpRequest, sociallogin: Any) -> bool:
        """Only `people.admit` makes an account."""
        return False

    def on_authentication_error(
        self, request: HttpRequest, provider: Any, error: Any = None, exception: Any = None, extra_context: Any = None
    ) -> None:
        raise ImmediateHttpResponse(oidc.trouble(request, exception))
