"""Grants: their tools and rules, and revoking them."""

from typing import Any

from django.contrib import admin
from django.db.models import Count, Exists, Min, OuterRef, Q, QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils import timezone
from django.utils.html import format_html
from django.utils.text import Truncator
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy, ngettext_lazy

from audit.models import Event
from permissions import access, budgets, checking, overlaps, overrides, sentences, services, signing
from permissions.models import Grant, GrantedTool, Role
from permissions.rules import Rules
from reach_project.admin import display, exposure, fields, grant_history, signatures
from reach_project.admin.base import BaseAdmin, by_name, person, posted, route
from reach_project.admin.display import Detail, Notice, Table, anchor, badge, code, column, link, listed, url, when
from reach_project.admin.forms import Form
from reach_project.admin.grant_forms import GrantForm
from registry import visibility
from registry.models import Agent, Tool

MOST_WARNINGS, MOST_AGENTS, ROWS = 5, 20, 50


def with_tool_counts(grants: QuerySet[Grant]) -> QuerySet[Any]:
    counted = grants.annotate(size=Count("grantedtool"), first=Min("grantedtool__tool__name"))
    return counted.select_related("role").order_by("role__name", "pk")


@admin.display(description=gettext_lazy("tools"), ordering="size")
def tools_of(grant: Any) -> str:
    if grant.patterns:
        if signing.WILDCARD.holds(grant):
            state = badge(_("wildcard until %s") % when(grant.signed_until), "warn")
        else:
            state = badge(_("wildcard, ended") if grant.signed_until else _("wildcard, not signed"))
        return format_html("{} {}", Truncator(", ".join(grant.patterns)).chars(80), state)
    more = {"first": grant.first, "more": f"{grant.size - 1:,}"}
    return _("%(first)s and %(more)s more") % more if grant.size > 1 else grant.first or ""


@admin.display(description=gettext_lazy("limits"))
def limits_of(grant: Grant) -> str:
    if overrides.has_expired(grant.stored_rules, timezone.now()):
        return badge(_("expired"))
    return sentences.terms(grant.stored_rules)


def sentence_of(grant: Grant) -> str:
    return sentences.sentence(grant.role.name, services.grant_state(grant)["tools"], grant.stored_rules)


def some_agents(agents: QuerySet[Agent], role: Role | None = None) -> str:
    """The first few, and how many more there are. With their `role`, that leads to the whole list."""
    first = list(agents[:MOST_AGENTS])
    if len(first) < MOST_AGENTS or not (more := agents.count() - MOST_AGENTS):
        return listed(map(link, first))
    rest = _("and %s more") % f"{more:,}"
    return format_html("{} {}", listed(map(link, first)), anchor(url(Agent, role=role.name), rest) if role else rest)


def table(title: str, grants: QuerySet[Grant], empty: str) -> Table:
    # By id, so that a filter on tools does not narrow the count of tools.
    found = with_tool_counts(Grant.objects.filter(pk__in=grants.values("pk")))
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


def url_to_grant(request: HttpRequest, event: Event) -> str:
    """Where to grant the call that an event refused. Empty for other events, or if the person may not grant."""
    denied = event.type == "call.refused" and event.details.get("error", {}).get("code") == "not_granted"
    if not (denied and visibility.may(request.user, "add", Grant)):
        return ""
    agent = Agent.objects.filter(name=event.agent).first()
    if not (agent and Tool.objects.filter(name=event.tool, removed=False)):
        return ""
    # Where a limit refused the call, a second grant would lift that limit for every call.
    if limited := overlaps.limiting(agent, event.tool):
        return url(limited[0][0])
    if held := Grant.objects.filter(role__agents=agent, tools__name=event.tool).last():
        return url(held)
    return url(Grant, "add", tools=event.tool, agent=event.agent)


@admin.register(Grant)
class GrantAdmin(BaseAdmin):
    granted_at = column(gettext_lazy("granted at"), "granted_at", when)
    list_display = ["number", "role", tools_of, limits_of, "granted_by", granted_at]
    list_filter = [by_name(Role, "role__name")]
    search_fields = ["role__name"]
    search_help_text = gettext_lazy("Role or tool")
    actions = ["revoke"]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Any]:
        return with_tool_counts(super().get_queryset(request))

    def get_search_results(self, request: HttpRequest, queryset: Any, search_term: str) -> tuple[Any, bool]:
        if term := search_term.strip():
            has_tool = Exists(GrantedTool.objects.filter(grant=OuterRef("pk"), tool__name__icontains=term))
            queryset = queryset.filter(Q(role__name__icontains=term) | has_tool)
        return queryset, False

    @admin.display(description=gettext_lazy("grant"), ordering="pk")
    def number(self, grant: Grant) -> str:
        return str(grant)

    def detail(self, request: HttpRequest, row: Grant) -> Detail:
        detail = Detail(_("Grant %(grant)s of %(role)s") % {"grant": row, "role": row.role}, sentence_of(row))
        detail.buttons = self.buttons(request, row, edit=_("Edit"))
        detail.buttons += self.buttons(request, row, "danger", revoke=_("Revoke"))
        if overrides.has_expired(row.stored_rules, timezone.now()):
            detail.badges.append(badge(_("expired")))
        warnings = [str(lift) for lift in overlaps.find([row])]
        detail.notices = [Notice(warning) for warning in warnings[:MOST_WARNINGS]]
        detail.notices += exposure.of_grant(request, row)
        own = Grant.objects.filter(pk=row.pk)
        detail.notices[:0] = [Notice(str(each), tone="bad") for each in budgets.ownerless(own)[:MOST_WARNINGS]]
        refusals = checking.refused(own)[:MOST_WARNINGS]
        detail.notices[:0] = [Notice(_("This rule allows nothing. %s") % each, tone="bad") for each in refusals]
        if row.patterns:
            renew = self.button(request, row, renew=_("Ask for fresh signatures"))
            detail.notices[:0] = signatures.notices(signing.WILDCARD, row, renew)
        detail.notices[:0] = signatures.of_internal(row)
        detail.properties = [
            (_("Role"), link(row.role)),
            (_("Patterns"), listed(map(code, row.patterns))),
            (_("Agents"), some_agents(row.role.agents.all(), row.role) or _("No agent has this role yet.")),
            *fields.properties(Rules, row.stored_rules),
            (_("Granted by"), row.granted_by),
            (_("Granted at"), when(row.granted_at)),
        ]
        shown, pagers = display.paged(request, row.tools.all(), ROWS, _("Tools"))
        tools = [[link(tool), display.risk_badge(tool), display.operation(tool)] for tool in shown]
        title = _("Tools (%s)") % f"{row.tools.count():,}"
        detail.tables = [
            Table(_("More warnings"), [], [[warning] for warning in warnings[MOST_WARNINGS:]]),
            unjudged_paths(row),
            Table(title, [_("Tool"), _("Risk"), _("Operation")], tools, pagers=pagers),
            *grant_history.tables(request, row.pk, list(row.tools.values_list("name", flat=True)), timezone.now()),
        ]
        return detail

    def last_event(self, request: HttpRequest, object_id: str) -> Event | None:
        return grant_history.revocation(object_id)

    def logged_detail(self, request: HttpRequest, event: Event) -> Detail:
        return grant_history.revoked(request, event)

    @route("add", row=False)
    def add_page(self, request: HttpRequest) -> HttpResponse:
        return self._save(request, None, _("Add a grant"))

    @route("change")
    def edit_page(self, request: HttpRequest, grant: Grant) -> HttpResponse:
        return self._save(request, grant, _("Edit grant %(grant)s of %(role)s") % {"grant": grant, "role": grant.role})

    def _save(self, request: HttpRequest, grant: Grant | None, title: str) -> HttpResponse:
        agent, intro = None, ""
        if not grant and (name := request.GET.get("agent", "").replace("\0", "")):
            agent = visibility.visible(request.user, Agent).filter(name=name).first()
        form = GrantForm(request, grant, agent)
        if agent:
            own = access.own_role_name(agent)
            form.initial["role" if Role.objects.filter(name=own) else "name"] = own
            intro = _("The agent %s also gets the role, if it lacks it. No other agent has the one filled in.") % agent
        if form.attempt(form.save, "grant"):
            said = _("Saved.") if form.saved.patterns else _("Saved. It holds from the next call.")
            return self.done(request, said, form.saved)
        return self.ask(request, form, title, grant, intro=intro, what_if=True)

    @route("change", post=True)
    def renew_page(self, request: HttpRequest, grant: Grant) -> HttpResponse:
        return redirect(url(signing.WILDCARD.renew(grant, by=person(request))))

    @route("delete")
    def revoke_page(self, request: HttpRequest, grant: Grant) -> HttpResponse:
        form = Form(posted(request))
        if form.attempt(lambda: services.revoke([grant], by=person(request))):
            return self.done(request, _("Revoked. Agents lose it from their next call."), grant.role)
        properties = [(_("Terms"), sentence_of(grant)), (_("Agents"), some_agents(grant.role.agents.all(), grant.role))]
        title = _("Revoke grant %(grant)s of %(role)s?") % {"grant": grant, "role": grant.role}
        return self.ask(
            request, form, title, grant, properties=properties, submit=_("Revoke"), style="danger", what_if=True
        )

    @admin.action(description=gettext_lazy("Revoke"), permissions=["delete"])
    def revoke(self, request: HttpRequest, queryset: QuerySet[Grant]) -> HttpResponse:
        effect = _("Agents lose these grants from their next call.")
        done = ngettext_lazy("Revoked %d grant.", "Revoked %d grants.")
        return self.act_on_selected(request, queryset, services.revoke, effect=effect, done=done, what_if=True)
