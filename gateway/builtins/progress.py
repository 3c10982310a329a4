"""Ends a workflow that a worker may not take up again."""

from django.db import transaction

from gateway.builtins import effects
from gateway.domain.states import Status
from gateway.ledger import transitions
from gateway.models import Call
from gateway.services import kill_switches


@transaction.atomic
def cut_short(call: Call, why: str) -> None:
    """End a workflow that has begun and may not go on. Any other call is left alone."""
    if call.status == Status.RUNNING:
        kill_switches.cancel(Call.objects.filter(parent=call.pk), by="system", why=why)
        outcome = effects.stopped(effects.steps_so_far(call), f"The workflow may not go on. {why}")
        transitions.end(effects.idle(Call.objects.filter(pk=call.pk)), outcome, by="system")
