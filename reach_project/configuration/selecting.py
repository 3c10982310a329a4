"""Expands a grant's `select` to names. Pure."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from registry.adapters.base import JSON, BadConfig, Risk, Strict
from registry.models import Tool
from registry.settings import Name, plain
from registry.spelling import nearest, suggestion


def _listed(given: Any) -> Any:
    return sorted(given, key=str) if isinstance(given, list) else [given]


Names = Annotated[list[Name], Field(min_length=1), BeforeValidator(_listed)]
Risks = Annotated[list[Risk], Field(min_length=1), BeforeValidator(_listed)]


class Selector(Strict):
    connector: Names = Field(default=[], description="The tool's connector, or several.")
    risk: Risks = Field(default=[], description="The tool's exact risk, or several.")
    tags: Names = Field(default=[], description="The tool has at least one of these.")
    but: Names = Field(default=[], alias="except", description="Tools to leave out, by their full names.")

    @model_validator(mode="after")
    def _narrows(self) -> Self:
        if not (self.connector or self.risk or self.tags):
            raise ValueError("give `connector`, `risk` or `tags`")
        return self

    def matches(self, tools: Sequence[Tool]) -> set[str]:
        return {tool.name for tool in tools if self._fits(tool)}.difference(self.but)

    def _fits(self, tool: Tool) -> bool:
        if self.connector and _connector_of(tool) not in self.connector:
            return False
        if self.risk and tool.risk not in self.risk:
            return False
        return not self.tags or not set(self.tags).isdisjoint(tool.tags)


@dataclass(frozen=True)
class Selection:
    selector: Selector
    tools: list[str]
    added: list[str]  # Those of `tools` that the last apply did not select in this way.
    withheld: list[str]  # They have come to match since, and are not accepted.

    @property
    def stored(self) -> JSON:
        return {"select": plain(self.selector), "tools": self.tools}


def expand(
    selector: Selector, tools: Sequence[Tool], place: str, earlier: Sequence[JSON] = (), *, accept_new: bool = False
) -> Selection:
    """`earlier` are the role's selections, as the last apply stored them. Raises `BadConfig`."""
    _check(selector, tools, place)
    matching, new = selector.matches(tools), set()
    same = [each for each in earlier if each["select"] == plain(selector)]
    # Rewording a selector must not be a way to accept what its earlier wording withheld.
    for each in same or earlier:
        new |= Selector.model_validate(each["select"]).matches(tools).difference(each["tools"])
    withheld = set() if accept_new else matching & new
    had = {name for each in same for name in each["tools"]}
    return Selection(selector, sorted(matching - withheld), sorted(matching - withheld - had), sorted(withheld))


def _check(selector: Selector, tools: Sequence[Tool], place: str) -> None:
    named = [
        ("connector", "no tool has the connector", selector.connector, {_connector_of(tool) for tool in tools}),
        ("tags", "no tool has the tag", selector.tags, {tag for tool in tools for tag in tool.tags}),
        ("except", "there is no tool", selector.but, {tool.name for tool in tools}),
    ]
    for key, cause, names, known in named:
        for name in names:
            if name not in known:
                raise BadConfig(f"{cause} '{name}'.{suggestion(nearest(name, known))}", f"{place}.{key}")
    if not selector.matches(tools):
        raise BadConfig("no tool matches.", place)


def _connector_of(tool: Tool) -> str:
    return tool.name.partition(".")[0]
