"""Which agents and tools a change touches, found by comparing two snapshots."""

from collections import defaultdict
from dataclasses import fields
from typing import Any

from permissions.live import Policy


def _state(value: Any, *but: str) -> list[Any]:
    return [getattr(value, each.name) for each in fields(value) if each.name not in but]


def _tools(policy: Policy) -> dict[str, list[Any]]:
    return {
        name: [
            *_state(tool, "connector", "description"),
            tool.connector.enabled,
            tool.connector.settings.approve_writes,
            list(tool.connector.environments),
        ]
        for name, tool in policy.catalogue.tools.items()
    }


def affected(before: Policy, after: Policy) -> dict[int, frozenset[str]]:
    """By agent id, the names of the tools whose calls the two policies may decide differently."""
    was, now = _tools(before), _tools(after)
    altered = {name for name in was | now if was.get(name) != now.get(name)}
    names: dict[int, set[str]] = defaultdict(set)
    for policy in (before, after):
        for tool in policy.catalogue.tools.values():
            names[tool.id] |= {tool.name, tool.name.replace(".", "__", 1)}
        for alias, tools in policy.catalogue.aliases.items():  # A refused call is recorded under the name it used.
            for tool in tools:
                names[tool.id].add(alias)

    def view(policy: Policy, agent_id: int) -> tuple[Any, dict[int, list[Any]]]:
        agent = policy.agents.get(agent_id)
        held: dict[int, list[Any]] = defaultdict(list)
        for role in agent.roles if agent else ():
            for tool_id, grants in role.items():
                held[tool_id] += grants
        return agent and _state(agent, "roles"), held

    grants = [
        {grant.id: grant for role in roles.values() for found in role.values() for grant in found}
        for roles in (
            {id(role): role for agent in side.agents.values() for role in agent.roles} for side in (before, after)
        )
    ]
    steady = {
        pk
        for pk, grant in grants[0].items()
        if pk in grants[1]
        and _state(grant) == _state(grants[1][pk])
        and grant.stored_rules.get("require", {}).get("tool") not in altered
    }
    found = {}
    for agent_id in before.agents:
        (old_self, old), (new_self, new) = view(before, agent_id), view(after, agent_id)
        touched: set[str] = set()
        for tool_id in old.keys() | new.keys():
            ids, others = ({grant.id for grant in side[tool_id]} for side in (old, new))
            if old_self != new_self or ids != others or not ids <= steady or names[tool_id] & altered:
                touched |= names[tool_id]
        if touched:
            found[agent_id] = frozenset(touched)
    return found
