"""Runs the checker on what the database holds."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from django.db import transaction
from django.db.models import Q, QuerySet

from permissions import checker
from permissions.models import Grant, GrantedTool, MatchedPath
from permissions.rules import Rules
from registry import adapters, spelling
from registry.adapters.base import JSON, BadConfig, Risk
from registry.checker import CheckedTool, Fields, RuleProblem, check_settings, refuse
from registry.importing import spec_of
from registry.models import Agent, Tool
from registry.settings import ToolSettings, read

_NAMING_FIELDS = ["bind", "when", "approve_when", "require", "budget", "hide"]


@dataclass(frozen=True)
class Refused:
    """A stored rule that the checker refuses."""

    row: Grant | Tool
    place: str
    cause: str
    blocks: bool  # It allows nothing. Otherwise it is a setting that matches nothing, which widens no access.

    def __str__(self) -> str:
        return f"{self.place}: {self.cause}"


def check(rules: Rules, tools: Sequence[Tool], place: str) -> None:
    """Raise `BadConfig` unless these rules can be enforced on these tools."""
    rows = Tool.objects.filter(pk__in=[tool.pk for tool in tools])
    if not any(getattr(rules, key) for key in _NAMING_FIELDS):
        rows = rows.exclude(stored_settings={})
    agents = Agent.objects.values_list("stored_settings", flat=True)
    reads = Tool.objects.filter(risk=Risk.READ, removed=False).values_list("name", flat=True)
    check_against(rules, list(_load(rows).values()), _lookup(rules), agents, reads, place)


def check_against(
    rules: Rules,
    tools: Sequence[CheckedTool],
    lookup: CheckedTool | None,
    agents: Iterable[JSON],
    reads: Iterable[str],
    place: str,
) -> None:
    """`check` with no database. `agents` are the settings of every agent, and `reads` the names of all read tools."""
    problems = checker.check_grant(rules, tools, lookup)
    if rules.scenes or rules.conditions:
        problems += checker.check_names(rules, _session_names(list(agents)))
    refuse((_with_nearest_tool(problem, rules, reads) for problem in problems), place)


def checked(tools: Sequence[Tool]) -> list[CheckedTool]:
    return list(_load(Tool.objects.filter(pk__in=[tool.pk for tool in tools])).values())


def refused(grants: QuerySet[Grant] | None = None) -> list[Refused]:
    """The stored rules that are refused now: those of these grants, or else of every grant and tool."""
    chosen = Grant.objects.all() if grants is None else grants
    naming = GrantedTool.objects.filter(grant__in=chosen.filter(stored_rules__has_any_keys=_NAMING_FIELDS))
    # A tool with no settings, in grants that name no field, has nothing to refuse. Most tools are like that.
    rows = Tool.objects.filter(Q(pk__in=naming.values("tool")) | ~Q(stored_settings={}), removed=False)
    if grants is not None:
        rows = rows.filter(pk__in=GrantedTool.objects.filter(grant__in=grants).values("tool"))
    tools = _load(rows)
    granted: dict[int, list[CheckedTool]] = defaultdict(list)
    for grant_id, tool_id in GrantedTool.objects.filter(grant__in=chosen, tool__in=rows).values_list("grant", "tool"):
        if tool_id in tools:
            granted[grant_id].append(tools[tool_id])
    found = [each for grant in chosen.select_related("role") for each in _of_grant(grant, granted[grant.pk])]
    if grants is None:
        found += _of_tools(tools)
    return found


def unjudged(grant: Grant) -> dict[checker.Named, datetime | None]:
    """The grant's paths that no schema can judge, each with when a call first showed that it names something."""
    if not grant.stored_rules.keys() & _NAMING_FIELDS:
        return {}
    tools = list(_load(grant.tools.filter(removed=False)).values())
    matched = {(row.root, row.path): row.at for row in grant.matched_paths.all()}
    return {
        each: matched.get((each.root, each.path)) for each in checker.unjudged(grant.rules, tools, _lookup(grant.rules))
    }


@transaction.atomic
def record_matches(grant_id: int, matched: Iterable[checker.Named]) -> None:
    # The lock keeps the grant from being revoked between the two statements.
    for grant in Grant.objects.filter(pk=grant_id).select_for_update(no_key=True):
        rows = [MatchedPath(grant=grant, root=each.root, path=each.path) for each in matched]
        MatchedPath.objects.bulk_create(rows, ignore_conflicts=True)


def _of_grant(grant: Grant, tools: Sequence[CheckedTool]) -> list[Refused]:
    place = f"roles.{grant.role.name}.grants.{grant}"
    try:
        rules = read(Rules, grant.stored_rules, place)
    except BadConfig as error:
        return [Refused(grant, problem.place, problem.cause, blocks=True) for problem in error.problems]
    has_removed_tool = bool(rules.hide) and grant.tools.filter(removed=True).exists()
    history = checker.History(_of_its_connectors(grant), has_removed_tool)
    problems = checker.check_grant(rules, tools, _lookup(rules), history)
    return [Refused(grant, problem.place(place), problem.message, blocks=True) for problem in problems]


def _of_tools(tools: dict[int, CheckedTool]) -> Iterator[Refused]:
    for pk, tool in tools.items():
        place = f"connectors.{tool.name.replace('.', '.tools.', 1)}"
        for problem in check_settings(tool.settings, tool.fields):
            yield Refused(Tool.objects.get(pk=pk), problem.place(place), problem.message, blocks=problem.key == "tags")


def _of_its_connectors(grant: Grant) -> Iterator[CheckedTool]:
    """Every tool of the grant's connectors. A generator, so that they are read only if the checker needs them."""
    yield from _load(Tool.objects.filter(connector__in=grant.tools.values("connector"), removed=False)).values()


def _session_names(agents: list[JSON]) -> dict[str, set[str]]:
    return {
        "scene": {name for settings in agents for name in settings.get("scenes", ())},
        "tenant": {name for settings in agents for name in settings.get("tenants", ())},
    }


def _lookup(rules: Rules) -> CheckedTool | None:
    if rules.require is None:
        return None
    return next(iter(_load(Tool.objects.filter(name=rules.require.tool, removed=False)).values()), None)


def _with_nearest_tool(problem: RuleProblem, rules: Rules, reads: Iterable[str]) -> RuleProblem:
    if problem.key != "require.tool" or rules.require is None:
        return problem
    return replace(problem, nearest=spelling.nearest(rules.require.tool, reads, 0.8))


@transaction.atomic  # Behind a connection pooler, a server-side cursor lasts only as long as its transaction.
def _load(rows: QuerySet[Tool]) -> dict[int, CheckedTool]:
    columns = ("pk", "name", "version__spec", "connector__type", "stored_settings", "risk", "lost")
    return {
        pk: CheckedTool(
            name,
            Fields(spec_of(spec)),
            adapters.available(protocol),
            ToolSettings.model_validate(settings),
            Risk(risk),
            frozenset(lost),
        )
        for pk, name, spec, protocol, settings, risk, lost in rows.values_list(*columns).iterator(50)
    }
