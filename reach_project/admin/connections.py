"""Who is signed in, with which client, and the buttons that cut off a connection, a person or a client."""

from collections.abc import Callable
from typing import Any

from django.contrib import admin
from django.db import transaction
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy, ngettext_lazy

from permissions import accounts as linked_accounts
from permissions.models import Session
from reach_project.admin.base import BaseAdmin, by_name, person, posted, route
from reach_project.admin.display import Detail, Table, column, link, listed, when
from reach_project.admin.forms import Form
from reach_project.login import accounts
from reach_project.signin import clients, connections
from reach_project.signin.models import Client, Connection
from registry import visibility
from registry.adapters.base import BadConfig
from registry.models import Agent


@admin.register(Connection)
class ConnectionAdmin(BaseAdmin):
    list_display = [
        column(gettext_lazy("person"), "user"),
        "client",
        "agent",
        column(gettext_lazy("last refreshed"), "refreshed_at", when),
    ]
    list_filter = [by_name(Client, "client", key="pk"), by_name(Agent, "session__agent", key="pk")]
    search_fields = ["user__username"]
    search_help_text = gettext_lazy("Person")
    ordering = ["-refreshed_at"]
    actions = ["disconnect"]

    def may(self, request: HttpRequest, verb: str) -> bool:
        """A connection is a session, so the rights over all sessions apply."""
        return visibility.may(request.user, verb, Session)

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return self.may(request, "view")

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return self.may(request, "change")

    def get_queryset(self, request: HttpRequest) -> QuerySet[Connection]:
        return connections.live()

    @admin.display(description=gettext_lazy("agent"), ordering="session__agent__name")
    def agent(self, connection: Connection) -> str:
        return connection.session.agent.name

    def detail(self, request: HttpRequest, row: Connection) -> Detail:
        detail = Detail(str(row))
        detail.buttons = self.buttons(
            request, row, "danger", end=_("Disconnect"), person=_("Cut off the person"), client=_("Cut off the client")
        )
        detail.properties = [
            (_("Person"), row.user.username),
            (_("Groups"), listed(row.session.as_caller().groups)),
            (_("Client"), link(row.client)),
            (_("Returns to"), row.redirect_uri),
            (_("Agent"), link(row.session.agent)),
            (_("Session"), link(row.session)),
            (_("Started at"), when(row.session.created_at)),
            (_("last refreshed").capitalize(), when(row.refreshed_at)),
        ]
        others = connections.live(row.user).exclude(pk=row.pk)
        linked = row.user.linked_accounts.select_related("connector").prefetch_related("agents")
        detail.tables = [
            Table(
                _("Their other connections"),
                [_("Client"), _("Agent")],
                [(link(other, other.client), other.session.agent.name) for other in others],
            ),
            Table(
                _("Linked accounts"),
                [_("Connector"), _("Agents")],
                [(account.connector.name, listed(account.agents.all())) for account in linked],
            ),
        ]
        return detail

    @route("change", post=True)
    def end_page(self, request: HttpRequest, row: Connection) -> HttpResponse:
        connections.disconnect(Connection.objects.filter(pk=row.pk), by=person(request))
        return self.done(request, _("Disconnected. They can sign in again."), Connection)

    @route("change")
    def person_page(self, request: HttpRequest, row: Connection) -> HttpResponse:
        @transaction.atomic
        def cut_off() -> None:
            if row.user == request.user:
                raise BadConfig(_("You cannot cut off yourself. Disconnect the client instead."))
            accounts.disable(row.user.username, by=person(request))
            linked_accounts.unlink(row.user.linked_accounts.all(), by=person(request))

        effect = _(
            "Their account is disabled, their connections end, their waiting calls are cancelled, and the gateway "
            "deletes the tokens of their linked accounts. Only the operator can let them in again, with `reach user`."
        )
        return self._cut_off(request, row, row.user.username, effect, cut_off)

    @route("change")
    def client_page(self, request: HttpRequest, row: Connection) -> HttpResponse:
        effect = _("Everyone's connections from this client end, and nobody can sign in with it until it is unblocked.")
        return self._cut_off(
            request, row, row.client.name, effect, lambda: clients.block(row.client, by=person(request))
        )

    def _cut_off(
        self, request: HttpRequest, row: Connection, name: str, effect: str, service: Callable[[], object]
    ) -> HttpResponse:
        form = Form(posted(request))
        if form.attempt(service):
            return self.done(request, _("%s is cut off.") % name, Connection)
        return self.ask(request, form, _("Cut off %s?") % name, row, intro=effect, submit=_("Cut off"), style="danger")

    @admin.action(description=gettext_lazy("Disconnect"), permissions=["change"])
    def disconnect(self, request: HttpRequest, queryset: QuerySet[Connection]) -> HttpResponse:
        effect = _("These connections end, and their waiting calls are cancelled. Their people can sign in again.")
        done = ngettext_lazy("Ended %d session.", "Ended %d sessions.")
        return self.act_on_selected(request, queryset, connections.disconnect, effect=effect, done=done)
