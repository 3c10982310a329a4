"""A call as an A2A message, and a task's end as the call's result or fault."""

import base64
import json
import uuid
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

from a2a.types import Message, Part, Role, Task, TaskState
from google.protobuf.json_format import MessageToDict, ParseDict

from audit import exactjson
from registry.adapters.base import JSON, Ambiguous, Business, Crashed, Invocation, Problem, Result

DEEPEST = 20  # Protobuf allows 100 levels, and spends three on each level of JSON.

_STOPPED = {
    TaskState.TASK_STATE_FAILED: ("failed", "The agent failed at the task. It may have done part of it."),
    TaskState.TASK_STATE_CANCELED: ("canceled", "The task was cancelled. The agent may have done part of it."),
    TaskState.TASK_STATE_REJECTED: ("rejected", "The agent rejected the task."),
    TaskState.TASK_STATE_INPUT_REQUIRED: (
        "input_required",
        "The agent stopped to ask for more. Delegate the task again, with what it asks for.",
    ),
    TaskState.TASK_STATE_AUTH_REQUIRED: ("auth_required", "The agent stopped, since it lacks an authorisation."),
}
_HALFWAY = (TaskState.TASK_STATE_FAILED, TaskState.TASK_STATE_CANCELED)

INPUT = {
    "type": "object",
    "properties": {
        "text": {"type": "string", "minLength": 1, "maxLength": 100_000, "description": "The task, in words."},
        "data": {"type": "object", "additionalProperties": True, "description": "Facts that the task needs."},
    },
    "additionalProperties": False,
}
OUTPUT = {
    "type": "object",
    "properties": {
        "task_id": {"type": ["string", "null"]},
        "text": {"type": "string"},
        "data": {"type": "array"},
        "files": {"type": "array", "items": {"type": "object"}},
    },
}


def vet(operation: JSON, params: JSON) -> list[Problem]:
    if not params.get("text") and not params.get("data"):
        return [Problem("text", "The task is empty.", "`text`, `data` or both")]
    level = [params.get("data")]
    for _ in range(DEEPEST + 1):
        if any(isinstance(item, int | Decimal) and Decimal(repr(float(Decimal(item)))) != item for item in level):
            return [Problem("data", "A2A would round a number in the data.", "long numbers as strings")]
        inside = (item.values() if isinstance(item, dict) else item for item in level if isinstance(item, dict | list))
        level = [child for children in inside for child in children]
    return [Problem("data", "The data is nested too deeply.", f"at most {DEEPEST} levels")] if level else []


def message(invocation: Invocation, **more: str) -> JSON:
    """The message as A2A's JSON, with who it is for in its metadata."""
    named = {
        "call_id": invocation.call_id,
        "agent": invocation.agent,
        "user": invocation.user,
        "tenant": invocation.tenant,
        "traceparent": invocation.traceparent,
    }
    return {
        "parts": [{kind: invocation.params[kind]} for kind in ("text", "data") if invocation.params.get(kind)],
        "metadata": {f"agent-reach/{name}": value for name, value in (named | more).items() if value},
    }


def to_send(invocation: Invocation, deadline: str) -> Message:
    fields = json.loads(exactjson.dumps(message(invocation, deadline=deadline, delegation=invocation.delegation)))
    start = Message(message_id=invocation.call_id or str(uuid.uuid4()), role=Role.ROLE_USER)
    return ParseDict(fields, start)


def has_stopped(task: Task) -> bool:
    return task.status.state == TaskState.TASK_STATE_COMPLETED or task.status.state in _STOPPED


def outcome(task: Task) -> Result:
    """What a task that has stopped gave. Only one that was rejected with nothing made has had no effect."""
    made, said = [part for artifact in task.artifacts for part in artifact.parts], task.status.message.parts
    if task.status.state == TaskState.TASK_STATE_COMPLETED:
        return Result(content([*made, *said], task.id))
    state, explanation = _STOPPED[task.status.state]
    body = {"state": state} | content([*made, *said], task.id)
    if task.status.state in _HALFWAY:
        raise Crashed(explanation, body)
    if task.status.state == TaskState.TASK_STATE_REJECTED and not made:
        raise Business(explanation, body)
    raise Ambiguous(explanation, body)  # An agent may ask for more, or give up, after it has done a part.


def content(parts: Iterable[Part], task_id: str | None) -> JSON:
    texts: list[str] = []
    data: list[Any] = []
    files: list[JSON] = []
    for part in parts:
        match part.WhichOneof("content"):
            case "text":
                texts.append(part.text)
            case "data":
                data.append(exactjson.loads(json.dumps(MessageToDict(part.data))))
            case "raw" | "url" as kind:  # A URL is passed on, and never fetched.
                where = {"url": part.url} if kind == "url" else {"base64": base64.b64encode(part.raw).decode()}
                files.append({"name": part.filename, "media_type": part.media_type} | where)
    return {"task_id": task_id, "text": "\n".join(texts), "data": data, "files": files}
