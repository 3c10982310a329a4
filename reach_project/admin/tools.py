"""The catalogue: find tools, read and change one, and classify or grant one or thousands."""

from datetime import timedelta
from typing import Any

from django.contrib import admin, messages
from django.db import transaction
from django.db.models import Count, Max, Q, QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils import timezone
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy, ngettext

from approvals import downgrades
from audit.models import Event
from gateway.monitoring import drift, schema_changes
from permissions.models import Grant
from reach_project.admin import changes, fields, grants, parameters, quality, signatures, tool_forms, version_acceptance
from reach_project.admin.base import BaseAdmin, by_name, person, posted, route
from reach_project.admin.display import Button, Detail, Notice, Table, badge, link, operation, risk_badge, url, when
from reach_project.admin.forms import Form, changed
from reach_project.admin.tool_filters import ByLooks, ByMethod, ByPath, ByRisk, ByTag
from reach_project.admin.versions import version_badge
from registry import approval_requirements, importing, label_suggestions, lifecycle, services, visibility
from registry.adapters.base import BadConfig
from registry.models import Agent, Connector, Tool
from registry.settings import ToolSettings

TRAFFIC = timedelta(days=7)


@admin.register(Tool)
class ToolAdmin(BaseAdmin):
    list_display = ["name", risk_badge, operation, "shown_tags", "looks"]
    list_filter = [by_name(Connector, "connector__name"), ByTag, ByPath, ByMethod, ByRisk, ByLooks]
    list_per_page = 100
    search_fields = ["name", "path", "description"]
    actions = ["classify", "grant"]

    @admin.display(description=gettext_lazy("tags"))
    def shown_tags(self, tool: Tool) -> str:
        return ", ".join(tool.tags)

    @admin.display(description=gettext_lazy("looks like"))
    def looks(self, tool: Tool) -> str:
        tag = approval_requirements.flag(tool)
        return badge(tag, "warn") if tag else ""

    def detail(self, request: HttpRequest, row: Tool) -> Detail:
        detail = Detail(row.name, row.description, [risk_badge(row)], notices=self._notices(request, row))
        step = row.settings.lifecycle
        detail.buttons = self.buttons(request, row, edit=_("Edit"))
        if not row.removed:
            detail.buttons += self.buttons(request, row, retire=_("Retire…") if step == "active" else _("Retirement…"))
            detail.links = self.buttons(request, row, quality=_("Quality"))
        shown_above = ("risk", "tags", "description", "labels")
        own = {key: value for key, value in row.stored_settings.items() if key not in shown_above}
        detail.properties = [
            (_("Connector"), link(row.connector)),
            (_("Operation"), operation(row)),
            (_("Tags"), self.shown_tags(row)),
            (_("Imported risk"), row.get_imported_risk_display() if row.imported_risk != row.risk else ""),
            (_("Looks like"), self.looks(row)),
            (_("Labels"), ", ".join(label_suggestions.in_force(row))),
            (_("Suggested labels"), ", ".join(label_suggestions.of_tool(row))),
            *fields.properties(ToolSettings, own),
        ]

        if row.pending:
            waiting = version_acceptance.waiting(Tool.objects.filter(pk=row.pk))
            detail.tables += version_acceptance.explained(request, _("What waits"), waiting)
        if row.drift:
            detail.badges.append(badge(_("drifted"), "bad"))
        drifted = {each.tool.name: each.changes for each in drift.findings(row.connector) if each.tool == row}
        detail.tables.append(changes.table(_("How its system differs"), drifted))
        if step != "active":
            detail.badges.append(badge(tool_forms.LIFECYCLE[step], "warn"))
            detail.tables.append(_traffic(request, row))
        if visibility.may_list(request.user, Grant):
            held = visibility.visible(request.user, Grant).filter(tools=row)
            agents = visibility.visible(request.user, Agent).filter(roles__grants__in=held).distinct()
            detail.properties.append((_("Granted to agents"), grants.some_agents(agents)))
            detail.tables.append(grants.table(_("Grants"), held, _("Nobody is granted it.")))
        if row.version:
            detail.tables.append(parameters.table(importing.spec_of(row.version.spec).input_schema))
        versions = [
            [link(each), when(each.created_at), version_badge(row, each)]
            for each in row.versions.defer("spec").order_by("-number")
        ]
        detail.tables.append(Table(_("Schema versions"), [_("Version"), _("Imported at"), ""], versions))
        return detail

    def _notices(self, request: HttpRequest, row: Tool) -> list[Notice]:
        notices = []
        if approval_requirements.flag(row):
            text = _("Its name or path looks dangerous, so every call is held until someone chooses its risk.")
            notices.append(Notice(text))
        if approval_requirements.waits(row):
            approval = downgrades.DOWNGRADE.waiting().filter(terms__tools__has_key=row.name).first()
            button = self.button(request, row, renew=_("Ask for signatures"))
            if approval and button:
                button = signatures.to_sign(approval)
            text = _("This takes effect only when two people in security sign it: %s") % downgrades.effect(row.floor)
            notices.append(Notice(text, button))
        if row.drift:
            text = _("It no longer matches its system, and takes no calls. Re-import its connector.")
            notices.append(Notice(text, Button(_("Open the connector"), url(row.connector)), "bad"))
        if row.pending:
            text = _("The change below waits for someone in security.")
            if row.switch_at:
                text = _("The change below takes effect at %s. Agents are being told.") % when(row.switch_at)
            notices.append(Notice(text, self.button(request, row, "primary", review=_("Review"))))
        return notices

    @route("change")
    def edit_page(self, request: HttpRequest, tool: Tool) -> HttpResponse:
        form = tool_forms.SettingsForm(request, tool)
        if form.save():
            return self.done(request, _("Saved %s.") % tool, tool)
        properties = [(_("Operation"), operation(tool)), (_("Imported risk"), tool.get_imported_risk_display())]
        return self.ask(request, form, _("Edit %s") % tool, tool, properties=properties, what_if=True)

    @route("change", post=True)
    def renew_page(self, request: HttpRequest, tool: Tool) -> HttpResponse:
        return redirect(url(downgrades.ask_again(tool, by=person(request)) or tool))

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
        form.watch("version", tool.version_id, changed(_("Current version")))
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
        form = tool_forms.RetireForm(request, tool)
        if form.save():
            return self.done(request, _("Saved %s.") % tool, tool)
        return self.ask(request, form, _("Retire %s") % tool, tool, tables=[_traffic(request, tool)])

    @route("view", row=False)
    def ranking_page(self, request: HttpRequest) -> HttpResponse:
        return self.show(request, quality.ranking(request))

    @route("view")
    def quality_page(self, request: HttpRequest, tool: Tool) -> HttpResponse:
        detail = quality.of_tool(request, tool)
        detail.buttons = self.buttons(request, tool, "primary", describe=_("Mend the description"))
        return self.show(request, detail, tool)

    @route("change", post=True)
    def alias_page(self, request: HttpRequest, tool: Tool) -> HttpResponse:
        alias = request.POST.get("alias", "")
        try:
            with transaction.atomic():
                services.lock_policy()
                tool.refresh_from_db()  # Under the lock, so that another change to its settings is kept.
                aliases = list(dict.fromkeys([*tool.settings.aliases, alias]))
                services.configure_tool(tool, tool.stored_settings | {"aliases": aliases}, by=person(request))
        except BadConfig as exc:
            messages.error(request, str(exc))
        else:
            text = _("From the next call, %(alias)s means %(tool)s.")
            messages.success(request, text % {"alias": alias, "tool": tool})
        return redirect(url(tool, "quality"))

    @route("change")
    def describe_page(self, request: HttpRequest, tool: Tool) -> HttpResponse:
        form = tool_forms.DescriptionForm(request, tool, quality.current_spec(tool))
        back = url(tool, "quality")
        if form.save():
            messages.success(request, _("Saved. Agents read it in their next list of tools."))
            return redirect(back)
        return self.ask(request, form, _("Describe %s") % tool, tool, tables=[quality.lacking(tool)], back=back)

    @admin.action(description=gettext_lazy("Classify…"), permissions=["change"])
    def classify(self, request: HttpRequest, queryset: QuerySet[Tool]) -> HttpResponse | None:
        form = tool_forms.ClassifyForm(request, queryset)
        if not form.attempt(lambda: services.configure_tools(form.new_settings(), by=person(request))):
            title = ngettext("Classify %s tool", "Classify %s tools", form.count)
            return self._confirm(request, form, title, _("Classify"))
        # By id alone, since a classified tool may no longer match the list's filters.
        tools = Tool.objects.filter(pk__in=form.cleaned_data["shown"].split(","))
        count, risk = tools.count(), form.cleaned_data["risk"]
        messages.success(request, ngettext("Classified %s tool.", "Classified %s tools.", count) % f"{count:,}")
        if waiting := approval_requirements.waiting(tools).count():
            messages.warning(request, downgrades_wait(waiting))
        if risk in ("read", "write") and (kept := tools.filter(floor__wanted__risk="high").count()):
            messages.warning(request, _("Still high, because of a tag: %d.") % kept)
        return None

    def has_grant_permission(self, request: HttpRequest) -> bool:
        return visibility.may(request.user, "add", Grant)

    @admin.action(description=gettext_lazy("Grant to a role…"), permissions=["grant"])
    def grant(self, request: HttpRequest, queryset: QuerySet[Any]) -> HttpResponse:
        form = tool_forms.GrantSelectionForm(request, queryset)
        if form.attempt(form.save, "grant"):
            return self.done(request, _("Granted. It holds from the next call."), form.saved)
        return self._confirm(request, form, ngettext("Grant %s tool", "Grant %s tools", form.count), _("Grant"))

    def _confirm(self, request: HttpRequest, form: tool_forms.SelectionForm, title: str, submit: str) -> HttpResponse:
        title %= f"{form.count:,}"
        back = request.get_full_path()
        return self.ask(request, form, title, properties=form.properties, submit=submit, back=back, what_if=True)


def downgrades_wait(count: int) -> str:
    text = ngettext(
        "%s tool keeps its earlier approvals until two people in security sign the change, under Approvals.",
        "%s tools keep their earlier approvals until two people in security sign the change, under Approvals.",
        count,
    )
    return text % f"{count:,}"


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
