"""The staff, to read. Accounts and groups change only through `reach user`, so nobody can raise their own rights."""

from typing import Any

from django.contrib import admin
from django.contrib.auth import admin as _django_editors  # noqa: F401 - Registered first, to be taken away here.
from django.contrib.auth.models import Group, User
from django.db.models import QuerySet
from django.http import HttpRequest
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from reach_project.admin.base import BaseAdmin
from reach_project.admin.display import badge, when

admin.site.unregister([User, Group])


@admin.register(User)
class UserAdmin(BaseAdmin):
    detail_pages = False
    list_display = ["username", "email", "member_of", "state", "seen"]
    list_display_links = None
    list_before_template = "admin/reach/staff_note.html"
    search_fields = ["username", "email"]
    ordering = ["username"]

    def get_queryset(self, request: HttpRequest) -> QuerySet[User]:
        return super().get_queryset(request).prefetch_related("groups")

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    @admin.display(description=gettext_lazy("groups"))
    def member_of(self, user: User) -> str:
        names = sorted(group.name for group in user.groups.all())
        return ", ".join([*names, _("superuser")] if user.is_superuser else names)

    @admin.display(description=gettext_lazy("state"), ordering="is_active")
    def state(self, user: User) -> str:
        return badge(_("active"), "good") if user.is_active else badge(_("disabled"))

    @admin.display(description=gettext_lazy("last login"), ordering="last_login")
    def seen(self, user: User) -> str:
        return when(user.last_login)
