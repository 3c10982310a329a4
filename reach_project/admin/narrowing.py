"""Adds to a role's pages narrowing it to what it really used."""

from django import forms
from django.contrib import admin
from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext as _

from permissions.insight import history, usage
from permissions.models import Role
from reach_project.admin import roles
from reach_project.admin.base import person, posted, route
from reach_project.admin.display import Detail, Notice, Table, badge, link
from reach_project.admin.forms import Form
from registry.wording import few

admin.site.unregister(Role)


@admin.register(Role)
class RoleAdmin(roles.RoleAdmin):
    def detail(self, request: HttpRequest, row: Role) -> Detail:
        detail = super().detail(request, row)
        detail.buttons[:0] = self.buttons(request, row, narrow=_("Narrow to what it used"))
        return detail

    @route("change")
    def narrow_page(self, request: HttpRequest, role: Role) -> HttpResponse:
        form = Form(posted(request))
        form.fields["shown"] = forms.CharField(widget=forms.HiddenInput)
        if form.attempt(lambda: usage.narrow_role(role, form.cleaned_data["shown"], by=person(request))):
            return self.done(request, _("Narrowed. It holds from the next call."), role)
        uses = usage.of(role.grants.all())
        if not any(use.unused for use in uses):
            return self.done(
                request, _("It used all of its tools in the last 30 days. There is nothing to take."), role
            )
        form.carry("shown", usage.plan_digest(uses))
        notices = [Notice(history.archive_note(edge))] if (edge := usage.gap()) else []
        if young := [str(use.grant) for use in uses if use.unused and use.young]:
            notices.append(
                Notice(_("Granted or edited within those 30 days, so perhaps not used yet: %s.") % few(young, 10))
            )
        rows = [
            [
                link(use.grant),
                badge(_("narrowed"), "warn") if use.used else badge(_("revoked"), "bad"),
                few(list(use.used), 20) or _("nothing"),
                f"{len(use.unused):,}",
            ]
            for use in uses
            if use.unused
        ]
        going = [[tool, link(use.grant)] for use in uses for tool in use.unused]
        tables = [
            Table(_("Grants"), [_("Grant"), _("Will be"), _("Keeps"), _("Loses")], rows),
            Table(_("Tools that go (%s)") % f"{len(going):,}", [_("Tool"), _("From grant")], going),
        ]
        intro = _("It keeps the tools that it called in the last 30 days, with their limits, and loses the rest.")
        agents = [(_("Agents"), few([agent.name for agent in role.agents.all()], 20))]
        more = {"intro": intro, "properties": agents, "notices": notices, "tables": tables}
        return self.ask(request, form, _("Narrow %s?") % role, role, submit=_("Narrow"), style="danger", **more)
