"""What every page under /me/ shares."""

from collections.abc import Callable
from typing import Any, cast

from django.contrib import admin
from django.contrib.auth.decorators import login_required
from django.contrib.auth.models import User
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_http_methods

View = Callable[..., HttpResponse]


def view(*methods: str) -> Callable[[View], View]:
    """A view for whoever is logged in, by these methods."""
    return lambda serve: never_cache(login_required(require_http_methods(methods)(serve), login_url="account_login"))


def person(request: HttpRequest) -> User:
    return cast(User, request.user)


def page(request: HttpRequest, template: str, status: int = 200, **context: Any) -> HttpResponse:
    return render(request, f"me/{template}.html", admin.site.each_context(request) | context, status=status)


def home() -> HttpResponse:
    """Back to the top of the page, where a message says what was done."""
    return redirect(reverse("me"))
