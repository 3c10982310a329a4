"""The form that writes a grant, and its preview of what the grant would mean."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any, cast

from django import forms
from django.contrib.postgres.aggregates import ArrayAgg
from django.db.models import Q
from django.http import HttpRequest
from django.urls import reverse
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from permissions import checking, sentences, services
from permissions.models import Grant, Role
from permissions.offered_fields import OfferedFields
from permissions.rules import Rules
from reach_project.admin import pickers
from reach_project.admin.base import person, posted
from reach_project.admin.display import Detail, Notice, Table, link
from reach_project.admin.forms import Form
from registry import services as registry
from registry import visibility
from registry.adapters.base import JSON, BadConfig
from registry.models import Agent, Tool
from registry.secrets import digest_of
from registry.settings import plain, read
from registry.wording import few

MOST_TOOLS = 200  # Past this, reading every schema would slow the form, and the tools would share no field anyway.
MOST_OTHER_GRANTS = 20
_BESIDE_PICKERS = ("set-when", "set-approve_when", "set-bind", "set-hide", "set-budget.sum")
_LABELS = {
    "set-when": gettext_lazy("Condition in CEL"),
    "set-approve_when": gettext_lazy("Condition for approval in CEL"),
    "set-bind": gettext_lazy("Other parameters to set"),
    "set-hide": gettext_lazy("Other fields to hide"),
    "set-budget.sum": gettext_lazy("Another amount to add up"),
    "set-budget.max": gettext_lazy("Budget limit"),
    "set-budget.every": gettext_lazy("Budget period"),
    "set-budget.per": gettext_lazy("For each"),
}
_BUDGET = ("pick-sum", "set-budget.max", "set-budget.every", "set-budget.per")


def _fields_of(tools: Sequence[Tool]) -> OfferedFields:
    return OfferedFields(checking.checked(tools) if len(tools) <= MOST_TOOLS else [])


class GrantFields(Form):
    """A grant's role and rules. The form that includes them chooses the tools, and calls `add_grant_fields`."""

    layout = "admin/reach/grant_fields.html"
    preview_label = gettext_lazy("Update the preview")

    role = forms.ModelChoiceField(Role.objects.none(), label=gettext_lazy("Role"), required=False, to_field_name="name")
    name = forms.CharField(label=gettext_lazy("Or a new role"), required=False, max_length=64)

    def add_grant_fields(
        self, request: HttpRequest, names: Sequence[str], grant: Grant | None = None, agent: Agent | None = None
    ) -> None:
        """`names` are tools or patterns. `agent` also gets the role."""
        self.by, self.names, self.grant, self.agent = person(request), names, grant, agent
        if grant or not visibility.may(self.by, "add", Role):
            del self.fields["name"]
        if grant:
            del self.fields["role"]
        else:
            cast(Any, self.fields["role"]).queryset = visibility.visible(self.by, Role)
            self.initial["role"] = request.GET.get("role")
        self._first = [field.name for field in self.visible_fields()]
        self.named_tools = self._tools_named(names)
        self.tools_digest = digest_of(sorted(tool.name for tool in self.named_tools))[:16]
        typed = self._add_pickers(grant.stored_rules if grant else {})
        self.add_settings(Rules, typed, ["when", "approve_when", "budget", "expires", "reason", "overrides"])
        for name, label in _LABELS.items():
            self.fields[name].label = label
        self.fields["set-budget.every"].widget.attrs["placeholder"] = _("Such as 1d or 12h")

    def _tools_named(self, names: Sequence[str]) -> list[Tool]:
        tools = visibility.visible(self.by, Tool).filter(removed=False).only("name").order_by("name")
        if any("*" in name for name in names):
            return [tool for tool in tools if any(fnmatchcase(tool.name, name) for name in names)]
        return list(tools.filter(name__in=[name for name in names if "\0" not in name]))

    def _add_pickers(self, stored: JSON) -> JSON:
        """Returns the stored rules that no picker shows."""
        # The stored tools decide what the pickers take, so that a change of tools does not make the form stale.
        opened = offered = _fields_of(self.named_tools)
        if self.grant and self.is_bound:
            opened = _fields_of(self._tools_named(services.grant_state(self.grant)["tools"]))
        self._stored = rules = Rules.readable(stored)
        self.when = pickers.ConditionRows(self, "when", rules.when, opened, offered)
        self.approve_when = pickers.ConditionRows(self, "approve_when", rules.approve_when, opened, offered)
        self.bind = pickers.BindRows(self, rules.bind, opened, offered)
        rest: JSON = {"when": self.when.typed, "approve_when": self.approve_when.typed, "bind": self.bind.typed}

        ticked = [path for path in rules.hide if path in opened.results]
        sent = cast(Any, self.data).getlist("pick-hide")
        self.fields["pick-hide"] = pickers.ticks(_("Hide in results"), offered.results, ticked, sent)
        rest["hide"] = [path for path in rules.hide if path not in ticked]

        amounts = {path: sentences.field(path) for path in offered.amounts}
        self.fields["pick-sum"] = pickers.choice(_("Add up"), amounts, self.data.get("pick-sum"))
        self.fields["pick-sum"].help_text = _("With no amount, calls are counted.")
        if rules.budget and rules.budget.sum in opened.amounts:
            self.initial["pick-sum"] = rules.budget.sum
            rest["budget"] = {key: value for key, value in stored["budget"].items() if key != "sum"}
        # A stored key that is no longer valid stays whole in its box, where it can be mended.
        return stored | {key: value for key, value in rest.items() if key in rules.model_fields_set}

    def clean(self) -> None:
        super().clean()
        rules = self.settings[Rules]
        rules["when"] = self.when.read(rules.get("when", ""))
        rules["approve_when"] = self.approve_when.read(rules.get("approve_when", ""))
        rules["bind"] = self.bind.read(rules.get("bind", {}))
        hide = [*self.cleaned_data.get("pick-hide", ()), *rules.get("hide", ())]
        rules["hide"] = self._stored.hide if set(hide) == set(self._stored.hide) else list(dict.fromkeys(hide))
        for key in ("when", "approve_when"):
            if not rules[key]:
                del rules[key]
        if amount := self.cleaned_data.get("pick-sum"):
            rules["budget"] = {"sum": amount} | rules.get("budget", {})
            if rules["budget"]["sum"] != amount:
                self.add_error("pick-sum", _("Pick an amount or type one, but not both."))

    def save(self) -> None:
        """Sets `saved`."""
        role = self.grant.role if self.grant else self._role()
        if self.agent:
            services.set_roles(self.agent, [*self.agent.roles.all(), role], by=self.by)
        rules = self.settings[Rules]
        self.saved, _lifts = services.save_grant(role, self.names, rules, grant=self.grant, place="grant", by=self.by)

    def _role(self) -> Role:
        role: Role | None = self.cleaned_data["role"]
        name = self.cleaned_data.get("name")
        if role and not name:
            return role
        if role or not name:
            raise BadConfig(_("Choose a role or name a new one, but not both."), "grant.role")
        try:
            registry.require_new(Role, name)
            return services.save_role(name, by=self.by)
        except BadConfig as exc:
            raise BadConfig(exc.problems[0].cause, "grant.name") from None

    def sections(self) -> dict[str, Any]:
        """The fields that the layout places by name, and as `rest` those that follow them."""
        common = {field.name: field for field in (*self.common(), *self.rare())}
        placed = {*self._first, *_BESIDE_PICKERS, *_BUDGET, "pick-hide"}
        placed |= {field.name for rows in (self.when, self.approve_when, self.bind) for row in rows for field in row}
        return {
            "first": [common[name] for name in self._first],
            "typed": {name.removeprefix("set-").replace(".", "_"): common[name] for name in _BESIDE_PICKERS},
            "hide": common["pick-hide"],
            "budget": [common[name] for name in _BUDGET],
            "rest": [field for field in self.common() if field.name not in placed],
            "rare": [field for field in self.rare() if field.name not in placed],
        }

    def preview(self) -> Detail:
        """What the form says as it stands: the grant in words, and the grants that it would stand beside."""
        detail = Detail(_("What this grant says"))
        if not self.names:
            detail.summary = _("Choose tools, and their fields are offered.")
            return detail
        role, name = self._chosen_role()
        detail.tables = [self._other_grants(role)]
        problems = [f"{field.label}: {error}" for field in self for error in field.errors]
        if not problems:
            try:
                detail.summary = sentences.sentence(name or "…", self.names, self._checked_rules())
            except BadConfig as refusal:
                problems = [self.in_words(problem, "grant") for problem in refusal.problems]
        detail.notices = [Notice(problem) for problem in problems]
        return detail

    def _chosen_role(self) -> tuple[Role | None, str]:
        if self.grant:
            return self.grant.role, self.grant.role.name
        name = str(self["role"].value() or "").replace("\0", "")
        if role := visibility.visible(self.by, Role).filter(name=name).first():
            return role, role.name
        return None, self["name"].value() if "name" in self.fields else ""

    def _checked_rules(self) -> JSON:
        if not self.is_bound:
            return dict(self.grant.stored_rules) if self.grant else {}
        rules = read(Rules, self.settings[Rules], "grant")
        if not services.patterns_of(self.names, "grant"):
            checking.check(rules, services.find_tools(self.names, "grant"), "grant")
        return plain(rules)

    def _other_grants(self, role: Role | None) -> Table:
        """A call needs only one grant to allow it, so these decide what this one's limits are worth."""
        agents = Agent.objects.filter(Q(roles__in=[role] if role else []) | Q(pk=self.agent and self.agent.pk))
        theirs = Q(role__agents__in=agents)
        # The filter on tools comes before the annotation, so that only the shared tools are gathered.
        held = visibility.visible(self.by, Grant).filter(tools__in=self.named_tools).select_related("role")
        held = held.exclude(pk__in=[self.grant.pk] if self.grant else []).annotate(
            shared=ArrayAgg("tools__name", distinct=True),
            holders=ArrayAgg("role__agents__name", filter=theirs, distinct=True),
        )
        held = held.filter(Q(holders__isnull=False) | Q(role__in=[role] if role else [])).order_by("pk")
        rows = [
            [link(each), few(each.holders or []), sentences.sentence(each.role.name, each.shared, each.stored_rules)]
            for each in held[:MOST_OTHER_GRANTS]
        ]
        title = _("Other grants of its agents for these tools")
        if len(rows) == MOST_OTHER_GRANTS:
            title += f" ({len(rows)} / {held.count():,})"
        return Table(title, [_("Grant"), _("Agents"), _("Terms")], rows, _("None."))


class GrantForm(GrantFields):
    tools = forms.CharField(
        label=gettext_lazy("Tools"),
        help_text=gettext_lazy(
            "One per line. To grant many at once, filter and select them in the list of tools. "
            "A pattern such as `erp.get*` needs a reason and two signatures, and ends within 30 days."
        ),
        widget=forms.Textarea({"rows": 3, "data-prompt": gettext_lazy("Search for a tool to add")}),
    )
    field_order = ["tools"]

    def __init__(self, request: HttpRequest, grant: Grant | None, agent: Agent | None = None) -> None:
        tools = "\n".join(services.grant_state(grant)["tools"]) if grant else request.GET.get("tools", "")
        super().__init__(posted(request), initial={"tools": tools})
        search = reverse("admin:autocomplete") + "?app_label=permissions&model_name=grantedtool&field_name=tool"
        self.fields["tools"].widget.attrs["data-search"] = search
        self.add_grant_fields(request, (self["tools"].value() or "").split(), grant, agent)
