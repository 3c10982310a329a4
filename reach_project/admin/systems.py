"""The tables that say how a connector's system is doing, where its calls went, and what shadow mode held back."""

from typing import Any

from django.db.models import Q
from django.utils import timezone
from django.utils.translation import gettext as _

from audit import exactjson
from audit.models import Event
from gateway.models import Circuit
from gateway.telemetry import counters
from reach_project.admin import fields
from reach_project.admin.display import Table, badge, code, link, when
from registry.models import Connector

MOST_EVENTS = 100


def circuits(connector: Connector) -> dict[str, Circuit | None]:
    """By environment."""
    known = Circuit.objects.in_bulk(systems := counters.systems_of(connector))
    return {name: known.get(system) for name, system in zip(connector.everywhere(), systems, strict=True)}


def is_troubled(circuit: Circuit | None) -> bool:
    return bool(circuit and (circuit.degraded or circuit.open_until))


def health(found: dict[str, Circuit | None]) -> Table:
    rows = [
        [
            name,
            _health(circuit),
            when(circuit.checked_at if circuit else None),
            _breaker(circuit),
            (circuit and circuit.problem) or "",
        ]
        for name, circuit in found.items()
    ]
    return Table(_("Health"), [_("Environment"), _("Health"), _("Checked at"), _("Breaker"), _("Last problem")], rows)


def _health(circuit: Circuit | None) -> str:
    if circuit is None or circuit.checked_at is None:
        return badge(_("not checked yet"))
    if circuit.degraded:
        return badge(_("degraded"), "bad")
    return badge(_("failing"), "warn") if circuit.failed_checks else badge(_("healthy"), "good")


def _breaker(circuit: Circuit | None) -> str:
    if circuit is None or circuit.open_until is None:
        return badge(_("closed"), "good")
    if circuit.open_until > timezone.now():
        return badge(_("open until %s") % when(circuit.open_until), "bad")
    return badge(_("letting probes through"), "warn")


def routing(connector: Connector) -> Table:
    """Changes of destination, environments, mode and secrets. Events hold a secret's name, never its value."""
    keys = [*connector.config.destination(), "environments", "mode"]
    names = Q()
    for key in keys:
        names |= Q(data__contains=f'"{key}":')
    secrets = {
        "connector.secret_entered": _("entered"),
        "connector.destination_confirmed": _("confirmed for its destination"),
    }
    relevant = Q(type__in=secrets) | (Q(type__in=["connector.created", "connector.changed"]) & names)
    rows: list[list[Any]] = []
    for event in Event.objects.filter(relevant, connector=connector.name).order_by("-at")[:MOST_EVENTS]:
        start = [when(event.at), event.actor]
        if event.type in secrets:
            rows.append([*start, _("Secret %s") % event.details["name"], "", secrets[event.type]])
            continue
        before, after = (_by_environment(event.details.get(side) or {}, keys) for side in ("before", "after"))
        rows += [
            [*start, key, code(fields.as_text(before.get(key))), code(fields.as_text(after.get(key)))]
            for key in before | after
            if before.get(key) != after.get(key)
        ]
    columns = [_("Time"), _("By"), _("What"), _("Before"), _("After")]
    return Table(_("Latest changes"), columns, rows, _("The audit log holds none."))


def _by_environment(state: dict[str, Any], keys: list[str]) -> dict[str, Any]:
    found = {fields.label_of(key): state[key] for key in keys if key in state and key != "environments"}
    if "mode" in state:
        found[fields.label_of("mode")] = state["mode"] or "live"
    return found | {_("Environment %s") % name: own for name, own in (state.get("environments") or {}).items()}


def shadowed(connector: Connector) -> Table:
    """Only for those who may read events."""
    latest = Event.objects.filter(connector=connector.name, status="shadowed").order_by("-at")[:MOST_EVENTS]
    rows = [
        [
            link(event, when(event.at)),
            event.agent,
            code(event.details.get("would_send")),
            code(exactjson.dumps(event.details.get("params")).decode()),
        ]
        for event in latest
    ]
    columns = [_("Time"), _("Agent"), _("Request"), _("Parameters, masked")]
    return Table(_("What would have been sent"), columns, rows, _("No agent has called it in shadow mode yet."))
