"""What an adapter's fault means: for the call, and for the connector's breaker."""

from gateway.calls.accounts import AccountRequired
from gateway.domain import answers
from gateway.domain.answers import Outcome
from gateway.domain.calls import Authorized
from gateway.domain.states import Status
from registry.adapters.base import JSON, Ambiguous, Business, Fault, NotDelivered, Outdated, Permanent, Risk, Temporary


def outcome(call: Authorized, fault: Fault, *, acted: bool) -> Outcome:
    """`acted` says that this try or an earlier one may have had its effect."""
    words: JSON = {"upstream": fault.body} if isinstance(fault, Business) else {}
    if acted:
        return Outcome(Status.UNKNOWN, error=answers.outcome_unknown(str(fault), **words))
    if not (call.tool.writes and call.is_live and isinstance(fault, Ambiguous)) or call.tool.is_refusal(fault):
        return no_effect(fault)

    # The system may have refused the write, or crashed after it. Where that matters, a person finds out which.
    dangerous = call.tool.risk == Risk.HIGH or call.tool.danger(call.allowed.params)
    budgeted = any(match.rules.budget for match in call.allowed.matches)
    if dangerous or budgeted or call.tool.key_fields:
        return Outcome(Status.UNKNOWN, error=answers.outcome_unknown(str(fault), ambiguous=True, **words))
    message = f"{fault} An effect is not ruled out, so check the system before you send it again."
    error = answers.error("upstream_rejected", message, ambiguous=True, may_have_acted=True, **words)
    return Outcome(Status.FAILED, error=error)


def no_effect(fault: Fault) -> Outcome:
    if isinstance(fault, Business):
        return Outcome(Status.FAILED, error=answers.error("upstream_rejected", str(fault), upstream=fault.body))
    if isinstance(fault, AccountRequired):  # Retryable, so that its keys are free once the account is linked again.
        error = answers.error("account_required", str(fault), retryable=True, url=fault.url)
        return Outcome(Status.FAILED, error=error)
    code = "timeout" if fault.timed_out else "upstream_error"
    error = answers.error(code, str(fault), retryable=not isinstance(fault, Permanent))
    if fault.retry_after:
        error["retry_after"] = fault.retry_after
    return Outcome(Status.FAILED, error=error)


def lost_database() -> Outcome:
    return no_effect(NotDelivered("The gateway lost its database, and sent nothing."))


def health(call: Authorized, fault: Fault) -> bool | None:
    """The breaker must not open on what one caller can bring about: its own short deadline, or a bad request."""
    own_deadline = fault.timed_out and call.timeout < call.tool.timeout
    if own_deadline or not call.is_live or isinstance(fault, Permanent | Outdated):
        return None
    if call.account and isinstance(fault, Temporary):  # One person's quota, or the renewal of their token.
        return None
    return isinstance(fault, Business)
