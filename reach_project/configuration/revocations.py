"""Finds access that staff took away, and that a file would give back under another name. Pure."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import NamedTuple

from permissions.overrides import LIMITS
from reach_project.configuration.differences import distance, summarise, undone
from reach_project.configuration.state import Key, State

Narrowed = Collection[tuple[str, str]]  # Each a role, and a pattern that staff narrowed in it.


class Access(NamedTuple):
    holder: Key  # A role, or an agent through its roles.
    tool: str
    rules: str


def restored(applied: State, before: State, after: State, left: Collection[Key], narrowed: Narrowed) -> list[str]:
    """A line for each role or agent that would get such access. `left` is what the file no longer names.

    Nothing says which new name replaces which old one, so any name that came may stand for any that left.
    """
    renamed = {*left, *(key for key in after if key not in applied and key not in before)}

    def nameless(access: Access) -> Access:
        holder, tool = access.holder, access.tool
        if holder in renamed:
            holder = (holder[0], "")
        connector, _, short_name = tool.partition(".")
        if ("connectors", connector) in renamed:
            tool = f".{short_name}"
        return Access(holder, tool, access.rules)

    had = set(_accesses(before, narrowed))
    taken = {nameless(access)[:2]: access.holder for access in sorted(set(_accesses(applied)) - had)}
    still_had = {nameless(access) for access in had}
    found = defaultdict(set)
    for access in set(_accesses(after, narrowed)) - had:
        same = nameless(access)
        if same[:2] in taken and same not in still_had:
            found[access.holder, taken[same[:2]]].add(access.tool)
    return [
        f"{'.'.join(holder)}: would get {summarise(sorted(tools))}, "
        f"which was revoked or limited in the admin for {'.'.join(loser)}"
        for (holder, loser), tools in sorted(found.items())
    ]


def renamed(applied: State, before: State, after: State, left: Collection[Key], stopped: Collection[Key]) -> list[str]:
    """A line for each change by staff to a connector or an agent that its new name would lose.

    `stopped` are those that are disabled or suspended. Roles hold nothing but access, which `restored` follows.
    """
    lines = []
    for old in sorted(before.keys() & applied.keys()):
        if old[0] == "roles" or (old in after and old not in left):
            continue
        for new in _successors(old, before, after):
            place = f"{'.'.join(new)} (in place of {old[1]})"
            if old in stopped:
                stop = "suspended" if old[0] == "agents" else "disabled"
                lines.append(f"{place}: would be live, though {old[1]} is {stop}. Settle that in the admin first")
            lines += undone(place, applied[old], before[old], after[new])
    return lines


def _successors(old: Key, before: State, after: State) -> list[Key]:
    """The new names of the same kind that are most like it."""
    distances = {
        key: distance(before[old], fields)
        for key, fields in after.items()
        if key not in before and key[0] == old[0] and fields.get("type") == before[old].get("type")
    }
    return [key for key in distances if distances[key] == min(distances.values())]


def _accesses(state: State, narrowed: Narrowed = ()) -> Iterator[Access]:
    for key, fields in state.items():
        section, name = key
        roles = [name] if section == "roles" else fields.get("roles", [])
        for role in roles:
            for grant in state.get(("roles", role), {}).get("grants", []):
                limits = {rule: value for rule, value in grant.items() if rule in LIMITS}
                rules = json.dumps(limits, sort_keys=True)
                for tool in grant["tools"]:
                    if (role, tool) not in narrowed:
                        yield Access(key, tool, rules)
