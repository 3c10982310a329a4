"""Checks a tool's settings against the tool. It is pure, like `permissions.checker`, which builds on it."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from registry import spelling
from registry.adapters.base import Adapter, BadConfig, ConfigProblem, Risk, ToolSpec
from registry.resolver import Resolved, Resolver
from registry.settings import DANGEROUS_TAGS, ToolSettings


@dataclass(frozen=True)
class RuleProblem:
    """Why a rule cannot be enforced as it is written."""

    key: str
    cause: str
    nearest: str = ""  # The valid spelling that was probably meant.

    @property
    def message(self) -> str:
        return self.cause + spelling.suggestion(self.nearest)

    def place(self, above: str) -> str:
        return ".".join(filter(None, [above, self.key]))


class Fields:
    """What paths can name in one version of a tool."""

    def __init__(self, spec: ToolSpec) -> None:
        self.spec = spec
        self.params = Resolver(spec.input_schema, "params")
        self.result = Resolver(spec.output_schema, "result")


@dataclass(frozen=True)
class CheckedTool:
    """All that the checker knows of a tool."""

    name: str
    fields: Fields
    adapter: type[Adapter[Any]]
    settings: ToolSettings
    risk: Risk
    lost: frozenset[str] = frozenset()  # Result fields that only its earlier versions had.

    @property
    def spec(self) -> ToolSpec:
        return self.fields.spec


def refuse(problems: Iterable[RuleProblem], place: str, most: int = 10) -> None:
    """Raise `BadConfig` with a line for each of the first few problems, if there are any."""
    distinct = list(dict.fromkeys(ConfigProblem(problem.place(place), problem.message) for problem in problems))
    if distinct:
        raise BadConfig.of(distinct[:most])


def path_problem(key: str, path: str, found: Resolved, missing: str) -> RuleProblem:
    """For a path that was refused. `missing` is the cause where its syntax is sound, up to the path itself."""
    if found.syntax:
        return RuleProblem(key, f"'{path}' names no field: {found.syntax}.", found.nearest)
    return RuleProblem(key, f"{missing} '{path}'.", found.nearest)


def check_settings(settings: ToolSettings, fields: Fields) -> list[RuleProblem]:
    problems = check_tags(settings.tags)
    for key, path, found in _paths(settings, fields):
        if found.refused:
            problems.append(path_problem(key, path, found, "the tool has no such field as"))
    return problems


def _paths(settings: ToolSettings, fields: Fields) -> Iterator[tuple[str, str, Resolved]]:
    masking = {"mask": settings.mask, "unmask": settings.unmask, "subjects": list(settings.subjects.values())}
    for key, named in masking.items():
        yield from ((key, path, fields.params.path(path, star=True)) for path in named)
    for key, named in {"ask": list(settings.ask), "idempotency": settings.idempotency.fields}.items():
        yield from ((key, path, fields.params.path(path)) for path in named)
    for key, named in {"returns": settings.returns, "facts": settings.facts}.items():
        yield from ((key, path, fields.result.path(path)) for path in named)


def check_tags(tags: Iterable[str]) -> list[RuleProblem]:
    """Any word is a tag, so one that only looks like a tag that holds calls would hold none, in silence."""
    problems = []
    for tag in tags:
        if tag.casefold() in DANGEROUS_TAGS:
            continue
        words = re.findall(r"[^\s,;|]+", tag.casefold())
        if meant := spelling.near_miss(tag, DANGEROUS_TAGS):
            problems.append(RuleProblem("tags", f"the tag '{tag}' would hold no call.", meant))
        elif DANGEROUS_TAGS.intersection(words) and (DANGEROUS_TAGS.issuperset(words) or re.search("[,;|]", tag)):
            problems.append(RuleProblem("tags", f"'{tag}' is one tag, and would hold no call. Give each an entry."))
        elif any(tag == risk or spelling.is_near_miss(tag, risk) for risk in ("high", "high risk", "risk high")):
            problems.append(RuleProblem("tags", f"the tag '{tag}' would hold no call.", "risk: high"))
    return problems
