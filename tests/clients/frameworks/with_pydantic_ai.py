import asyncio

from agent_reach_client import AsyncClient
from agent_reach_client.pydantic_ai import ReachToolset, resume
from pydantic import TypeAdapter
from pydantic_ai import Agent, DeferredToolRequests, ModelMessage, ModelResponse, TextPart, ToolCallPart, ToolReturnPart
from pydantic_ai.models.function import FunctionModel
from scripted import STAGE, STATE, finished, paused, turn

STORED = TypeAdapter(tuple[list[ModelMessage], DeferredToolRequests | None])


def model(messages, info):
    assert "erp__refund" in [tool.name for tool in info.function_tools]
    asked = turn(sum(isinstance(message, ModelResponse) for message in messages))
    calls = [ToolCallPart(name, args, f"call_{n}") for n, (name, args) in enumerate(asked)]
    response = ModelResponse(calls or [TextPart("done")])
    STATE.write_bytes(STORED.dump_json(([*messages, response], None)))
    return response


async def main():
    async with AsyncClient() as reach:
        agent = Agent(FunctionModel(model), toolsets=[ReachToolset(reach)], output_type=[str, DeferredToolRequests])
        if STAGE == "start":
            result = await agent.run("Refund order 7")
        else:
            messages, requests = STORED.validate_json(STATE.read_bytes())
            results = requests and await resume(reach, requests)
            result = await agent.run(message_history=messages, deferred_tool_results=results)

    if isinstance(result.output, DeferredToolRequests):
        STATE.write_bytes(STORED.dump_json((result.all_messages(), result.output)))
        paused([each["reach_call"]["approval_url"] for each in result.output.metadata.values()])
    parts = [part for message in result.all_messages() for part in message.parts if isinstance(part, ToolReturnPart)]
    finished(result.output, [(part.outcome != "success", part.content) for part in parts])


asyncio.run(main())
