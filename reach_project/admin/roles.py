"""Roles, with their grants and the agents that have them."""

from typing import Any

from django import forms
from django.contrib import admin
from django.db.models import Count
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from permissions import services, signing
from permissions.insight import history, usage
from permissions.models import Grant, Role
from permissions.rules import Exemption
from reach_project.admin import grants, signatures
from reach_project.admin.base import BaseAdmin, person, posted, route
from reach_project.admin.display import Button, Detail, Notice, Table, badge, column, link, url
from reach_project.admin.forms import DigestForm, Form
from registry import services as registry
from registry import visibility
from registry.wording import few


class RoleForm(Form):
    name = forms.CharField(label=gettext_lazy("Name"), max_length=64)
    description = forms.CharField(label=gettext_lazy("Description"), required=False, widget=forms.Textarea({"rows": 2}))

    def __init__(self, request: HttpRequest, role: Role | None) -> None:
        super().__init__(posted(request))
        self.is_new, self.by = role is None, person(request)
        self.role_name = role.name if role else request.POST.get("name", "").strip()
        if role:
            del self.fields["name"]
            self.initial["description"] = role.description

    def save(self) -> Role:
        if self.is_new:
            registry.require_new(Role, self.role_name)
        return services.save_role(self.role_name, self.cleaned_data["description"], by=self.by)


class ExemptionForm(Form):
    def __init__(self, request: HttpRequest, role: Role) -> None:
        super().__init__(posted(request))
        self.add_settings(Exemption, role.exemption or {}, ["expires"])


def _narrowing_tables(uses: list[usage.Use]) -> list[Table]:
    changes, lost = [], []
    for use in uses:
        if use.unused:
            fate = badge(_("narrowed"), "warn") if use.used else badge(_("revoked"), "bad")
            kept = few(list(use.used), 20) or _("nothing")
            changes.append([link(use.grant), fate, kept, f"{len(use.unused):,}"])
            lost += [[tool, link(use.grant)] for tool in use.unused]
    return [
        Table(_("Grants"), [_("Grant"), _("Will be"), _("Keeps"), _("Loses")], changes),
        Table(_("Tools that go (%s)") % f"{len(lost):,}", [_("Tool"), _("From grant")], lost),
    ]


@admin.register(Role)
class RoleAdmin(BaseAdmin):
    list_display = ["name", column(gettext_lazy("grants"), "granted"), column(gettext_lazy("agents"), "held"), "about"]
    search_fields = ["name", "description"]
    ordering = ["name"]

    def get_queryset(self, request: HttpRequest) -> Any:
        counts = {"granted": Count("grants", distinct=True), "held": Count("assignment", distinct=True)}
        return super().get_queryset(request).annotate(**counts)

    @admin.display(description=gettext_lazy("description"))
    def about(self, role: Role) -> str:
        return role.description[:120]

    def detail(self, request: HttpRequest, row: Role) -> Detail:
        detail = Detail(row.name, row.description)
        detail.buttons = self.buttons(request, row, narrow=_("Narrow to what it used"))
        detail.buttons += self.buttons(request, row, edit=_("Edit"), delete=_("Delete"))
        agents = grants.some_agents(row.agents.all(), row)
        detail.properties = [(_("Agents"), agents or _("None. Give it on an agent's page."))]
        table = grants.table(_("Grants"), row.grants.all(), _("It allows nothing yet."))
        if visibility.may(request.user, "add", Grant):
            table.button = Button(_("Add a grant"), url(Grant, "add", role=row))
        detail.tables = [table]
        exempt = _("Edit the exemption") if row.exemption else _("Exempt from approval")
        detail.buttons += self.buttons(request, row, exempt=exempt)
        if row.exemption:
            detail.buttons += self.buttons(request, row, "danger", unexempt=_("End the exemption"))
            detail.properties.append((_("Reason for the exemption"), row.exemption["reason"]))
            renew = self.button(request, row, renew=_("Ask for fresh signatures"))
            detail.notices += signatures.notices(signing.EXEMPTION, row, renew)
        return detail

    @route("change")
    def exempt_page(self, request: HttpRequest, role: Role) -> HttpResponse:
        form = ExemptionForm(request, role)
        place = f"roles.{role}.exempt"
        if form.attempt(lambda: services.set_exemption(role, form.settings[Exemption], by=person(request)), place):
            return self.done(request, _("Saved."), role)
        intro = _(
            "Once two people in security sign, the role's high-risk calls run with no approval, and each is flagged "
            "in the audit log. It covers only the agents, tools and rules that the role has then."
        )
        return self.ask(request, form, _("Exempt %s from approval") % role, role, intro=intro)

    @route("change", post=True)
    def unexempt_page(self, request: HttpRequest, role: Role) -> HttpResponse:
        services.set_exemption(role, None, by=person(request))
        return self.done(request, _("Its high-risk calls are held again."), role)

    @route("change", post=True)
    def renew_page(self, request: HttpRequest, role: Role) -> HttpResponse:
        return redirect(url(signing.EXEMPTION.renew(role, by=person(request))))

    @route("add", row=False)
    def add_page(self, request: HttpRequest) -> HttpResponse:
        return self.edit_page(request, None)

    @route("change")
    def edit_page(self, request: HttpRequest, role: Role | None) -> HttpResponse:
        form = RoleForm(request, role)
        if form.attempt(form.save, f"roles.{form.role_name}"):
            return self.done(request, _("Saved %s.") % form.result, form.result)
        return self.ask(request, form, _("Edit %s") % role if role else _("Add a role"), role, what_if=bool(role))

    @route("change")
    def narrow_page(self, request: HttpRequest, role: Role) -> HttpResponse:
        form = DigestForm(posted(request))
        if form.attempt(lambda: usage.narrow_role(role, form.cleaned_data["shown"], by=person(request))):
            return self.done(request, _("Narrowed. It holds from the next call."), role)
        uses = usage.of(role.grants.all())
        if not any(use.unused for use in uses):
            said = _("It used all of its tools in the last 30 days. There is nothing to take.")
            return self.done(request, said, role)
        form.carry("shown", usage.plan_digest(uses))
        notices = []
        if edge := usage.gap():
            notices.append(Notice(history.archive_note(edge)))
        if young := [str(use.grant) for use in uses if use.unused and use.young]:
            text = _("Granted or edited within those 30 days, so perhaps not used yet: %s.")
            notices.append(Notice(text % few(young, 10)))
        intro = _("It keeps the tools that it called in the last 30 days, with their limits, and loses the rest.")
        agents = [(_("Agents"), few([agent.name for agent in role.agents.all()], 20))]
        more = {"intro": intro, "properties": agents, "notices": notices, "tables": _narrowing_tables(uses)}
        title = _("Narrow %s?") % role
        return self.ask(request, form, title, role, submit=_("Narrow"), style="danger", what_if=True, **more)

    @route("delete")
    def delete_page(self, request: HttpRequest, role: Role) -> HttpResponse:
        return self.remove(request, role, _("Its grants are revoked, and every agent loses it."), services.delete_role)
