"""The forms that change one tool, or a selection from the list."""

from collections import Counter

from django import forms
from django.db.models import QuerySet
from django.http import HttpRequest
from django.utils.text import capfirst
from django.utils.translation import gettext_lazy as _

from reach_project.admin.base import person, posted
from reach_project.admin.display import RISK_TONES, badge, listed
from reach_project.admin.forms import Form, changed
from reach_project.admin.grant_forms import GrantFields
from reach_project.admin.tool_filters import TAG_CHOICES
from registry import services
from registry.adapters.base import JSON, ToolSpec
from registry.models import RISKS, Tool
from registry.settings import ToolSettings
from registry.wording import few

LIFECYCLE = {
    "active": _("active"),
    "deprecated": _("deprecated"),
    "closing": _("open sessions only"),
    "retired": _("retired"),
}
MOST_NAMED = 8
_UNCHANGED = ("", _("leave as it is"))


class ToolForm(Form):
    """Changes some of one tool's settings."""

    def __init__(self, request: HttpRequest, tool: Tool) -> None:
        super().__init__(posted(request))
        self.tool, self.by = tool, person(request)

    def new_settings(self) -> JSON:
        return {**self.tool.stored_settings, **self.cleaned_data}

    def save(self) -> bool:
        place = f"connectors.{self.tool.connector}.tools.{self.tool.short_name}"
        return self.attempt(lambda: services.configure_tool(self.tool, self.new_settings(), by=self.by), place)


class SettingsForm(ToolForm):
    def __init__(self, request: HttpRequest, tool: Tool) -> None:
        super().__init__(request, tool)
        self.add_settings(ToolSettings, tool.stored_settings, ["risk", "tags", "description", "quorum"])

    def new_settings(self) -> JSON:
        return self.settings[ToolSettings]


class RetireForm(ToolForm):
    lifecycle = forms.ChoiceField(
        label=_("Step"),
        widget=forms.RadioSelect,
        choices=[(step, capfirst(label)) for step, label in LIFECYCLE.items()],
        help_text=_("Take them in order, as the traffic falls. A deprecated tool still works, and says so."),
    )
    successor = forms.CharField(
        label=_("Successor"),
        required=False,
        help_text=_("The full name of the tool that agents are told to use. They need a grant for it."),
    )

    def __init__(self, request: HttpRequest, tool: Tool) -> None:
        super().__init__(request, tool)
        self.initial = {"lifecycle": tool.settings.lifecycle, "successor": tool.settings.successor}

    def clean_successor(self) -> str:
        name: str = self.cleaned_data["successor"]
        if name and not Tool.objects.filter(name=name, removed=False).exclude(pk=self.tool.pk).exists():
            raise forms.ValidationError(_("There is no other tool '%s'.") % name)
        return name


class DescriptionForm(ToolForm):
    description = forms.CharField(
        label=_("Description"),
        help_text=_("What it is for, what it takes and what it returns."),
        required=False,
        widget=forms.Textarea({"rows": 6}),
    )
    constraints = forms.CharField(
        label=_("Constraints"),
        help_text=_("Its limits, and when it fails."),
        required=False,
        widget=forms.Textarea({"rows": 3}),
    )
    side_effects = forms.CharField(
        label=_("Side effects"),
        help_text=_("What else a call causes."),
        required=False,
        widget=forms.Textarea({"rows": 3}),
    )

    def __init__(self, request: HttpRequest, tool: Tool, spec: ToolSpec) -> None:
        super().__init__(request, tool)
        self.imported = {"description": spec.description, **spec.labels}
        self.initial = {key: getattr(tool.settings, key) or self.imported.get(key) for key in self.fields}

    def new_settings(self) -> JSON:
        settings = dict(self.tool.stored_settings)
        for key, text in self.cleaned_data.items():
            settings[key] = text.replace("\r\n", "\n")
            if settings[key] == self.imported.get(key, "").strip():
                settings[key] = ""  # Text that was left as imported goes on following the document.
        return settings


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
        self.watch("risks", {str(pk): risk for pk, risk in chosen if str(pk) in counted}, changed(_("Risks")))
        rows = [row for row in rows if str(row[0]) in counted]  # A form that is sent back is given the whole list.
        self.count, self.counted_names = len(rows), [name for _pk, name, _risk in rows]
        risks = Counter(risk for _pk, _name, risk in rows)
        badges = [badge(f"{risks[risk]:,} {label}", RISK_TONES[risk]) for risk, label in RISKS if risks[risk]]
        names = few(self.counted_names, MOST_NAMED)
        self.properties = [(_("Risks"), listed(badges)), (_("Tools"), names)]

    def tools(self) -> QuerySet[Tool]:
        return self._tools.filter(pk__in=self.cleaned_data["shown"].split(","))


class GrantSelectionForm(SelectionForm, GrantFields):
    """Grants the selected tools."""

    def __init__(self, request: HttpRequest, tools: QuerySet[Tool]) -> None:
        super().__init__(request, tools)
        self.add_grant_fields(request, self.counted_names)


class ClassifyForm(SelectionForm):
    risk = forms.ChoiceField(
        label=_("Risk"),
        choices=[_UNCHANGED, *RISKS, ("imported", _("as imported"))],
        required=False,
        help_text=_("A call to a `high` tool waits for a person. Lowering a risk takes two people in security."),
    )
    tag = forms.ChoiceField(
        label=_("Add a tag"),
        choices=[_UNCHANGED, *TAG_CHOICES],
        required=False,
        help_text=_("Each makes a tool `high`."),
    )

    def clean(self) -> None:
        if not (self.errors or self.cleaned_data["risk"] or self.cleaned_data["tag"]):
            self.add_error("risk", _("Choose a risk, a tag or both."))

    def new_settings(self) -> dict[int, JSON]:
        """By id, for each tool that changes."""
        risk, tag = self.cleaned_data["risk"], self.cleaned_data["tag"]
        wanted = {}
        for tool in self.tools():
            settings = dict(tool.stored_settings)
            if risk:
                settings["risk"] = None if risk == "imported" else risk
            if tag and tag not in tool.settings.tags:
                settings["tags"] = [*tool.settings.tags, tag]
            if settings != tool.stored_settings:
                wanted[tool.pk] = settings
        return wanted
