"""Tools for LangGraph and LangChain's agents. A held call pauses the graph with `interrupt`."""

from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.tools import BaseTool, StructuredTool, ToolException
from langgraph.prebuilt import ToolRuntime
from langgraph.types import Interrupt, interrupt

from agent_reach_client import toolkit
from agent_reach_client.answers import JSON, Answer
from agent_reach_client.client import Client
from agent_reach_client.steps import Operation
from agent_reach_client.toolkit import AnyClient, Definition

INTERRUPT_KEY = "reach_call"
RUNTIME_PARAM = "reach_runtime"


def tools(reach: Client) -> list[BaseTool]:
    """The session's tools, for a `ToolNode` or `create_agent`."""
    return [_tool(reach, definition) for definition in reach.run(toolkit.definitions(reach.session))]


async def atools(reach: AnyClient) -> list[BaseTool]:
    """As `tools`. With an `AsyncClient`, the graph must be run with `ainvoke` or `astream`."""
    return [_tool(reach, definition) for definition in await toolkit.run(reach, toolkit.definitions(reach.session))]


def wait_for_calls(reach: Client, interrupts: Sequence[Interrupt], *, timeout: float | None = None) -> list[Answer]:
    """Wait until the held calls among these interrupts have ended. Then resume the graph with the input `None`.

    A `Command(resume=...)` is not needed, and its value would go to the next `interrupt` of the same node.
    """
    return reach.run(toolkit.resume(reach.session, _held(interrupts), timeout))


async def await_calls(
    reach: AnyClient, interrupts: Sequence[Interrupt], *, timeout: float | None = None
) -> list[Answer]:
    """As `wait_for_calls`."""
    return await toolkit.run(reach, toolkit.resume(reach.session, _held(interrupts), timeout))


def _held(interrupts: Sequence[Interrupt]) -> list[JSON]:
    values = (each.value for each in interrupts)
    return [value[INTERRUPT_KEY] for value in values if isinstance(value, dict) and INTERRUPT_KEY in value]


class _GatewayTool(StructuredTool):
    def _to_args_and_kwargs(self, tool_input: str | JSON, tool_call_id: str | None) -> tuple[tuple[Any, ...], JSON]:
        """Parameters stay in one dict. As keywords, those named `config` or `callbacks` would be LangChain's."""
        if not isinstance(tool_input, dict) or not tool_call_id:
            raise ValueError(f"Invoke {self.name} with a whole tool call. Its id makes the idempotency key.")
        arguments = dict(tool_input)
        runtime = arguments.pop(RUNTIME_PARAM, None)
        return (arguments, tool_call_id, runtime), {}


def _tool(reach: AnyClient, definition: Definition) -> BaseTool:
    def invoke(arguments: JSON, call_id: str, runtime: ToolRuntime[Any, Any] | None) -> Operation[Answer]:
        key = toolkit.idempotency_key(definition.name, call_id, *_origin(call_id, runtime))
        return toolkit.invoke(reach.session, definition.name, arguments, key)

    # The gateway alone knows the outcome, so a resume's value is ignored. Resumed too early, the graph pauses again.
    def call(arguments: JSON, call_id: str, reach_runtime: ToolRuntime[Any, Any]) -> str:
        if not isinstance(reach, Client):
            raise TypeError("These tools have an AsyncClient, so run the graph with `ainvoke` or `astream`.")
        answer = reach.run(invoke(arguments, call_id, reach_runtime))
        while answer.is_open:
            interrupt({INTERRUPT_KEY: toolkit.describe_pause(reach, answer)})
            answer = reach.run(toolkit.refresh(reach.session, answer))
        return _output(answer)

    async def acall(arguments: JSON, call_id: str, reach_runtime: ToolRuntime[Any, Any]) -> str:
        answer = await toolkit.run(reach, invoke(arguments, call_id, reach_runtime))
        while answer.is_open:
            interrupt({INTERRUPT_KEY: toolkit.describe_pause(reach, answer)})
            answer = await toolkit.run(reach, toolkit.refresh(reach.session, answer))
        return _output(answer)

    return _GatewayTool(
        name=definition.name,
        description=definition.description,
        args_schema=definition.parameters,
        func=call,
        coroutine=acall,
        handle_tool_error=True,
    )


def _origin(call_id: str, runtime: ToolRuntime[Any, Any] | None) -> tuple[str, str]:
    """The thread and the message of a tool call. Some providers number their calls from 0 in every message."""
    if runtime is None:  # The application's own node invokes the tool.
        return "", ""
    thread = str(runtime.config.get("configurable", {}).get("thread_id", ""))
    messages = getattr(runtime.state, "messages", runtime.state)
    if isinstance(messages, Mapping):
        messages = messages.get("messages")
    if isinstance(messages, list):
        for message in reversed(messages):
            if any(call["id"] == call_id for call in getattr(message, "tool_calls", ())):
                return thread, message.id or ""
    return thread, ""


def _output(answer: Answer) -> str:
    if answer.status != "succeeded":
        raise ToolException(toolkit.text_for_model(answer))
    return toolkit.text_for_model(answer)
