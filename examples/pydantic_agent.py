"""A Pydantic AI agent with governed tools: `python pydantic_agent.py MODEL "Cancel order 7"`.

Set REACH_URL, REACH_AGENT and REACH_SECRET, and the key of the model's provider.
"""

import asyncio
import sys

from agent_reach_client import AsyncClient
from agent_reach_client.pydantic_ai import ReachToolset, resume
from pydantic_ai import Agent, DeferredToolRequests


async def run(model, task):
    async with AsyncClient() as reach:  # One session for each task. The secret stays out of the model's reach.
        agent = Agent(model, toolsets=[ReachToolset(reach)], output_type=[str, DeferredToolRequests])
        result = await agent.run(task)
        while isinstance(result.output, DeferredToolRequests):
            for held in result.output.metadata.values():
                print("Approve it at", held["reach_call"]["approval_url"])
            outcomes = await resume(reach, result.output)
            result = await agent.run(message_history=result.all_messages(), deferred_tool_results=outcomes)
        return result.output


if __name__ == "__main__":
    print(asyncio.run(run(*sys.argv[1:])))
