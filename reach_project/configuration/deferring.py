"""Leaves out the rules about a connector that cannot list its tools before it has its secret.

A secret can be stored only once its connector exists, so the first apply must succeed without those tools.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from reach_project.configuration.reading import GrantEntry
from reach_project.configuration.selecting import Selector
from registry.describing import Described
from registry.models import Tool


def awaiting_secret(described: Mapping[str, Described]) -> set[str]:
    """The connectors that have no tools for want of a secret."""
    unasked = (name for name, found in described.items() if found.description is None and not found.problem)
    return {name for name in unasked if not Tool.objects.filter(connector__name=name).exists()}


def warning(connector: str) -> str:
    return (
        f"connectors.{connector}: Its `tools`, and grants of its tools, are not applied yet. "
        f"Run `reach connector secret {connector} NAME`, and apply again."
    )


def applicable(grants: list[GrantEntry], awaiting: Collection[str], tools: Sequence[Tool]) -> list[GrantEntry]:
    """The grants without those connectors' tools. One whose lookup needs such a tool is left out whole."""
    if not awaiting:
        return grants
    kept = []
    for grant in grants:
        require = grant.rules.get("require")
        if isinstance(require, dict) and _is_of(str(require.get("tool")), awaiting):
            continue
        names = [name for name in grant.tools if not _is_of(name, awaiting)]
        narrowed = replace(grant, tools=names, select=grant.select and _narrowed(grant.select, awaiting, tools))
        if narrowed.tools or narrowed.select or narrowed == grant:
            kept.append(narrowed)
    return kept


def _narrowed(selector: Selector, awaiting: Collection[str], tools: Sequence[Tool]) -> Selector | None:
    connectors = [name for name in selector.connector if name not in awaiting]
    if selector.connector and not connectors:
        return None
    if not selector.connector and not selector.matches(tools):  # It may be meant for the tools that are still to come.
        return None
    but = [name for name in selector.but if not _is_of(name, awaiting)]
    return selector.model_copy(update={"connector": connectors, "but": but})


def _is_of(tool: str, connectors: Collection[str]) -> bool:
    return tool.partition(".")[0] in connectors
