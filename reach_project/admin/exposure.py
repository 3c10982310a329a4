"""Exposure: the agents that can read outside text, read private data and send outward, and what guards each path."""

from collections.abc import Collection, Sequence

from django.db.models import QuerySet
from django.http import HttpRequest
from django.utils import timezone
from django.utils.html import format_html
from django.utils.translation import gettext as _

from permissions import snapshot
from permissions.insight.exposure import GAPS, Exposure, Exposures, Granted, Guard
from permissions.insight.models import Access
from permissions.models import Grant
from reach_project.admin.display import Button, Detail, Notice, Table, anchor, badge, link, listed, paged, url
from registry import visibility
from registry.labels import SENDING, Label
from registry.models import Agent, Tool
from registry.wording import few

ROWS, NAMED = 50, 3


def _of(agents: QuerySet[Agent]) -> dict[Agent, Exposure]:
    rows = list(agents.order_by("name"))
    if not rows:
        return {}
    policy = snapshot.load()
    exposures = Exposures(policy, timezone.now())
    return {agent: exposures.of(agent.pk) for agent in rows if agent.pk in policy.agents}


def page(request: HttpRequest) -> Detail:
    agents = visibility.visible(request.user, Agent)
    if name := request.GET.get("agent", "").replace("\0", ""):
        for agent, exposure in _of(agents.filter(name=name)).items():
            return _one_agent(request, agent, exposure)
    found = sorted(_of(agents).items(), key=lambda item: (not item[1].has_gap, not item[1].paths))
    shown, pagers = paged(request, found, ROWS, _("Agents"))
    rows = [
        [
            anchor(url(Access, "exposure", agent=agent.name), agent.name),
            _state(exposure),
            *(_names(tools) for tools in (exposure.untrusted, exposure.private, exposure.sending)),
        ]
        for agent, exposure in shown
    ]
    columns = [_("Agent"), _("Way out"), _("Reads outside text"), _("Reads private data"), _("Sends outward")]
    summary = _(
        "Text that outsiders write can instruct an agent to read private data and send it to them. "
        "Choose an agent to see what guards each of its ways out."
    )
    detail = Detail(_("Exposure"), summary)
    if name:
        detail.notices.append(Notice(_("There is no agent '%s'.") % name))
    detail.tables = [Table("", columns, rows, _("There is no agent yet."), pagers=pagers)]
    return detail


def _one_agent(request: HttpRequest, agent: Agent, exposure: Exposure) -> Detail:
    detail = Detail(_("Exposure of %s") % agent, badges=[_state(exposure)])
    detail.links = [Button(_("All agents"), url(Access, "exposure")), Button(_("Open the agent"), url(agent))]
    guards = {each.tool.id: guard for each, guard in exposure.paths}
    sending = [each for each, _guard in exposure.paths]
    sending += [each for each in exposure.sending if each.tool.id not in guards]

    def table(title: str, tools: list[Granted], labels: Collection[str], key: str) -> Table:
        shown, pagers = paged(request, tools, ROWS, _("Tools"), key)
        rows = [[link(Tool(pk=each.tool.id), each.tool.name), _labels(each, labels), _grants(each)] for each in shown]
        columns = [_("Tool"), _("Labels"), _("Grants")]
        if tools is sending:
            columns.append(_("Guard"))
            for row, each in zip(rows, shown, strict=True):
                row.append(_guard(guards.get(each.tool.id)))
        return Table(title, columns, rows, _("No tool."), pagers=pagers)

    detail.tables = [
        table(_("Sends outward"), sending, SENDING, "sends"),
        table(_("Reads outside text"), exposure.untrusted, [Label.UNTRUSTED], "untrusted"),
        table(_("Reads private data"), exposure.private, (), "private"),
    ]
    return detail


def _state(exposure: Exposure) -> str:
    if exposure.has_gap:
        return badge(_("not guarded"), "bad")
    return badge(_("guarded"), "warn") if exposure.paths else badge(_("none known"), "good")


def _names(tools: Sequence[Granted]) -> str:
    return few([each.tool.name for each in tools], NAMED) if tools else ""


def _labels(granted: Granted, about: Collection[str]) -> str:
    shown = [badge(label) for label in sorted(granted.tool.labels)]
    for label in sorted(granted.likely.intersection(about)):
        text = _("%s: only watched") if label in granted.tool.watched_labels else _("%s: only suggested")
        shown.append(badge(text % label, "warn"))
    return listed(shown)


def _grants(granted: Granted) -> str:
    return listed(link(Grant(pk=grant.id), f"#{grant.id} {grant.role}") for grant in granted.grants)


def _guard(guard: Guard | None) -> str:
    if guard is None:
        return _("The agent lacks a read that a leak by this tool needs.")
    return format_html("{} {}", badge(_("not guarded"), "bad"), guard.label) if guard in GAPS else str(guard.label)


def of_grant(request: HttpRequest, grant: Grant) -> list[Notice]:
    """Saving a grant leads to its page, which has this."""
    exposed = _of(grant.role.agents.all())
    return _notices(request, {agent: each for agent, each in exposed.items() if each.is_opened_by(grant.pk)})


def of_agent(request: HttpRequest, agent: Agent) -> list[Notice]:
    exposed = _of(Agent.objects.filter(pk=agent.pk))
    return _notices(request, {agent: each for agent, each in exposed.items() if each.paths})


def _notices(request: HttpRequest, exposed: dict[Agent, Exposure]) -> list[Notice]:
    if not exposed:
        return []
    weakest = min((each.paths[0][1] for each in exposed.values()), key=list(Guard).index)
    text = _("%(agents)s can read outside text and private data, and has a way to send that outward. %(guard)s")
    text %= {"agents": few([agent.name for agent in exposed], NAMED), "guard": weakest.label}
    button = None
    if visibility.may_list(request.user, Access):
        query = {"agent": next(iter(exposed)).name} if len(exposed) == 1 else {}
        button = Button(_("Exposure"), url(Access, "exposure", **query))
    return [Notice(text, button, "bad" if weakest in GAPS else "warn")]
