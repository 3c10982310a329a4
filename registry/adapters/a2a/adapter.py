"""The A2A adapter: hand a task over once, then follow it to its end."""

import asyncio
import json
from collections.abc import Collection
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from a2a.client import Client
from a2a.types import CancelTaskRequest, GetTaskRequest, SendMessageConfiguration, SendMessageRequest, Task, TaskState

from audit import exactjson
from registry.adapters.a2a import tasks
from registry.adapters.a2a.config import A2aConfig
from registry.adapters.a2a.peer import Peer, Unreadable, faults
from registry.adapters.base import (
    JSON,
    Description,
    Document,
    Fault,
    Invocation,
    OutcomeUnknown,
    Preview,
    Result,
    Risk,
    ToolSpec,
    Traits,
)
from registry.adapters.http.adapter import HttpAdapter
from registry.labels import Label

DEADLINE = 600
FIRST_PAUSE, LONGEST_PAUSE = 0.05, 2.0
POLL_SECONDS = 10.0
CANCEL_SECONDS = 2.0
_WAITING_FOR_US = (TaskState.TASK_STATE_INPUT_REQUIRED, TaskState.TASK_STATE_AUTH_REQUIRED)


class A2aAdapter(HttpAdapter[A2aConfig]):
    config_class = A2aConfig
    vet = staticmethod(tasks.vet)

    @classmethod
    def own_labels(cls, operation: JSON, input_schema: JSON, *, writes: bool) -> Collection[str]:
        return Label.UNTRUSTED, Label.OUTBOUND

    async def describe(self, document: Document | None) -> Description:
        """Takes nothing from the card: its words are the other agent's, and would be read by our agents' models."""
        traits = Traits(background=True, timeout=DEADLINE, delegates_to=self.config.agent)
        whom = f"the agent {self.config.agent}" if self.config.agent else "another agent"
        description = f"Hand a task to {whom}, as text, data or both, and get its result."
        return Description(
            [ToolSpec("delegate", description, Risk.WRITE, tasks.INPUT, {}, tasks.OUTPUT, traits=traits)]
        )

    async def describe_offline(self, document: Document | None) -> Description | None:
        return await self.describe(document)

    async def check(self) -> None:
        """The agent must have a card that we can use."""
        await Peer(self._client, Invocation({}, {}), {}).client(self.config.base_url)

    async def preview(self, invocation: Invocation) -> Preview:
        summary = f"Delegate a task to {self.config.base_url}"
        shown = json.dumps(json.loads(exactjson.dumps(tasks.message(invocation))), indent=2, ensure_ascii=False)
        return Preview(summary, f"{summary}\n\n{shown}")

    async def execute(self, invocation: Invocation) -> Result:
        end = asyncio.get_running_loop().time() + invocation.timeout
        kept = min(CANCEL_SECONDS, invocation.timeout / 5)  # For cancelling.
        deadline = (datetime.now(UTC) + timedelta(seconds=invocation.timeout - kept)).isoformat(timespec="milliseconds")
        peer = Peer(self._client, invocation, {"X-Reach-Deadline": deadline})
        peer.until = end - kept
        client = await peer.client(self.config.base_url)
        request = SendMessageRequest(
            message=tasks.to_send(invocation, deadline), configuration=SendMessageConfiguration(history_length=0)
        )
        with faults():
            (answer,) = [each async for each in client.send_message(request)]
            if answer.HasField("message"):
                return Result(tasks.content(answer.message.parts, None))
        task = answer.task
        try:
            task = await _follow(client, peer, task, end - kept)
        finally:
            # Nobody will come back for it, so it should not go on, or stay open for an answer.
            if not tasks.has_stopped(task) or task.status.state in _WAITING_FOR_US:
                peer.until = min(end, asyncio.get_running_loop().time() + CANCEL_SECONDS)
                with suppress(Fault), faults():
                    await client.cancel_task(CancelTaskRequest(id=answer.task.id))
        with faults():
            return tasks.outcome(task)


async def _follow(client: Client, peer: Peer, task: Task, deadline: float) -> Task:
    """The task once it has stopped. The agent has it by now, so every fault from here is `OutcomeUnknown`."""
    now, pause, poll = asyncio.get_running_loop().time, FIRST_PAUSE, GetTaskRequest(id=task.id, history_length=0)
    while not tasks.has_stopped(task):
        if (left := deadline - now()) <= 0:
            raise OutcomeUnknown("The agent did not finish the task in time, and was asked to cancel.", timed_out=True)
        await asyncio.sleep(min(pause, max(left / 2, FIRST_PAUSE), left))
        pause, peer.until = min(pause * 2, LONGEST_PAUSE), min(deadline, now() + POLL_SECONDS)
        try:
            with faults():
                task = await client.get_task(poll)
        except Unreadable:
            raise
        except Fault as fault:  # A poll changes nothing, so the next one may do better.
            pause = max(pause, fault.retry_after or 0)
    return task
