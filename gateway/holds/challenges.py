"""A second step for a tool: a short-lived code, good once, for one session and exactly these parameters."""

import hmac
import secrets
import time

from audit import crypto
from gateway.domain.job import Job

LIFETIME = 300


def issue(job: Job) -> str:
    return _code(job, f"{int(time.time()) + LIFETIME}.{secrets.token_hex(4)}")


def claim(job: Job) -> str:
    """The key under which the ledger spends the call's code. Empty where it has no valid one."""
    code = job.request.challenge or ""
    stamp = code.rpartition(".")[0]
    if hmac.compare_digest(code.encode(), _code(job, stamp).encode()) and int(stamp.partition(".")[0]) > time.time():
        return crypto.digest("challenge.spent", code.encode())
    return ""


def _code(job: Job, stamp: str) -> str:
    return f"{stamp}.{crypto.digest('challenge', f'{job.caller.id} {job.digest()} {stamp}'.encode())[:24]}"
