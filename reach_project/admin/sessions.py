"""Sessions, to read and to end, and long tokens."""

from typing import Any

from django import forms
from django.contrib import admin, messages
from django.db.models import Q, QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils import timezone
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy, ngettext_lazy

from audit.models import Event
from gateway.api.mcp import clients
from gateway.models import Call
from gateway.services import kill_switches
from permissions import memory, sessions
from permissions.models import Session
from reach_project.admin import call_search, stories
from reach_project.admin.base import BaseAdmin, Choice, address, by_name, lists, person, posted, route
from reach_project.admin.display import Button, Detail, Table, badge, code, column, link, url, when
from reach_project.admin.forms import Form
from registry import visibility
from registry.models import Agent


class ByState(Choice):
    title, parameter_name = gettext_lazy("state"), "state"
    options = [("open", gettext_lazy("open")), ("over", gettext_lazy("ended or expired"))]

    def narrow(self, queryset: QuerySet[Any], value: str) -> QuerySet[Any]:
        is_open = Q(ended_at=None, expires_at__gt=timezone.now())
        return queryset.filter(is_open if value == "open" else ~is_open)


class TokenForm(Form):
    agent = forms.ModelChoiceField(Agent.objects.order_by("name"), label=gettext_lazy("Agent"))
    user = forms.CharField(
        label=gettext_lazy("User"),
        required=False,
        help_text=gettext_lazy(
            "Who will hold it, if the agent has users. Calls are recorded for this user, who cannot approve them."
        ),
    )
    tenant = forms.CharField(label=gettext_lazy("Tenant"), required=False)
    scene = forms.CharField(label=gettext_lazy("Scene"), required=False)
    days = forms.IntegerField(
        label=gettext_lazy("Days"),
        initial=30,
        min_value=1,
        max_value=sessions.MAX_DAYS,
        help_text=gettext_lazy("90 at most."),
    )

    def __init__(self, request: HttpRequest) -> None:
        super().__init__(posted(request), initial={"agent": request.GET.get("agent")})
        # Otherwise reloading the page would issue a second token that nobody holds.
        long = Session.objects.filter(expires_at__gt=timezone.now() + sessions.LIFETIME, client="").order_by(
            "-created_at"
        )
        note = _("A long token was issued since this form was opened. Send it again for another.")
        self.watch("newest", [str(session.pk) for session in long[:1]], note)


def _scope(session: Session) -> str:
    if session.scope is None:
        return _("all that is granted")
    return code(" ".join(session.scope)) or _("nothing")


@admin.register(Session)
class SessionAdmin(BaseAdmin):
    expires = column(gettext_lazy("expires at"), "expires_at", when)
    list_display = ["__str__", "agent", "state", "user", "tenant", "scene", expires]
    list_filter = [ByState, by_name(Agent, "agent_id", key="pk")]
    search_fields = ["=user", "=tenant"]
    search_help_text = gettext_lazy("Id, user or tenant")
    ordering = ["-expires_at"]  # Long tokens, then newest first, by a column that has an index.
    actions = ["end"]

    def get_search_results(self, request: HttpRequest, queryset: Any, search_term: str) -> tuple[Any, bool]:
        found, _duplicates = super().get_search_results(request, queryset, search_term)
        if span := call_search.id_span(search_term):  # As a range, the start of an id is found through its index.
            found |= queryset.filter(pk__range=span)
        return found, False

    @admin.display(description=gettext_lazy("state"))
    def state(self, session: Session) -> str:
        if session.ended_at:
            return badge(_("ended"), "bad")
        return badge(_("open"), "good") if session.expires_at > timezone.now() else badge(_("expired"))

    def detail(self, request: HttpRequest, row: Session) -> Detail:
        detail = Detail(_("Session %s") % row, badges=[self.state(row)])
        if not row.ended_at:  # An expired one may still have calls that wait.
            detail.buttons = self.buttons(request, row, "danger", end=_("End the session"))
        if sessions.is_long_token(row) and memory.holds_anything(row.memory):
            detail.buttons += self.buttons(request, row, clear=_("Clear its labels"))
        origins = [[each.tool, ", ".join(each.labels), when(each.at)] for each in memory.origins(row.memory)]
        detail.tables.append(Table(_("What it has been given"), [_("Tool"), _("Labels"), _("First at")], origins))
        detail.properties = [
            (_("Session"), code(row.pk)),
            (_("Agent"), link(row.agent)),
            (_("User"), row.user),
            (_("Delegated by"), row.parent and stories.linked(row.parent, address(request, Session, row.parent_id))),
            (_("Client"), row.client),
            (_("Tenant"), row.tenant),
            (_("Scene"), row.scene),
            (_("Scope"), _scope(row)),
            (_("Started at"), when(row.created_at)),
            (_("Expires at"), when(row.expires_at)),
            (_("Ended at"), when(row.ended_at)),
        ]
        detail.links = lists(request, Call, q=row.pk)
        if visibility.may_list(request.user, Event):
            detail.links.append(Button(_("Timeline"), url(Event, "timeline", session=row.pk)))
        return detail

    def has_add_permission(self, request: HttpRequest) -> bool:
        return self.may(request, "change")

    @route("change", row=False)
    def add_page(self, request: HttpRequest) -> HttpResponse:
        """The token is in the answer to this POST and nowhere else."""
        form = TokenForm(request)
        if not form.attempt(lambda: sessions.issue_long_token(**form.cleaned_data, by=person(request))):
            intro = _("For a desktop app or an IDE that can only send a fixed header. It is shown once.")
            return self.ask(request, form, _("Issue a long token"), intro=intro, submit=_("Issue"))
        session, token = form.result
        shown = {"token": token, "until": when(session.expires_at), "clients": clients.settings_for(token)}
        return self.render(request, "token", _("Long token of %s") % session.agent, session, **shown)

    @route("change", post=True, owners=True)
    def end_page(self, request: HttpRequest, session: Session) -> HttpResponse:
        kill_switches.end_sessions(Session.objects.filter(pk=session.pk), by=person(request))
        return self.done(request, _("Ended. Its token no longer works, and its waiting calls are cancelled."), session)

    @route("change", post=True)
    def clear_page(self, request: HttpRequest, session: Session) -> HttpResponse:
        if not sessions.is_long_token(session):
            messages.error(request, _("Staff clear only a long token's labels. A signed-in person clears their own."))
            return redirect(url(session))
        memory.clear(session, by=person(request))
        return self.done(request, _("Cleared. Its holder must start a new conversation."), session)

    @admin.action(description=gettext_lazy("End"), permissions=["change"])
    def end(self, request: HttpRequest, queryset: QuerySet[Session]) -> HttpResponse:
        effect = _("Their tokens stop working, and their waiting calls are cancelled.")
        done = ngettext_lazy("Ended %d session.", "Ended %d sessions.")
        return self.act_on_selected(request, queryset, kill_switches.end_sessions, effect=effect, done=done)
