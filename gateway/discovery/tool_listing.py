"""The tools that one session may call, and how they are described to it."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal, TypedDict

from rapidfuzz import fuzz, process, utils

from gateway.discovery import names, search
from gateway.domain.answers import Refusal
from permissions import policy as decision
from permissions.live import Caller, Policy
from registry import paths, portable
from registry.adapters.base import JSON, Problem, Risk
from registry.catalogue import LiveTool

FILTERS = ("q", "domain", "team", "environment")
DIALECTS = ("openai", "anthropic")
OPENAI_DESCRIPTION = 1024
LIST_THEM = "The list of tools shows what this session may call."  # In words that fit both doors.

EFFECTS = {
    Risk.READ: "",
    Risk.WRITE: "It changes data.",
    Risk.HIGH: "It is high-risk: a call waits until a person approves it.",
}


class ToolEntry(TypedDict):
    name: str
    description: str
    risk: Risk
    schema_version: int
    input_schema: JSON
    output_schema: Any
    domain: str
    team: str
    environment: str


class AnthropicTool(TypedDict):
    name: str
    description: str
    input_schema: JSON


class OpenAITool(TypedDict):
    type: Literal["function"]
    function: JSON


def successor(tool: LiveTool) -> str:
    return f" Use {tool.settings.successor} instead." if tool.settings.successor else ""


def label(tool: LiveTool, key: str) -> str:
    """What staff set on the tool, else what its document says, else what staff set on its connector."""
    found = getattr(tool.settings, key) or tool.version.spec.labels.get(key)
    return str(found or getattr(tool.connector.settings, key, ""))


@dataclass(frozen=True)
class ToolListing:
    policy: Policy
    caller: Caller
    now: datetime = field(default_factory=lambda: datetime.now(UTC))

    def tools(self, q: str = "", domain: str = "", team: str = "", environment: str = "") -> list[LiveTool]:
        """By name, or with `q` best first."""
        tools = decision.offered(self.policy, self.caller, self.now)
        for key, wanted in (("domain", domain), ("team", team)):
            tools = [tool for tool in tools if not wanted or label(tool, key).casefold() == wanted.casefold()]
        if environment and tools and environment != self._environment:
            return []
        return search.rank(tools, q) if q.strip() else tools

    @property
    def _environment(self) -> str:
        return self.policy.agents[self.caller.agent_id].settings.environment

    def _is_granted(self, tool: LiveTool) -> bool:
        return bool(decision.applicable_grants(self.policy, self.caller, tool, self.now)[0])

    def tool(self, name: str) -> LiveTool:
        """Raises `Refusal`."""
        tool = decision.resolve(self.policy, self.caller, names.tool_name(self.policy, name), self.now)
        if tool is None or not self._is_granted(tool):
            raise Refusal("not_granted", f"No grant allows this tool. {LIST_THEM}")
        return tool

    def near(self, name: str) -> list[str]:
        """Up to three of its tools whose names are like this one. They are only ever suggested."""
        agent = self.policy.agents.get(self.caller.agent_id)
        granted = set[int]().union(*agent.roles) if agent else set()
        tools = {
            tool: tool.name.partition(".")[2] for tool in self.policy.catalogue.tools.values() if tool.id in granted
        }
        guess = name.replace("__", ".").rpartition(".")[2][:100]
        found = process.extract(
            guess, tools, scorer=fuzz.ratio, processor=utils.default_process, score_cutoff=60, limit=20
        )
        return [tool.name for _, _, tool in found if self._is_granted(tool)][:3]

    def input_schema(self, tool: LiveTool) -> JSON:
        """As this session is offered it."""
        schema = decision.input_schema(self.policy, self.caller, tool, self.now)
        return portable.offered(schema, tool.version.fields.params.aliases)

    def ask_back(self, tool: LiveTool, params: JSON) -> None:
        """Raise the tool's own questions for the parameters that are missing, so that no default or guess stands in."""
        missing = [path for path in tool.settings.ask if not paths.values(params, path)]
        if missing and self._is_granted(tool):
            schema = decision.input_schema(self.policy, self.caller, tool, self.now)
            if asked := {path: tool.settings.ask[path] for path in missing if paths.schemas(schema, path) != []}:
                raise Refusal(
                    "invalid_params",
                    f"Ask the user, and do not guess: {' '.join(each.question for each in asked.values())}",
                    details=[Problem(path, "is missing", each.expected) for path, each in asked.items()],
                    questions=[{"param": path, **each.model_dump()} for path, each in asked.items()],
                )

    def description(self, tool: LiveTool, limit: int | None = None) -> str:
        """With notes on risk and constraints added. To fit `limit`, the tool's own text is cut first."""
        grants, _ = decision.applicable_grants(self.policy, self.caller, tool, self.now)
        notes = [
            f"Deprecated.{successor(tool)}" if tool.settings.lifecycle != "active" else "",
            label(tool, "constraints"),
            *sorted({grant.rules.hint for grant in grants if grant.rules}),
            label(tool, "side_effects"),
            EFFECTS[tool.risk],
            "The user must confirm each call." if tool.settings.confirm else "",
            "Shadow mode: calls are not sent." if tool.connector.settings.mode == "shadow" else "",
        ]
        added = " ".join(filter(None, notes))
        own = tool.description
        if limit:
            own = own[: max(limit // 2, limit - len(added) - 2)]
        return f"{own}\n\n{added}".strip()[:limit]

    def entry(self, tool: LiveTool, dialect: str = "") -> ToolEntry | AnthropicTool | OpenAITool:
        name, schema = names.wire_name(tool.name), self.input_schema(tool)
        if dialect:
            schema = portable.for_providers(schema)
        if dialect == "anthropic":
            return {"name": name, "description": self.description(tool), "input_schema": schema}
        if dialect == "openai":
            function = {"name": name, "description": self.description(tool, OPENAI_DESCRIPTION)}
            return {"type": "function", "function": function | {"parameters": schema}}
        hidden = decision.hidden_fields(self.policy, self.caller, tool, self.now)
        return {
            "name": tool.name,
            "description": self.description(tool),
            "risk": tool.risk,
            "schema_version": tool.version.number,
            "input_schema": schema,
            "output_schema": _without_fields(tool.version.spec.output_schema, {path.casefold() for path in hidden}),
            "domain": label(tool, "domain"),
            "team": label(tool, "team"),
            "environment": self._environment,
        }


def _without_fields(schema: Any, hidden: set[str]) -> Any:
    """A result's schema without the fields of these names."""
    if not hidden or not isinstance(schema, dict | list):
        return schema
    if isinstance(schema, list):
        return [_without_fields(part, hidden) for part in schema]
    found = {keyword: _without_fields(value, hidden) for keyword, value in schema.items()}
    if isinstance(found.get("properties"), dict):
        found["properties"] = {
            name: part for name, part in found["properties"].items() if name.casefold() not in hidden
        }
    if isinstance(found.get("required"), list):
        found["required"] = [name for name in found["required"] if str(name).casefold() not in hidden]
    return found
