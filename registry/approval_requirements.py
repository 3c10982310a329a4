"""What a call of each tool needs from people. It rises at once, and only two signatures or the operator lower it.

Settings say what staff want. `Tool.floor` says what holds, and the catalogue reads that. A flagged tool is `high` on
top of its floor. So classifying it takes one person, and cannot go below what the floor already demands.
"""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from urllib.parse import unquote, urlsplit

from django.db.models import F, Q, QuerySet, prefetch_related_objects
from django.dispatch import Signal

from audit import events
from registry import danger
from registry.adapters.base import JSON, Risk, ToolSpec
from registry.adapters.mapping.importer import KEY as MAPPED
from registry.models import Classification, Connector, Tool
from registry.secrets import digest_of
from registry.settings import DANGEROUS_TAGS, plain
from registry.staff import Actor

ANY = "{}"
_RISKS = [risk.value for risk in Risk]
# Methods under which one connector has several operations at one address, such as the messages of one queue.
_SHARED_ADDRESSES = ("CALL", "PUBLISH", "")
_NOTHING: JSON = {"risk": Risk.READ.value, "quorum": 1, "confirm": False, "approve_writes": False}

# Sent with `tools`, whose floors have changed and are not yet saved, and `by`.
moved = Signal()


def strictest(*needs: JSON) -> JSON:
    """Declared refusals are about one tool's errors, so those of the first are kept as they are."""
    found = {key: max(each[key] for each in needs) for key in ("quorum", "confirm", "approve_writes")}
    return needs[0] | {"risk": max((each["risk"] for each in needs), key=_RISKS.index), **found}


def waits(tool: Tool) -> bool:
    """Whether its settings ask for less than what holds."""
    return bool(tool.floor.get("needs") != tool.floor.get("wanted"))


def waiting(tools: QuerySet[Tool]) -> QuerySet[Tool]:
    return tools.filter(removed=False).exclude(floor__needs=F("floor__wanted"))


def flag(tool: Tool) -> str:
    """The dangerous tag that a tool looks like, for as long as staff have not classified it."""
    if _has_classification(tool):
        return ""
    tag = danger.looks_like(tool.short_name, tool.path, tool.imported_risk)
    if tag and not tool.connector.config.is_classified(tool.short_name, tool.path):
        return tag
    return ""


def held_until_classified(tools: QuerySet[Tool]) -> QuerySet[Tool]:
    """Those of these tools that are `high` only because of their `flag`."""
    return tools.filter(removed=False, risk=Risk.HIGH).exclude(floor__needs__risk=Risk.HIGH.value)


def _has_classification(tool: Tool) -> bool:
    settings = tool.settings
    return bool(settings.risk or DANGEROUS_TAGS.intersection(tag.casefold() for tag in settings.tags))


def _set_floor(tool: Tool, floor: JSON) -> None:
    tool.floor = floor
    tool.risk = Risk.HIGH.value if flag(tool) else floor["needs"]["risk"]


def settings_in_force(tool: Tool) -> JSON:
    """Its stored settings, with the floor in the place of whatever is below it."""
    if not waits(tool):
        return dict(tool.stored_settings)
    needs, wanted = tool.floor["needs"], tool.floor["wanted"]
    held = {"risk": str(tool.risk), "quorum": needs["quorum"], "confirm": "user"}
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
            needs for others, needs in self._alike[start, len(steps)] if _overlap(steps, others)
        ]


def _overlap(steps: Sequence[str], others: Sequence[str]) -> bool:
    return all(a == b or ANY in a or ANY in b for a, b in zip(steps, others, strict=True))


class _Twins:
    """Finds the tools that reach the same operation as another, on any connector."""

    def __init__(self, tools: Sequence[Tool]) -> None:
        """`tools` have their new floors, which are not saved yet."""
        hosts = {host for tool in tools for host, _address in tool.floor["basis"]["addresses"]}
        on_hosts = Q(pk=None)
        for host in hosts:
            on_hosts |= Q(floor__basis__addresses__contains=[[host]])
        stored = Tool.objects.filter(on_hosts, removed=False).exclude(pk__in=[tool.pk for tool in tools])
        self._by_shape: dict[tuple[str, int], list[tuple[list[str], Tool]]] = defaultdict(list)
        for tool in (*tools, *stored.select_related("connector")):
            for _host, address in tool.floor["basis"]["addresses"]:
                start, *steps = address.split("/")
                self._by_shape[start, len(steps)].append((steps, tool))

    def of(self, tool: Tool) -> set[Tool]:
        found = set()
        for _host, address in tool.floor["basis"]["addresses"]:
            start, *steps = address.split("/")
            alike = [each for each in self._by_shape[start, len(steps)] if _overlap(steps, each[0])]
            # A connector that has both `/orders/{id}` and `/orders/export` means two operations. `/orders/7` is none.
            has_it = {other.connector_id for others, other in alike if others == steps}
            for others, other in alike:
                if other.connector_id == tool.connector_id and tool.method in _SHARED_ADDRESSES:
                    continue
                differences = [a + b for a, b in zip(steps, others, strict=True) if a != b]
                if other.connector_id not in has_it or all(re.search(r"\d", each) for each in differences):
                    found.add(other)
        return found - {tool}


def _raised(floor: JSON) -> JSON:
    """What staff ask for the operation beyond its defaults. `approve_writes` is about a connector, and stays there."""
    defaults = _NOTHING | {"risk": floor["basis"]["imported"]}
    return _above(floor["wanted"], defaults)


def _above(needs: JSON, others: JSON) -> JSON:
    """The parts of `needs` that are stricter than `others`, and the least for the rest."""
    most = strictest(needs, others)
    return _NOTHING | {key: needs[key] for key in ("risk", "quorum", "confirm") if most[key] != others[key]}


def _rise(old: JSON, new: JSON) -> JSON:
    """What this change of a tool's floor asks of its twins."""
    if not old or old["basis"]["addresses"] != new["basis"]["addresses"]:
        return _raised(new)
    if new["classified"] and not old["classified"]:
        return _above(new["wanted"], _NOTHING)
    return _above(new["wanted"], old["wanted"])


def _align_twins(tools: Sequence[Tool], olds: dict[int, JSON], *, trusted: bool) -> dict[Tool, JSON]:
    """Raise the twins of what rose. Returns the tools besides these that changed, each with what it needed before.

    The operator lowers at once, but never below what a twin's settings ask. Otherwise each `reach apply` would undo it.
    """
    rises = {tool: rise for tool in tools if (rise := _rise(olds[tool.pk], tool.floor)) != _NOTHING}
    falls: dict[Tool, JSON] = {}
    exposed: list[Tool] = []
    for tool in tools if trusted else ():
        old = olds[tool.pk]
        if not old or old["basis"] != tool.floor["basis"] or old["needs"] != tool.floor["needs"]:
            exposed.append(tool)
        if old and (fall := _above(old["wanted"], tool.floor["wanted"])) != _NOTHING:
            falls[tool] = fall
    if not (rises or falls or exposed):
        return {}

    twins = _Twins(tools)
    needed: dict[Tool, JSON] = {}

    def asked_by_twins(tool: Tool) -> JSON:
        return strictest(_NOTHING, *(_raised(twin.floor) for twin in twins.of(tool)))

    def set_needs(tool: Tool, needs: JSON) -> None:
        needed.setdefault(tool, tool.floor["needs"])
        _set_floor(tool, tool.floor | {"needs": needs})

    for tool, fall in falls.items():
        for twin in twins.of(tool):
            needs, least = twin.floor["needs"], strictest(twin.floor["wanted"], asked_by_twins(twin))
            released = {key: least[key] for key in fall if needs[key] == fall[key] != _NOTHING[key]}
            set_needs(twin, needs | released)
    for tool in exposed:
        set_needs(tool, strictest(tool.floor["needs"], asked_by_twins(tool)))
    for tool, rise in rises.items():
        for twin in twins.of(tool):
            set_needs(twin, strictest(twin.floor["needs"], rise))
    return {tool: was for tool, was in needed.items() if tool.pk not in olds and was != tool.floor["needs"]}


def _with_refusals(needs: JSON, refusals: list[JSON]) -> JSON:
    """Without any, the key is left out, as in the floors and approvals that were stored before it existed."""
    return needs | {"refusals": refusals} if refusals else needs


def _agreed_refusals(tool: Tool, addresses: list[list[str]]) -> list[JSON]:
    """Those that hold for this operation. A new tool gets those that hold for the whole of its connector."""
    if tool.floor:
        if tool.floor["basis"]["addresses"] != addresses:
            return []
        return list(tool.floor["needs"].get("refusals", ()))
    others = Tool.objects.filter(connector=tool.connector_id, removed=False).exclude(floor={})
    other = others.select_related("connector").first()
    if other is None or other.floor["basis"]["addresses"] != _addresses(other):
        return []
    return [each for each in other.floor["needs"].get("refusals", ()) if not each["tool"]]


def _addresses(tool: Tool) -> list[list[str]]:
    return [[host, _address(host, base, tool.operation)] for host, base in _systems(tool.connector)]


def refusals_in_force(connector: Connector, tools: Iterable[Tool]) -> list[JSON]:
    """Its stored refusals, less those that wait for signatures on any of its tools."""
    unsigned = []
    for tool in tools:
        if not tool.removed and waits(tool):
            needs, wanted = tool.floor["needs"], tool.floor["wanted"]
            unsigned += [each for each in wanted.get("refusals", ()) if each not in needs.get("refusals", ())]
    return [plain(each) for each in connector.settings.refusals if each.model_dump() not in unsigned]


def hold(tools: Sequence[Tool], *, by: Actor) -> list[Tool]:
    """Set the floor and the risk of these tools from their settings. Returns those that changed, to be saved.

    Their twins rise with them, and are saved here.
    """
    connectors = {tool.connector_id: tool.connector for tool in tools}
    systems = {pk: _systems(connector) for pk, connector in connectors.items()}
    approving = {pk for pk, connector in connectors.items() if connector.settings.approve_writes}
    refusals = {pk: connector.settings.refusals for pk, connector in connectors.items()}
    trusted = by == "operator"
    earlier = _Earlier([] if trusted else {host for each in systems.values() for host, _base in each})
    stored = Tool.objects.filter(connector__in=connectors).order_by()
    was_approving = set(stored.filter(floor__needs__approve_writes=True, removed=False).values_list("connector"))
    granted = set(stored.filter(grants__isnull=False).values_list("pk", flat=True))

    olds = {tool.pk: tool.floor for tool in tools}
    risks = {tool.pk: tool.risk for tool in tools}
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
        declared = [each.model_dump() for each in refusals[pk] if each.tool in ("", tool.short_name)]
        agreed = declared
        if declared and not trusted:
            agreed = [each for each in declared if each in _agreed_refusals(tool, addresses)]
        wanted, needs = _with_refusals(wanted, declared), _with_refusals(needs, agreed)
        if _has_classification(tool):
            if not classified and tool.pk not in granted:
                needs = needs | {"risk": wanted["risk"]}
            classified = True
        _set_floor(tool, {"needs": needs, "wanted": wanted, "basis": basis, "classified": classified})

    twins = _align_twins(tools, olds, trusted=trusted)
    if twins:
        save(list(twins))
        events.append([_floor_event(twin, needed, events.actor_of(by)) for twin, needed in twins.items()])
    changed = [tool for tool in tools if tool.floor != olds[tool.pk]]
    _remember([*changed, *twins])
    # Nobody has asked to lower a twin that rose, so no signatures are requested for it.
    changed += [twin for twin in twins if not waits(twin)]
    if changed:
        moved.send(Tool, tools=changed, by=by)
    return [tool for tool in tools if (tool.floor, tool.risk) != (olds[tool.pk], risks[tool.pk])]


def _floor_event(tool: Tool, needed: JSON, actor: str, **more: object) -> events.Row:
    before = {"effective_risk": needed["risk"], "floor": needed}
    after = {"effective_risk": tool.risk, "floor": tool.floor["needs"]}
    about: JSON = {"name": tool.name, "tool": tool.name, "connector": tool.name.partition(".")[0], **more}
    return events.build("tool.changed", actor=actor, before=before, after=after, **about)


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
    prefetch_related_objects(tools, "connector")
    for tool in tools:
        needed = tool.floor["needs"]
        _set_floor(tool, tool.floor | {"needs": tool.floor["wanted"]})
        rows.append(_floor_event(tool, needed, names[-1], signers=names))
    save(tools)
    _remember(tools)
    events.append(rows)
