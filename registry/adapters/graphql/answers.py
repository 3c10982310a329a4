"""What a GraphQL reply means. The status says little: errors come inside a 200."""

from collections.abc import Collection
from typing import Any

from registry.adapters.base import JSON, Ambiguous, Business, Crashed, Fault, Permanent
from registry.adapters.http import replies, rpc
from registry.adapters.http.replies import Reply

MOST_ERRORS = 20
# Apollo's and Hasura's codes for a request that was never executed.
_BEFORE_EXECUTION = ("GRAPHQL_PARSE_FAILED", "GRAPHQL_VALIDATION_FAILED", "parse-failed", "validation-failed")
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
    shown = [_shown(error) for error in errors[:MOST_ERRORS]]
    said = {"message": shown[0].get("message"), "errors": shown}

    def may_be_refusal(error: JSON) -> bool:
        """Below the top field, or with several steps, a mutation may have been carried out before the error."""
        path = error.get("path")
        if path:
            return isinstance(path, list) and len(path) == 1 and operation["steps"] == 1
        return operation["steps"] == 1 or data is None

    def proves_no_effect(error: JSON) -> bool:
        code = _code(error)
        if code in (*refusal_codes, _NOT_LET_IN):
            return operation["steps"] == 1 or "data" not in body
        if error.get("path") or data is not None or code == "INTERNAL_SERVER_ERROR":
            return False
        # A missing `data` proves nothing: servers also leave it out when a resolver or its database times out.
        return rejected or code in _BEFORE_EXECUTION

    if operation["kind"] == "mutation":
        if has_data or not all(map(may_be_refusal, errors)):
            return Crashed("The mutation ran and gave errors, so it may have taken effect in part.", said)
        if not all(map(proves_no_effect, errors)):
            # A declared refusal must account for every error, and for every step.
            if len(errors) > MOST_ERRORS or (operation["steps"] > 1 and "data" in body):
                return Crashed("The mutation gave errors, and may have taken effect in part.", said)
            return Ambiguous("The system answered with errors.", said)
    if all(_code(error) == _NOT_LET_IN for error in errors):
        return Permanent("The system refused the gateway's credentials.")
    return Business("The system answered with errors.", said)


def _code(error: JSON) -> str:
    extensions: Any = error.get("extensions")
    return str(extensions.get("code") or "") if isinstance(extensions, dict) else ""


def _shown(error: JSON) -> JSON:
    """Other extensions often hold a stack trace."""
    found = {"message": error.get("message"), "path": error.get("path"), "code": _code(error)}
    return {key: value for key, value in found.items() if value}
