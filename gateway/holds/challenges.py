"""A second step for a tool: a short-lived code, good once, for one session and exactly these parameters."""

import hmac
import secrets
import time

from audit import crypto
from gateway.domain import digests
from gateway.domain.calls import Authorized, Resubmission

LIFETIME = 300


def issue(call: Authorized) -> str:
    return _code(call, f"{int(time.time()) + LIFETIME}.{secrets.token_hex(4)}")


def claim(call: Authorized) -> str | None:
    """The key under which the ledger spends the call's code. Empty where it has no valid one, None if it needs none."""
    if not call.tool.settings.challenge or call.request.is_lookup or isinstance(call.request.origin, Resubmission):
        return None
    code = call.request.body.challenge or ""
    stamp = code.rpartition(".")[0]
    if hmac.compare_digest(code.encode(), _code(call, stamp).encode()) and int(stamp.partition(".")[0]) > time.time():
        return crypto.digest("challenge.spent", code.encode())
    return ""


def _code(call: Authorized, stamp: str) -> str:
    signed = f"{call.request.caller.id} {digests.digest(call)} {stamp}"
    return f"{stamp}.{crypto.digest('challenge', signed.encode())[:24]}"
