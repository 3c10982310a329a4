"""The staff, to read. Accounts and groups change only through `reach user`, so nobody can raise their own rights."""

from importlib import import_module
from typing import Any

from django.contrib import admin
from django.contrib.auth.models import User
from django.db.models import QuerySet
from django.http import HttpRequest
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from reach_project.admin.base import BaseAdmin
from reach_project.admin.display import badge, column, when

# The stock editors of accounts go. With allauth's, a superuser could link an account to someone else's login.
for _app in ("django.contrib.auth", "allauth.account", "allauth.idp.oidc", "allauth.mfa", "allauth.socialaccount"):
    import_module(f"{_app}.admin")
    admin.site.unregister([model for model in admin.site._registry if model._meta.app_config.name == _app])


@admin.register(User)
class UserAdmin(BaseAdmin):
    detail_pages = False
    list_display = ["username", "email", "member_of", "state", column(gettext_lazy("last login"), "last_login", when)]
    list_display_links = None
    list_before_template = "admin/reach/staff_note.html"
    search_fields = ["username", "email"]
    ordering = ["username"]

    def get_queryset(self, request: HttpRequest) -> QuerySet[User]:
        return super().get_queryset(request).filter(is_staff=True).prefetch_related("groups")

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    @admin.display(description=gettext_lazy("groups"))
    def member_of(self, user: User) -> str:
        names = sorted(group.name for group in user.groups.all())
        return ", ".join([*names, _("superuser")] if user.is_superuser else names)

    @admin.display(description=gettext_lazy("state"), ordering="is_active")
    def state(self, user: User) -> str:
        return badge(_("active"), "good") if user.is_active else badge(_("disabled"))
