"""Keeps people who are not staff out of the admin. They share its login pages, and nothing else."""

from collections.abc import Callable
from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils.deprecation import MiddlewareMixin
from django.utils.translation import gettext as _

from reach_project.login.pages import refuse

OWN_PAGE = "/me/"
SHARED = ("/admin/login/", "/admin/account/", "/admin/language/")


class StaffMiddleware(MiddlewareMixin):
    def process_view(self, request: HttpRequest, view: Callable[..., Any], *args: Any) -> HttpResponse | None:
        """The admin itself would send them to the login page, which would send them back."""
        for_staff = request.path.startswith("/admin/") and not request.path.startswith(SHARED)
        if not for_staff or not request.user.is_authenticated or request.user.is_staff:
            return None
        if request.path == "/admin/":
            return redirect(OWN_PAGE)
        return refuse(request, _("This page is for staff."), 403)
