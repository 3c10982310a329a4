import asyncio
import json
from unittest.mock import patch

from agent_reach_client import AsyncClient
from agent_reach_client.openai_agents import held_calls, resume, tools
from agents import (
    Agent,
    Runner,
    RunState,
    ToolCallOutputItem,
    ToolGuardrailFunctionOutput,
    ToolInputGuardrail,
    TracingProcessor,
    UserError,
    set_trace_processors,
)
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call
from scripted import FOLDER, STAGE, STATE, finished, paused, turn

FAILED, SESSION = FOLDER / "failed", FOLDER / "session"


class Failures(TracingProcessor):
    """The SDK marks a tool's failure only on its span. This also replaces the exporter, so no trace leaves."""

    def on_span_end(self, span):
        if span.error and span.span_data.type == "function":
            with FAILED.open("a") as failed:
                print(json.dumps(span.span_data.output), file=failed)

    def ignore(self, *args):
        pass

    on_trace_start = on_trace_end = on_span_start = shutdown = force_flush = ignore


def respond(call):
    earlier = {item["call_id"].split("_")[1] for item in call.input if item.get("type") == "function_call"}
    asked = turn(len(earlier))
    calls = [function_call(name, args, call_id=f"call_{len(earlier)}_{n}") for n, (name, args) in enumerate(asked)]
    return calls or [assistant_message("done")]


async def main():
    set_trace_processors([Failures()])
    FAILED.touch()
    rejected = []
    async with AsyncClient(session_id=SESSION.read_text() if SESSION.exists() else None) as reach:
        agent = Agent("helpdesk", model=ScriptedModel([ModelStep.respond(respond)] * 9), tools=await tools(reach))
        if STAGE == "guarded":
            for tool in agent.tools:
                tool.tool_input_guardrails = [ToolInputGuardrail(lambda data: ToolGuardrailFunctionOutput.allow())]
        # The SDK stores a run only when it pauses. Before that, a replay is a new run that gets the same call ids.
        if STAGE == "start" or not STATE.exists():
            result = await Runner.run(agent, "Refund order 7")
        else:
            state = await RunState.from_string(agent, STATE.read_text())
            with patch.object(RunState, "reject", autospec=True, side_effect=RunState.reject) as reject:
                await resume(state)
            rejected = [call.args[1].call_id for call in reject.call_args_list]
            result = await Runner.run(agent, state)

        if result.interruptions:
            SESSION.write_text(reach.session_id)
            STATE.write_text(result.to_state().to_string())
            paused([call.approval.url for call in await held_calls(result.to_state())])

    failed = [json.loads(line) for line in FAILED.read_text().splitlines()]
    outputs = [item for item in result.new_items if isinstance(item, ToolCallOutputItem)]
    results = [(item.output in failed or item.raw_item["call_id"] in rejected, item.output) for item in outputs]
    finished(result.final_output, results)


try:
    asyncio.run(main())
except UserError as error:
    print(json.dumps({"error": str(error)}), flush=True)
