"""An answer as a tool's result. Clients show a model either the text or the structure, so each says everything."""

import re
from dataclasses import replace
from decimal import Decimal
from typing import Any

import msgspec

from audit import exactjson
from gateway.discovery.names import wire_name
from gateway.domain import content
from gateway.domain.answers import Answer
from gateway.domain.reading import long_numbers
from gateway.domain.states import Status
from registry.adapters import shares
from registry.adapters.base import JSON

FOLLOW = 'Do not send it again. Call reach_status with {{"id": "{id}"}} for the outcome.'
LEADS = {
    Status.PENDING_APPROVAL: f"Waiting for a person: the call has not run yet. {FOLLOW}",
    Status.QUEUED: f"The call is queued, and has not run yet. {FOLLOW}",
    Status.RUNNING: f"The call is still running. {FOLLOW}",
    Status.SHADOWED: "NOT DONE: the connector is in shadow mode, so nothing was sent and nothing has changed.",
}
CHALLENGE = "To go ahead, call reach_call with the same `tool` and `params`, and this `challenge`."
MAX_SAFE_INTEGER = 2**53 - 1
_SUGGESTED = re.compile(r"[\w-]+\.[\w.-]+")


def plain(value: JSON) -> JSON:
    text = {"type": "text", "text": _json(value)}
    return {"content": [text], "structuredContent": _for_javascript(value), "isError": False}


async def render(answer: Answer) -> JSON:
    """As `of`, in a thread where the answer is large."""
    large = shares.holds_large() or len(exactjson.dumps(answer)) > shares.LARGE_BYTES
    return await shares.compute(large, of, answer)


def of(answer: Answer) -> JSON:
    """The structure is the answer that REST gives, with what to do next among its notices."""
    lead = [LEADS[answer.status].format(id=answer.id)] if answer.status in LEADS else []
    notices = [_with_wire_names(notice) for notice in answer.notices]
    lines = list(lead)
    if error := answer.error:
        lines.append(f"{error['code']}: {error['message']}")
        if more := {key: value for key, value in error.items() if value and key not in ("code", "message")}:
            lines.append(_json(more))
        if "challenge" in error:
            notices.append(CHALLENGE)
        if answer.id and answer.status != Status.REFUSED:
            lines.append(f"The call's id is {answer.id}.")
    if answer.approval:
        lines.append(f"Approval: {_json(answer.approval)}")
    lines += [f"Notice: {notice}" for notice in notices]
    if answer.headers:
        lines.append(f"Headers: {_json(answer.headers)}")
    if answer.next:
        lines.append(f"There is more. For the next page, call the same tool with {_json(answer.next['params'])}")
    if answer.cut:
        lines.append(f"Cut: {_json({'id': answer.id, **answer.cut})}")

    items = content.blocks_of(answer.result, answer.blocks_at or None)
    # A block that `hide` has withheld is null, and a notice says so.
    uri = f"urn:uuid:{answer.id}"
    blocks = [content.as_block(item, uri) for item in [*(items or ()), *(answer.content or ())] if item is not None]
    attached = {data for block in blocks if (data := content.bytes_in(block))}
    result = content.without_bytes(answer.result, attached)
    if items is None and result is not None:
        lines.append(exactjson.as_text(result))
    elif items and not answer.blocks_at and attached:
        lines.append(f"The reply is attached, as {answer.result['content_type']}.")
    if not (lines or blocks):
        lines.append("The call succeeded, with an empty reply.")
    if lines:
        blocks.insert(0, {"type": "text", "text": "\n".join(lines)})
    if lead or notices or attached:
        beside = content.without_bytes(answer.content, attached)
        answer = replace(answer, notices=lead + notices, result=result, content=beside)
    return {"content": blocks, "structuredContent": _for_javascript(answer), "isError": bool(error)}


def for_revision(result: JSON, revision: str) -> JSON:
    """A client drops a whole result for a kind of block that its revision lacks."""
    if revision >= "2025-06-18" or "content" not in result:
        return result
    blocks: list[JSON] = []
    for block in result["content"]:
        if block["type"] == "resource_link":
            blocks.append({"type": "text", "text": _json(block)})
        elif block["type"] == "audio" and revision < "2025-03-26":
            file = {"uri": "urn:agent-reach:audio", "mimeType": block["mimeType"], "blob": block["data"]}
            blocks.append({"type": "resource", "resource": file})
        else:
            blocks.append(block)
    return result | {"content": blocks}


def _for_javascript(structure: object) -> Any:
    """Numbers that a double would change become strings. Some clients parse them so, and show a model nothing else."""
    encoded = exactjson.dumps(structure)
    if long_numbers(encoded):
        return _with_safe_numbers(exactjson.loads(encoded))
    return msgspec.Raw(encoded)


def _with_safe_numbers(value: Any) -> Any:
    match value:
        case dict():
            return {key: _with_safe_numbers(item) for key, item in value.items()}
        case list():
            return [_with_safe_numbers(item) for item in value]
        case int() if abs(value) > MAX_SAFE_INTEGER:
            return str(value)
        case Decimal() if Decimal(repr(float(value))) != value:
            return exactjson.spell(value)
    return value


def _json(value: object) -> str:
    return exactjson.dumps(value).decode()


def _with_wire_names(notice: str) -> str:
    return _SUGGESTED.sub(lambda found: wire_name(found[0]), notice) if notice.startswith("Did you mean") else notice
