"""Which grants and settings a change to a tool bears on."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from permissions.conditions import compiled
from permissions.models import Grant, GrantedTool
from permissions.rules import Rules
from registry.differences import Change, Part
from registry.models import Tool
from registry.settings import ToolSettings


class Naming(NamedTuple):
    """A rule that names a field."""

    key: str
    part: Part
    path: str


def grants_on(tools: Sequence[Tool]) -> dict[Tool, list[Grant]]:
    """The grants that give each tool or call it as their lookup, with their roles' agents."""
    by_id, by_name = {tool.pk: tool for tool in tools}, {tool.name: tool for tool in tools}
    pairs = set(GrantedTool.objects.filter(tool__in=by_id).values_list("tool", "grant"))
    for pk, rules in Grant.objects.filter(stored_rules__has_key="require").values_list("pk", "stored_rules"):
        if tool := by_name.get(rules["require"]["tool"]):
            pairs.add((tool.pk, pk))
    grants = Grant.objects.prefetch_related("role__agents").in_bulk({grant for _tool, grant in pairs})
    found = defaultdict(list)
    for tool_id, grant_id in sorted(pairs):
        found[by_id[tool_id]].append(grants[grant_id])
    return dict(found)


def of_grant(grant: Grant, tool: Tool, changes: Sequence[Change]) -> list[Naming]:
    rules, named = grant.rules, list[Naming]()
    if grant.tools.filter(pk=tool.pk).exists():
        named += _as_granted(rules)
    if rules.require and rules.require.tool == tool.name:
        named += [Naming("require", "parameter", path) for path in rules.require.params]
        named += [Naming("require", "result", path) for path in compiled(rules.require.when).paths("result")]
    return _touched(named, changes)


def of_settings(settings: ToolSettings, changes: Sequence[Change]) -> list[Naming]:
    takes = {"mask": settings.mask, "unmask": settings.unmask, "ask": [*settings.ask]}
    takes |= {"subjects": [*settings.subjects.values()], "idempotency": settings.idempotency.fields}
    gives = {"returns": settings.returns, "facts": settings.facts}
    named = [Naming(key, "parameter", path) for key, found in takes.items() for path in found]
    return _touched(named + [Naming(key, "result", path) for key, found in gives.items() for path in found], changes)


def _as_granted(rules: Rules) -> Iterator[Naming]:
    yield from (Naming("bind", "parameter", path) for path in rules.bind)
    yield from (Naming("hide", "result", path) for path in rules.hide)
    yield from (Naming(key, "parameter", path) for key, path in rules.reads())


def _touched(named: list[Naming], changes: Sequence[Change]) -> list[Naming]:
    """The rules that a breaking change affects. Matched by field name: a shared definition is listed at one path."""
    broken = {(change.part, change.path.rpartition(".")[2].casefold()) for change in changes if change.breaking}
    return [
        naming
        for naming in dict.fromkeys(named)
        if any((naming.part, step) in broken for step in ("", *naming.path.casefold().split(".")))
    ]
