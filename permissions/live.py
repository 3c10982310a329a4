"""What the decision reads: a session, and the agents and grants of one snapshot. None of it changes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Any

from permissions.rules import Rules
from registry.adapters.base import JSON
from registry.catalogue import Catalogue, LiveTool
from registry.secrets import digest_of
from registry.settings import AgentSettings


@dataclass(frozen=True)
class Caller:
    """A session, as the decision sees it. None of this changes during its life."""

    id: str
    agent_id: int
    agent: str
    user: str = ""
    tenant: str = ""
    scene: str = ""
    scope: tuple[str, ...] | None = None
    claims: JSON | None = None  # Of the JWT that proved its user.
    opened_at: datetime | None = None
    chain: tuple[str, ...] = ()  # The agents through which its task was delegated, first to last.
    trace_id: str = ""  # Of that task.
    deadline: datetime | None = None

    @property
    def verified(self) -> bool:
        return self.claims is not None

    @cached_property
    def variables(self) -> JSON:
        """`session` in rules. What is absent is left out, so a rule that reads it cannot match."""
        named = {"agent": self.agent, "user": self.user, "tenant": self.tenant, "scene": self.scene}
        present = {name: value for name, value in {**named, "claims": self.claims}.items() if value}
        return present | {"verified": self.verified}


def seal(wording: Any, until: datetime | None) -> str:
    """Ties signatures to the rules and the end that they were given for, so that any edit voids them."""
    return digest_of([wording, until and until.isoformat()])


@dataclass(frozen=True)
class Signed:
    """How far two signatures reach. Without them, nowhere."""

    agents: frozenset[int] = frozenset()
    tools: frozenset[int] = frozenset()
    until: datetime | None = None

    def covers(self, caller: Caller, tool: LiveTool, now: datetime) -> bool:
        return self.until is not None and now < self.until and caller.agent_id in self.agents and tool.id in self.tools


@dataclass(frozen=True, eq=False)
class LiveGrant:
    id: int
    role: str
    stored_rules: JSON
    wildcard: Signed | None = None  # None for a grant by name.
    exemption: Signed | None = None

    @cached_property
    def rules(self) -> Rules | None:
        try:
            return Rules.model_validate(self.stored_rules)
        except ValueError:
            return None


@dataclass(frozen=True, eq=False)
class LiveAgent:
    suspended: bool
    stored_settings: JSON
    roles: Sequence[Mapping[int, Sequence[LiveGrant]]]  # Each role's grants, by tool id.

    @cached_property
    def settings(self) -> AgentSettings:
        return AgentSettings.model_validate(self.stored_settings)

    def admits(self, caller: Caller) -> bool:
        if self.settings.user == "verified" and not caller.verified:
            return False
        return not self.suspended and not forbidden_name(self.settings, caller.user, caller.tenant, caller.scene)


@dataclass(frozen=True)
class Policy:
    epoch: int
    agents: Mapping[int, LiveAgent]
    catalogue: Catalogue
    _gone: dict[tuple[int, int], bool] = field(default_factory=dict, compare=False)

    def names_a_gone_field(self, grant: LiveGrant, rules: Rules, tool: LiveTool) -> bool:
        if (key := (grant.id, tool.id)) not in self._gone:
            missing = rules.missing_fields(tool.version.spec, tool.connector.adapter_class)
            self._gone[key] = bool(missing) or tool.has_lost(rules.hide)
        return self._gone[key]


def forbidden_name(settings: AgentSettings, user: str, tenant: str, scene: str) -> str:
    """Which of these an agent's sessions may not name, if any."""
    if user and settings.user == "none":
        return "user"
    if tenant and tenant not in settings.tenants:
        return "tenant"
    return "scene" if scene and scene not in settings.scenes else ""
