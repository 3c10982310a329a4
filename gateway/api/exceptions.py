"""The exception handler: every failure becomes an `Answer`, or on OAuth's routes an error in that standard's shape."""

import logging
import math
from typing import Any

from rest_framework.exceptions import MethodNotAllowed, PermissionDenied
from rest_framework.response import Response

from gateway.api.schemas import OAuthError
from gateway.domain import answers
from gateway.domain.answers import Answer, Refusal
from gateway.ledger.batching import Unavailable
from gateway.ledger.verdicts import SessionEnded
from permissions.sessions import SessionRefused

OAUTH_STATUS = {"invalid_client": 401, "slow_down": 429, "temporarily_unavailable": 503}

logger = logging.getLogger(__name__)


def exception_handler(exc: Exception, context: dict[str, Any]) -> Response:
    headers: dict[str, str] = {}
    match exc:
        case SessionRefused():
            body, status, headers = oauth_error(exc)
            return Response(body, status, headers=headers)
        case Refusal():
            refusal = exc
        case MethodNotAllowed():
            headers["allow"] = ", ".join(context["view"].allowed_methods)
            refusal = Refusal("method_not_allowed", f"Use {headers['allow']}.")
        case PermissionDenied():
            refusal = Refusal("unauthenticated", str(exc))
        case SessionEnded():
            refusal = answers.unauthenticated()
        case Unavailable():
            refusal = Refusal("unavailable", "The gateway cannot reach its database.", retry_after=2)
        case _:
            logger.error("%s failed.", type(context["view"]).__name__, exc_info=exc)
            refusal = Refusal("internal_error", "The gateway failed. Look the call up before you send it again.")
    answer = Answer.refusing(refusal)
    return Response(answer, answer.http_status, headers=headers | error_headers(answer))


def error_headers(answer: Answer) -> dict[str, str]:
    if answer.error is None:
        return {}
    if answer.http_status == 401:
        return {"www-authenticate": "Bearer"}
    if "retry_after" in answer.error:
        return {"retry-after": str(math.ceil(answer.error["retry_after"]))}
    return {}


def no_database() -> SessionRefused:
    return SessionRefused("The gateway cannot reach its database.", "temporarily_unavailable", 2)


def oauth_error(refused: SessionRefused) -> tuple[OAuthError, int, dict[str, str]]:
    """The answer's body, status and headers."""
    status, headers = OAUTH_STATUS.get(refused.code, 400), {}
    if status == 401:
        headers["www-authenticate"] = 'Basic realm="Agent-Reach"'
    elif status > 401:
        headers["retry-after"] = str(refused.retry_after)
    return OAuthError(error=refused.code, error_description=str(refused)), status, headers
