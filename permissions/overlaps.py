"""Finds the grants that lift a limit of another. Grants add up, so an agent with both gets what the wider allows."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from django.utils import timezone
from django.utils.translation import gettext as _

from permissions import coverage, overrides
from permissions.models import Assignment, Grant, KeptOverride
from registry.adapters.base import JSON, BadConfig
from registry.models import Agent

MOST_LINES = 10


@dataclass(frozen=True)
class Lift:
    wide: Grant
    narrow: Grant
    tool: str  # The first tool that both grants cover.
    kinds: list[str]
    agent: str  # An agent that has both grants, or empty where they share a role.
    kept: bool  # An upgrade found the pair, and neither grant has changed since.

    @property
    def is_meant(self) -> bool:
        return self.kept or bool(self.wide.stored_rules.get("overrides"))

    def describe(self, places: Mapping[int, str] | None = None) -> str:
        """`places` names grants, by id, as a file does."""
        names = {
            grant.pk: _("grant %(grant)s of %(role)s") % {"grant": grant, "role": grant.role}
            for grant in (self.wide, self.narrow)
        }
        names |= places or {}
        about = {
            "wide": names[self.wide.pk],
            "narrow": names[self.narrow.pk],
            "tool": self.tool,
            "kinds": ", ".join(self.kinds),
            "agent": self.agent,
        }
        if self.agent:
            return _("%(wide)s allows %(agent)s to call %(tool)s without the %(kinds)s of %(narrow)s.") % about
        return _("%(wide)s allows %(tool)s without the %(kinds)s of %(narrow)s.") % about

    def __str__(self) -> str:
        if self.kept:
            return _("Marked as `overrides` by the upgrade, until either grant changes: %s") % self.describe()
        return _("Grants add up: %s") % self.describe()


def find(grants: Iterable[Grant], agent: Agent | None = None) -> list[Lift]:
    """Each lift between one of these grants and another of its role, or of its agents. `agent` counts only that one."""
    chosen = {grant.pk: grant.role_id for grant in grants}
    agents = [agent] if agent else Agent.objects.filter(roles__in=set(chosen.values()))
    held = list(Assignment.objects.filter(agent__in=agents).values_list("agent__name", "role"))
    roles = {*chosen.values(), *(role_id for _agent, role_id in held)}
    candidates = Grant.objects.filter(role__in=roles).select_related("role").in_bulk()
    kept = set(KeptOverride.objects.filter(wide__role__in=roles).values_list("wide", "narrow"))
    return among(chosen, candidates, coverage.covered(candidates.values()), held, kept)


def among(
    chosen: Mapping[int, int],
    candidates: Mapping[int, Grant],
    tools: Mapping[int, set[str]],
    held: Iterable[tuple[str, int]],
    kept: Collection[tuple[int, int]] = (),
) -> list[Lift]:
    """`find` with no database. By grant id: the role of each that is `chosen`, every grant, and the tools of each.

    `held` pairs the name of an agent with the id of each of its roles.
    """
    together = _held_together(set(chosen.values()), held)
    by_role = defaultdict(list)
    for grant in candidates.values():
        by_role[grant.role_id].append(grant.pk)

    sharing: dict[tuple[int, int], str] = {}
    for pk, role_id in chosen.items():
        for other_role, holder in together[role_id].items():
            for other in by_role[other_role]:
                if other != pk and not tools[pk].isdisjoint(tools[other]):
                    sharing[pk, other] = sharing[other, pk] = holder

    found = []
    for (wide_id, narrow_id), holder in sorted(sharing.items()):
        wide, narrow = candidates[wide_id], candidates[narrow_id]
        if kinds := _lifted(wide.stored_rules, narrow):
            tool = min(tools[wide_id] & tools[narrow_id])
            found.append(Lift(wide, narrow, tool, kinds, holder, (wide_id, narrow_id) in kept))
    return found


def _lifted(rules: JSON, narrow: Grant) -> list[str]:
    kinds = overrides.lifted(rules, narrow.stored_rules, timezone.now())
    if narrow.patterns:  # Every wildcard ends, so its `expires` is no limit on a tool that is also granted by name.
        return [kind for kind in kinds if kind != "expires"]
    return kinds


def _held_together(role_ids: Collection[int], assignments: Iterable[tuple[str, int]]) -> dict[int, dict[int, str]]:
    """For each of these roles, itself and the other roles of its agents, each with an agent that has both."""
    roles_of = defaultdict(list)
    for name, role_id in assignments:
        roles_of[name].append(role_id)
    together = {role_id: {role_id: ""} for role_id in role_ids}
    for name, held in sorted(roles_of.items()):
        for role_id in together.keys() & held:
            for other in held:
                together[role_id].setdefault(other, name)
    return together


def objection(lifts: Iterable[Lift], places: Mapping[int, str] | None = None) -> str:
    """The error for these lifts, a line for each. Empty where all of them are intended."""
    lines = [_("Grants add up: %s") % lift.describe(places) for lift in lifts if not lift.is_meant]
    if not lines:
        return ""
    if len(lines) > MOST_LINES:
        lines[MOST_LINES:] = [_("The same goes for %s more grants.") % f"{len(lines) - MOST_LINES:,}"]
    fix = _(
        "Give the wider grant the same kinds of limit, or take the tool out of it. "
        "If it is meant to lift them, set `overrides: true` on it."
    )
    return "\n".join([*lines, fix])


def check(lifts: Iterable[Lift], places: Mapping[int, str] | None = None) -> None:
    if problem := objection(lifts, places):
        raise BadConfig(problem)


def kept_by_upgrade() -> list[Lift]:
    """The stored pairs that an upgrade marked, while one still lifts a limit of the other."""
    marked = Grant.objects.filter(pk__in=KeptOverride.objects.values("wide"))
    return [lift for lift in find(marked) if lift.kept]


def limiting(agent: Agent, tool: str) -> list[tuple[Grant, list[str]]]:
    """The agent's grants whose limits a bare grant of this tool would lift, each with those limits."""
    grants = list(Grant.objects.filter(role__agents=agent).select_related("role"))
    tools = coverage.covered(grants)
    found = [(grant, _lifted({}, grant)) for grant in grants if tool in tools[grant.pk]]
    return [(grant, kinds) for grant, kinds in found if kinds]
