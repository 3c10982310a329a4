from datetime import UTC, datetime

from gateway.answers import Refusal
from gateway.job import advice_on
from gateway.rest.door import Door, Request, Response, respond
from permissions import policy as decision
from permissions.policy import Caller, Policy
from registry.adapters.base import JSON
from registry.catalogue import LiveTool


def entry(policy: Policy, caller: Caller, tool: LiveTool, now: datetime) -> JSON:
    return {
        "name": tool.name,
        "description": tool.description
        if tool.settings.lifecycle == "active"
        else f"Deprecated.{advice_on(tool)} {tool.description}",
        "risk": tool.risk,
        "schema_version": tool.version.number,
        "input_schema": decision.input_schema(policy, caller, tool, now),
        "output_schema": tool.version.spec.output_schema,
    }


class Tools(Door):
    async def get(self, request: Request) -> Response:
        caller = await request.caller()
        policy, now = await request.gateway.current_policy(caller), datetime.now(UTC)
        after, words = request.query.get("cursor", ""), request.query.get("q", "").casefold().split()[:20]
        tools = [
            tool
            for tool in decision.offered(policy, caller, now)
            if tool.name > after and all(word in f"{tool.name} {tool.description}".casefold() for word in words)
        ]
        page = tools[: int(request.number("limit", 100, 500)) or 1]
        following = request.next_page(page[-1].name if len(page) < len(tools) else None)
        return respond({"results": [entry(policy, caller, tool, now) for tool in page], "next": following})


class OneTool(Door):
    async def get(self, request: Request, name: str) -> Response:
        caller = await request.caller()
        policy, now = await request.gateway.current_policy(caller), datetime.now(UTC)
        tool = decision.resolve(policy, caller, name, now)
        if tool is None or not decision.standing(policy, caller, tool, now)[0]:
            raise Refusal("not_granted", "No grant allows this tool. /v1/tools lists what this session may call.")
        return respond(entry(policy, caller, tool, now))
