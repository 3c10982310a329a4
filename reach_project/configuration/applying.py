"""Makes the database match a configuration, all or nothing, through the same services as the admin."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from django.db import transaction
from django.db.models import Q, QuerySet
from django.utils import timezone

from approvals.services import url_of
from gateway.monitoring import schema_changes
from gateway.services import kill_switches
from permissions import budgets, overlaps, signing, snapshot
from permissions import services as permissions
from permissions.insight.exposure import Exposures, Guard
from permissions.models import Grant, GrantedTool, Role
from permissions.rules import Rules
from reach_project.configuration import deferring, differences, lockfile, omissions, revocations, selecting, state
from reach_project.configuration.differences import summarise
from reach_project.configuration.reading import (
    AGENT_DUTIES,
    CONNECTOR_DUTIES,
    AgentEntry,
    Configuration,
    ConnectorEntry,
    GrantEntry,
    placed,
)
from reach_project.login import accounts
from reach_project.models import Applied
from registry import approval_requirements, importing, label_suggestions, lifecycle, secrets, services, staff
from registry.adapters.base import JSON, BadConfig
from registry.describing import Described
from registry.models import Agent, Connector, StoredDocument, Tool
from registry.settings import plain, read
from registry.spelling import nearest, suggestion

OPERATOR = "operator"

Save = Callable[[JSON], tuple[Connector, importing.Report]]


@dataclass
class Outcome:
    changes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


@transaction.atomic
def apply(
    wanted: Configuration,
    *,
    prune: bool = False,
    keep: bool = False,
    overwrite: bool = False,
    dry_run: bool = False,
    accept_breaking: bool = False,
    accept_new_tools: bool = False,
) -> Outcome:
    """Raises `BadConfig` and changes nothing. It lifts no suspension and enables no connector."""
    described = {name: _describe(name, entry) for name, entry in wanted.connectors.items()}
    services.lock_policy()
    applied = {(row.section, row.name): row.state for row in Applied.objects.all()}
    ways_out = _ways_out()
    before, outcome, notes = state.current(), Outcome(), {}
    outcome.warnings += lockfile.outdated(wanted, described)
    left = omissions.left(wanted)
    selected_before = _selected_before(wanted, left)
    narrowed, stopped = omissions.narrowed_patterns(left), omissions.stopped()
    if prune and before:
        _prune(wanted)
    awaiting = deferring.awaiting_secret(described)
    for name, entry in wanted.connectors.items():
        key = ("connectors", name)
        if name in awaiting:
            entry = replace(entry, tools={})
            outcome.warnings.append(deferring.warning(name))
        save = partial(_save, name, entry, described=described[name], accept_breaking=accept_breaking)
        notes[key] = _connector(name, entry, save, applied.get(key, {}), outcome.warnings)
    # Before the grants, whose scenes and tenants are checked against those that agents have.
    agents = [services.save_agent(name, agent.settings, by=OPERATOR) for name, agent in wanted.agents.items()]
    roles = {name: permissions.save_role(name, role.description, by=OPERATOR) for name, role in wanted.roles.items()}
    places: dict[int, str] = {}
    selected: dict[str, list[JSON]] = {}
    tools = list(Tool.objects.filter(removed=False).only("name", "risk", "tags"))
    for name, role in roles.items():
        with _unless_waiting():
            grants = deferring.applicable(wanted.roles[name].grants, awaiting, tools)
            grants, selections = expanded(grants, tools, selected_before[name], accept_new_tools)
            places |= _grants(role, grants)
        selected[name] = [selection.stored for selection in selections.values()]
        notes["roles", name] = _report_selections(selections, outcome.warnings)
        permissions.set_exemption(role, wanted.roles[name].exempt, by=OPERATOR)
    for agent in agents:
        _agent(agent, wanted.agents[agent.name], outcome.warnings)

    after = state.current()
    found = differences.conflicts(applied, before, after) + revocations.restored(applied, before, after, left, narrowed)
    found += revocations.renamed(applied, before, after, left, stopped)
    if found and not overwrite:
        raise BadConfig(
            "Nothing was applied, because the file would undo changes made in the admin:\n"
            + "".join(f"  {line}\n" for line in found)
            + "Copy them into the file (`reach export` prints them), or let the file win with --overwrite."
        )
    if not keep:
        outcome.warnings += _check_omitted(left & after.keys())
    # Only now, since a file may move a limit from one grant or role to another.
    stored = Grant.objects.filter(role__in=_roles_of(wanted))
    overlaps.check(overlaps.find(stored), places)
    budgets.check(stored)
    _remember(wanted, after, left, selected, prune=prune)
    outcome.changes = differences.describe(before, after, notes)
    outcome.warnings = list(dict.fromkeys(outcome.warnings + _grant_warnings(list(roles.values()))))
    outcome.warnings += _exposure_warnings(ways_out) if outcome.changes else []
    outcome.warnings += _unsigned(wanted, dry_run)
    transaction.set_rollback(dry_run)
    return outcome


def _ways_out() -> set[tuple[str, Guard, str]]:
    """Each agent, guard and tool by which data could leave."""
    exposures = Exposures(snapshot.load(), timezone.now())
    agents = Agent.objects.values_list("pk", "name")
    return {(name, guard, each.tool.name) for pk, name in agents for each, guard in exposures.of(pk).paths}


def _exposure_warnings(before: set[tuple[str, Guard, str]]) -> list[str]:
    opened = defaultdict(list)
    for agent, guard, tool in sorted(_ways_out() - before):
        opened[agent, guard].append(tool)
    return [
        f"agents.{agent}: It can read outside text and private data, and send outward by {summarise(tools)}. "
        + str(guard.label)
        for (agent, guard), tools in opened.items()
    ]


def expanded(
    grants: list[GrantEntry], tools: list[Tool], earlier: list[JSON], accept_new: bool
) -> tuple[list[GrantEntry], dict[str, selecting.Selection]]:
    """A role's grants with names in the place of each `select`, and the selections by place."""
    named, selections = [], {}
    for grant in grants:
        if grant.select is None:
            named.append(grant)
            continue
        place = f"{grant.place}.select"
        selections[place] = selecting.expand(grant.select, tools, place, earlier, accept_new=accept_new)
        if names := [*grant.tools, *selections[place].tools]:
            named.append(replace(grant, tools=names))
    return named, selections


def _selected_before(wanted: Configuration, left: set[state.Key]) -> dict[str, list[JSON]]:
    """By role. A new role may be one that left the file, under another name, so it takes over theirs."""
    stored = dict(Applied.objects.filter(section="roles").values_list("name", "selections"))
    inherited = [each for section, name in sorted(left) if section == "roles" for each in stored[name]]
    return {name: stored.get(name, inherited) for name in wanted.roles}


def _report_selections(selections: dict[str, selecting.Selection], warnings: list[str]) -> list[str]:
    """Every name in full, since the file shows none of them."""
    notes = []
    for place, selection in selections.items():
        if selection.added:
            notes += [f"+ {place} gives:", *(f"    {name}" for name in selection.added)]
        if selection.withheld:
            warnings.append(
                f"{place}: These have come to match, and are not granted: {', '.join(selection.withheld)}. "
                "Grant them with --accept-new-tools, or list them under `except`."
            )
    return notes


def _check_omitted(left: set[state.Key]) -> list[str]:
    """Stop where something that was deleted from the file would go on giving access. Returns warnings of the rest."""
    if live := [".".join(key) for key in sorted(left) if omissions.gives_access(key)]:
        raise BadConfig(
            "Nothing was applied, because these are no longer in the file, and would stay in use:\n"
            + "".join(f"  {place}\n" for place in live)
            + "Remove them with --prune, which removes all that the file omits, or in the admin. "
            "If they have moved to another file or to the admin, use --keep."
        )
    return [
        f"{'.'.join(key)}: It is no longer in the file, and no agent uses it. --prune removes it."
        for key in sorted(left)
    ]


def _roles_of(wanted: Configuration) -> QuerySet[Role]:
    """The file's roles, and those of its agents."""
    return Role.objects.filter(Q(name__in=wanted.roles) | Q(agents__name__in=wanted.agents)).distinct()


def _prune(wanted: Configuration) -> None:
    if wanted.blank:
        raise BadConfig(
            "The file names nothing, so --prune would remove everything. "
            "If you mean that, write `connectors: {}`, `roles: {}` and `agents: {}`."
        )
    for agent in Agent.objects.exclude(name__in=wanted.agents):
        kill_switches.delete_agent(agent, by=OPERATOR)
    for role in Role.objects.exclude(name__in=wanted.roles):
        permissions.delete_role(role, by=OPERATOR)
    for connector in Connector.objects.exclude(name__in=wanted.connectors):
        kill_switches.delete_connector(connector, by=OPERATOR)


def _connector(name: str, entry: ConnectorEntry, save: Save, applied: JSON, warnings: list[str]) -> list[str]:
    """Returns the changes that its state does not show."""
    place = f"connectors.{name}"
    old = Connector.objects.filter(name=name).first()
    if entry.document is None:
        StoredDocument.objects.filter(connector__name=name).delete()
    connector, report = save(entry.config)
    # A key that the file leaves to the document keeps its stored value. Where that value came from the admin,
    # the file must not vouch for it: it may be where the secrets go.
    kept = {
        key: value for key, value in connector.stored_config.items() if key not in entry.config or not entry.config[key]
    }
    if old and (
        moved := [key for key, value in kept.items() if value == old.stored_config.get(key) != applied.get(key)]
    ):
        if all(key in applied for key in moved):
            connector = save(entry.config | {key: applied[key] for key in moved})[0]
        elif secrets.slots(connector):
            raise BadConfig(f"{place}.{moved[0]}: it was set in the admin. State it in the file to confirm it.")
    schema_changes.follow_import(connector, report, by=OPERATOR)
    with _unless_waiting():
        _tools(connector, entry.tools)
    _people(connector, CONNECTOR_DUTIES, entry.people, place)

    notable = defaultdict(list)
    for tool in connector.tools.filter(name__in=report.notable):
        if tag := approval_requirements.flag(tool):
            notable[tag].append(tool.short_name)
    found = [
        *report.warnings,
        *(
            f"These look like {tag}, and are held until you classify them: {summarise(tools)}. "
            f"Under `tools`, tag each `{tag}` or give its `risk`."
            for tag, tools in notable.items()
        ),
        *(
            f"These may need the label `{label}`: {summarise([tool.short_name for tool in tools])}. "
            "State `labels` on each of them, or on the connector."
            for label, tools in label_suggestions.by_label(connector.tools.filter(name__in=report.added)).items()
        ),
        *(
            f"{problem} The gateway's environment counts; only this command's was checked."
            for problem in secrets.problems(connector).values()
        ),
        *([] if connector.enabled else ["It stays disabled. Enable it in the admin."]),
    ]
    if waiting := [tool.short_name for tool in lifecycle.undecided(connector.tools.all())]:
        found.append(
            f"Changes wait for staff: {summarise(waiting)}. Accept them in the admin, or with --accept-breaking."
        )
    warnings += [f"{place}: {warning}" for warning in found]

    notes = differences.imported(report)
    if old and old.confirmed_destinations != connector.confirmed_destinations and secrets.slots(connector):
        notes.append("~ its secrets may now go to this destination")
    return notes


@contextmanager
def _unless_waiting() -> Iterator[None]:
    """A rule may be written for a version that is not in force yet."""
    try:
        yield
    except BadConfig as error:
        if lifecycle.pending(Tool.objects.all()).exists():
            raise BadConfig(f"{error} If the rule is for a version that waits, add --accept-breaking.") from None
        raise


def _describe(name: str, entry: ConnectorEntry) -> Described:
    with placed(f"connectors.{name}"):
        return services.describe_connector(
            name, entry.type, entry.config, entry.settings, document=entry.document, confirm=True
        )


def _save(name: str, entry: ConnectorEntry, config: JSON, **how: Any) -> tuple[Connector, importing.Report]:
    with placed(f"connectors.{name}"):
        return services.save_connector(
            name, entry.type, config, entry.settings, document=entry.document, confirm=True, by=OPERATOR, **how
        )


def check_tool_names(connector: str, names: Iterable[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            hint = suggestion(nearest(name, known))
            raise BadConfig(f"connectors.{connector}.tools.{name}: there is no such tool.{hint}")


def check_role_names(agent: str, names: Iterable[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            raise BadConfig(f"agents.{agent}.roles: there is no role '{name}'.{suggestion(nearest(name, known))}")


def _tools(connector: Connector, wanted: dict[str, JSON]) -> None:
    tools = {tool.short_name: tool for tool in connector.tools.all()}
    check_tool_names(connector.name, wanted, tools)
    # Aliases are given up first, so that one can move to another tool.
    for name, tool in tools.items():
        if (aliases := tool.stored_settings.get("aliases")) and aliases != wanted.get(name, {}).get("aliases"):
            services.configure_tool(tool, tool.stored_settings | {"aliases": []}, by=OPERATOR)
    for name, tool in tools.items():
        if tool.stored_settings or name in wanted:
            services.configure_tool(tool, wanted.get(name, {}), by=OPERATOR)


def _grants(role: Role, wanted: list[GrantEntry]) -> dict[int, str]:
    """An unchanged grant is left alone, and a changed one keeps its id while it keeps one of its tools.

    Returns each grant's place in the file, by id.
    """
    either: JSON = {"overrides": True}  # Adding or dropping that alone does not make it another grant.
    spare = {grant: permissions.grant_state(grant) | either for grant in role.grants.prefetch_related("tools")}
    matched: dict[str, Grant] = {}
    for exactly in (True, False):
        for entry in wanted:
            tools = set(entry.tools)
            target = {"tools": sorted(tools), **plain(read(Rules, entry.rules, entry.place)), **either}
            fitting = (
                grant
                for grant, has in spare.items()
                if (has == target if exactly else tools.intersection(has["tools"]))
            )
            if entry.place not in matched and (grant := next(fitting, None)):
                matched[entry.place] = grant
                del spare[grant]
    permissions.revoke(spare, by=OPERATOR)
    places = {}
    for entry in wanted:
        saved, _lifts = permissions.save_grant(
            role,
            entry.tools,
            entry.rules,
            grant=matched.get(entry.place),
            place=entry.place,
            compare=False,
            by=OPERATOR,
        )
        places[saved.pk] = entry.place
    return places


def _agent(agent: Agent, entry: AgentEntry, warnings: list[str]) -> None:
    name = agent.name
    check_role_names(name, entry.roles, set(Role.objects.values_list("name", flat=True)))
    permissions.set_roles(agent, Role.objects.filter(name__in=entry.roles), compare=False, by=OPERATOR)
    _people(agent, AGENT_DUTIES, entry.people, f"agents.{name}")
    if agent.suspended:
        warnings.append(f"agents.{name}: It stays suspended. Reinstate it in the admin.")


def _people(on: Connector | Agent, duties: dict[str, staff.Duty], wanted: dict[str, list[str]], place: str) -> None:
    for key, duty in duties.items():
        with placed(f"{place}.{key}"):
            people = [accounts.find(name) for name in wanted[key]]
        staff.name(duty, on, people, by=OPERATOR)


def _grant_warnings(roles: list[Role]) -> list[str]:
    warnings = [str(lift) for lift in overlaps.kept_by_upgrade() if lift.wide.role in roles]
    gone = GrantedTool.objects.filter(grant__role__in=roles, tool__removed=True).values_list("tool__name", flat=True)
    if gone:
        warnings.append(f"These tools are granted but no longer offered: {summarise(sorted(set(gone)))}.")
    return warnings


def _unsigned(wanted: Configuration, dry_run: bool) -> list[str]:
    """Each wildcard and exemption that waits or is not in force, with where to sign it."""
    roles = _roles_of(wanted)
    wildcards = Grant.objects.filter(role__in=roles).exclude(patterns=[]).select_related("role")
    rows: list[tuple[signing.Timed[Any], Any, str]] = [
        *((signing.WILDCARD, row, f"roles.{row.role}: The wildcard {summarise(row.patterns)}") for row in wildcards),
        *((signing.EXEMPTION, row, f"roles.{row}: The exemption") for row in roles.filter(exemption__isnull=False)),
    ]
    lines = []
    for subject, row, what in rows:
        if approval := subject.approval_of(row):
            lines.append(
                f"{what} needs two signatures from security" + ("." if dry_run else f": {url_of(approval.pk)}")
            )
        elif not subject.holds(row):
            lines.append(f"{what} is not in force. A file never renews one: ask for signatures in the admin.")
    return lines


def _remember(
    wanted: Configuration, after: state.State, left: set[state.Key], selected: dict[str, list[JSON]], *, prune: bool
) -> None:
    """What the file omits is remembered as it was, since another file may name it."""
    if prune:
        Applied.objects.all().delete()
    for section, name in left:
        Applied.objects.filter(section=section, name=name).update(source=None)
    for section, name in wanted.names():
        path = wanted.connectors[name].document_path if section == "connectors" else ""
        fields: JSON = {"state": after[section, name], "document_path": path, "source": wanted.source}
        if section == "roles":
            fields["selections"] = selected[name]
        Applied.objects.update_or_create(section=section, name=name, defaults=fields)
