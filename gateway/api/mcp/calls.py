"""`tools/call`, put to the pipeline as the same request that REST would make."""

import msgspec

from gateway.api.mcp import elicitation, results
from gateway.api.mcp.builtins import BUILTINS, CALL
from gateway.api.request import GatewayRequest
from gateway.api.views import submit
from gateway.discovery.tool_listing import ToolListing
from gateway.domain import answers, requests
from gateway.domain.answers import Refusal
from gateway.domain.requests import CallRequest
from registry.adapters import shares
from registry.adapters.base import JSON

PREFIX = "agent-reach/"
BARE = ("idempotency_key", "reason")


async def run(request: GatewayRequest, params: JSON, *, can_ask: bool) -> JSON:
    """Raises `Refusal`."""
    caller, name = request.user, params["name"]
    arguments, meta = params.get("arguments") or {}, params.get("_meta") or {}
    if name in BUILTINS:
        try:
            builtin = BUILTINS[name].read(arguments)
        except Refusal:
            await request.gateway.current_policy(caller)
            raise
        return await builtin.run(request.gateway, caller)

    body = arguments if name == CALL["name"] else {"tool": name, "params": arguments}
    call: CallRequest | Refusal
    try:
        # The application writes `_meta`, so it overrides the model.
        call = await shares.compute(request.large, requests.read, body | _options(meta))
    except Refusal as refusal:
        call = refusal
    if can_ask and params.get("inputResponses") and isinstance(call, CallRequest):
        listing = ToolListing(await request.gateway.current_policy(caller), caller)
        filled = elicitation.answered(listing, call.tool, call.params or {}, params["inputResponses"])
        if filled is not None:
            call = msgspec.structs.replace(call, params=filled)
            can_ask = False  # A user who declined is not asked again.

    parent = meta.get("traceparent")
    answer = await submit(request, call, parent if isinstance(parent, str) else "", over_mcp=True)
    if answer.http_status == 401:
        raise answers.unauthenticated()
    if can_ask and answer.error and "questions" in answer.error:
        return elicitation.forms(answer.error["questions"])
    return await results.render(answer)


def _options(meta: JSON) -> JSON:
    """What REST takes beside `tool` and `params`. Raises `Refusal`."""
    options = {key: meta[key] for key in BARE if key in meta}
    for key, value in meta.items():
        if key.startswith(PREFIX):
            name = key.removeprefix(PREFIX)
            if name in ("tool", "params"):
                raise Refusal("invalid_request", f"`_meta` cannot set `{name}`.")
            if options.setdefault(name, value) != value:
                raise Refusal("invalid_request", f"`{name}` and `{key}` in `_meta` differ. Send one.")
    return options
