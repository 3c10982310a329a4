"""What every page under /me/ shares."""

from collections.abc import Callable
from functools import wraps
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

    def decorate(serve: View) -> View:
        by_method = require_http_methods(methods)(serve)

        @wraps(serve)
        def checked(request: HttpRequest, **parts: Any) -> HttpResponse:
            # A button that was pressed after the login had ended leads back to its own address, by GET.
            if request.method == "GET" and "GET" not in methods:
                return home()
            return by_method(request, **parts)

        return never_cache(login_required(checked, login_url="account_login"))

    return decorate


def person(request: HttpRequest) -> User:
    return cast(User, request.user)


def page(request: HttpRequest, template: str, status: int = 200, **context: Any) -> HttpResponse:
    return render(request, f"me/{template}.html", admin.site.each_context(request) | context, status=status)


def home() -> HttpResponse:
    """Back to the top of the page, where a message says what was done."""
    return redirect(reverse("me"))
