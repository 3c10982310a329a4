"""What the hand-made admin pages share."""

from collections.abc import Callable
from typing import Any, cast

from django.contrib.auth.models import User
from django.http import HttpRequest, HttpResponse
from django.template.response import TemplateResponse
from django.urls import URLPattern, path
from django.utils.text import capfirst
from unfold.admin import ModelAdmin

PAGE = 50


def person_of(request: HttpRequest) -> User:
    return cast(User, request.user)


class Pages(ModelAdmin):  # type: ignore[misc]
    """Pages that narrow their own querysets and call services, with none of the admin's stock forms."""

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def has_module_permission(self, request: HttpRequest) -> bool:
        return bool(self.has_view_permission(request))

    def route(self, pattern: str, view: Callable[..., HttpResponse], name: str) -> URLPattern:
        name = f"{self.opts.app_label}_{self.opts.model_name}_{name}"
        guarded: Callable[..., HttpResponse] = self.admin_site.admin_view(view)
        return path(pattern, guarded, name=name)

    def render(self, request: HttpRequest, name: str, title: str, /, **context: Any) -> TemplateResponse:
        section = capfirst(self.opts.verbose_name_plural)
        titles = {"title": section, "content_title": section, "subtitle": None if title == section else title}
        shared = self.admin_site.each_context(request) | titles
        return TemplateResponse(request, f"admin/approvals/{name}.html", shared | context)
