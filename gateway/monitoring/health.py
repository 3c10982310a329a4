"""Checks each connector's system, and tells its owners when it fails or its breaker opens."""

import asyncio
import logging
from collections.abc import Iterable
from datetime import timedelta

from django.conf import settings
from django.contrib.auth.models import User
from django.db import transaction
from django.db.models import Q
from django.db.models.functions import Now
from django.utils import timezone
from django.utils.translation import gettext as _

from approvals import notifications
from audit import events
from gateway.models import Circuit
from gateway.runtime.process import Gateway
from registry import describing, staff
from registry.adapters.base import Fault
from registry.catalogue import LiveConnector
from registry.models import Connector
from registry.staff import Actor

DEGRADED_AFTER = 3
# A check this recent is not repeated, so two schedulers that tick at nearly the same time make one check.
FRESH = timedelta(seconds=20)

logger = logging.getLogger(__name__)


async def check_all(gateway: Gateway) -> None:
    connectors = (await gateway.current_policy(None)).catalogue.connectors.values()
    # Nothing is sent to a system in shadow mode, not even this.
    live = (connector for connector in connectors if connector.enabled and connector.settings.mode == "live")
    systems = {view.key: view for connector in live for view in connector.environments.values()}
    await asyncio.gather(*(_check(gateway, systems[key]) for key in await gateway.orm(_claim, list(systems))))


@transaction.atomic
def _claim(systems: list[str]) -> list[str]:
    Circuit.objects.bulk_create([Circuit(system=system) for system in sorted(systems)], ignore_conflicts=True)
    stale = Circuit.objects.filter(Q(checked_at=None) | Q(checked_at__lt=Now() - FRESH), system__in=systems)
    due = list(stale.select_for_update(skip_locked=True).values_list("system", flat=True))
    Circuit.objects.filter(system__in=due).update(checked_at=Now())
    return due


async def _check(gateway: Gateway, connector: LiveConnector) -> None:
    try:
        async with gateway.adapters.lend(connector) as adapter:
            problem = await describing.check_health(adapter)
    except Fault as fault:  # Its adapter could not be made.
        problem = str(fault)
    except Exception:
        logger.exception("The health check of %s failed.", connector.key)
        return
    await gateway.orm(_record, connector.key, problem)


@transaction.atomic
def _record(system: str, problem: str) -> None:
    circuit = Circuit.objects.select_for_update().get(system=system)
    failed = circuit.failed_checks + 1 if problem else 0
    degraded = failed >= DEGRADED_AFTER
    Circuit.objects.filter(system=system).update(failed_checks=failed, degraded=degraded, problem=problem)
    if degraded and not circuit.degraded:
        alert(system, "connector.degraded", _("%s fails its health check, and takes no calls") % system, why=problem)
    elif circuit.degraded and not degraded:
        alert(system, "connector.recovered", _("%s is healthy again") % system)


def announce_breakers() -> None:
    changed = Q(open_until__isnull=False, announced=False) | Q(open_until=None, announced=True)
    with transaction.atomic():
        for circuit in Circuit.objects.filter(changed).select_for_update(skip_locked=True):
            Circuit.objects.filter(system=circuit.system).update(announced=not circuit.announced)
            if circuit.announced:
                alert(circuit.system, "breaker.closed", _("%s answers again") % circuit.system)
            else:
                alert(circuit.system, "breaker.opened", _("%s keeps failing, so its breaker is open") % circuit.system)


@transaction.atomic
def reset(system: str, *, by: Actor) -> None:
    """Close its breaker and forget its failed checks. If the system still fails, both trip again as usual."""
    closed = dict.fromkeys(("streak", "calls", "failures", "openings", "probes", "passed", "failed_checks"), 0)
    troubled = Circuit.objects.filter(Q(degraded=True) | Q(open_until__isnull=False), system=system)
    if troubled.update(**closed, window_ends=Now(), open_until=None, announced=False, degraded=False, problem=""):
        name, _at, environment = system.partition("@")
        events.record("breaker.reset", actor=by, connector=name, environment=environment or None)


def admin_url(connector: Connector) -> str:
    return f"{settings.REACH_PUBLIC_URL}/admin/registry/connector/{connector.pk}/change/"


def alert(system: str, kind: str, title: str, also: Iterable[User] = (), **details: object) -> None:
    """Record the event, and notify the connector's owners and `also` these people."""
    name, _at, environment = system.partition("@")
    events.record(kind, actor="system", connector=name, environment=environment or None, **details)
    connector = Connector.objects.filter(name=name).first()
    if connector:
        key = f"{kind}:{system}:{timezone.now().timestamp()}"
        notifications.notify({*staff.responsible_for(name), *also}, title, admin_url(connector), key=key)
