"""What a connector's and a tool's pages share: what a new version affects, and deciding on it."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any

from django import forms
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from audit import exactjson
from gateway.models import Call
from gateway.monitoring import outdated_calls, schema_changes
from permissions import impact
from permissions.models import Grant
from reach_project.admin import changes
from reach_project.admin.base import BaseAdmin, person, posted
from reach_project.admin.display import Table, code, link, listed, url, when
from reach_project.admin.forms import DigestForm
from registry import importing, lifecycle, staff, visibility
from registry.differences import Change
from registry.models import Connector, Tool

MOST_TOOLS = 50  # Whose differences one page works out.

Changes = Mapping[Tool, Sequence[Change]]


def waiting(tools: QuerySet[Tool]) -> Changes:
    found = lifecycle.pending(tools).select_related("connector", "version", "next_version")[:MOST_TOOLS]
    return {tool: importing.changes_to(tool, tool.next_version) for tool in found}


def explained(request: HttpRequest, title: str, found: Changes) -> list[Table]:
    """The difference, then the agents, rules and held calls that it affects.

    A connector's owner may not open agents or grants. They get the names of the agents, and whom to warn.
    """
    if not found:
        return []
    sees_grants = visibility.may(request.user, "view", Grant)
    agents, rules = [], []
    for tool, grants in impact.grants_on(list(found)).items():
        for grant in grants:
            holders = list(grant.role.agents.all())
            if sees_grants:
                place = listed([link(grant.role), link(grant)])
                agents.append([listed(map(link, holders)) or _("none"), link(tool), place])
                rules += [_rule(tool, place, naming) for naming in impact.of_grant(grant, tool, found[tool])]
            else:
                rows = [[agent.name, link(tool), listed(staff.named("own_agent", agent))] for agent in holders]
                agents += [row for row in rows if row not in agents]
    for tool, each in found.items():
        rules += [_rule(tool, _("Its settings"), naming) for naming in impact.of_settings(tool.settings, each)]
    columns = [_("Agents"), _("Tool"), _("Role and grant") if sees_grants else _("The agent's owners")]
    return [
        changes.table(title, {tool.name: each for tool, each in found.items()}),
        Table(_("Agents that it affects"), columns, agents, _("No grant names it.")),
        Table(_("Rules that name a changed field"), [_("Tool"), _("In"), _("Rule"), _("If the field has gone")], rules),
        calls_table(request, _("Held calls that the change cancels"), outdated_calls.held_for(found)),
    ]


def calls_table(request: HttpRequest, title: str, calls: QuerySet[Call]) -> Table:
    shown = (calls & visibility.visible(request.user, Call)).only("tool", "agent", "created_at")
    rows = [[link(call, call.tool), call.agent, when(call.created_at)] for call in shown]
    return Table(title, [_("Call"), _("Agent"), _("Time")], rows)


def _rule(tool: Tool, owner: str, naming: impact.Naming) -> list[Any]:
    effects = {
        "mask": _("Every parameter is masked in events."),
        "idempotency": _("Calls that have none of its fields are refused."),
        "returns": _("Results leave it out."),
        "facts": _("It is not kept."),
        **dict.fromkeys(("unmask", "ask", "subjects"), _("The rule does nothing.")),
    }
    effect = effects.get(naming.key, _("The grant allows nothing until it is edited."))
    return [link(tool), owner, code(f"{naming.key}: {naming.path}"), effect]


def _full_text(found: Changes) -> Table:
    """The whole new text: a difference leaves parts out, and an unclassified system could hide an instruction there."""
    rows = []
    for tool in found:
        if tool.next_version and tool.connector.adapter_class.unclassified:
            spec = importing.spec_of(tool.next_version.spec)
            schemas = (
                code(each and exactjson.dumps(each).decode()) for each in (spec.input_schema, spec.output_schema)
            )
            rows.append([link(tool), spec.description, *schemas])
    return Table(_("All that models will read"), [_("Tool"), _("Description"), _("Parameters"), _("Result")], rows)


class DecisionForm(DigestForm):
    when = forms.ChoiceField(
        label=gettext_lazy("What should happen"),
        widget=forms.RadioSelect,
        choices=[
            ("week", gettext_lazy("Accept in a week")),
            ("now", gettext_lazy("Accept now")),
            ("never", gettext_lazy("Decline")),
        ],
        help_text=gettext_lazy(
            "Owners are told. During the week, the current version serves and tells agents of the date."
        ),
    )


def review(admin: BaseAdmin, request: HttpRequest, row: Connector | Tool, tools: QuerySet[Tool]) -> HttpResponse:
    """The page on which staff accept or decline what waits for these tools. It decides on only those that it shows."""
    found = waiting(tools)
    if not found:
        return redirect(url(row))
    shown = Tool.objects.filter(pk__in=[tool.pk for tool in found])
    stopped = all(tool.drift for tool in found)
    form = DecisionForm(posted(request), initial={"when": "now" if stopped else "week"})
    form.suggested.add("when")

    def decide() -> None:
        choice, stamp, by = form.cleaned_data["when"], form.cleaned_data["shown"], person(request)
        if choice == "never":
            lifecycle.decline(shown, shown=stamp, by=by)
        else:
            schema_changes.accept(shown, lifecycle.NOTICE if choice == "week" else timedelta(0), shown=stamp, by=by)

    if form.attempt(decide):
        said = {
            "week": _("Accepted. It takes effect in a week, and owners and agents are told."),
            "now": _("Accepted. It holds from the next call."),
            "never": _("Declined. The current version stays."),
        }
        return admin.done(request, said[form.cleaned_data["when"]], row)
    form.carry("shown", lifecycle.stamp(shown))
    intro = ""
    if stopped:
        intro = _("The current version no longer matches the system, so calls are refused until you accept.")
    count = lifecycle.pending(tools).count()
    if count > len(found):
        intro += _(" These are the first %(some)d of %(all)s tools.") % {"some": len(found), "all": f"{count:,}"}
    tables = [*explained(request, _("Difference"), found), _full_text(found)]
    whole = listed(link(tool.next_version, f"{tool} {tool.next_version}") for tool in found if tool.next_version)
    title = _("Review the changes to %s") % row
    properties = [(_("Read in full"), whole)] if whole else []
    return admin.ask(
        request, form, title, row, intro=intro, properties=properties, tables=tables, submit=_("Decide"), wide=True
    )
