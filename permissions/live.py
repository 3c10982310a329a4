"""What the decision reads: a session, and the agents and grants of one snapshot. None of it changes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from typing import Any

from permissions import checker, twins
from permissions.identity import Identity
from permissions.labels import in_conditions, split
from permissions.rules import Rules
from registry.adapters.base import JSON
from registry.catalogue import Catalogue, LiveTool
from registry.checker import CheckedTool, RuleProblem
from registry.secrets import digest_of
from registry.settings import AgentSettings


@dataclass(frozen=True)
class Caller:
    """A session, as the decision sees it. Only its labels change during its life."""

    id: str
    agent_id: int
    agent: str
    user: str = ""
    tenant: str = ""
    scene: str = ""
    scope: tuple[str, ...] | None = None
    claims: JSON | None = None  # The claims of the JWT that proved its user.
    opened_at: datetime | None = None
    chain: tuple[str, ...] = ()  # The agents through which its task was delegated, first to last.
    trace_id: str = ""  # The trace of the delegated task.
    deadline: datetime | None = None
    identity: Identity | None = None  # None where the user is only asserted, and for a long token.
    client: str = ""  # The client that its user signed in with. It is the same each time that they do.
    labels: frozenset[str] = frozenset()  # Of what it has been given, as `permissions.labels` names them.
    sends_credential: bool = False  # The request being decided contains a credential that it was given.

    @cached_property
    def person(self) -> str:
        return self.identity.key if self.identity else ""

    @property
    def groups(self) -> list[str]:
        """Of a signed-in user, whose claims are our own."""
        return list((self.claims or {}).get("groups", ()))

    @cached_property
    def verified(self) -> bool:
        return self.claims is not None

    @cached_property
    def memory(self) -> str:
        return memory_key(self.id, self.agent_id, self.identity, "" if self.chain else self.client)

    @cached_property
    def _with_labels(self) -> dict[frozenset[str], "Caller"]:
        return {}

    def knowing(self, labels: frozenset[str]) -> "Caller":
        """The same session, with these labels too."""
        labels, _revision = split(labels)
        if labels <= self.labels:
            return self
        if labels not in self._with_labels:
            self._with_labels[labels] = replace(self, labels=self.labels | labels)
        return self._with_labels[labels]

    @cached_property
    def variables(self) -> JSON:
        """`session` in rules. What is absent is left out, so a rule that reads it cannot match."""
        named = {"agent": self.agent, "user": self.user, "tenant": self.tenant, "scene": self.scene}
        present = {name: value for name, value in {**named, "claims": self.claims}.items() if value}
        return present | {"verified": self.verified, "labels": in_conditions(self.labels)}


def memory_key(session_id: str, agent_id: int, identity: Identity | None, client: str) -> str:
    """Whose labels a session has. A model's context outlasts a sign-in, so a person's stay with their client."""
    if identity and client:
        return digest_of([identity.key, agent_id, client])
    return session_id


def terms_digest(wording: Any, until: datetime | None) -> str:
    """Ties signatures to the rules and the end that they were given for, so that any edit voids them."""
    return digest_of([wording, until and until.isoformat()])


@dataclass(frozen=True)
class Signed:
    """The agents, tools and period that two people signed for. The default, unsigned, covers nothing."""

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
    internal_for: Mapping[str, str] = field(default_factory=dict)  # As in `Grant`.
    _paths_read: dict[int, list[set[twins.Steps]]] = field(default_factory=dict, init=False)  # By tool id.

    @cached_property
    def rules(self) -> Rules | None:
        try:
            return Rules.model_validate(self.stored_rules)
        except ValueError:
            return None

    @cached_property
    def readable(self) -> Rules:
        """The rules that are still valid. Some limits may be missing, so use them only to refuse or to hide."""
        return self.rules or Rules.readable(self.stored_rules)

    def is_internal(self, tool: LiveTool) -> bool:
        """Another version of a tool may take another destination, or have a wider allow-list."""
        return self.internal_for.get(str(tool.id)) == tool.version.digest

    def paths_read(self, tool: LiveTool) -> list[set[twins.Steps]]:
        if tool.id not in self._paths_read:
            self._paths_read[tool.id] = twins.paths_by_rule(tool, self.readable)
        return self._paths_read[tool.id]


LiveRole = Mapping[int, Sequence[LiveGrant]]  # A role's grants, by tool id.


@dataclass(frozen=True, eq=False)
class LiveAgent:
    suspended: bool
    stored_settings: JSON
    roles: Sequence[LiveRole]

    @cached_property
    def settings(self) -> AgentSettings:
        return AgentSettings.model_validate(self.stored_settings)

    @cached_property
    def tenant_binds(self) -> list[tuple[int, LiveGrant, str]]:
        """Each name that one of its grants binds to the session's tenant, after the tool's id and the grant."""
        grants = [(tool_id, grant) for role in self.roles for tool_id, each in role.items() for grant in each]
        return [
            (tool_id, grant, name)
            for tool_id, grant in grants
            for name, source in grant.readable.bind.items()
            if source == "session.tenant"
        ]

    def admits(self, caller: Caller) -> bool:
        if caller.client and not caller.chain:
            sign_in = self.settings.sign_in
            return not self.suspended and sign_in is not None and sign_in.admits(caller.groups)
        if self.settings.user == "verified" and not caller.verified:
            return False
        return not self.suspended and not forbidden_name(self.settings, caller.user, caller.tenant, caller.scene)


@dataclass(frozen=True)
class Policy:
    epoch: int
    agents: Mapping[int, LiveAgent]
    catalogue: Catalogue
    # The checker's cached results: shared problems by grant id, and all problems by grant id and tool id.
    _checked: dict[int | tuple[int, int], list[RuleProblem]] = field(default_factory=dict, compare=False)

    def problems(self, role: LiveRole, grant: LiveGrant, rules: Rules, tool: LiveTool) -> list[RuleProblem]:
        """Why the checker refuses this grant for this tool, if it does."""
        if (grant.id, tool.id) not in self._checked:
            lookup = self.catalogue.tools.get(rules.require.tool) if rules.require else None
            checked_lookup = lookup.checked if lookup else None
            if grant.id not in self._checked:
                self._checked[grant.id] = self._check_shared(role, grant, rules, checked_lookup)
            on_tool = checker.check_on_tool(rules, tool.checked, checked_lookup)
            self._checked[grant.id, tool.id] = self._checked[grant.id] + on_tool
        return self._checked[grant.id, tool.id]

    def tenant_binds(
        self, caller: Caller, tool: LiveTool, matched: Sequence[LiveGrant]
    ) -> list[tuple[JSON, list[str]]]:
        """Where the agent's grants keep it within its tenant on this tool's connector: operations, each with a path."""
        binds = self.agents[caller.agent_id].tenant_binds
        own = [grant for tool_id, grant, _name in binds if tool_id == tool.id]
        if own and not any(grant in own for grant in matched):  # A grant that `overrides` theirs allowed the call.
            return []
        found = []
        for tool_id, grant, name in binds:
            other = self.catalogue.by_id.get(tool_id)
            if other and other.connector.id == tool.connector.id and (tool_id != tool.id or grant in matched):
                found += [(other.version.spec.operation, steps) for steps in other.bound_at(name)]
        return found

    def _check_shared(
        self, role: LiveRole, grant: LiveGrant, rules: Rules, lookup: CheckedTool | None
    ) -> list[RuleProblem]:
        known = self.catalogue.by_id
        granted = [tool_id for tool_id, grants in role.items() if grant in grants] if rules.hide else []
        tools = [known[tool_id] for tool_id in granted if tool_id in known]
        connectors = {tool.connector.id for tool in tools}
        siblings = (tool.checked for tool in known.values() if tool.connector.id in connectors)
        history = checker.History(siblings, has_removed_tool=len(tools) < len(granted))
        return checker.check_shared(rules, [tool.checked for tool in tools], lookup, history)


def forbidden_name(settings: AgentSettings, user: str, tenant: str, scene: str) -> str:
    """Which of these an agent's sessions may not name, if any."""
    if user and settings.user == "none":
        return "user"
    if tenant and tenant not in settings.tenants:
        return "tenant"
    return "scene" if scene and scene not in settings.scenes else ""
