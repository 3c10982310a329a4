"""Finds the slips with which a test would pass for the wrong reason. Whatever is misspelt gets refused."""

from collections.abc import Collection, Iterable, Iterator
from typing import Any

from gateway.discovery.names import tool_name
from gateway.services.explain import Verdict
from permissions.conditions import compiled
from permissions.live import Policy
from permissions.rules import Rules
from reach_project.configuration.offline import OfflineHome
from reach_project.policy_tests.cases import Case
from registry.adapters.base import BadConfig
from registry.resolver import Fit, Resolver
from registry.spelling import near_miss, nearest, suggestion

_IF_MEANT = "If the test is about that, give its `error`."


class Slips:
    def __init__(self, home: OfflineHome) -> None:
        self.home = home
        rules = [grant.rules for grant in home.grants.values()]
        self.lookups: dict[str, set[str]] = {}  # By tool, the result fields that rules read.
        for requirement in filter(None, (each.require for each in rules)):
            self.lookups.setdefault(requirement.tool, set()).update(compiled(requirement.when).paths("result"))
        self.claims = {
            path.split(".")[1] for each in rules for path in _session_paths(each) if path.startswith("claims.")
        }
        self.tools = {*home.tools, *home.catalogue.aliases}

    def check(self, case: Case, policy: Policy, place: str) -> None:
        """Raises `BadConfig`."""
        name = tool_name(policy, case.tool)
        _require(case.agent, self.home.agents, "there is no agent", f"{place}.agent")
        _require(name, self.tools, "there is no tool", f"{place}.tool")
        for lookup in case.lookups:
            _require(lookup, self.lookups, "no grant has a `require` with the tool", f"{place}.lookups")
        if case.error and case.expect != Verdict.REFUSED:
            raise BadConfig("only a call that is refused has an error.", f"{place}.error")
        if case.error:  # The test says why it expects a refusal, so an odd name may be its point.
            return

        settings = self.home.agents[case.agent].settings
        _refuse_near_misses(filter(None, [case.tenant]), settings.tenants, "the agent has no tenant", f"{place}.tenant")
        _refuse_near_misses(filter(None, [case.scene]), settings.scenes, "the agent has no scene", f"{place}.scene")
        _refuse_near_misses(case.claims or {}, self.claims, "no rule reads the claim", f"{place}.claims")
        named = (each for each in case.scope or () if "*" not in each)
        _refuse_near_misses(named, self.tools, "there is no tool", f"{place}.scope")
        tools = policy.catalogue.tools
        for tool in [tools[name]] if name in tools else policy.catalogue.aliases[name][:1]:
            _check_fields(case.params, tool.version.fields.params, f"{place}.params")
        for lookup, result in case.lookups.items():
            at = f"{place}.lookups.{lookup}"
            _check_fields(result, tools[lookup].version.fields.result, at)
            _refuse_near_misses(_paths(result, ""), self.lookups[lookup], "no rule reads the field", at)


def _require(name: str, known: Collection[str], cause: str, place: str) -> None:
    if name not in known:
        raise BadConfig(f"{cause} '{name}'.{suggestion(nearest(name, known))}", place)


def _refuse_near_misses(names: Iterable[str], known: Collection[str], cause: str, place: str) -> None:
    """Where any name is valid. One that stands beside the name it resembles is another name, and no slip."""
    given = set(names)
    for name in sorted(given.difference(known)):
        if meant := near_miss(name, set(known) - given):
            raise BadConfig(f"{cause} '{name}'.{suggestion(meant)} {_IF_MEANT}", place)


def _session_paths(rules: Rules) -> Iterator[str]:
    yield from (source.removeprefix("session.") for source in rules.bind.values())
    for source in rules.conditions.values():
        yield from compiled(source).paths("session")


def _check_fields(value: Any, schema: Resolver, place: str) -> None:
    for path in _paths(value, ""):
        found = schema.field(path)
        if found.fit in (Fit.MISSPELT, Fit.MISPLACED):
            cause = f"the tool has no such field.{suggestion(found.nearest)} {_IF_MEANT}"
            raise BadConfig(cause, f"{place}.{path}")


def _paths(value: Any, prefix: str) -> Iterator[str]:
    if isinstance(value, list):
        for item in value:
            yield from _paths(item, prefix)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield prefix + key
            yield from _paths(item, f"{prefix}{key}.")
