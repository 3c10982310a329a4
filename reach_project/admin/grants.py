"""Grants: their tools and rules, and revoking them."""

from collections.abc import Sequence
from typing import Any

from django import forms
from django.contrib import admin, messages
from django.db.models import Count, Exists, Min, OuterRef, Q, QuerySet
from django.http import HttpRequest, HttpResponse
from django.urls import reverse
from django.utils import timezone
from django.utils.html import format_html
from django.utils.text import Truncator
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy, ngettext

from audit.models import Event
from permissions import access, checking, overlaps, services, signing
from permissions.models import Grant, GrantedTool, Role
from permissions.rules import Rules
from reach_project.admin import fields, signatures
from reach_project.admin.base import BaseAdmin, by_name, person, posted, route
from reach_project.admin.display import Detail, Notice, Table, anchor, badge, code, link, listed, paged, url, when
from reach_project.admin.events import EVENT_LINKS
from reach_project.admin.forms import Form
from reach_project.admin.tools import risk_badge
from registry import services as registry
from registry import visibility
from registry.adapters.base import BadConfig
from registry.models import Agent, Tool

MOST_WARNINGS, MOST_AGENTS, ROWS = 5, 20, 50


def summarised(grants: QuerySet[Grant]) -> QuerySet[Any]:
    counted = grants.annotate(size=Count("grantedtool"), first=Min("grantedtool__tool__name"))
    return counted.select_related("role").order_by("role__name", "pk")


def tools_of(grant: Any) -> str:
    if grant.patterns:
        if signing.WILDCARD.holds(grant):
            state = badge(_("wildcard until %s") % when(grant.signed_until), "warn")
        else:
            state = badge(_("wildcard, ended") if grant.signed_until else _("wildcard, not signed"))
        return format_html("{} {}", Truncator(", ".join(grant.patterns)).chars(80), state)
    more = {"first": grant.first, "more": f"{grant.size - 1:,}"}
    return _("%(first)s and %(more)s more") % more if grant.size > 1 else grant.first or ""


def limits_of(grant: Grant) -> str:
    if grant.stored_rules.get("expires") and (ends := grant.rules.expires) and ends <= timezone.now():
        return badge(_("expired"))
    rules = {key: value for key, value in grant.stored_rules.items() if key not in ("reason", "hint")}
    return "\n".join(f"{label} — {Truncator(text).chars(80)}" for label, text in fields.properties(Rules, rules)) or _(
        "none"
    )


def some_agents(agents: QuerySet[Agent], role: Role | None = None) -> str:
    """The first few, and how many more there are. With their `role`, that leads to the whole list."""
    first = list(agents[:MOST_AGENTS])
    if len(first) < MOST_AGENTS or not (more := agents.count() - MOST_AGENTS):
        return listed(map(link, first))
    rest = _("and %s more") % f"{more:,}"
    return format_html("{} {}", listed(map(link, first)), anchor(url(Agent, role=role.name), rest) if role else rest)


def table(title: str, grants: QuerySet[Grant], empty: str) -> Table:
    # By id, so that a filter on tools does not narrow the count of tools.
    found = summarised(Grant.objects.filter(pk__in=grants.values("pk")))
    rows = [[link(each), link(each.role), tools_of(each), limits_of(each), each.granted_by] for each in found]
    return Table(title, [_("Grant"), _("Role"), _("Tools"), _("Limits"), _("Granted by")], rows, empty)


def unjudged_paths(grant: Grant) -> Table:
    rows = []
    state: str
    for named, matched_at in checking.unjudged(grant).items():
        if matched_at:
            state = format_html("{} {}", badge(_("matched"), "good"), when(matched_at))
        elif named.key == "bind":
            state = badge(_("never matched: it is sent, but the system may not read it"), "warn")
        else:
            state = badge(_("never matched"), "warn")
        rows.append([code(named.key), code(named.path), state])
    return Table(_("Paths that no schema describes"), [_("Rule"), _("Path"), _("In calls so far")], rows)


class Granting:
    """The part of a form that names a grant's role and rules, and saves it."""

    def __init__(self, request: HttpRequest, form: Form, grant: Grant | None = None) -> None:
        self.request, self.form, self.grant = request, form, grant
        if not grant:
            form.fields["role"] = forms.ModelChoiceField(
                visibility.visible(request.user, Role),
                label=_("Role"),
                required=False,
                to_field_name="name",
                initial=request.GET.get("role"),
            )
            if visibility.may(request.user, "add", Role):
                form.fields["name"] = forms.CharField(label=_("Or a new role"), required=False, max_length=64)
        form.add_settings(
            Rules, grant.stored_rules if grant else {}, ["when", "approve_when", "expires", "reason", "overrides"]
        )

    def save(self, names: Sequence[str], agent: Agent | None = None) -> None:
        """`agent` also gets the role."""
        rules, by = self.form.settings[Rules], person(self.request)
        role = self.grant.role if self.grant else self._role()
        if agent:
            services.set_roles(agent, [*agent.roles.all(), role], by=by)
        self.saved, _lifts = services.save_grant(role, names, rules, grant=self.grant, place="grant", by=by)

    def _role(self) -> Role:
        role: Role | None = self.form.cleaned_data["role"]
        name = self.form.cleaned_data.get("name")
        if role and not name:
            return role
        if role or not name:
            raise BadConfig(_("Choose a role or name a new one, but not both."), "grant.role")
        try:
            registry.require_new(Role, name)
            return services.save_role(name, by=person(self.request))
        except BadConfig as exc:
            raise BadConfig(exc.problems[0].cause, "grant.name") from None


def grant_this(request: HttpRequest, event: Event) -> tuple[str, str] | None:
    denied = event.type == "call.refused" and event.details.get("error", {}).get("code") == "not_granted"
    if not (denied and visibility.may(request.user, "add", Grant)):
        return None
    agent = Agent.objects.filter(name=event.agent).first()
    if not (agent and Tool.objects.filter(name=event.tool, removed=False)):
        return None
    # Where a limit refused the call, a second grant would lift that limit for every call.
    if limited := overlaps.limiting(agent, event.tool):
        return _("Grant this"), url(limited[0][0])
    if held := Grant.objects.filter(role__agents=agent, tools__name=event.tool).last():
        return _("Grant this"), url(held)
    return _("Grant this"), url(Grant, "add", tools=event.tool, agent=event.agent)


EVENT_LINKS.append(grant_this)


@admin.register(Grant)
class GrantAdmin(BaseAdmin):
    list_display = ["number", "role", "shown_tools", "limits", "granted_by", "at"]
    list_filter = [by_name(Role, "role__name")]
    search_fields = ["role__name"]
    search_help_text = gettext_lazy("Role or tool")
    actions = ["revoke"]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Any]:
        return summarised(super().get_queryset(request))

    def get_search_results(self, request: HttpRequest, queryset: Any, search_term: str) -> tuple[Any, bool]:
        if term := search_term.strip():
            has_tool = Exists(GrantedTool.objects.filter(grant=OuterRef("pk"), tool__name__icontains=term))
            queryset = queryset.filter(Q(role__name__icontains=term) | has_tool)
        return queryset, False

    @admin.display(description=gettext_lazy("grant"), ordering="pk")
    def number(self, grant: Grant) -> str:
        return str(grant)

    @admin.display(description=gettext_lazy("tools"), ordering="size")
    def shown_tools(self, grant: Grant) -> str:
        return tools_of(grant)

    @admin.display(description=gettext_lazy("limits"))
    def limits(self, grant: Grant) -> str:
        return limits_of(grant)

    @admin.display(description=gettext_lazy("granted at"), ordering="granted_at")
    def at(self, grant: Grant) -> str:
        return when(grant.granted_at)

    def detail(self, request: HttpRequest, row: Grant) -> Detail:
        detail = Detail(_("Grant %(grant)s of %(role)s") % {"grant": row, "role": row.role})
        detail.buttons = self.buttons(request, row, edit=_("Edit")) + self.buttons(
            request, row, "danger", revoke=_("Revoke")
        )
        if (ends := row.rules.expires) and ends <= timezone.now():
            detail.badges.append(badge(_("expired")))
        warnings = [str(lift) for lift in overlaps.find([row])]
        detail.notices = [Notice(warning) for warning in warnings[:MOST_WARNINGS]]
        refusals = checking.refused(Grant.objects.filter(pk=row.pk))[:MOST_WARNINGS]
        detail.notices[:0] = [Notice(_("This rule allows nothing. %s") % each, tone="bad") for each in refusals]
        if row.patterns:
            renew = self.buttons(request, row, renew=_("Ask for fresh signatures"))
            detail.notices[:0] = signatures.notices(signing.WILDCARD, row, renew)
        detail.properties = [
            (_("Role"), link(row.role)),
            (_("Patterns"), listed(map(code, row.patterns))),
            (_("Agents"), some_agents(row.role.agents.all(), row.role) or _("No agent has this role yet.")),
            *fields.properties(Rules, row.stored_rules),
            (_("Granted by"), row.granted_by),
            (_("Granted at"), when(row.granted_at)),
        ]
        shown, pagers = paged(request, row.tools.all(), ROWS, _("Tools"))
        tools = [[link(tool), risk_badge(tool), code(f"{tool.method} {tool.path}")] for tool in shown]
        detail.tables = [
            Table(_("More warnings"), [], [[warning] for warning in warnings[MOST_WARNINGS:]]),
            unjudged_paths(row),
            Table(
                _("Tools (%s)") % f"{row.tools.count():,}", [_("Tool"), _("Risk"), _("Operation")], tools, pagers=pagers
            ),
        ]
        return detail

    @route("add", row=False)
    def add_page(self, request: HttpRequest) -> HttpResponse:
        return self._save(request, None, _("Add a grant"))

    @route("change")
    def edit_page(self, request: HttpRequest, grant: Grant) -> HttpResponse:
        return self._save(request, grant, _("Edit grant %(grant)s of %(role)s") % {"grant": grant, "role": grant.role})

    def _save(self, request: HttpRequest, grant: Grant | None, title: str) -> HttpResponse:
        form = Form(posted(request))
        search = reverse("admin:autocomplete") + "?app_label=permissions&model_name=grantedtool&field_name=tool"
        form.fields["tools"] = forms.CharField(
            label=_("Tools"),
            initial="\n".join(services.grant_state(grant)["tools"]) if grant else request.GET.get("tools", ""),
            help_text=_(
                "One per line. To grant many at once, filter and select them in the list of tools. "
                "A pattern such as `erp.get*` needs a reason and two signatures, and ends within 30 days."
            ),
            widget=forms.Textarea({"rows": 6, "data-search": search, "data-prompt": _("Search for a tool to add")}),
        )
        granting = Granting(request, form, grant)
        agent, intro = None, ""
        if not grant and (name := request.GET.get("agent", "").replace("\0", "")):
            agent = visibility.visible(request.user, Agent).filter(name=name).first()
        if agent:
            own = access.own_role_name(agent)
            form.initial["role" if Role.objects.filter(name=own) else "name"] = own
            intro = _("The agent %s also gets the role, if it lacks it. No other agent has the one filled in.") % agent

        def save() -> None:
            granting.save(form.cleaned_data["tools"].split(), agent)

        if form.attempt(save, "grant"):
            said = _("Saved.") if granting.saved.patterns else _("Saved. It holds from the next call.")
            return self.done(request, said, granting.saved)
        return self.ask(request, form, title, grant, intro=intro)

    @route("change", post=True)
    def renew_page(self, request: HttpRequest, grant: Grant) -> HttpResponse:
        return signatures.renew(request, signing.WILDCARD, grant)

    @route("delete")
    def revoke_page(self, request: HttpRequest, grant: Grant) -> HttpResponse:
        form = Form(posted(request))
        if form.attempt(lambda: services.revoke([grant], by=person(request))):
            return self.done(request, _("Revoked. Agents lose it from their next call."), grant.role)
        properties = [(_("Tools"), tools_of(grant)), (_("Agents"), some_agents(grant.role.agents.all(), grant.role))]
        title = _("Revoke grant %(grant)s of %(role)s?") % {"grant": grant, "role": grant.role}
        return self.ask(request, form, title, grant, properties=properties, submit=_("Revoke"), style="danger")

    def has_revoke_permission(self, request: HttpRequest) -> bool:
        return self.may(request, "delete")

    @admin.action(description=gettext_lazy("Revoke"), permissions=["revoke"])
    def revoke(self, request: HttpRequest, queryset: QuerySet[Grant]) -> None:
        count = services.revoke(queryset, by=person(request))
        messages.success(request, ngettext("Revoked %d grant.", "Revoked %d grants.", count) % count)
