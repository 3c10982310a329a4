"""Roles, with their grants and the agents that have them."""

from typing import Any

from django import forms
from django.contrib import admin
from django.db.models import Count
from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from permissions import services, signing
from permissions.models import Grant, Role
from permissions.rules import Exemption
from reach_project.admin import grants, signatures
from reach_project.admin.base import BaseAdmin, person, posted, route
from reach_project.admin.display import Button, Detail, url
from reach_project.admin.forms import Form
from registry import services as registry
from registry import visibility


@admin.register(Role)
class RoleAdmin(BaseAdmin):
    list_display = ["name", "grant_count", "agent_count", "about"]
    search_fields = ["name", "description"]
    ordering = ["name"]

    def get_queryset(self, request: HttpRequest) -> Any:
        counts = {"granted": Count("grants", distinct=True), "held": Count("assignment", distinct=True)}
        return super().get_queryset(request).annotate(**counts)

    @admin.display(description=gettext_lazy("grants"), ordering="granted")
    def grant_count(self, role: Any) -> str:
        return str(role.granted)

    @admin.display(description=gettext_lazy("agents"), ordering="held")
    def agent_count(self, role: Any) -> str:
        return str(role.held)

    @admin.display(description=gettext_lazy("description"))
    def about(self, role: Role) -> str:
        return role.description[:120]

    def detail(self, request: HttpRequest, row: Role) -> Detail:
        detail = Detail(
            row.name, row.description, buttons=self.buttons(request, row, edit=_("Edit"), delete=_("Delete"))
        )
        detail.properties = [
            (_("Agents"), grants.some_agents(row.agents.all(), row) or _("None. Give it on an agent's page."))
        ]
        table = grants.table(_("Grants"), row.grants.all(), _("It allows nothing yet."))
        if visibility.may(request.user, "add", Grant):
            table.button = Button(_("Add a grant"), url(Grant, "add", role=row))
        detail.tables = [table]
        detail.buttons += self.buttons(
            request, row, exempt=_("Edit the exemption") if row.exemption else _("Exempt from approval")
        )
        if row.exemption:
            detail.buttons += self.buttons(request, row, "danger", unexempt=_("End the exemption"))
            detail.properties.append((_("Reason for the exemption"), row.exemption["reason"]))
            renew = self.buttons(request, row, renew=_("Ask for fresh signatures"))
            detail.notices += signatures.notices(signing.EXEMPTION, row, renew)
        return detail

    @route("change")
    def exempt_page(self, request: HttpRequest, role: Role) -> HttpResponse:
        form = Form(posted(request))
        form.add_settings(Exemption, role.exemption or {}, ["expires"])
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
        return signatures.renew(request, signing.EXEMPTION, role)

    @route("add", row=False)
    def add_page(self, request: HttpRequest) -> HttpResponse:
        return self._save(request, None, _("Add a role"))

    @route("change")
    def edit_page(self, request: HttpRequest, role: Role) -> HttpResponse:
        return self._save(request, role, _("Edit %s") % role)

    def _save(self, request: HttpRequest, role: Role | None, title: str) -> HttpResponse:
        form, name = Form(posted(request)), role.name if role else request.POST.get("name", "").strip()
        if not role:
            form.fields["name"] = forms.CharField(label=_("Name"), max_length=64)
        form.fields["description"] = forms.CharField(
            label=_("Description"),
            required=False,
            initial=role and role.description,
            widget=forms.Textarea({"rows": 2}),
        )

        def save() -> None:
            if not role:
                registry.require_new(Role, name)
            services.save_role(name, form.cleaned_data["description"], by=person(request))

        if form.attempt(save, f"roles.{name}"):
            return self.done(request, _("Saved %s.") % name, Role.objects.get(name=name))
        return self.ask(request, form, title, role)

    @route("delete")
    def delete_page(self, request: HttpRequest, role: Role) -> HttpResponse:
        return self.remove(request, role, _("Its grants are revoked, and every agent loses it."), services.delete_role)
