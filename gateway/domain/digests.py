"""The digests that say whether two calls are the same. Stored keys and approvals depend on their inputs."""

from typing import Any

from audit import crypto, exactjson
from gateway.domain.answers import Refusal
from gateway.domain.calls import Authorized
from permissions.live import Caller
from registry import paths
from registry.adapters.base import JSON, Problem
from registry.catalogue import LiveTool


def scoped(caller: Caller, tool: LiveTool, kind: str, value: Any) -> str:
    """As `_by_name`, and nothing of a verified user's matches that of another who has, or asserts, their name."""
    named = _by_name(caller, tool, kind, value)
    if caller.identity is None:
        return named
    return crypto.digest("call.person", f"{caller.person} {named}".encode())


def _by_name(caller: Caller, tool: LiveTool, kind: str, value: Any) -> str:
    """Keyed, and scoped so that nothing matches across agents, users, tenants, environments or tools."""
    scope = [caller.agent_id, caller.user, caller.tenant, tool.connector.environment, tool.name]
    return crypto.digest(f"call.{kind}", exactjson.canonical([*scope, value]))


def folded(params: JSON, path: str) -> list[Any]:
    return [value.casefold() if isinstance(value, str) else value for value in paths.values(params, path)]


def tool_terms(tool: LiveTool) -> JSON:
    return {
        "tool version": [tool.name, tool.version.digest, tool.settings.idempotency.header],
        "destination": [tool.connector.route, tool.connector.settings.user_token],
        "mode": tool.connector.settings.mode,
    }


def terms(call: Authorized) -> JSON:
    """What a call was decided on, besides its request."""
    found = tool_terms(call.tool)
    if call.account:
        found["user's account"] = call.account
    return found


def changed_terms(call: Authorized, earlier: JSON) -> list[str]:
    return [name for name, value in terms(call).items() if earlier.get(name) != value]


def digest(call: Authorized) -> str:
    """Covers who asks, the final parameters and context, and the terms. This is what an approver signs."""
    covered = [call.allowed.params, call.request.body.context, terms(call)]
    # A call's session, and so its person, never changes. Stored approvals were given for this form.
    return _by_name(call.request.caller, call.tool, "digest", covered)


def fingerprint(call: Authorized) -> str:
    """Without the context, or a model could pass off a repeat as new by changing that."""
    return scoped(call.request.caller, call.tool, "fingerprint", call.tool.normalise(call.allowed.params))


def keys(call: Authorized) -> list[JSON]:
    """Its idempotency keys: the caller's, and the one that its tool derives from business fields."""
    found: list[JSON] = []
    request, tool = call.request, call.tool
    if request.is_lookup:  # It must see the system as it is now.
        return found
    if request.body.idempotency_key:
        found.append({"digest": scoped(request.caller, tool, "key", request.body.idempotency_key), "derived": False})
    if values := business_key(call):
        found.append({"digest": scoped(request.caller, tool, "derived", values), "derived": True})
    return found


def business_key(call: Authorized) -> list[list[Any]]:
    """The values of each of its tool's key fields. Raises `Refusal` where it has none of them."""
    tool = call.tool
    if not tool.key_fields:
        return []
    read = paths.values if tool.settings.idempotency.fields else folded
    params = tool.normalise(call.allowed.params)
    values = [read(params, path) for path in tool.key_fields]
    if not any(values):
        # With no key a retry would run twice, and with an empty one all such calls would count as one.
        expected = "a value: it tells a repeat from a new call"
        problems = [Problem(path, "is missing", expected) for path in tool.key_fields]
        raise Refusal("invalid_params", "The parameters are not valid.", details=problems)
    return values
