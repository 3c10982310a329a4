"""Adds to a tool's pages what waits, its drift, rolling back and retiring it."""

from datetime import timedelta

from django import forms
from django.contrib import admin
from django.db.models import Count, Max, Q
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils import timezone
from django.utils.translation import gettext as _

from audit.models import Event
from gateway.monitoring import drift, schema_changes
from reach_project.admin import changes, tools_permissions, version_acceptance
from reach_project.admin.base import person, posted, route
from reach_project.admin.display import Button, Detail, Notice, Table, badge, url, when
from reach_project.admin.forms import Form
from registry import importing, lifecycle, services, visibility
from registry.adapters.base import BadConfig
from registry.models import Agent, Tool

TRAFFIC = timedelta(days=7)


@admin.register(Tool)
class ToolAdmin(tools_permissions.ToolAdmin):
    def detail(self, request: HttpRequest, row: Tool) -> Detail:
        detail, step, top = super().detail(request, row), row.settings.lifecycle, list[Table]()
        if not row.removed:
            detail.buttons += self.buttons(request, row, retire=_("Retire…") if step == "active" else _("Retirement…"))
        if row.drift:
            detail.badges.append(badge(_("drifted"), "bad"))
            text = _("It no longer matches its system, and takes no calls. Re-import its connector.")
            detail.notices.append(Notice(text, Button(_("Open the connector"), url(row.connector)), "bad"))
        if row.pending:
            review = next(iter(self.buttons(request, row, "primary", review=_("Review"))), None)
            text = _("The change below waits for someone in security.")
            if row.switch_at:
                text = _("The change below takes effect at %s. Agents are being told.") % when(row.switch_at)
            detail.notices.append(Notice(text, review))
            top += version_acceptance.explained(
                request, _("What waits"), version_acceptance.waiting(Tool.objects.filter(pk=row.pk))
            )
        found = {each.tool.name: each.changes for each in drift.findings(row.connector) if each.tool == row}
        top.append(changes.table(_("How its system differs"), found))
        if step != "active":
            detail.badges.append(badge(_steps()[step], "warn"))
            top.append(_traffic(request, row))
        detail.tables[:0] = top
        return detail

    @route("change")
    def review_page(self, request: HttpRequest, tool: Tool) -> HttpResponse:
        return version_acceptance.review(self, request, tool, Tool.objects.filter(pk=tool.pk))

    @route("change")
    def restore_page(self, request: HttpRequest, tool: Tool) -> HttpResponse:
        number = request.GET.get("version", "")
        version = next((each for each in tool.versions.defer("spec") if str(each.number) == number), None)
        if version is None:
            return redirect(url(tool))
        form = Form(posted(request))
        form.watch("version", _("Current version"), tool.version_id)
        if form.attempt(lambda: schema_changes.restore(version, by=person(request))):
            return self.done(request, _("%s is current from the next call.") % version, tool)
        intro = lifecycle.why_not_restore(version) or _(
            "It holds at once, and until the connector describes the tool in a new way. "
            "If this version needs fewer approvals, that part waits for two people in security."
        )
        tables = version_acceptance.explained(request, _("Difference"), {tool: importing.changes_to(tool, version)})
        title = _("Make %(version)s of %(tool)s current?") % {"version": version, "tool": tool}
        return self.ask(request, form, title, tool, intro=intro, tables=tables, submit=_("Make it current"), wide=True)

    @route("change")
    def retire_page(self, request: HttpRequest, tool: Tool) -> HttpResponse:
        form, steps = Form(posted(request)), _steps()
        form.fields["lifecycle"] = forms.ChoiceField(
            label=_("Step"),
            widget=forms.RadioSelect,
            choices=[(step, label.capitalize()) for step, label in steps.items()],
            initial=tool.settings.lifecycle,
            help_text=_("Take them in order, as the traffic falls. A deprecated tool still works, and says so."),
        )
        form.fields["successor"] = forms.CharField(
            label=_("Successor"),
            required=False,
            initial=tool.settings.successor,
            help_text=_("The full name of the tool that agents are told to use. They need a grant for it."),
        )

        def save() -> None:
            successor = form.cleaned_data["successor"]
            if successor and not Tool.objects.filter(name=successor, removed=False).exclude(pk=tool.pk).exists():
                raise BadConfig(_("There is no other tool '%s'.") % successor, "form.successor")
            services.configure_tool(tool, tool.stored_settings | form.cleaned_data, by=person(request))

        if form.attempt(save, "form"):
            return self.done(request, _("Saved %s.") % tool, tool)
        return self.ask(request, form, _("Retire %s") % tool, tool, tables=[_traffic(request, tool)])


def _steps() -> dict[str, str]:
    return {
        "active": _("active"),
        "deprecated": _("deprecated"),
        "closing": _("open sessions only"),
        "retired": _("retired"),
    }


def _traffic(request: HttpRequest, tool: Tool) -> Table:
    now, refused = timezone.now(), Q(type="call.refused")
    tried = Event.objects.filter(refused | Q(type="call.started"), tool=tool.name, at__gte=now - TRAFFIC)
    counted = tried.values_list("agent").annotate(
        day=Count("pk", ~refused & Q(at__gte=now - timedelta(days=1))),
        week=Count("pk", ~refused),
        refusals=Count("pk", refused),
        last=Max("at"),
    )
    known = set(visibility.visible(request.user, Agent).values_list("name", flat=True))
    rows = [
        [agent if agent in known else _("another agent"), *(f"{count:,}" for count in counts), when(last)]
        for agent, *counts, last in counted.order_by("-week")
    ]
    columns = [_("Agent"), _("24 hours"), _("7 days"), _("Refused"), _("Last call")]
    return Table(_("Remaining traffic"), columns, rows, _("No agent has called it in the last 7 days."))
