"""What a call of each tool needs from people. It rises at once, and only two signatures or the operator lower it.

Settings say what staff want. `Tool.floor` says what holds, and the catalogue reads that.
"""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from urllib.parse import unquote, urlsplit

from django.db.models import F, QuerySet
from django.dispatch import Signal

from audit import events
from registry.adapters.base import JSON, Risk, ToolSpec
from registry.adapters.mapping.importer import KEY as MAPPED
from registry.models import Classification, Connector, Tool
from registry.secrets import digest_of
from registry.settings import DANGEROUS_TAGS
from registry.staff import Actor

ANY = "{}"
_RISKS = [risk.value for risk in Risk]

# Sent with `tools`, whose floors have changed and are not yet saved, and `by`.
moved = Signal()


def strictest(*needs: JSON) -> JSON:
    found = {key: max(each[key] for each in needs) for key in ("quorum", "confirm", "approve_writes")}
    return {"risk": max((each["risk"] for each in needs), key=_RISKS.index), **found}


def waits(tool: Tool) -> bool:
    """Whether its settings ask for less than what holds."""
    return bool(tool.floor.get("needs") != tool.floor.get("wanted"))


def waiting(tools: QuerySet[Tool]) -> QuerySet[Tool]:
    return tools.filter(removed=False).exclude(floor__needs=F("floor__wanted"))


def settings_in_force(tool: Tool) -> JSON:
    """Its stored settings, with the floor in the place of whatever is below it."""
    if not waits(tool):
        return dict(tool.stored_settings)
    needs, wanted = tool.floor["needs"], tool.floor["wanted"]
    held = {"risk": needs["risk"], "quorum": needs["quorum"], "confirm": "user"}
    return {**tool.stored_settings, **{key: value for key, value in held.items() if needs[key] != wanted[key]}}


def operation_of(spec: ToolSpec) -> str:
    """What a tool does, whatever it and its fields are called."""
    own = spec.operation["operation"] if MAPPED in spec.operation else spec.operation
    path = re.split("[?#]", spec.path)[0] if spec.path.startswith("/") else f"/{digest_of(own)}"
    return f"{spec.method} {path}"


def _systems(connector: Connector) -> list[tuple[str, str]]:
    """The host and base path of each of its destinations, without what only says how to get in."""
    found = set()
    for view in connector.everywhere().values():
        where = {key: value for key, value in view.config.destination().items() if key not in ("auth", "tls", "proxy")}
        url = urlsplit(next((each for each in where.values() if isinstance(each, str) and "://" in each), ""))
        host = re.sub(r"\.?(:(80|443)?)?$", "", url.netloc.lower(), count=1)
        found.add((host or digest_of(where), url.path))
    return sorted(found)


def _address(host: str, base: str, operation: str) -> str:
    method, _, path = operation.partition(" /")
    steps = posixpath.normpath(unquote(f"/{base}/{path}").casefold()).split("/")
    return "/".join([f"{method} {host}", *(re.sub(r"\{[^}]*\}", ANY, step) for step in steps if step)])


class _Earlier:
    """How operations on these hosts were classified, under any name and on any connector, even a deleted one."""

    def __init__(self, hosts: Iterable[str]) -> None:
        self._exact: dict[str, list[JSON]] = defaultdict(list)
        self._alike: dict[tuple[str, int], list[tuple[list[str], JSON]]] = defaultdict(list)
        for address, needs in Classification.objects.filter(host__in=hosts).values_list("address", "needs"):
            start, *steps = address.split("/")
            self._exact[address].append(needs)
            self._alike[start, len(steps)].append((steps, needs))

    def of(self, address: str) -> list[JSON]:
        """`/orders/7` and `/{kind}/{id}` both reach `/orders/{id}`."""
        start, *steps = address.split("/")
        return self._exact.get(address) or [
            needs
            for others, needs in self._alike[start, len(steps)]
            if all(a == b or ANY in a or ANY in b for a, b in zip(steps, others, strict=True))
        ]


def hold(tools: Sequence[Tool], *, by: Actor) -> list[Tool]:
    """Set the floor and the risk of these tools from their settings. Returns those that changed, to be saved."""
    connectors = {tool.connector_id: tool.connector for tool in tools}
    systems = {pk: _systems(connector) for pk, connector in connectors.items()}
    approving = {pk for pk, connector in connectors.items() if connector.settings.approve_writes}
    trusted = by == "operator"
    earlier = _Earlier([] if trusted else {host for each in systems.values() for host, _base in each})
    stored = Tool.objects.filter(connector__in=connectors).order_by()
    was_approving = set(stored.filter(floor__needs__approve_writes=True, removed=False).values_list("connector"))
    granted = set(stored.filter(grants__isnull=False).values_list("pk", flat=True))

    changed = []
    for tool in tools:
        old, settings, pk = tool.floor, tool.settings, tool.connector_id
        wanted = {
            "risk": settings.risk_over(tool.imported_risk).value,
            "quorum": settings.quorum,
            "confirm": bool(settings.confirm),
            "approve_writes": pk in approving,
        }
        addresses = [[host, _address(host, base, tool.operation)] for host, base in systems[pk]]
        basis = {"addresses": addresses, "imported": str(tool.imported_risk)}
        bounds = [old["needs"]] if old else []
        classified = old.get("classified") or not getattr(connectors[pk].adapter_class, "unclassified", False)
        if old.get("basis") != basis:
            # What was agreed for one operation says nothing of another that takes its name.
            inherited = [needs for _host, address in addresses for needs in earlier.of(address)]
            bounds += [*inherited, wanted | {"risk": basis["imported"], "approve_writes": (pk,) in was_approving}]
            classified = classified or bool(inherited)
        needs = wanted if trusted else strictest(wanted, *bounds)
        if settings.risk or DANGEROUS_TAGS.intersection(tag.casefold() for tag in settings.tags):
            if not classified and tool.pk not in granted:
                needs = needs | {"risk": wanted["risk"]}
            classified = True
        tool.floor = {"needs": needs, "wanted": wanted, "basis": basis, "classified": classified}
        tool.risk = needs["risk"]
        if tool.floor != old:
            changed.append(tool)
    if changed:
        _remember(changed)
        moved.send(Tool, tools=changed, by=by)
    return changed


def _remember(tools: Sequence[Tool]) -> None:
    rows = {
        (key := digest_of([tool.name, address])): Classification(key, host, address, tool.floor["needs"])
        for tool in tools
        if tool.floor["classified"]
        for host, address in tool.floor["basis"]["addresses"]
    }
    Classification.objects.bulk_create(
        rows.values(), update_conflicts=True, unique_fields=["key"], update_fields=["needs"]
    )


def save(tools: Sequence[Tool], fields: Sequence[str] = ("floor", "risk")) -> None:
    Tool.objects.bulk_create(tools, update_conflicts=True, unique_fields=["id"], update_fields=fields)


def lower(tools: Sequence[Tool], signers: Sequence[Actor]) -> None:
    """Let their settings hold. For the transaction in which the second person signs."""
    rows, names = [], [events.actor_of(signer) for signer in signers]
    for tool in tools:
        sides = (tool.floor["needs"], tool.floor["wanted"])
        before, after = ({"effective_risk": side["risk"], "floor": side} for side in sides)
        tool.floor, tool.risk = tool.floor | {"needs": sides[1]}, sides[1]["risk"]
        about: JSON = {"name": tool.name, "tool": tool.name, "connector": tool.name.partition(".")[0], "signers": names}
        rows.append(events.build("tool.changed", actor=names[-1], before=before, after=after, **about))
    save(tools)
    _remember(tools)
    events.append(rows)
