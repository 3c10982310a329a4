"""The programs in examples/, and the official client's other ways in."""

import asyncio
import runpy
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from mcp import Client, MCPError, types
from mcp.client.oauth import BearerAuth
from pydantic_ai import Agent
from pydantic_ai.mcp import MCPToolset
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

from gateway.models import Call
from tests.harness import eventually, work

EXAMPLES = Path(__file__).parents[3] / "examples"


@pytest.fixture
def agent(company, erp, web, monkeypatch):
    erp.reply = lambda seen: {"did": seen.method}
    agent = company.agent("erp.getOrder", "erp.listOrders", "erp.cancelOrder")
    for name, value in {"REACH_URL": web.url, "REACH_AGENT": "helpdesk", "REACH_SECRET": agent.secret}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return agent


@pytest.fixture
def approving(company, erp, ben, agent):
    """Run a program, and approve the call that it waits for."""

    def run(program):
        with ThreadPoolExecutor(1) as thread:
            running = thread.submit(program)
            held = eventually(lambda: Call.objects.filter(status="pending_approval").first() or running.done(), 60)
            if held is not True:
                unapproved = [seen.method for seen in erp.seen]
                company.approve({"id": held.pk}, ben)
                work()
            result = running.result()
        assert unapproved == ["GET"]
        assert [(seen.method, seen.path) for seen in erp.seen] == [("GET", "/orders/7"), ("DELETE", "/orders/7")]
        return result

    return run


def with_client(agent, action, **options):
    async def run():
        async with Client(f"{agent.web.url}/mcp", auth=BearerAuth(agent.token), **options) as client:
            return await action(client)

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, run()).result()


@pytest.mark.parametrize(("name", "tool"), [("python_client", "erp.getOrder"), ("mcp_client", "erp__getOrder")])
def test_an_example_lists_calls_and_follows_a_held_call(approving, capsys, name, tool):
    approving(lambda: runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__"))

    tools, order, link, outcome = capsys.readouterr().out.splitlines()
    assert (tool in tools.split(), "/admin/" in link) == (True, True)
    assert (order, outcome) == ("Order: {'did': 'GET'}", "Outcome: succeeded {'did': 'DELETE'}")


def test_a_framework_corrects_a_mistake_and_follows_a_held_call(agent, approving):
    def script(messages, info):
        last = messages[-1].parts[-1]
        if len(messages) == 1:
            assert {"erp__getOrder", "reach_status"} < {tool.name for tool in info.function_tools}
            step = ToolCallPart("erp__getOrder", {"id": "seven"})
        elif "invalid_params" in str(last.content):
            step = ToolCallPart("erp__getOrder", {"id": 7})
        elif last.tool_name == "erp__getOrder":
            step = ToolCallPart("erp__cancelOrder", {"id": 7})
        elif "reach_status" in str(last.content["notices"]):
            step = ToolCallPart("reach_status", {"id": last.content["id"]})
        else:
            step = TextPart(last.content["result"]["did"])
        return ModelResponse([step])

    tools = MCPToolset(f"{agent.web.url}/mcp", auth=agent.token, include_instructions=True, max_retries=3)
    helpdesk = Agent(FunctionModel(script), toolsets=[tools])

    assert approving(lambda: asyncio.run(helpdesk.run("Cancel order 7"))).output == "DELETE"


def test_the_example_agent_waits_for_a_person_without_a_model_turn(approving):
    steps = [ToolCallPart("erp__getOrder", {"id": 7}), ToolCallPart("erp__cancelOrder", {"id": 7})]

    def script(messages, info):
        return ModelResponse([steps.pop(0) if steps else TextPart(messages[-1].parts[-1].content)])

    run = runpy.run_path(str(EXAMPLES / "pydantic_agent.py"))["run"]

    said = approving(lambda: asyncio.run(run(FunctionModel(script), "Cancel order 7")))
    assert said == '{"status":"succeeded","result":{"did":"DELETE"}}'


def test_the_official_client_does_the_same_on_an_earlier_revision(agent, approving):
    async def follow(client):
        assert "erp__getOrder" in [tool.name for tool in (await client.list_tools()).tools]
        await client.call_tool("erp__getOrder", {"id": 7})
        held = await client.call_tool("erp__cancelOrder", {"id": 7})
        done = await client.call_tool("reach_status", {"id": held.structured_content["id"]})
        return client.protocol_version, done.content[0].text

    assert approving(lambda: with_client(agent, follow, mode="legacy")) == ("2025-11-25", '{"did":"DELETE"}')


def test_the_official_client_puts_a_tools_question_to_its_user(company, erp, agent):
    company.tool("erp.listOrders", ask={"limit": {"question": "How many?", "choices": [5, 50]}})
    asked = []

    async def answer(context, params):
        asked.append((params.message, params.requested_schema["properties"]["limit"]["enum"]))
        return types.ElicitResult(action="accept", content={"limit": "50"})

    with_client(agent, lambda client: client.call_tool("erp__listOrders"), elicitation_callback=answer)

    assert (asked, [seen.query for seen in erp.seen]) == ([("How many?", ["5", "50"])], [{"limit": "50"}])


def test_the_official_client_is_told_why_a_request_could_not_be_read(agent):
    async def send(client):
        with pytest.raises(MCPError, match="NUL"):
            await client.call_tool("erp__listOrders", {"customer_id": "\0"})
        return await client.call_tool("erp__listOrders")

    assert not with_client(agent, send).is_error
