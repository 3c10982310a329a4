"""Calls, to read and to cancel. No page counts them: there are millions."""

from typing import Any
from uuid import UUID

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy
from unfold.paginator import InfinitePaginator

from audit.models import Event
from gateway.domain.states import OPEN, UNSTARTED, Kind, Status
from gateway.models import STATUSES, Call, DeadLetter
from gateway.services import kill_switches
from permissions.models import Session
from reach_project.admin import call_search, explain, grant_history, logged_calls, stories
from reach_project.admin.base import BaseAdmin, Choice, address, by_name, person, route
from reach_project.admin.display import Button, Detail, Notice, Table, Tone, badge, code, column, link, url, when
from registry import visibility
from registry.adapters.base import BadConfig
from registry.models import Agent, Connector, Tool

TONES: dict[str, Tone] = {
    Status.SUCCEEDED: "good",
    Status.PENDING_APPROVAL: "warn",
    Status.UNKNOWN: "warn",
    Status.FAILED: "bad",
    Status.REFUSED: "bad",
    Status.REJECTED: "bad",
}


def with_status(calls: QuerySet[Call], status: str) -> QuerySet[Call]:
    """The extra conditions let PostgreSQL use its partial indexes of dead and open calls."""
    if status == Status.UNKNOWN:
        calls = calls.filter(dead=True)
    elif status in OPEN:
        calls = calls.filter(status__in=OPEN)
    return calls.filter(status=status)


class ByStatus(Choice):
    title, parameter_name = gettext_lazy("status"), "status"
    options = STATUSES

    def narrow(self, queryset: QuerySet[Any], value: str) -> QuerySet[Any]:
        return with_status(queryset, value)


@admin.register(Call)
class CallAdmin(BaseAdmin):
    list_display = [column(gettext_lazy("time"), "created_at", when), "tool", "state", "agent", "user", "tenant"]
    list_filter = [ByStatus, by_name(Agent, "agent_id", key="pk"), by_name(Connector, "connector")]
    search_fields = ["id"]
    search_help_text = gettext_lazy("Any id, whole or shortened")
    list_before_template = "admin/reach/call_note.html"
    ordering = ["-id"]
    sortable_by = ()
    show_full_result_count = False

    def get_queryset(self, request: HttpRequest) -> QuerySet[Call]:
        return super().get_queryset(request).defer("facts", "request", "outcome")

    def get_search_results(self, request: HttpRequest, queryset: Any, search_term: str) -> tuple[Any, bool]:
        if not search_term:
            return queryset, False
        return call_search.narrow(queryset, search_term), False

    def get_paginator(self, request: HttpRequest, queryset: Any, per_page: int, *args: Any, **kwargs: Any) -> Any:
        return InfinitePaginator(call_search.Merged(request, queryset), per_page)

    def get_changelist_instance(self, request: HttpRequest) -> Any:
        changelist = super().get_changelist_instance(request)
        changelist.others = call_search.others(request)
        return changelist

    def last_event(self, request: HttpRequest, object_id: str) -> Event | None:
        try:
            return logged_calls.without_row(request.user).filter(call_id=UUID(object_id)).order_by("at").last()
        except ValueError:
            return None

    def logged_detail(self, request: HttpRequest, event: Event) -> Detail:
        (call,) = logged_calls.as_calls([event])
        return self.detail(request, call)

    @admin.display(description=gettext_lazy("status"))
    def state(self, call: Call) -> str:
        return badge(call.get_status_display(), TONES.get(call.status, ""))

    def detail(self, request: HttpRequest, row: Call) -> Detail:
        def named(model: Any, text: object, **match: object) -> object:
            found = visibility.visible(request.user, model).filter(**match).first()
            return link(found) if found else text

        detail = Detail(row.tool, badges=[self.state(row)])
        if row.status in UNSTARTED or (row.kind, row.status) == (Kind.WORKFLOW, Status.RUNNING):
            detail.buttons = self.buttons(request, row, "danger", cancel=_("Cancel the call"))
        if row.dead:
            letter = Button(_("Open the dead letter"), url(DeadLetter(pk=row.pk)))
            detail.notices = [Notice(_("It waits for a person."), letter)]
        detail.links = stories.links(request, row.pk)
        events = stories.events_of(row.pk)
        detail.properties = [
            (_("Call"), code(row.pk)),
            (_("Cause"), logged_calls.causes([row.pk]).get(row.pk)),
            (_("Tool"), named(Tool, row.tool, name=row.tool)),
            (_("Agent"), named(Agent, row.agent, name=row.agent)),
            (_("Session"), stories.linked(str(row.session_id)[:8], address(request, Session, row.session_id))),
            (_("User"), row.user),
            (_("Tenant"), row.tenant),
            (_("Arrived at"), when(row.created_at)),
            (_("Finished at"), when(row.finished_at)),
            (_("Trace"), stories.linked(code(row.trace_id), stories.timeline(request, trace=row.trace_id))),
        ]
        if events:
            grants = grant_history.behind(request, events[-1])
            detail.tables = [Table(_("Its grants, as they were then"), [], grants)]
            if why := explain.url_for(request, events[0]):
                detail.links.append(Button(_("Why?"), why))
        return detail

    @route("settle", post=True)
    def cancel_page(self, request: HttpRequest, call: Call) -> HttpResponse:
        if kill_switches.cancel(Call.objects.filter(pk=call.pk), by=person(request), why="Staff cancelled it."):
            return self.done(request, _("Cancelled. It will not run."), call)
        raise BadConfig(_("It had already started or ended, so nothing changed."))
