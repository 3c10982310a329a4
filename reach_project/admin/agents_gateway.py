"""Adds to an agent's pages its activity, its stop button and deleting it."""

from django.contrib import admin
from django.http import HttpRequest, HttpResponse
from django.urls import reverse
from django.utils.translation import gettext as _

from audit.models import Event
from gateway.models import Call
from gateway.services import kill_switches
from permissions.insight.models import Access, Explanation
from permissions.models import Session
from reach_project.admin import (
    agents,
    explaining,  # noqa: F401 - It registers itself.
)
from reach_project.admin.base import lists, person, route
from reach_project.admin.display import Button, Detail, url
from registry import visibility
from registry.models import Agent


@admin.register(Agent)
class AgentAdmin(agents.AgentAdmin):
    def detail(self, request: HttpRequest, row: Agent) -> Detail:
        detail = super().detail(request, row)
        detail.buttons += self.buttons(request, row, delete=_("Delete"))
        if row.suspended:
            detail.buttons += self.buttons(request, row, "primary", reinstate=_("Reinstate"))
        else:
            detail.buttons += self.buttons(request, row, "danger", suspend=_("Suspend"))
        if not row.suspended and admin.site.get_model_admin(Session).has_add_permission(request):
            detail.links.append(
                Button(_("Issue a long token"), f"{reverse('admin:permissions_session_add')}?agent={row.pk}")
            )
        if visibility.may_list(request.user, Access):
            detail.links.append(Button(_("What it can do"), url(Access, agent=row.name)))
            detail.links.append(Button(_("Explain a call"), url(Explanation, agent=row.name)))
        detail.links += lists(request, Session, Call, agent=row.pk) + lists(request, Event, agent=row.name)
        return detail

    @route("change", post=True, owners=True)
    def suspend_page(self, request: HttpRequest, agent: Agent) -> HttpResponse:
        kill_switches.suspend(agent, by=person(request))
        return self.done(request, _("Suspended. Its sessions have ended, and its waiting calls are cancelled."), agent)

    @route("change", post=True, restores=True)
    def reinstate_page(self, request: HttpRequest, agent: Agent) -> HttpResponse:
        kill_switches.reinstate(agent, by=person(request))
        return self.done(request, _("Reinstated. It can open new sessions."), agent)

    @route("delete")
    def delete_page(self, request: HttpRequest, agent: Agent) -> HttpResponse:
        effect = _("Its secrets and sessions stop working, and its waiting calls are cancelled. Its events stay.")
        return self.remove(request, agent, effect, kill_switches.delete_agent)
