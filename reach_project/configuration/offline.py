"""The policy that `reach apply` would leave in an empty home, built with no database, secret or network.

It fills in rows that are never saved, in apply's order and through the checks that apply's services call.
"""

from collections import defaultdict
from datetime import UTC, datetime
from functools import cached_property
from itertools import count

from audit import exactjson
from permissions import budgets, checking, coverage, overlaps, signing
from permissions import services as permissions
from permissions.live import LiveAgent, LiveGrant, Policy, Signed
from permissions.models import Grant, Role
from permissions.rules import Exemption, Rules
from reach_project.configuration import applying, lockfile
from reach_project.configuration.differences import summarise
from reach_project.configuration.reading import Configuration, ConnectorEntry, GrantEntry, RoleEntry, placed
from registry import approval_requirements, catalogue, describing, importing, services
from registry.adapters.base import BadConfig, Description, Risk
from registry.models import Agent, Connector, SchemaVersion, Tool
from registry.secrets import digest_of
from registry.settings import AgentSettings, plain, read

_NEVER = datetime.max.replace(tzinfo=UTC)


def connector_rows(wanted: Configuration) -> dict[str, Connector]:
    rows: dict[str, Connector] = {}
    for name, entry in wanted.connectors.items():
        with placed(f"connectors.{name}"):
            rows[name] = services.new_connector(name, entry.type, rows)
            services.fill_connector(rows[name], entry.type, entry.config, entry.settings)
    return rows


def own_description(connector: Connector, entry: ConnectorEntry) -> Description | None:
    """The tools that follow from the configuration alone. None where they belong in the lock file."""
    with placed(f"connectors.{connector.name}"):
        return describing.ask(connector, lambda adapter: adapter.describe_offline(entry.document), [])


class OfflineHome:
    """Raises `BadConfig` where apply would."""

    def __init__(self, wanted: Configuration) -> None:
        self.wanted = wanted
        self.tools: dict[str, Tool] = {}
        self.agents: dict[str, Agent] = {}
        self.roles: dict[str, Role] = {}
        self.grants: dict[int, Grant] = {}
        self.places: dict[int, str] = {}  # Of the grants in the file, by id.
        self.covered: dict[int, set[str]] = {}  # The names of each grant's tools, by id.
        self._ids = count(1)
        with wanted.naming_files():
            self._build()

    def _build(self) -> None:
        connectors = connector_rows(self.wanted)
        for name, connector in connectors.items():
            self._import(connector, self.wanted.connectors[name])
        versions = {
            tool.version.pk: catalogue.LiveVersion(1, tool.version.digest, tool.version.spec)
            for tool in self.tools.values()
            if tool.version
        }
        live = {row.pk: catalogue.LiveConnector(row, []) for row in connectors.values()}
        self.catalogue = catalogue.assemble(live, list(self.tools.values()), versions)

        for name, entry in self.wanted.agents.items():
            agent = self.agents[name] = Agent(pk=next(self._ids), name=name)
            services.check_name(agent, f"agents.{name}")
            agent.stored_settings = plain(read(AgentSettings, entry.settings, f"agents.{name}"))
        for name, role in self.wanted.roles.items():
            self._add_role(name, role)
        held = []
        for name, entry in self.wanted.agents.items():
            applying.check_role_names(name, entry.roles, self.roles)
            held += [(name, self.roles[role].pk) for role in entry.roles]
        chosen = {pk: grant.role_id for pk, grant in self.grants.items()}
        overlaps.check(overlaps.among(chosen, self.grants, self.covered, held), self.places)
        holders = defaultdict(list)
        for name, role_id in held:
            holders[role_id].append(self.agents[name])
        pairs = [(grant, agent) for grant in self.grants.values() for agent in holders[grant.role_id]]
        budgets.refuse(budgets.among(pairs))

    def _import(self, connector: Connector, entry: ConnectorEntry) -> None:
        connector.pk = next(self._ids)
        description = own_description(connector, entry) or self._locked(connector.name, entry)
        others, tools = list(self.tools.values()), {}
        with placed(f"connectors.{connector.name}"):
            if missing := {
                key: value for key, value in description.defaults.items() if value and not entry.config.get(key)
            }:
                services.fill_connector(connector, entry.type, entry.config | missing, entry.settings)
        for spec in sorted(description.tools, key=lambda spec: spec.name):
            tool = tools[spec.name] = Tool(
                pk=next(self._ids), connector=connector, name=f"{connector.name}.{spec.name}"
            )
            text = exactjson.dumps(spec).decode()
            tool.version = SchemaVersion(pk=tool.pk, number=1, spec=text, digest=digest_of(spec))
            importing.fill(tool, spec)
            self.tools[tool.name] = tool
        approval_requirements.hold_unsaved(list(tools.values()), others)
        services.check_refusals(connector, tools)

        applying.check_tool_names(connector.name, entry.tools, tools)
        for name, tool in tools.items():
            if name in entry.tools and services.fill_tool(tool, entry.tools[name], tools.values()):
                approval_requirements.hold_unsaved([tool], (other for other in self.tools.values() if other != tool))

    @cached_property
    def _locks(self) -> dict[str, lockfile.Locked]:
        return lockfile.load(self.wanted)

    def _locked(self, name: str, entry: ConnectorEntry) -> Description:
        file, fix = lockfile.path_of(self.wanted).name, "Run `reach lock` where its system can be reached."
        if name not in self._locks:
            raise BadConfig(f"its tools come from a live system, and are not in {file}. {fix}", f"connectors.{name}")
        if self._locks[name].made_from != lockfile.made_from(entry):
            raise BadConfig(f"its keys have changed since {file} was written. {fix}", f"connectors.{name}")
        return self._locks[name].description

    def _add_role(self, name: str, entry: RoleEntry) -> None:
        role = self.roles[name] = Role(pk=next(self._ids), name=name)
        services.check_name(role, f"roles.{name}")
        grants, _selections = applying.expanded(entry.grants, list(self.tools.values()), [], accept_new=True)
        named = {
            tool for grant in grants if not permissions.patterns_of(grant.tools, grant.place) for tool in grant.tools
        }
        for grant in grants:
            self._add_grant(role, grant, named)
        if entry.exempt is not None:
            asked = read(Exemption, entry.exempt, f"roles.{name}.exempt")
            signing.check(asked.reason, asked.expires, f"roles.{name}.exempt")
            role.exemption = plain(asked)

    def _add_grant(self, role: Role, entry: GrantEntry, named: set[str]) -> None:
        """`named` are the tools that the role has by name, which its wildcards leave out."""
        rules, place = read(Rules, entry.rules, entry.place), entry.place
        names = {name for name in entry.tools if "*" not in name}
        permissions.check_tools_exist(names, self.tools, place)
        permissions.check_not_expired(rules, place)
        patterns = permissions.patterns_of(entry.tools, place)
        grant = Grant(pk=next(self._ids), role=role, stored_rules=plain(rules), patterns=patterns)
        covered = names
        if patterns:
            permissions.check_patterns(grant, self.tools, place)
            unnamed = [tool for name, tool in self.tools.items() if name not in named]
            covered = {tool.name for tool in coverage.matching_among(grant, unnamed)}

        live = self.catalogue.tools
        lookup = live.get(rules.require.tool) if rules.require else None
        checking.check_against(
            rules,
            [live[name].checked for name in sorted(names | covered)],
            lookup.checked if lookup else None,
            (agent.stored_settings for agent in self.agents.values()),
            [name for name, tool in live.items() if tool.risk == Risk.READ],
            place,
        )
        self.grants[grant.pk], self.places[grant.pk], self.covered[grant.pk] = grant, place, covered

    def describe(self, grant_id: int) -> str:
        names = self.grants[grant_id].patterns or sorted(self.covered[grant_id])
        return f"{self.places[grant_id]}: {summarise(names)}"

    @cached_property
    def policy(self) -> Policy:
        """As apply leaves it: no wildcard or exemption is signed yet."""
        return self._policy(signed=False)

    @cached_property
    def signed_policy(self) -> Policy:
        return self._policy(signed=True)

    def _policy(self, *, signed: bool) -> Policy:
        agent_ids = frozenset(agent.pk for agent in self.agents.values())
        roles: dict[str, dict[int, list[LiveGrant]]] = defaultdict(dict)
        for pk, grant in self.grants.items():
            tools = [self.tools[name] for name in self.covered[pk]]
            wildcard = exemption = None
            if grant.patterns:
                wildcard = Signed(agent_ids, frozenset(tool.pk for tool in tools), _NEVER) if signed else Signed()
            if signed and grant.role.exemption:
                high = frozenset(tool.pk for tool in tools if tool.risk == Risk.HIGH)
                exemption = Signed(agent_ids, high, Exemption(**grant.role.exemption).expires or _NEVER)
            internal_for = {}
            if grant.rules.internal:  # Apply puts that in force at once.
                internal_for = {str(tool.pk): self.catalogue.tools[tool.name].version.digest for tool in tools}
            live = LiveGrant(pk, grant.role.name, grant.stored_rules, wildcard, exemption, internal_for)
            for tool in tools:
                roles[grant.role.name].setdefault(tool.pk, []).append(live)
        agents = {
            agent.pk: LiveAgent(
                False, agent.stored_settings, [roles[role] for role in sorted(set(self.wanted.agents[name].roles))]
            )
            for name, agent in self.agents.items()
        }
        return Policy(0, agents, self.catalogue)
