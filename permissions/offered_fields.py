"""The fields of some tools that a grant's rules can name, for staff to pick from. It is pure."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from permissions.conditions import SESSION_SCHEMA, types
from permissions.conditions.comparisons import EVERY, Steps
from registry.checker import CheckedTool
from registry.resolver import Fit, Resolver

_SCALARS = types.NUMBERS | {"string", "bool"}


@dataclass(frozen=True)
class Comparable:
    """A field that holds one value, or one in each item of a list."""

    steps: Steps
    type: types.Type

    @property
    def path(self) -> str:
        return ".".join(step for step in self.steps if step != EVERY)

    @property
    def kind(self) -> str:
        """`number`, `boolean`, `date` or `text`."""
        if self.type.is_open:
            return "text"
        if self.type.kinds & types.NUMBERS:
            return "number"
        if "string" not in self.type.kinds:
            return "boolean"
        return "date" if self.type.is_date_or_time() else "text"


class OfferedFields:
    """A rule on a parameter must fit every tool of its grant, while a hidden field need be in only one."""

    def __init__(self, tools: Sequence[CheckedTool]) -> None:
        self._tools = tools

    @cached_property
    def comparable(self) -> dict[str, Comparable]:
        """By path: the parameters, then what is known of the session."""
        found = []
        if self._tools:
            found += [each for each in _comparable("params", self._tools[0].fields.params) if self._is_shared(each)]
        found += _comparable("session", Resolver(SESSION_SCHEMA))
        return {each.path: each for each in found}

    @cached_property
    def amounts(self) -> list[str]:
        """What a budget can add up. Some APIs take amounts as text, so that follows the numbers."""
        params = [each for path, each in self.comparable.items() if path.startswith("params.")]
        numbers = [each.path for each in params if each.kind == "number"]
        return numbers + [each.path for each in params if each.kind == "text" and not each.type.constants]

    @cached_property
    def bindable(self) -> list[str]:
        """An adapter may take a bare name, such as a column's, in place of a path."""
        if not self._tools:
            return []
        declared = [each.path.removeprefix("params.") for each in _comparable("params", self._tools[0].fields.params)]
        names = dict.fromkeys(name for path in declared for name in (path, path.rpartition(".")[2]))
        return [name for name in names if all(_binds(tool, name) for tool in self._tools)]

    @cached_property
    def results(self) -> list[str]:
        return sorted({".".join(steps) for tool in self._tools for steps in tool.fields.result.declared})

    def _is_shared(self, field: Comparable) -> bool:
        path = field.path.removeprefix("params.")
        return all(tool.fields.params.field(path).fit == Fit.DECLARED for tool in self._tools)


def _binds(tool: CheckedTool, name: str) -> bool:
    places = tool.adapter.bound_at(tool.spec.operation, name)
    return bool(places) and all(tool.fields.params.path(".".join(steps)).fit == Fit.DECLARED for steps in places)


def _comparable(variable: str, resolver: Resolver) -> Iterator[Comparable]:
    whole = types.of_schema(resolver.schema, resolver.schema)
    holders: dict[Steps, Comparable] = {(): Comparable((variable,), whole)}
    for names in resolver.declared:
        if not (holder := holders.get(names[:-1])):
            continue
        steps, found = (*holder.steps, names[-1]), holder.type.field(names[-1])
        if "list" in found.kinds and not found.kinds & _SCALARS:
            steps, found = (*steps, EVERY), found.item()
        if steps.count(EVERY) > 1:  # A condition cannot loop inside a loop.
            continue
        if found.kinds & _SCALARS and not (found.is_open and found.declared()):
            yield Comparable(steps, found)
        else:
            holders[names] = Comparable(steps, found)
