"""Asks the ledger whether a request meets an earlier call, before anything is read from the system for it."""

from operator import itemgetter

from gateway.calls import records
from gateway.domain import digests
from gateway.domain.answers import Refusal
from gateway.domain.calls import Authorized, Repeat, Resubmission
from gateway.ledger.commands import Compared, FindEarlier, spell_labels
from gateway.ledger.verdicts import No, Ok, RepeatOf, TwinOf, Verdict
from gateway.limits import rates
from gateway.runtime.process import Gateway
from registry.adapters.base import JSON
from registry.adapters.shares import compute


async def find(gateway: Gateway, call: Authorized, *, before_preview: bool = False) -> Repeat | None:
    """Raises `Refusal`. The same commit counts a coming preview, and records one that will read the system."""
    verdict = await gateway.ledger.commit(await compute(call.request.large, _command, call, before_preview))
    return None if isinstance(verdict, Ok) else repeat_or_refusal(call, verdict)


def _command(call: Authorized, before_preview: bool) -> FindEarlier:
    caller, keys, event = call.request.caller, digests.keys(call), None
    if before_preview and call.may_preview and call.tool.connector.adapter_class.preview_reads:
        event = records.event(records.describe(call), "call.previewed", "")
    return FindEarlier(
        epoch=call.policy.epoch,
        session=caller.id,
        memory=caller.memory,
        labels=spell_labels(call.request.labels),
        call=Compared(agent_id=caller.agent_id, fingerprint=digests.fingerprint(call), digest=digests.digest(call)),
        keys=keys,
        replaces=replaced(call),
        locks=locks(call, keys),
        meters=rates.of_previews(call) if before_preview else [],
        event=event,
    )


def locks(call: Authorized, keys: list[JSON]) -> list[str]:
    return [rates.agent_lock(call.request.caller.agent_id), *map(itemgetter("digest"), keys)]


def replaced(call: Authorized) -> str | None:
    origin = call.request.origin
    return origin.letter if isinstance(origin, Resubmission) else None


def repeat_or_refusal(call: Authorized, verdict: Verdict) -> Repeat:
    """For a verdict that did not let the call in. Raises `Refusal` unless the call is a repeat."""
    match verdict:
        case RepeatOf(earlier):
            return Repeat(call, earlier)
        case TwinOf(earlier):
            message = (
                f"The identical call {earlier} was made under another key, so nothing was done for this one. "
                "If this repeats it, poll that call. If it is a second operation, send it once that call has ended."
            )
            raise Refusal("idempotency_conflict", message, call=earlier)
        case No.KEY_CONFLICT:
            message = "This idempotency key was used with other parameters. A new operation needs a new key."
            if call.tool.key_fields:
                message += f" This tool's key is made of {', '.join(call.tool.key_fields)}."
            raise Refusal("idempotency_conflict", message)
    raise rates.refusal(verdict)
