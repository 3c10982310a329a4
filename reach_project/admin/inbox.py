"""Each person's own notifications."""

from django.contrib import admin
from django.core.paginator import Paginator
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils.translation import gettext as _

from approvals.models import Notification
from reach_project.admin.base import BaseAdmin, person, route


def unread_count(request: HttpRequest) -> int:
    return Notification.objects.filter(person_id=request.user.pk or 0, read=False).count()


@admin.register(Notification)
class InboxAdmin(BaseAdmin):
    def get_queryset(self, request: HttpRequest) -> QuerySet[Notification]:
        return Notification.objects.filter(person=person(request)).order_by("read", "-pk")

    def has_view_permission(self, request: HttpRequest, obj: Notification | None = None) -> bool:
        return request.user.is_authenticated

    @route("view", row=False, locks=False)
    def changelist_page(self, request: HttpRequest) -> HttpResponse:
        own = self.get_queryset(request)
        if request.method == "POST":
            own.filter(read=False).update(read=True)
            return redirect(request.path)
        page = Paginator(own, self.list_per_page).get_page(request.GET.get("page"))
        return self.render(request, "approvals/inbox", _("Notifications"), page=page, unread=unread_count(request))

    @route("view", path="<object_id>/", locks=False)
    def change_page(self, request: HttpRequest, notification: Notification) -> HttpResponse:
        notification.read = True
        notification.save(update_fields=["read"])
        return redirect(notification.url)
