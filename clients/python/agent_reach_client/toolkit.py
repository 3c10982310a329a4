"""What the frameworks' tools share: the tools' definitions, a call that is safe to replay, and the model's text."""

import asyncio
import hashlib
import json
import time
from dataclasses import dataclass
from typing import Any, TypeVar

from agent_reach_client import exactjson, operations
from agent_reach_client.answers import JSON, Answer
from agent_reach_client.client import AsyncClient, Client
from agent_reach_client.errors import CallError, IdempotencyConflict, Refused, StillWaiting, error_for
from agent_reach_client.operations import CallOptions
from agent_reach_client.session import Session
from agent_reach_client.steps import Operation

T = TypeVar("T")
AnyClient = Client | AsyncClient

CHALLENGE_PARAM = "reach_challenge"
WORKER_WAIT = 30  # Seconds. A call that waits for no person is given this long before it pauses the run.


@dataclass(frozen=True)
class Definition:
    name: str
    description: str
    parameters: JSON


READ_RESULT = Definition(
    "reach_result",
    "Read more of a result that was cut, or search it, without calling the system again. "
    "Each entry of `cut.rest` is the arguments for a piece that is missing.",
    {
        "type": "object",
        "required": ["id"],
        "properties": {
            "id": {"type": "string", "description": "The `id` in `cut`."},
            "path": {"type": "string", "description": "Where to read, such as `items.3.body`."},
            "fields": {"type": "array", "items": {"type": "string"}, "description": "Keep only these fields."},
            "find": {"type": "string", "description": "List the lines and values that hold this text."},
            "offset": {"type": "integer", "description": "Skip so many items, fields, characters or matches."},
            "line": {"type": "integer", "description": "Start a text at this line."},
            "limit": {"type": "integer", "description": "Give at most so many."},
            "part": {"type": "string", "enum": ["result", "content", "error"]},
        },
    },
)


async def run(reach: AnyClient, operation: Operation[T]) -> T:
    if isinstance(reach, AsyncClient):
        return await reach.run(operation)
    return await asyncio.to_thread(reach.run, operation)


def definitions(session: Session) -> Operation[list[Definition]]:
    """The session's tools, with the names and schemas that model providers accept."""
    found = yield from operations.list_all(session, "/v1/tools", dialect="openai", limit="500")
    # The frameworks write schemas with the standard library, which takes no `Decimal`.
    functions = [entry["function"] for entry in json.loads(exactjson.dumps(found))]
    return [*(Definition(each["name"], each["description"], each["parameters"]) for each in functions), READ_RESULT]


def idempotency_key(*parts: str | None) -> str:
    """A key made only of what the framework stores about a tool call, so that any process makes the same one."""
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


def invoke(session: Session, tool: str, arguments: JSON, key: str) -> Operation[Answer]:
    """Make a model's call, or meet it again. An answer that is still open should pause the run."""
    try:
        exactjson.dumps(arguments)
    except ValueError:
        return invalid_request("NaN and Infinity are not JSON numbers.")
    if tool == READ_RESULT.name:
        return (yield from _read_result(session, arguments))

    params, options = dict(arguments), CallOptions(idempotency_key=key, result_budget=True)
    if challenge := params.pop(CHALLENGE_PARAM, None):
        options["challenge"] = challenge
    try:
        answer = yield from operations.submit(session, tool, params, **options)
    except IdempotencyConflict as conflict:
        return conflict.answer
    except Refused as refusal:
        # A replay can be refused although the first try ran. Told of a refusal, the model would try under a new key.
        earlier = yield from operations.calls(session, idempotency_key=key)
        if not earlier:
            return refusal.answer
        answer = yield from refresh(session, earlier[0])
    except CallError as error:
        return error.answer

    if answer.status == "pending_approval":
        return answer
    return (yield from operations.follow(session, answer, WORKER_WAIT, result_budget=True))


def refresh(session: Session, call: Answer) -> Operation[Answer]:
    return operations.get(session, call, result_budget=True)


def _read_result(session: Session, arguments: JSON) -> Operation[Answer]:
    selection = arguments | {"result_budget": True}
    try:
        answer = yield from operations.read_selection(session, str(selection.pop("id", "")), selection)
    except Refused as refusal:
        return refusal.answer
    except ValueError as error:
        return invalid_request(str(error))
    if answer.is_open:
        return invalid_request("That call has no result yet.")
    return answer


def invalid_request(message: str) -> Answer:
    return Answer(id="", tool="", status="refused", error={"code": "invalid_request", "message": message})


def outcomes(session: Session, calls: list[Answer] | list[str], timeout: float | None) -> Operation[list[Answer]]:
    """Wait until all of these calls have ended. Raises `StillWaiting` after `timeout` seconds."""
    started, answers = time.monotonic(), []
    for call in calls:
        left = None if timeout is None else timeout - (time.monotonic() - started)
        answer = yield from operations.follow(session, call, left, result_budget=True)
        if answer.is_open:
            raise StillWaiting(answer)
        answers.append(answer)
    return answers


def resume(session: Session, pauses: list[JSON], timeout: float | None) -> Operation[list[Answer]]:
    """As `outcomes`, for what `describe_pause` gave.

    The model still has all that it read before the pause, so the run goes on in the session that knows of that.
    """
    if pauses:
        session.rejoin(pauses[0]["session_id"])
    return (yield from outcomes(session, [pause["id"] for pause in pauses], timeout))


def describe_pause(reach: AnyClient, answer: Answer) -> JSON:
    """What the application learns of a call that pauses its run. Any framework can store it."""
    pause: dict[str, Any] = {"id": answer.id, "tool": answer.tool, "session_id": reach.session_id, "approval_url": None}
    if answer.approval:
        pause["approval_url"] = answer.approval.url
    return pause


def text_for_model(answer: Answer) -> str:
    """JSON that starts with the status, so that no reply of a system can pass for another outcome."""
    said: JSON = {"status": answer.status}
    if answer.status == "succeeded":
        said["result"] = answer.result
    else:
        error = error_for(answer)
        said["error"] = {"code": error.code, "message": str(error)} | answer.error
    notices = list(answer.notices)
    if "challenge" in answer.error:
        notices.append(f"To go ahead, call this tool again with the same parameters and `{CHALLENGE_PARAM}`.")
    if answer.next:
        notices.append("There is more. For the next page, call this tool with `next.params`.")
    extras: JSON = {"content": answer.content, "headers": answer.headers, "next": answer.next, "notices": notices}
    if answer.cut:
        extras["cut"] = {"id": answer.id, **answer.cut}
        notices.append(f"Where `cut` says that something is missing, the tool {READ_RESULT.name} reads it.")
    return exactjson.dumps(said | {name: value for name, value in extras.items() if value})
