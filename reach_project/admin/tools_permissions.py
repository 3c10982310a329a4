"""Adds to the tools' pages who is granted each, and granting a selection."""

from typing import Any

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy, ngettext

from approvals import downgrades
from permissions.models import Grant
from reach_project.admin import grants, signatures, tools
from reach_project.admin.base import person, route
from reach_project.admin.display import Detail, Notice, url
from registry import approval_requirements, visibility
from registry.models import Agent, Tool


class GrantSelectionForm(tools.SelectionForm, grants.GrantFields):
    """Grants the selected tools."""


class ToolAdmin(tools.ToolAdmin):
    actions = [*tools.ToolAdmin.actions, "grant"]

    def detail(self, request: HttpRequest, row: Tool) -> Detail:
        detail = super().detail(request, row)
        if visibility.may_list(request.user, Grant):
            held = visibility.visible(request.user, Grant).filter(tools=row)
            agents = visibility.visible(request.user, Agent).filter(roles__grants__in=held).distinct()
            detail.properties.append((_("Granted to agents"), grants.some_agents(agents)))
            detail.tables.insert(0, grants.table(_("Grants"), held, _("Nobody is granted it.")))
        if approval_requirements.waits(row):
            approval = downgrades.DOWNGRADE.waiting().filter(terms__tools__has_key=row.name).first()
            button = next(iter(self.buttons(request, row, renew=_("Ask for signatures"))), None)
            text = _("This takes effect only when two people in security sign it: %s") % downgrades.effect(row.floor)
            detail.notices.append(Notice(text, signatures.to_sign(approval) if approval and button else button))
        return detail

    @route("change", post=True)
    def renew_page(self, request: HttpRequest, tool: Tool) -> HttpResponse:
        return redirect(url(downgrades.ask_again(tool, by=person(request)) or tool))

    def has_grant_permission(self, request: HttpRequest) -> bool:
        return visibility.may(request.user, "add", Grant)

    @admin.action(description=gettext_lazy("Grant to a role…"), permissions=["grant"])
    def grant(self, request: HttpRequest, queryset: QuerySet[Any]) -> HttpResponse:
        form = GrantSelectionForm(request, queryset)
        form.add_grant_fields(request)
        if form.attempt(lambda: form.save(list(form.tools().values_list("name", flat=True))), "grant"):
            return self.done(request, _("Granted. It holds from the next call."), form.saved)
        title = ngettext("Grant %s tool", "Grant %s tools", form.count) % f"{form.count:,}"
        return self.ask(
            request,
            form,
            title,
            properties=form.properties,
            submit=_("Grant"),
            back=request.get_full_path(),
            what_if=True,
        )
