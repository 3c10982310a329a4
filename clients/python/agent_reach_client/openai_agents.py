"""Tools for the OpenAI Agents SDK. A held call pauses the run as one of its `interruptions`.

The SDK can pause a tool only before invoking it, and only the gateway knows whether a call must wait. So the call is
made when the SDK asks `needs_approval`, and invoking the tool gives that call's outcome.
"""

import json
import time
from collections.abc import Iterator
from typing import Any

from agents import (
    FunctionTool,
    RunContextWrapper,
    RunState,
    SpanError,
    Tool,
    ToolApprovalItem,
    UserError,
    get_current_span,
)
from agents.tool_context import ToolContext

from agent_reach_client import operations, toolkit
from agent_reach_client.answers import JSON, Answer
from agent_reach_client.errors import ReachError
from agent_reach_client.toolkit import AnyClient, Definition

NOT_AN_OBJECT = toolkit.invalid_request("The arguments are not a JSON object.")


async def tools(reach: AnyClient, *, run_id: str = "") -> list[Tool]:
    """The session's tools. Give a `run_id` of your own where the model's call ids are not unique across runs."""
    definitions = await toolkit.run(reach, toolkit.definitions(reach.session))
    return [_Invoker(reach, definition, run_id).tool for definition in definitions]


async def held_calls(state: RunState[Any, Any]) -> list[Answer]:
    """The gateway's calls on which a run is paused, with their approval links."""
    return [
        await invoker.find(item) for item, invoker in _interruptions(state) if _arguments(item.arguments) is not None
    ]


async def resume(state: RunState[Any, Any], *, timeout: float | None = None) -> RunState[Any, Any]:
    """Wait until the run's held calls have ended, and approve or reject each in `state`, which is returned."""
    started = time.monotonic()
    for item, invoker in _interruptions(state):
        if _arguments(item.arguments) is None:  # The SDK paused without asking, so no call was made.
            state.reject(item, rejection_message=toolkit.text_for_model(NOT_AN_OBJECT))
            continue
        left = None if timeout is None else timeout - (time.monotonic() - started)
        answer = await invoker.outcome(await invoker.find(item), left)
        if answer.status == "succeeded":
            state.approve(item)
        else:
            state.reject(item, rejection_message=toolkit.text_for_model(answer))
    return state


def _interruptions(state: RunState[Any, Any]) -> Iterator[tuple[ToolApprovalItem, "_Invoker"]]:
    for item in state.get_interruptions():
        for tool in item.agent.tools:
            if isinstance(tool, FunctionTool) and tool.name == item.name and isinstance(tool.on_invoke_tool, _Invoker):
                yield item, tool.on_invoke_tool


def _arguments(text: str | None) -> JSON | None:
    """Read as the SDK reads them for `needs_approval`, since one key must not meet two forms of a number."""
    try:
        arguments = json.loads(text or "", parse_constant=int)  # `int` refuses NaN and Infinity.
    except ValueError:
        return None
    return arguments if isinstance(arguments, dict) else None


class _Invoker:
    def __init__(self, reach: AnyClient, definition: Definition, run_id: str) -> None:
        self.reach, self.name, self.run_id = reach, definition.name, run_id
        self.ended: dict[str, Answer] = {}  # From `needs_approval` until the tool is invoked, by the model's call id.
        self.tool = FunctionTool(
            name=definition.name,
            description=definition.description,
            params_json_schema=definition.parameters,
            strict_json_schema=False,
            on_invoke_tool=self,
            needs_approval=self.needs_approval,
        )

    async def needs_approval(self, context: RunContextWrapper[Any], arguments: JSON, call_id: str) -> bool:
        if self.tool.tool_input_guardrails:
            raise UserError(f"An input guardrail of {self.name} would run after the call. Put its rule in the grant.")
        answer = await self._invoke(arguments, call_id)
        if not answer.is_open:
            self.ended[call_id] = answer
        return answer.is_open

    async def __call__(self, context: ToolContext[Any], text: str) -> str:
        arguments = _arguments(text)
        if arguments is None:
            return _failure(NOT_AN_OBJECT)
        answer = self.ended.pop(context.tool_call_id, None) or await self._invoke(arguments, context.tool_call_id)
        # Approving in the SDK approves nothing in the gateway, and from here the run cannot pause again.
        answer = await self.outcome(answer, timeout=None)
        if answer.status != "succeeded":
            return _failure(answer)
        return toolkit.text_for_model(answer)

    async def find(self, item: ToolApprovalItem) -> Answer:
        search = operations.calls(self.reach.session, idempotency_key=self._key(item.call_id))
        found = await toolkit.run(self.reach, search)
        if not found:
            raise ReachError(
                f"The gateway shows no call of {self.name} for this run, which says nothing of whether it ran. "
                "Resume with the same agent, user, tenant and `run_id`, within 7 days of the call's end."
            )
        return await toolkit.run(self.reach, toolkit.refresh(self.reach.session, found[0]))

    async def outcome(self, answer: Answer, timeout: float | None) -> Answer:
        answers = await toolkit.run(self.reach, toolkit.outcomes(self.reach.session, [answer], timeout))
        return answers[0]

    async def _invoke(self, arguments: JSON, call_id: str) -> Answer:
        operation = toolkit.invoke(self.reach.session, self.name, arguments, self._key(call_id))
        return await toolkit.run(self.reach, operation)

    def _key(self, call_id: str | None) -> str:
        return toolkit.idempotency_key(self.name, call_id, self.run_id)


def _failure(answer: Answer) -> str:
    """The SDK's tool output has no error flag. As for its own tools, the text says so and the span is marked."""
    if span := get_current_span():
        span.set_error(SpanError(message="Error running tool (non-fatal)", data={"status": answer.status}))
    return toolkit.text_for_model(answer)
