"""A toolset for Pydantic AI. A held call ends the run with `DeferredToolRequests`."""

from typing import Any

from pydantic_ai import CallDeferred, DeferredToolRequests, DeferredToolResults, ModelResponse, RunContext, ToolFailed
from pydantic_ai.tools import ToolDefinition
from pydantic_ai.toolsets import AbstractToolset, ToolsetTool
from pydantic_core import SchemaValidator, core_schema

from agent_reach_client import toolkit
from agent_reach_client.answers import JSON
from agent_reach_client.toolkit import AnyClient

METADATA_KEY = "reach_call"
_ANY_OBJECT = SchemaValidator(core_schema.dict_schema())  # The gateway checks the parameters.


class ReachToolset(AbstractToolset[Any]):
    """The session's tools, listed again for each step. The agent's `output_type` needs `DeferredToolRequests`."""

    def __init__(self, reach: AnyClient, *, id: str = "reach") -> None:
        self.reach = reach
        self._id = id

    @property
    def id(self) -> str:
        return self._id

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        tools = {}
        for each in await toolkit.run(self.reach, toolkit.definitions(self.reach.session)):
            definition = ToolDefinition(
                name=each.name, description=each.description, parameters_json_schema=each.parameters, strict=False
            )
            tools[each.name] = ToolsetTool(toolset=self, tool_def=definition, max_retries=1, args_validator=_ANY_OBJECT)
        return tools

    async def call_tool(self, name: str, tool_args: JSON, ctx: RunContext[Any], tool: ToolsetTool[Any]) -> str:
        # Some providers number their calls from 0 in every response, so the response's time is part of the key.
        times = [message.timestamp.timestamp() for message in ctx.messages if isinstance(message, ModelResponse)]
        key = toolkit.idempotency_key(name, ctx.tool_call_id, str(times[-1:]))
        answer = await toolkit.run(self.reach, toolkit.invoke(self.reach.session, name, tool_args, key))
        if answer.is_open:
            raise CallDeferred({METADATA_KEY: toolkit.describe_pause(self.reach, answer)})
        if answer.status != "succeeded":
            raise ToolFailed(toolkit.text_for_model(answer))
        return toolkit.text_for_model(answer)


async def resume(
    reach: AnyClient, requests: DeferredToolRequests, *, timeout: float | None = None
) -> DeferredToolResults:
    """Wait until the held calls among these requests have ended, and give the next run's `deferred_tool_results`."""
    held = {
        tool_call_id: metadata[METADATA_KEY]
        for tool_call_id, metadata in requests.metadata.items()
        if METADATA_KEY in metadata
    }
    answers = await toolkit.run(reach, toolkit.resume(reach.session, list(held.values()), timeout))
    results = DeferredToolResults()
    for tool_call_id, answer in zip(held, answers, strict=True):
        if answer.status == "succeeded":
            results.calls[tool_call_id] = toolkit.text_for_model(answer)
        else:
            results.calls[tool_call_id] = ToolFailed(toolkit.text_for_model(answer))
    return results
