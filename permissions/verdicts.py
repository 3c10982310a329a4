"""What the decision answers, with its reasons."""

from collections.abc import Sequence
from decimal import Decimal
from enum import StrEnum
from typing import Any

from msgspec import Struct

from permissions.conditions import Unevaluable, compiled
from permissions.live import LiveGrant
from permissions.rules import Requirement, Rules
from registry.adapters.base import JSON, Problem
from registry.catalogue import LiveTool
from registry.validation import Prepared


class Why(StrEnum):
    """Why a grant did not match. Staff read these; an agent learns only the grant's hint."""

    NO_DESTINATION = "the connector has no destination in the agent's environment"
    RETIRED = "the tool is retired, or closed to new sessions"
    EXPIRED = "the grant has expired"
    UNSIGNED = "the wildcard is not signed for this agent and tool"
    SCENE = "the session is not in one of the grant's scenes"
    UNBOUND = "the session lacks a user, tenant or claim that the grant needs"
    OMITTED_CLAIM = "the grant reads a claim for which the user's token has only _claim_names, as past 200 groups"
    UNSCOPED = "the tool is user-scoped, and the grant does not tie it to the user"
    LOOKUP = "the grant's lookup did not pass"
    BINDING = "a bound parameter was given another value"
    INVALID = "the parameters are not valid"
    CONDITION = "the grant's condition is false"
    UNEVALUABLE = "the grant cannot be evaluated"
    REFUSED = "the grant has a rule that cannot be enforced as written"
    SECOND_VALUE = "a parameter that the grant reads also came elsewhere, with another value"


class Miss(Struct, frozen=True):
    grant: LiveGrant
    why: Why
    problems: Sequence[Problem] = ()


class Match(Struct, frozen=True):
    grant: LiveGrant
    rules: Rules
    prepared: Prepared
    held: bool
    spends: Decimal  # How much of its grant's budget the call uses.


class Allowed(Struct, frozen=True):
    tool: LiveTool
    prepared: Prepared
    matches: Sequence[Match]
    hide: frozenset[str]
    hold: str  # Why a person must approve it, or empty.
    exempting: Sequence[Match] = ()  # The matches whose role is exempt from approval.
    exposure: str = ""  # Why the session's labels make it wait, or empty. It is part of `hold` unless the user decides.
    would_hold: str = ""  # The same, for labels that staff only watch.

    @property
    def exempt(self) -> str:
        """The role whose exemption lets the call run with no approval, or empty."""
        return self.exempting[0].grant.role if self.exempting and not self.hold else ""

    @property
    def params(self) -> JSON:
        return self.prepared.params

    @property
    def confirm(self) -> bool:
        return self.tool.settings.confirm is not None or bool(self.exposure and not self.hold)

    @property
    def waits(self) -> bool:
        return bool(self.hold or self.exposure) or self.tool.settings.confirm is not None

    @property
    def budgets(self) -> list[Match]:
        """The matches whose budget this call may draw on. Grants add up, so one without a budget lifts them all."""
        free = self.exempting or [match for match in self.matches if not match.held] or self.matches
        for match in free:
            if not match.rules.budget:
                return []
        return list(free)


class NeedsLookup(Exception):
    """The decision needs a lookup. Make it, and call `decide` again with `{requirement.key: passes(result)}`."""

    def __init__(
        self, grant: LiveGrant, requirement: Requirement, tool: LiveTool, params: Prepared, seen: JSON, exposes: bool
    ) -> None:
        self.exposes = exposes  # It would carry the call's parameters outward, so it too waits for the person.
        self.grant, self.requirement, self.tool, self._seen = grant, requirement, tool, seen
        self.allowed = Allowed(tool, params, (), frozenset(), "")  # The read itself needs no grant.

    def passes(self, result: Any) -> bool:
        try:
            return compiled(self.requirement.when).holds(result=result, **self._seen)
        except Unevaluable:
            return False


class Denied(Exception):
    def __init__(self, why: str, misses: Sequence[Miss] = ()) -> None:
        self.why, self.misses = why, misses

    @property
    def problems(self) -> Sequence[Problem]:
        """What is wrong with the parameters, where no grant got as far as its condition."""
        further = (Why.CONDITION, Why.UNEVALUABLE, Why.REFUSED, Why.SECOND_VALUE, Why.LOOKUP)
        if any(miss.why in further for miss in self.misses):
            return ()
        return min((miss.problems for miss in self.misses if miss.problems), key=len, default=())

    @property
    def hints(self) -> list[str]:
        return sorted({miss.grant.rules.hint for miss in self.misses if miss.grant.rules} - {""})
