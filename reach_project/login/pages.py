"""The few pages and parts of pages that allauth does not bring."""

from collections.abc import Callable
from functools import wraps
from typing import Any
from urllib.parse import urlsplit

from allauth.account.forms import LoginForm
from django.conf import settings
from django.contrib import admin
from django.contrib.auth.decorators import login_required
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.urls import reverse
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from audit import events
from audit.signals import address_of
from reach_project.login import accounts, attempts, mfa_middleware
from reach_project.login.config import is_loopback

PREFIXES = ("/admin/login/", "/admin/account/", "/admin/password_change/", "/oauth/")
TOO_MANY = gettext_lazy("Too many attempts. Wait a few minutes, then try again.")


class PasswordForm(LoginForm):
    def add_prefix(self, field_name: str) -> str:
        """The field is posted as `username`, as in any Django admin."""
        return "username" if field_name == "login" else field_name


def context(request: HttpRequest) -> dict[str, Any]:
    """allauth's views know nothing of the admin, whose look their pages share."""
    if not request.path.startswith(PREFIXES):
        return {}
    # Browsers offer passkeys to a name, never to an address.
    host = urlsplit(f"//{request.get_host()}").hostname
    public = urlsplit(settings.REACH_PUBLIC_URL)
    public_host = public.hostname or ""
    is_address = ":" in public_host or public_host.rpartition(".")[2].isdecimal()
    oidc = settings.REACH_OIDC
    return admin.site.each_context(request) | {
        "oidc": oidc and {"name": oidc.name, "url": f"{public.geturl()}{reverse('oidc')}"},
        "passkeys": host == "localhost" if is_loopback(public_host) else not is_address,
        "must_enrol": mfa_middleware.must_enrol(request),
        "onward": request.session.get(mfa_middleware.ONWARD) or reverse("admin:index"),
    }


def account_links(request: HttpRequest) -> list[dict[str, str]]:
    if not (request.user.is_authenticated and request.user.has_usable_password()):
        return []
    return [
        {"title": _("Change password"), "link": reverse("admin:password_change")},
        {"title": _("Second factors"), "link": reverse("mfa_index")},
    ]


def local_only(view: Callable[..., Any]) -> Callable[..., Any]:
    """A password or passkey of their own would let someone in whom the provider has since removed."""

    @wraps(view)
    def checked(request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
        if accounts.is_from_provider(request.user):
            text = _("Your identity provider manages your password and second factors.")
            return refuse(request, text, 403)
        return view(request, *args, **kwargs)

    return login_required(checked)


def change_password(request: HttpRequest, page: Callable[..., Any] | None = None) -> HttpResponse:
    """Serves `page`, or the admin's own. It checks the old password, so it is throttled too."""
    if request.method != "GET" and not attempts.within("change_password", request):
        return too_many(request)
    response: HttpResponse = (page or admin.site.password_change)(request)
    if response.status_code == 302:
        name = request.user.get_username()
        events.record("user.password_changed", actor=request.user, name=name, address=address_of(request))
    return response


def too_many(request: HttpRequest) -> HttpResponse:
    attempts.count(attempts.account_tried(request))
    return refuse(request, str(TOO_MANY), 429)


def refuse(request: HttpRequest, text: str, status: int) -> HttpResponse:
    return render(request, "account/refused.html", {"text": text}, status=status)
