"""The catalogue: find tools, read one, and classify one or thousands."""

from typing import Any

from django import forms
from django.contrib import admin, messages
from django.db.models import F, Func, QuerySet, TextField
from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy, ngettext
from unfold.contrib.filters.admin import TextFilter

from reach_project.admin import fields, parameters
from reach_project.admin.base import BaseAdmin, Choice, by_name, person, posted, route
from reach_project.admin.display import RISK_TONES, Detail, Notice, Table, badge, code, link, listed, when
from reach_project.admin.forms import Form
from registry import approval_requirements, importing, services, visibility
from registry.models import RISKS, Connector, SchemaVersion, Tool
from registry.settings import DANGEROUS_TAGS, ToolSettings

_DANGEROUS = [(tag, tag) for tag in sorted(DANGEROUS_TAGS)]


def suspects(tools: QuerySet[Tool]) -> dict[int, str]:
    """By id, the flag of each tool that is held until staff classify it."""
    held = approval_requirements.held_until_classified(tools).prefetch_related("connector")
    return {tool.pk: approval_requirements.flag(tool) for tool in held.order_by()}


def lowering_waits(count: int) -> str:
    text = ngettext(
        "%s tool keeps its earlier approvals until two people in security sign the change, under Approvals.",
        "%s tools keep their earlier approvals until two people in security sign the change, under Approvals.",
        count,
    )
    return text % f"{count:,}"


def risk_badge(tool: Tool) -> str:
    return badge(_("removed")) if tool.removed else badge(tool.get_risk_display(), RISK_TONES[tool.risk])


def version_badge(tool: Tool, version: SchemaVersion) -> str:
    if version.pk == tool.version_id:
        return badge(_("current"), "good")
    return badge(_("waiting"), "warn") if version.pk == tool.next_version_id else badge(_("not in use"))


def _offered(request: HttpRequest, value: Any) -> list[tuple[str, str]]:
    tools = visibility.visible(request.user, Tool)
    if name := request.GET.get("connector"):
        tools = tools.filter(connector__name=name)
    found = tools.annotate(value=value).order_by().values_list("value", flat=True).distinct()
    return [(each, each) for each in sorted(found) if each]


class ByTag(Choice):
    title, parameter_name = gettext_lazy("tag"), "tag"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return _offered(request, Func("tags", function="jsonb_array_elements_text", output_field=TextField()))

    def narrow(self, queryset: QuerySet[Any], value: str) -> QuerySet[Any]:
        return queryset.filter(tags__contains=[value])


class ByMethod(Choice):
    title, parameter_name = gettext_lazy("method"), "method"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return _offered(request, F("method"))


class ByRisk(Choice):
    title, parameter_name = gettext_lazy("risk"), "risk"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[Any]:
        return [*RISKS, ("waiting", _("a lowering waits"))]

    def narrow(self, queryset: QuerySet[Any], value: str) -> QuerySet[Any]:
        return approval_requirements.waiting(queryset) if value == "waiting" else super().narrow(queryset, value)


class ByPath(TextFilter):
    title, parameter_name = gettext_lazy("part of the path"), "path"

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        return queryset.filter(path__icontains=self.value()) if self.value() else queryset


class ByLooks(Choice):
    title, parameter_name = gettext_lazy("what it looks like"), "looks"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [("any", _("anything dangerous")), *_DANGEROUS]

    def narrow(self, queryset: QuerySet[Any], value: str) -> QuerySet[Any]:
        return queryset.filter(pk__in=[pk for pk, tag in suspects(queryset).items() if value in ("any", tag)])


class SelectionForm(Form):
    """The second step of a list action. It acts on the tools that its page counted, even if more match by now."""

    shown = forms.RegexField(r"\A[0-9]{1,18}(,[0-9]{1,18})*\Z", widget=forms.HiddenInput)

    def __init__(self, request: HttpRequest, tools: QuerySet[Tool]) -> None:
        super().__init__(request.POST if "shown" in request.POST else None)
        self._tools = tools
        rows = list(tools.values_list("pk", "name", "risk"))
        self.initial["shown"] = ",".join(str(pk) for pk, _name, _risk in rows)
        carried = {"action": request.POST["action"], "select_across": 1, "index": 0, "_selected_action": 0}
        for name, value in carried.items():
            self.fields[name] = forms.CharField(initial=value, widget=forms.HiddenInput)
        counted = set(self.data.get("shown", self.initial["shown"]).split(","))
        chosen = tools.filter(stored_settings__has_key="risk").values_list("pk", "stored_settings__risk")
        self.watch("risks", _("Risks"), {str(pk): risk for pk, risk in chosen if str(pk) in counted})
        risks = [risk for _pk, _name, risk in rows]
        names = ", ".join(name for _pk, name, _risk in rows[:8])
        self.count = len(rows)
        self.properties = [
            (
                _("Risks"),
                listed(badge(f"{risks.count(r):,} {label}", RISK_TONES[r]) for r, label in RISKS if r in risks),
            ),
            (_("Tools"), names + (_(" and %s more") % f"{len(rows) - 8:,}" if len(rows) > 8 else "")),
        ]

    def tools(self) -> QuerySet[Tool]:
        return self._tools.filter(pk__in=self.cleaned_data["shown"].split(","))


class ToolAdmin(BaseAdmin):
    list_display = ["name", "shown_risk", "shown_operation", "shown_tags", "looks"]
    list_filter = [by_name(Connector, "connector__name"), ByTag, ByPath, ByMethod, ByRisk, ByLooks]
    list_per_page = 100
    search_fields = ["name", "path", "description"]
    actions = ["classify"]

    @admin.display(description=gettext_lazy("risk"), ordering="risk")
    def shown_risk(self, tool: Tool) -> str:
        return risk_badge(tool)

    @admin.display(description=gettext_lazy("operation"), ordering="path")
    def shown_operation(self, tool: Tool) -> str:
        return code(f"{tool.method} {tool.path}".strip())

    @admin.display(description=gettext_lazy("tags"))
    def shown_tags(self, tool: Tool) -> str:
        return ", ".join(tool.tags)

    @admin.display(description=gettext_lazy("looks like"))
    def looks(self, tool: Tool) -> str:
        tag = approval_requirements.flag(tool)
        return badge(tag, "warn") if tag else ""

    def detail(self, request: HttpRequest, row: Tool) -> Detail:
        detail = Detail(row.name, row.description, [risk_badge(row)], self.buttons(request, row, edit=_("Edit")))
        own = {key: value for key, value in row.stored_settings.items() if key not in ("risk", "tags", "description")}
        detail.properties = [
            (_("Connector"), link(row.connector)),
            (_("Operation"), self.shown_operation(row)),
            (_("Tags"), self.shown_tags(row)),
            (_("Imported risk"), row.get_imported_risk_display() if row.imported_risk != row.risk else ""),
            (_("Looks like"), self.looks(row)),
            *fields.properties(ToolSettings, own),
        ]
        if approval_requirements.flag(row):
            text = _("Its name or path looks dangerous, so every call is held until someone chooses its risk.")
            detail.notices.append(Notice(text))
        if row.version:
            detail.tables.append(parameters.table(importing.spec_of(row.version.spec).input_schema))
        versions = [
            [link(each), when(each.created_at), version_badge(row, each)]
            for each in row.versions.defer("spec").order_by("-number")
        ]
        detail.tables.append(Table(_("Schema versions"), [_("Version"), _("Imported at"), ""], versions))
        return detail

    @route("change")
    def edit_page(self, request: HttpRequest, tool: Tool) -> HttpResponse:
        form, place = Form(posted(request)), f"connectors.{tool.connector}.tools.{tool.short_name}"
        form.add_settings(ToolSettings, tool.stored_settings, ["risk", "tags", "description", "quorum"])
        if form.attempt(lambda: services.configure_tool(tool, form.settings[ToolSettings], by=person(request)), place):
            return self.done(request, _("Saved %s.") % tool, tool)
        properties = [
            (_("Operation"), self.shown_operation(tool)),
            (_("Imported risk"), tool.get_imported_risk_display()),
        ]
        return self.ask(request, form, _("Edit %s") % tool, tool, properties=properties, what_if=True)

    @admin.action(description=gettext_lazy("Classify…"), permissions=["change"])
    def classify(self, request: HttpRequest, queryset: QuerySet[Tool]) -> HttpResponse | None:
        form = SelectionForm(request, queryset)
        keep = ("", _("leave as it is"))
        form.fields["risk"] = forms.ChoiceField(
            label=_("Risk"),
            choices=[keep, *RISKS, ("imported", _("as imported"))],
            required=False,
            help_text=_("A call to a `high` tool waits for a person. Lowering a risk takes two people in security."),
        )
        form.fields["tag"] = forms.ChoiceField(
            label=_("Add a tag"), choices=[keep, *_DANGEROUS], required=False, help_text=_("Each makes a tool `high`.")
        )

        def save() -> None:
            risk, tag = form.cleaned_data["risk"], form.cleaned_data["tag"]
            services.lock_policy()
            wanted = {}
            for tool in form.tools():
                settings = dict(tool.stored_settings)
                if risk:
                    settings["risk"] = None if risk == "imported" else risk
                if tag and tag not in tool.settings.tags:
                    settings["tags"] = [*tool.settings.tags, tag]
                if settings != tool.stored_settings:
                    wanted[tool.pk] = settings
            services.configure_tools(wanted, by=person(request))

        if form.is_valid() and not (form.cleaned_data["risk"] or form.cleaned_data["tag"]):
            form.add_error("risk", _("Choose a risk, a tag or both."))
        if not form.attempt(save):
            title = ngettext("Classify %s tool", "Classify %s tools", form.count) % f"{form.count:,}"
            return self.ask(
                request,
                form,
                title,
                properties=form.properties,
                submit=_("Classify"),
                back=request.get_full_path(),
                what_if=True,
            )
        # By id alone, since a classified tool may no longer match the list's filters.
        tools = Tool.objects.filter(pk__in=form.cleaned_data["shown"].split(","))
        count, risk = tools.count(), form.cleaned_data["risk"]
        messages.success(request, ngettext("Classified %s tool.", "Classified %s tools.", count) % f"{count:,}")
        if waiting := approval_requirements.waiting(tools).count():
            messages.warning(request, lowering_waits(waiting))
        if risk in ("read", "write") and (kept := tools.filter(floor__wanted__risk="high").count()):
            messages.warning(request, _("Still high, because of a tag: %d.") % kept)
        return None
