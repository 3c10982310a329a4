"""Ends a workflow that a worker may not take up again."""

from django.db import transaction

from gateway import stops
from gateway.builtins import effects
from gateway.ledger import moves
from gateway.models import Call
from gateway.states import Status


@transaction.atomic
def cut_short(call: Call, why: str) -> None:
    """End a workflow that has begun and may not go on. Any other call is left alone."""
    if call.status == Status.RUNNING:
        stops.cancel(Call.objects.filter(parent=call.pk), by="system", why=why)
        outcome = effects.stopped(effects.steps_so_far(call), f"The workflow may not go on. {why}")
        moves.end(effects.idle(Call.objects.filter(pk=call.pk)), outcome, by="system")
