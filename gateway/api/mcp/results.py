"""An answer as a tool's result. Clients show a model either the text or the structure, so each says everything."""

import re
from dataclasses import replace

from audit import exactjson
from gateway.discovery.names import wire_name
from gateway.domain.answers import Answer
from gateway.domain.states import Status
from registry.adapters.base import JSON

FOLLOW = 'Do not send it again. Call reach_status with {{"id": "{id}"}} for the outcome.'
LEADS = {
    Status.PENDING_APPROVAL: f"Waiting for a person: the call has not run yet. {FOLLOW}",
    Status.QUEUED: f"The call is queued, and has not run yet. {FOLLOW}",
    Status.RUNNING: f"The call is still running. {FOLLOW}",
    Status.SHADOWED: "NOT DONE: the connector is in shadow mode, so nothing was sent and nothing has changed.",
}
CHALLENGE = "To go ahead, call reach_call with the same `tool` and `params`, and this `challenge`."
_SUGGESTED = re.compile(r"[\w-]+\.[\w.-]+")


def plain(value: JSON) -> JSON:
    return {"content": [{"type": "text", "text": _json(value)}], "structuredContent": value, "isError": False}


def of(answer: Answer) -> JSON:
    """The structure is the answer that REST gives, with what to do next among its notices."""
    lead = [LEADS[answer.status].format(id=answer.id)] if answer.status in LEADS else []
    notices = [_with_wire_names(notice) for notice in answer.notices]
    lines, attached = list(lead), []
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
    match answer.result:
        case {"content_type": str(kind), "base64": str(data), **rest} if not rest:
            lines.append(f"The reply is attached, as {kind}.")
            attached.append(_file(answer, kind, data))
        case None:
            pass
        case result:
            lines.append(result if isinstance(result, str) else _json(result))
    text = "\n".join(lines) or "The call succeeded, with an empty reply."
    whole = replace(answer, notices=lead + notices) if lead or notices else answer
    return {"content": [{"type": "text", "text": text}, *attached], "structuredContent": whole, "isError": bool(error)}


def _json(value: object) -> str:
    return exactjson.dumps(value).decode()


def _with_wire_names(notice: str) -> str:
    return _SUGGESTED.sub(lambda found: wire_name(found[0]), notice) if notice.startswith("Did you mean") else notice


def _file(answer: Answer, kind: str, data: str) -> JSON:
    if kind.startswith(("image/", "audio/")):
        return {"type": kind.partition("/")[0], "mimeType": kind, "data": data}
    return {"type": "resource", "resource": {"uri": f"urn:uuid:{answer.id}", "mimeType": kind, "blob": data}}
