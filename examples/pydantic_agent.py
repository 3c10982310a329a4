"""A Pydantic AI agent with governed tools: `python pydantic_agent.py MODEL "Cancel order 7"`.

Set REACH_URL, REACH_AGENT and REACH_SECRET, and the key of the model's provider.
"""

import asyncio
import os
import sys

import httpx
from pydantic_ai import Agent
from pydantic_ai.mcp import MCPToolset


def open_session(url):
    """One session for each task. The secret stays here, out of the model's reach."""
    credentials = os.environ["REACH_AGENT"], os.environ["REACH_SECRET"]
    issued = httpx.post(f"{url}/v1/token", auth=credentials, data={"grant_type": "client_credentials"})
    return issued.raise_for_status().json()["access_token"]


def run(model, task):
    url = os.environ["REACH_URL"]
    tools = MCPToolset(f"{url}/mcp", auth=open_session(url), include_instructions=True, max_retries=3)
    return asyncio.run(Agent(model, toolsets=[tools]).run(task)).output


if __name__ == "__main__":
    print(run(*sys.argv[1:]))
