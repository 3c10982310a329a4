import asyncio
import os

from agent_reach_client import AsyncClient, Client
from agent_reach_client.langgraph import atools, await_calls, tools, wait_for_calls
from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command
from scripted import FOLDER, STAGE, finished, paused, turn

THREAD = {"configurable": {"thread_id": "ticket-1"}}
TASK = {"messages": [("user", "Refund order 7")]}
DATABASE = str(FOLDER / "checkpoints.db")


class Model(BaseChatModel):
    _llm_type = "scripted"

    def bind_tools(self, tools, **options):
        offered = {each["name"]: each for each in (convert_to_openai_tool(tool)["function"] for tool in tools)}
        assert list(offered["erp__refund"]["parameters"]["properties"]) == ["body"]
        return self

    def _generate(self, messages, stop=None, run_manager=None):
        asked = turn(sum(isinstance(message, AIMessage) for message in messages))
        calls = [{"name": name, "args": args, "id": f"call_{n}"} for n, (name, args) in enumerate(asked)]
        return ChatResult(generations=[ChatGeneration(message=AIMessage("" if calls else "done", tool_calls=calls))])


def report(state):
    if "__interrupt__" in state:
        paused([each.value["reach_call"]["approval_url"] for each in state["__interrupt__"]])
    results = [(each.status == "error", each.content) for each in state["messages"] if isinstance(each, ToolMessage)]
    finished(state["messages"][-1].content, results)


def with_tool_node(reach):
    """All of a turn's calls run in one node, so a resume replays those that had ended too."""
    graph = StateGraph(MessagesState)
    graph.add_node("model", lambda state: {"messages": Model().invoke(state["messages"])})
    graph.add_node("tools", ToolNode(tools(reach)))
    return graph.add_edge(START, "model").add_conditional_edges("model", tools_condition).add_edge("tools", "model")


def main():
    with Client() as reach, SqliteSaver.from_conn_string(DATABASE) as saver:
        graph = create_agent(Model(), tools(reach), checkpointer=saver)
        if os.environ["VARIANT"] == "node":
            graph = with_tool_node(reach).compile(saver)
        if STAGE == "start":
            report(graph.invoke(TASK, THREAD, durability="sync"))
        elif STAGE == "force":
            report(graph.invoke(Command(resume="approved"), THREAD, durability="sync"))
        else:
            wait_for_calls(reach, graph.get_state(THREAD).interrupts)
            report(graph.invoke(None, THREAD, durability="sync"))


async def amain():
    async with AsyncClient() as reach, AsyncSqliteSaver.from_conn_string(DATABASE) as saver:
        graph = create_agent(Model(), await atools(reach), checkpointer=saver)
        if STAGE == "start":
            report(await graph.ainvoke(TASK, THREAD, durability="sync"))
        else:
            await await_calls(reach, (await graph.aget_state(THREAD)).interrupts)
            report(await graph.ainvoke(None, THREAD, durability="sync"))


if os.environ["VARIANT"] == "async":
    asyncio.run(amain())
else:
    main()
