"""What a GraphQL reply means. The status says little: errors come inside a 200."""

import re
from collections.abc import Collection
from typing import Any

from registry.adapters.base import JSON, Business, Fault, OutcomeUnknown, Permanent
from registry.adapters.http import replies, rpc
from registry.adapters.http.replies import Reply

MOST_ERRORS = 20
_BEFORE_EXECUTION = ("GRAPHQL_PARSE_FAILED", "GRAPHQL_VALIDATION_FAILED")
_NOT_LET_IN = "UNAUTHENTICATED"


def data_of(reply: Reply, operation: JSON, refusal_codes: Collection[str], nesting: int) -> JSON:
    """The `data` of a reply without errors. Anything else raises its fault."""
    reads = operation["kind"] == "query"
    try:
        body = replies.decode(reply, nesting)
    except replies.Unusable as exc:
        raise rpc.no_verdict(reply, str(exc), reads=reads) from None
    body = body if isinstance(body, dict) else {}
    accepted = 200 <= reply.status < 300
    if body.get("errors") and (accepted or reply.status in (400, 422)):
        raise _fault(body, operation, refusal_codes, rejected=not accepted)
    if not accepted or not isinstance(data := body.get("data"), dict):
        raise rpc.no_verdict(reply, "is not GraphQL", reads=reads)
    return data


def _fault(body: JSON, operation: JSON, refusal_codes: Collection[str], *, rejected: bool) -> Fault:
    given = body["errors"] if isinstance(body["errors"], list) else [body["errors"]]
    errors = [error if isinstance(error, dict) else {"message": error} for error in given]
    data = body.get("data")
    has_data = any(value is not None for value in data.values()) if isinstance(data, dict) else data is not None

    def proves_no_effect(error: JSON) -> bool:
        code, path = _code(error), error.get("path")
        refusal = code in (*refusal_codes, _NOT_LET_IN)
        if path:
            # A resolver ran. Below the top, or with several steps, a mutation may have been carried out before it.
            return refusal and isinstance(path, list) and len(path) == 1 and operation["steps"] == 1
        if refusal:
            return operation["steps"] == 1 or "data" not in body
        if data is not None or code == "INTERNAL_SERVER_ERROR":
            return False
        # By the specification there is no `data` if execution never began. Many servers send null, with a location.
        return rejected or code in _BEFORE_EXECUTION or "data" not in body or bool(error.get("locations"))

    if operation["kind"] == "mutation" and (has_data or not all(map(proves_no_effect, errors))):
        # The system's words may quote a parameter, so only its codes go into a message.
        codes = sorted({code for code in map(_code, errors[:MOST_ERRORS]) if re.fullmatch(r"[A-Z_]{1,40}", code)})
        how = "ran and gave errors, so it may have taken effect in part" if has_data else "failed while it ran"
        return OutcomeUnknown(f"The mutation {how}{' (' + ', '.join(codes) + ')' if codes else ''}.")
    if all(_code(error) == _NOT_LET_IN for error in errors):
        return Permanent("The system refused the gateway's credentials.")
    shown = [_shown(error) for error in errors[:MOST_ERRORS]]
    return Business("The system answered with errors.", {"message": shown[0].get("message"), "errors": shown})


def _code(error: JSON) -> str:
    extensions: Any = error.get("extensions")
    return str(extensions.get("code") or "") if isinstance(extensions, dict) else ""


def _shown(error: JSON) -> JSON:
    """Other extensions often hold a stack trace."""
    found = {"message": error.get("message"), "path": error.get("path"), "code": _code(error)}
    return {key: value for key, value in found.items() if value}
