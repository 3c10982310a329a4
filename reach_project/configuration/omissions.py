"""What a file named when it was last applied, and names no longer."""

import os

from permissions.models import Grant, Role
from reach_project.configuration.reading import Configuration
from reach_project.configuration.state import Key
from reach_project.models import Applied
from registry.models import Agent, Connector


def left(wanted: Configuration) -> set[Key]:
    """Several files may share a home, so only what came from this one counts, wherever it was kept then."""
    rows = Applied.objects.values_list("section", "name", "source")
    sources = {(section, name): source for section, name, source in rows if source is not None}
    named, same_file = wanted.names(), {wanted.source}
    for key in named & sources.keys():
        # Two files may well describe one connector, but a role or an agent belongs to one. A file that has
        # none may be a copy from which they were all deleted.
        if key[0] != "connectors" or not (wanted.roles or wanted.agents) or not os.path.isfile(sources[key]):
            same_file.add(sources[key])
    if not named & sources.keys():
        same_file.add(Applied.UNKNOWN_SOURCE)
    return {key for key, source in sources.items() if source in same_file and key not in named}


def narrowed_patterns(keys: set[Key]) -> set[tuple[str, str]]:
    """Each of these roles, with each pattern that staff narrowed in it."""
    grants = Grant.objects.filter(role__name__in=[name for section, name in keys if section == "roles"])
    return {(role, pattern) for role, patterns in grants.values_list("role__name", "narrowed") for pattern in patterns}


def stopped() -> set[Key]:
    """The suspended agents and the disabled connectors."""
    agents = {("agents", agent.name) for agent in Agent.objects.all() if agent.suspended}
    return agents | {("connectors", each.name) for each in Connector.objects.all() if not each.enabled}


def gives_access(key: Key) -> bool:
    section, name = key
    if section == "agents":
        return Agent.objects.filter(name=name).exists()
    if section == "roles":
        return Role.objects.filter(name=name, agents__isnull=False).exists()
    return Grant.objects.filter(tools__connector__name=name, role__agents__isnull=False).exists()
