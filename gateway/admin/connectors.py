"""Adds to a connector's pages its activity, its stop button and deleting it."""

from django.contrib import admin
from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext as _

from audit.models import Event
from gateway import stops
from gateway.models import Call
from permissions.insight.models import Access
from registry import visibility
from registry.admin import connectors
from registry.admin.pages import lists, person, route
from registry.admin.sheets import Button, Sheet, url
from registry.models import Connector, Tool


@admin.register(Connector)
class ConnectorPages(connectors.ConnectorPages):
    def sheet(self, request: HttpRequest, row: Connector) -> Sheet:
        sheet = super().sheet(request, row)
        sheet.buttons += self.buttons(request, row, delete=_("Delete"))
        if row.enabled:
            sheet.buttons += self.buttons(request, row, "danger", disable=_("Disable"))
        else:
            sheet.buttons += self.buttons(request, row, "primary", enable=_("Enable"))
        if visibility.may_list(request.user, Access):
            sheet.links.append(Button(_("Who can touch it"), url(Access, connector=row.name)))
        sheet.links += lists(request, Tool, Call, Event, connector=row.name)
        return sheet

    @route("change", post=True, owners=True)
    def disable_page(self, request: HttpRequest, connector: Connector) -> HttpResponse:
        stops.disable(connector, by=person(request))
        return self.done(request, _("Disabled. New calls are refused, and waiting ones are cancelled."), connector)

    @route("change", post=True)
    def enable_page(self, request: HttpRequest, connector: Connector) -> HttpResponse:
        stops.enable(connector, by=person(request))
        return self.done(request, _("Enabled."), connector)

    @route("delete")
    def delete_page(self, request: HttpRequest, connector: Connector) -> HttpResponse:
        effect = _("Its tools leave every grant, its secrets are erased and its waiting calls are cancelled.")
        return self.remove(request, connector, effect, stops.delete_connector)
