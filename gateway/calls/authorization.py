"""The first stage: finds the tool that a request means, and asks the decision. It is pure."""

from collections.abc import Mapping
from datetime import UTC, datetime

from gateway.discovery import names
from gateway.discovery.tool_listing import LIST_THEM, ToolListing, successor
from gateway.domain.answers import Refusal
from gateway.domain.calls import Authorized, Request, Simulation
from gateway.domain.states import Kind
from permissions import credentials
from permissions import policy as decision
from permissions.live import Policy
from permissions.verdicts import Allowed, Denied, Why
from registry.adapters.base import JSON
from registry.catalogue import LiveTool

MAX_DEPTH = 5


class CarriesSecret(Refusal):
    """Its event keeps nothing that the agent wrote."""

    def __init__(self, connector: str) -> None:
        message = "The call contains one of the gateway's own secrets, which no agent may send. Tell the user."
        super().__init__("not_granted", message, why=f"it contains a secret of the connector {connector}: replace it")


def find_tool(policy: Policy, request: Request, now: datetime | None = None) -> LiveTool | None:
    name = names.tool_name(policy, request.body.tool)
    return decision.resolve(policy, request.caller, name, now or datetime.now(UTC))


def given_params(request: Request, tool: LiveTool | None) -> JSON | None:
    """The parameters as the decision reads them, before any is bound, defaulted or checked."""
    if tool is None or request.final or not request.body.params:
        return request.body.params
    return tool.validator().read(request.body.params).params


def authorize(
    policy: Policy, request: Request, lookups: Mapping[str, bool] = decision.NO_LOOKUPS, now: datetime | None = None
) -> Authorized:
    """Raises `Refusal`, whose cause is the decision's `Denied` if there was one, or `NeedsLookup`."""
    if request.malformed:
        raise request.malformed
    now = now or datetime.now(UTC)
    caller, params = request.caller, request.body.params or {}
    if owner := credentials.owner_of_secret(policy.catalogue, [params, request.body.context]):
        raise CarriesSecret(owner)
    tool = find_tool(policy, request, now)
    if tool:
        _check_before_deciding(policy, request, tool, now)
    try:
        allowed = decision.decide(policy, caller, tool, params, now, final=request.final, lookups=lookups)
    except Denied as denied:
        refusal = _refusal(denied, tool)
        if not (denied.misses or request.final or isinstance(request.origin, Simulation)):
            near = ToolListing(policy, caller, now).near(names.tool_name(policy, request.body.tool))
            refusal.notices = [f"Did you mean {' or '.join(near)}?"] if near else []
        raise refusal from denied

    if not allowed.tool.connector.enabled:
        raise Refusal("unavailable", "Staff have disabled this connector.", retry_after=60)
    if allowed.tool.drifted:
        raise Refusal("unavailable", "The system no longer matches this tool. Staff have been told.", retry_after=300)
    call = Authorized(request, policy, allowed, lookups, _notices(policy, request, allowed))
    if allowed.tool.traits:
        _refuse_loops(call, now)
    return call


def _check_before_deciding(policy: Policy, request: Request, tool: LiveTool, now: datetime) -> None:
    pinned, current = request.body.schema_version, tool.version.number
    if pinned and pinned != current and decision.applicable_grants(policy, request.caller, tool, now)[0]:
        raise Refusal("schema_outdated", f"The tool's schema is now version {current}. List the tools again to get it.")
    if tool.settings.ask and not request.final:
        ToolListing(policy, request.caller, now).ask_back(tool, given_params(request, tool) or {})


def _refusal(denied: Denied, tool: LiveTool | None) -> Refusal:
    if tool and any(miss.why == Why.RETIRED for miss in denied.misses):
        return Refusal("not_granted", f"This tool is retired.{successor(tool)}", why=denied.why)
    if denied.problems:
        message = "The parameters are not valid. Correct each one in `details`."
        return Refusal("invalid_params", message, details=denied.problems)
    # The same words for a tool that does not exist, so that an agent cannot map what it has not been granted.
    advice = " ".join(denied.hints) or LIST_THEM
    return Refusal("not_granted", f"No grant allows this call. {advice}", why=denied.why)


def _refuse_loops(call: Authorized, now: datetime) -> None:
    caller, tool = call.request.caller, call.tool
    if call.kind == Kind.DELEGATION:
        if caller.deadline and caller.deadline <= now:
            raise Refusal("not_granted", "The deadline of the delegated task has passed.")
        chain = [*caller.chain, caller.agent, tool.traits["delegates_to"] or tool.name]
        depth = len(chain) - 1
    else:
        chain = [*call.request.within, tool.name]
        depth = len(chain) if call.kind == Kind.WORKFLOW else 0
    if depth > MAX_DEPTH:
        raise Refusal("loop_detected", f"The chain {' → '.join(chain)} is more than {MAX_DEPTH} deep.")
    if chain[-1] in chain[:-1]:
        raise Refusal("loop_detected", f"The chain {' → '.join(chain)} goes in a circle.")


def _notices(policy: Policy, request: Request, allowed: Allowed) -> list[str]:
    tool, name, notices = allowed.tool, names.tool_name(policy, request.body.tool), []
    if tool.settings.lifecycle != "active":
        notices.append(f"This tool is deprecated.{successor(tool)}")
    if tool.notice:
        notices.append(tool.notice)
    if name != tool.name:
        notices.append(f"'{name}' is an alias of {tool.name}.")
    if allowed.prepared.coerced:
        notices.append(f"Converted to the type that the schema asks for: {', '.join(allowed.prepared.coerced)}.")
    if allowed.prepared.dropped:
        notices.append(f"Null was taken as not given: {', '.join(allowed.prepared.dropped)}.")
    return notices
