"""The access matrix: agents by connectors, one connector's tools by agents, and one agent's or tool's grants."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import datetime
from typing import Any
from urllib.parse import urlencode

from django import forms
from django.contrib import admin
from django.db.models import Model
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils import timezone
from django.utils.html import format_html, format_html_join
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from audit import events
from permissions.insight import history
from permissions.insight.history import ByTool, Holdings
from permissions.insight.models import Access, Explanation
from permissions.models import Grant
from reach_project.admin import exposure
from reach_project.admin.base import BaseAdmin, route
from reach_project.admin.display import RISK_TONES, Button, Notice, Table, anchor, badge, link, paged, url, when
from reach_project.admin.downloads import spreadsheet
from reach_project.admin.explain import described
from registry.models import Agent, Connector, Tool

ROWS, CONNECTORS, AGENTS = 50, 6, 16
COLUMNS = (
    *("as_of", "agent", "agent_suspended", "connector", "tool", "role", "role_given_by", "role_given_at", "grant"),
    *("granted_by", "granted_at", "rules", "patterns", "signed_by", "signed_until"),
)


class Filters(forms.Form):
    agent = forms.CharField(label=gettext_lazy("Agent"), required=False)
    connector = forms.CharField(label=gettext_lazy("Connector"), required=False)
    tool = forms.CharField(label=gettext_lazy("Tool"), required=False)
    at = forms.DateTimeField(
        required=False,
        error_messages={"invalid": gettext_lazy("Write a date or a time, such as 2027-01-31 or 2027-01-31 09:00.")},
    )

    def __init__(self, request: HttpRequest) -> None:
        super().__init__(request.GET)
        self.fields["at"].label = _("As of (%s)") % timezone.get_current_timezone_name()
        self.fields["at"].widget.attrs["placeholder"] = _("Now, or 2027-01-31 09:00")
        for name in ("agent", "connector", "tool"):
            self.fields[name].widget.attrs["placeholder"] = _("Its name, or part of it")

    def clean_at(self) -> datetime | None:
        moment: datetime | None = self.cleaned_data["at"]
        if moment and (moment > timezone.now() or moment.year < 2):
            raise forms.ValidationError(_("Choose a date in the past."))
        return moment

    def query(self, **changes: str) -> str:
        given = {name: self.data.get(name) for name in self.fields} | changes
        return f"?{urlencode({name: value for name, value in given.items() if value})}"

    def _matching(self, field: str, names: set[str], model: type[Model]) -> set[str]:
        """The one with exactly that name, even if it has no access. Or else all that contain the text."""
        text = self.cleaned_data[field]
        if text and (text in names or model._default_manager.filter(name=text).exists()):
            return {text}
        return {name for name in names if text.casefold() in name.casefold()}

    def cells(self, found: Holdings) -> Iterator[tuple[str, ByTool]]:
        granted = {tool for grant in found.grants.values() for tool in grant.tools}
        connectors = self._matching("connector", set(map(_connector, granted)), Connector)
        tools = {tool for tool in self._matching("tool", granted, Tool) if _connector(tool) in connectors}
        return found.by_agent(self._matching("agent", set(found.roles), Agent), tools)


def _connector(tool: str) -> str:
    return tool.partition(".")[0]


def _risk(risk: str | None) -> str:
    return badge(_(risk), RISK_TONES[risk]) if risk else ""


class _Matrix:
    def __init__(self, request: HttpRequest, filters: Filters, found: Holdings) -> None:
        self.request, self.filters, self.found = request, filters, found
        self.cells = dict(filters.cells(found))
        self.risks = dict(Tool.objects.order_by().values_list("name", "risk"))
        self.past = bool(filters.cleaned_data["at"])

    def context(self) -> dict[str, Any]:
        given, tools = self.filters.cleaned_data, set[str]().union(*self.cells.values())
        if not tools:
            return {"tables": [Table("", [], [], _("No grant in force matches."))]}
        if given["agent"] in self.cells:
            return {"title": _("What %s can do") % given["agent"], "tables": [self.listing(tools)]}
        if given["tool"] in tools:
            return {"title": _("Who can call %s") % given["tool"], "tables": [self.listing(tools)]}
        if given["connector"] in map(_connector, tools):
            return {"title": _("Who can touch %s") % given["connector"], "grid": self.by_tool(), "upright": True}
        return {"grid": self.by_connector(tools)}

    def agent(self, name: str) -> str:
        shown = anchor(self.filters.query(agent=name), name)
        return format_html("{} {}", shown, badge(_("suspended"), "bad")) if name in self.found.suspended else shown

    def by_connector(self, tools: set[str]) -> Table:
        agents, down = paged(self.request, list(self.cells), ROWS, _("Agents"))
        connectors, across = paged(self.request, sorted(set(map(_connector, tools))), CONNECTORS, _("Connectors"), "x")
        rows = []
        for agent in agents:
            risks: dict[str, Counter[str]] = defaultdict(Counter)
            for tool in self.cells[agent]:
                risks[_connector(tool)][self.risks.get(tool, "")] += 1
            rows.append([self.agent(agent), *(self._counts(agent, each, risks[each]) for each in connectors)])
        columns = [_("Agent"), *(anchor(self.filters.query(connector=each), each) for each in connectors)]
        return Table(
            _("How many tools each agent is granted. Choose a name or a number."), columns, rows, pagers=across + down
        )

    def _counts(self, agent: str, connector: str, risks: Counter[str]) -> str:
        if not risks:
            return ""
        total = anchor(self.filters.query(agent=agent, connector=connector), f"{risks.total():,}")
        acting = [badge(f"{risks[risk]:,} {_(risk)}", RISK_TONES[risk]) for risk in ("write", "high") if risks[risk]]
        return format_html_join(" ", "{}", ([each] for each in (total, *acting)))

    def by_tool(self) -> Table:
        agents, across = paged(self.request, list(self.cells), AGENTS, _("Agents"), "x")
        # Only the tools of the agents in view, or most rows would be blank.
        theirs = sorted({tool for agent in agents for tool in self.cells[agent]})
        shown, down = paged(self.request, theirs, ROWS, _("Their tools"))
        rows = [
            [
                anchor(self.filters.query(tool=tool), tool.partition(".")[2]),
                _risk(self.risks.get(tool)),
                *(self._mark(agent, tool) for agent in agents),
            ]
            for tool in shown
        ]
        columns = [_("Tool"), _("Risk"), *map(self.agent, agents)]
        return Table(_("● granted, ◐ granted with limits"), columns, rows, pagers=across + down)

    def _mark(self, agent: str, tool: str) -> str:
        if not (grants := self.cells[agent].get(tool)):
            return ""
        return anchor(self.filters.query(agent=agent, tool=tool), "◐" if all(each.limits for each in grants) else "●")

    def listing(self, tools: set[str]) -> Table:
        lines = [
            (agent, tool, each) for agent, held in self.cells.items() for tool in sorted(held) for each in held[tool]
        ]
        shown, pagers = paged(self.request, lines, ROWS, _("Rows"))
        rows = [
            [
                self.agent(agent),
                anchor(self.filters.query(agent="", tool=tool), tool),
                _risk(self.risks.get(tool)),
                format_html("{} {}", f"#{grant.id}" if self.past else link(Grant(pk=grant.id)), grant.role),
                described(grant.rules, _("Wildcard until %s") % when(grant.until) if grant.patterns else ""),
                format_html("{}\n<time>{}</time>", grant.by or _("archived"), when(grant.at)[:10]),
                "" if self.past else anchor(url(Explanation, agent=agent, tool=tool), _("Explain")),
            ]
            for agent, tool, grant in shown
        ]
        columns = [_("Agent"), _("Tool"), _("Risk"), _("Grant"), _("Limits"), _("Granted by"), ""]
        counts = {"agents": f"{len(self.cells):,}", "tools": f"{len(tools):,}"}
        return Table(_("Agents: %(agents)s. Tools: %(tools)s.") % counts, columns, rows, pagers=pagers)


def _lines(filters: Filters, found: Holdings) -> Iterator[list[Any]]:
    def stamp(moment: datetime | None) -> str | None:
        return events.timestamp(moment) if moment else None

    as_of, archived = stamp(found.moment), "(archived)" if found.incomplete else ""
    grant_cells = {
        grant: [
            *(grant.id, grant.by or archived, stamp(grant.at), grant.rules or None),
            *(" ".join(grant.patterns), " ".join(grant.signers), stamp(grant.until)),
        ]
        for grant in found.grants.values()
    }
    for agent, held in filters.cells(found):
        suspended = "yes" if agent in found.suspended else "no"
        given = {}
        for role in found.roles[agent]:
            by, at = found.given.get((agent, role), (archived, None))
            given[role] = [by, stamp(at)]
        for tool in sorted(held):
            for grant in held[tool]:
                role_cells = [grant.role, *given[grant.role]]
                yield [as_of, agent, suspended, _connector(tool), tool, *role_cells, *grant_cells[grant]]


@admin.register(Access)
class MatrixAdmin(BaseAdmin):
    detail_pages = False

    @route("view", row=False, locks=False)
    def changelist_page(self, request: HttpRequest) -> HttpResponse:
        filters = Filters(request)
        context: dict[str, Any] = {"title": _("Access matrix"), "form": filters, "notices": []}
        if filters.is_valid():
            try:
                found = history.holdings(filters.cleaned_data["at"])
            except history.Archived as exc:
                context["notices"].append(Notice(str(exc), tone="bad"))
            else:
                context |= _Matrix(request, filters, found).context()
                context["export"] = Button(_("Export CSV"), url(Access, "export") + filters.query(), post=True)
                if filters.cleaned_data["at"]:
                    text = _("Access as it was at %s, rebuilt from the audit log. Risks are today's.")
                    context["notices"].append(Notice(text % when(found.moment), tone=""))
                if found.incomplete:
                    context["notices"].append(Notice(history.archive_note(found.incomplete)))
        if any(request.GET.get(name) for name in ("agent", "connector", "tool")):
            context["whole"] = filters.query(agent="", connector="", tool="")
        return self.render(request, "matrix", **context)

    @route("view", row=False, locks=False)
    def exposure_page(self, request: HttpRequest) -> HttpResponse:
        return self.show(request, exposure.page(request))

    @route("view", row=False, post=True)
    def export_page(self, request: HttpRequest) -> Any:
        filters = Filters(request)
        if not filters.is_valid():
            return redirect(url(Access) + filters.query())
        try:
            found = history.holdings(filters.cleaned_data["at"], attributed=True)
        except history.Archived:
            return redirect(url(Access) + filters.query())
        asked = {name: value for name, value in filters.cleaned_data.items() if value and name != "at"}
        events.record("access.exported", actor=request.user, as_of=events.timestamp(found.moment), filter=asked)
        name = f"access-{timezone.localtime(found.moment):%Y%m%dT%H%M%S}"
        return spreadsheet(request, name, COLUMNS, _lines(filters, found))
