"""Who has linked an account in which system. Staff can unlink one, and can never read or use its token."""

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy, ngettext_lazy

from permissions import accounts
from permissions.models import LinkedAccount
from reach_project.admin.base import BaseAdmin, by_name
from reach_project.admin.display import column, listed, when
from registry.models import Connector
from registry.staff import Actor


def _unlink(linked: QuerySet[LinkedAccount], *, by: Actor) -> int:
    count = linked.count()
    accounts.unlink(linked, by=by)
    return count


@admin.register(LinkedAccount)
class LinkedAccountAdmin(BaseAdmin):
    detail_pages = False
    list_display = [
        "user",
        "connector",
        column(gettext_lazy("environment"), "environment"),
        "used_by",
        column(gettext_lazy("linked at"), "linked_at", when),
    ]
    list_display_links = None
    list_filter = [by_name(Connector, "connector", key="pk")]
    search_fields = ["user__username"]
    search_help_text = gettext_lazy("Person")
    ordering = ["-linked_at"]
    actions = ["unlink"]

    def get_queryset(self, request: HttpRequest) -> QuerySet[LinkedAccount]:
        return super().get_queryset(request).select_related("user", "connector").prefetch_related("agents")

    @admin.display(description=gettext_lazy("agents"))
    def used_by(self, account: LinkedAccount) -> str:
        return listed(account.agents.all())

    @admin.action(description=gettext_lazy("Unlink"), permissions=["change"])
    def unlink(self, request: HttpRequest, queryset: QuerySet[LinkedAccount]) -> HttpResponse:
        effect = _("The gateway deletes its copy of these people's tokens. They must link their accounts again.")
        done = ngettext_lazy("Unlinked %d account.", "Unlinked %d accounts.")
        return self.act_on_selected(request, queryset, _unlink, effect=effect, done=done)
