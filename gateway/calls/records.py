"""What the audit log says of a call. Everything that an agent or a system wrote is masked here."""

from itertools import compress
from typing import Any

from msgspec import structs

from audit import events
from audit.ids import Finder
from audit.masking import DEFAULT
from gateway.calls.authorization import CarriesSecret, find_tool, given_params
from gateway.domain.answers import Refusal
from gateway.domain.calls import Authorized, Lookup, Request, Resubmission, Step
from gateway.domain.requests import CallRequest
from gateway.domain.states import Status
from permissions.labels import UNTRUSTED
from permissions.live import Policy
from registry import ids
from registry.adapters.base import JSON
from registry.catalogue import LiveTool
from registry.settings import PRODUCTION


def event(fields: JSON, kind: str, status: str, **details: Any) -> events.Row:
    return events.build(kind, actor=f"agent:{fields['agent']}", status=status, **fields, **details)


def describe(call: Authorized) -> JSON:
    """The fields that all events of the call share."""
    allowed, prepared, environment = call.allowed, call.allowed.prepared, call.tool.connector.environment
    fields = _describe(call.policy, call.request, call.tool, prepared.params)
    if environment != PRODUCTION:
        fields["environment"] = environment
    fields["grants"], bound = [], set[str]()
    for match in allowed.matches:
        fields["grants"].append(match.grant.id)
        bound.update(match.rules.bind)
    optional = {
        "account": call.account,
        "exempt": allowed.exempt,
        "exposure": allowed.exposure,
        "would_hold": allowed.would_hold,
        "defaulted": prepared.defaulted,
        "coerced": list(map(DEFAULT.text, prepared.coerced)),
        "bound": sorted(bound),
    }
    fields.update(compress(optional.items(), optional.values()))
    return fields


def refusal_event(policy: Policy, request: Request, refusal: Refusal) -> events.Row:
    if isinstance(refusal, CarriesSecret):
        request = structs.replace(request, body=CallRequest(request.body.tool))
    error, tool = refusal.error, find_tool(policy, request)
    params = given_params(request, tool)
    return event(
        _describe(policy, request, tool, params, refused=True),
        "call.refused",
        Status.REFUSED,
        error={"code": error["code"], "message": DEFAULT.text(error["message"])},
        why=refusal.why or None,
        bad_params=[DEFAULT.text(problem.param) for problem in error["details"]] or None,
        duration_ms=request.duration_ms,
        original=("params", params) if params and not request.large else None,
    )


def _describe(
    policy: Policy, request: Request, tool: LiveTool | None, params: JSON | None, *, refused: bool = False
) -> JSON:
    caller, body = request.caller, request.body
    fields: JSON = {
        "call_id": request.id,
        "session_id": caller.id,
        "agent": caller.agent,
        "user": caller.user,
        "tenant": caller.tenant,
        "trace_id": request.trace.id,
    }
    if caller.user:
        fields["user_verified"] = caller.verified
    match request.origin:
        case Lookup(asker):
            fields["lookup_for"] = asker.id
        case Resubmission(letter, by=by):
            fields |= {"replaces": letter, "resubmitted_by": by}
        case Step(parent, name, within):
            fields |= {"parent": parent, "step": name, "within": within}
    if caller.chain:
        fields["chain"] = [*caller.chain, caller.agent]
    if UNTRUSTED in caller.labels:
        fields["labels"] = caller.variables["labels"]
    if caller.scene:
        fields["scene"] = caller.scene
    if tool:
        fields |= {"tool": tool.name, "connector": tool.connector.name, "risk": tool.risk}
        fields["schema_version"] = tool.version.number
        masker, finder = tool.masker, ids.finder(tool.version)
    else:
        fields["tool"] = DEFAULT.text(body.tool)
        masker, finder = policy.catalogue.masker, Finder(body.tool)
    if caller.sends_credential:  # Out of its context, or encoded, it may look like any other text.
        masker = policy.catalogue.masker
    fields["described"] = events.describe(masker, params, body.reason or "", body.context, finder, refused=refused)
    return fields
