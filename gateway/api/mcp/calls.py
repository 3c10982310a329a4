"""`tools/call`, put to the pipeline as the same request that REST would make."""

from gateway import pipeline
from gateway.api.mcp import elicitation, results
from gateway.api.mcp.builtins import BUILTINS, CALL
from gateway.api.views import Request
from gateway.discovery.tool_listing import ToolListing
from gateway.domain import answers, requests
from gateway.domain.answers import Answer, Refusal
from gateway.domain.job import LARGE_BYTES, Job
from gateway.domain.requests import CallRequest
from permissions.live import Caller
from registry.adapters.base import JSON

PREFIX = "agent-reach/"
BARE = ("idempotency_key", "reason")


async def run(request: Request, caller: Caller, params: JSON, *, can_ask: bool) -> JSON:
    """Raises `Refusal`."""
    name, arguments, meta = params["name"], params.get("arguments") or {}, params.get("_meta") or {}
    if name in BUILTINS:
        try:
            builtin = BUILTINS[name].read(arguments)
        except Refusal:
            await request.gateway.current_policy(caller)
            raise
        return await builtin.run(request.gateway, caller)

    try:
        # The application writes `_meta`, so it has the last word over the model's arguments.
        body = (arguments if name == CALL["name"] else {"tool": name, "params": arguments}) | _options(meta)
        asked, malformed = requests.read(body), None
    except Refusal as refusal:
        asked, malformed = CallRequest(""), refusal
    if can_ask and (responses := params.get("inputResponses")):
        listing = ToolListing(await request.gateway.current_policy(caller), caller)
        if (filled := elicitation.answered(listing, asked.tool, asked.params or {}, responses)) is not None:
            asked.params, can_ask = filled, False  # A user who declined is not asked again.

    parent = meta.get("traceparent")
    answer = await _submit(request, caller, asked, malformed, parent if isinstance(parent, str) else "")
    if answer.http_status == 401:
        raise answers.unauthenticated()
    if can_ask and answer.error and "questions" in answer.error:
        return elicitation.forms(answer.error["questions"])
    return results.of(answer)


def _options(meta: JSON) -> JSON:
    """What REST takes beside `tool` and `params`. Raises `Refusal`."""
    options = {key: meta[key] for key in BARE if key in meta}
    for key, value in meta.items():
        if (name := key.removeprefix(PREFIX)) != key:
            if name in ("tool", "params"):
                raise Refusal("invalid_request", f"`_meta` cannot set `{name}`.")
            if options.setdefault(name, value) != value:
                raise Refusal("invalid_request", f"`{name}` and `{key}` in `_meta` differ. Send one.")
    return options


async def refuse(request: Request, caller: Caller, refusal: Refusal) -> Answer:
    """Record a request that could not be read as a call."""
    return await _submit(request, caller, CallRequest(""), refusal)


async def _submit(
    request: Request, caller: Caller, asked: CallRequest, malformed: Refusal | None, traceparent: str = ""
) -> Answer:
    job = Job(caller, asked, requests.trace(traceparent or request.header(b"traceparent")))
    job.large = len(request.content or b"") > LARGE_BYTES
    return await pipeline.submit(request.gateway, job, malformed)
