"""Approval requirements for each tool. Tightening applies at once; loosening needs two signatures or `reach apply`.

A tool's settings say what staff want. Its `Requirements`, stored in `Tool.floor`, say what is in force, and the
catalogue reads those. A flagged tool is `high` on top of them, so one person can classify it, but not below them.
"""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from urllib.parse import unquote, urlsplit

import msgspec
from django.conf import settings as django_settings
from django.db.models import F, Q, QuerySet, prefetch_related_objects
from django.utils.module_loading import import_string
from msgspec.structs import replace

from audit import events, exactjson
from registry import danger, labels
from registry.adapters.base import JSON, Risk, ToolSpec
from registry.adapters.mapping.importer import KEY as MAPPED
from registry.models import Classification, Connector, Tool
from registry.refusals import DeclaredRefusal
from registry.secrets import digest_of
from registry.settings import DANGEROUS_TAGS, plain, read
from registry.staff import Actor

ANY = "{}"
# Methods under which one connector has several operations at one address, such as the messages of one queue.
_SHARED_ADDRESSES = ("CALL", "PUBLISH", "")
# The needs that belong to an operation. `approve_writes` belongs to a connector, and never passes to a twin.
_PER_OPERATION = ("risk", "quorum", "confirm")


class Needs(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a call needs from people. Waiting approvals hold its stored form, which has no `refusals` key when empty."""

    risk: Risk
    quorum: int
    confirm: bool
    approve_writes: bool
    refusals: list[JSON] = []  # Errors that staff declare to be proof of no effect.
    labels: list[str] | None = None  # None for its adapter's own.


class Basis(msgspec.Struct, frozen=True):
    """The operation that the requirements were agreed for."""

    addresses: list[list[str]]  # A host and an address for each destination.
    imported: Risk


_NOTHING = Needs(Risk.READ, quorum=1, confirm=False, approve_writes=False)


class Requirements(msgspec.Struct, frozen=True):
    needs: Needs = _NOTHING  # In force.
    wanted: Needs = _NOTHING  # What the settings ask for.
    basis: Basis = Basis([], Risk.READ)
    classified: bool = False
    # What the same operation looks like under another name. Unset, it stays out of the form that approvals hold.
    twin_flag: str | msgspec.UnsetType = msgspec.UNSET

    @property
    def unsigned_refusals(self) -> list[JSON]:
        return [each for each in self.wanted.refusals if each not in self.needs.refusals]


def of(tool: Tool) -> Requirements:
    """A tool that is new has the defaults until `hold` has seen it."""
    return msgspec.convert(tool.floor, Requirements)


def strictest(*needs: Needs) -> Needs:
    """The first one's labels and declared refusals are kept as they are."""
    return replace(
        needs[0],
        risk=max((each.risk for each in needs), key=list(Risk).index),
        quorum=max(each.quorum for each in needs),
        confirm=any(each.confirm for each in needs),
        approve_writes=any(each.approve_writes for each in needs),
    )


def waits(tool: Tool) -> bool:
    """Whether its settings ask for less than what is in force."""
    return of(tool).needs != of(tool).wanted


def waiting(tools: QuerySet[Tool]) -> QuerySet[Tool]:
    return tools.filter(removed=False).exclude(floor__needs=F("floor__wanted"))


def flag(tool: Tool) -> str:
    """The dangerous tag that a tool or its twin looks like, for as long as staff have not classified it."""
    if _has_classification(tool):
        return ""
    tag = _looks_like(tool) or of(tool).twin_flag
    if tag and not tool.connector.config.is_classified(tool.short_name, tool.path):
        return tag
    return ""


def _looks_like(tool: Tool) -> str:
    return danger.looks_like(tool.short_name, tool.path, tool.imported_risk)


def held_until_classified(tools: QuerySet[Tool]) -> QuerySet[Tool]:
    """Those of these tools that are `high` only because of their `flag`."""
    return tools.filter(removed=False, risk=Risk.HIGH).exclude(floor__needs__risk=Risk.HIGH.value)


def _has_classification(tool: Tool) -> bool:
    settings = tool.settings
    return bool(settings.risk or DANGEROUS_TAGS.intersection(tag.casefold() for tag in settings.tags))


def _store(tool: Tool, requirements: Requirements) -> None:
    tool.floor = msgspec.to_builtins(requirements)
    tool.risk = Risk.HIGH.value if flag(tool) else requirements.needs.risk.value


def settings_in_force(tool: Tool) -> JSON:
    """Its stored settings, with what is in force in the place of each downgrade that waits."""
    required, settings = of(tool), dict(tool.stored_settings)
    if required.needs.risk != required.wanted.risk:
        settings["risk"] = str(tool.risk)
    if required.needs.quorum != required.wanted.quorum:
        settings["quorum"] = required.needs.quorum
    if required.needs.confirm != required.wanted.confirm:
        settings["confirm"] = "user"
    if required.needs.labels != required.wanted.labels:
        settings["labels"] = required.needs.labels
    return settings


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

    def __init__(self, rows: Iterable[tuple[str, JSON]] = ()) -> None:
        self._exact: dict[str, list[Needs]] = defaultdict(list)
        self._alike: dict[tuple[str, int], list[tuple[list[str], Needs]]] = defaultdict(list)
        for address, stored in rows:
            needs = msgspec.convert(stored, Needs)
            start, *steps = address.split("/")
            self._exact[address].append(needs)
            self._alike[start, len(steps)].append((steps, needs))

    def of(self, address: str) -> list[Needs]:
        """`/orders/7` and `/{kind}/{id}` both reach `/orders/{id}`."""
        start, *steps = address.split("/")
        return self._exact.get(address) or [
            needs for others, needs in self._alike[start, len(steps)] if _overlap(steps, others)
        ]


def _overlap(steps: Sequence[str], others: Sequence[str]) -> bool:
    return all(a == b or ANY in a or ANY in b for a, b in zip(steps, others, strict=True))


def _stored_on_same_hosts(tools: Sequence[Tool]) -> Iterable[Tool]:
    """The other tools on the hosts of these, whose new requirements are not saved yet."""
    hosts = {host for tool in tools for host, _address in of(tool).basis.addresses}
    on_hosts = Q(pk=None)
    for host in hosts:
        on_hosts |= Q(floor__basis__addresses__contains=[[host]])
    stored = Tool.objects.filter(on_hosts, removed=False).exclude(pk__in=[tool.pk for tool in tools])
    return stored.select_related("connector")


class _Twins:
    """Finds the tools that reach the same operation as another, on any connector."""

    def __init__(self, tools: Iterable[Tool]) -> None:
        self._by_shape: dict[tuple[str, int], list[tuple[list[str], Tool]]] = defaultdict(list)
        for tool in tools:
            for _host, address in of(tool).basis.addresses:
                start, *steps = address.split("/")
                self._by_shape[start, len(steps)].append((steps, tool))

    def of(self, tool: Tool) -> set[Tool]:
        found = set()
        for _host, address in of(tool).basis.addresses:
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


def _raised(required: Requirements) -> Needs:
    """What is asked for the operation beyond its protocol's defaults: by staff, or by a GET's name."""
    default = required.basis.imported
    methods = {address.partition(" ")[0] for _host, address in required.basis.addresses}
    if default == Risk.WRITE and methods.intersection(danger.READ_METHODS):
        default = Risk.READ
    return _above(required.wanted, replace(_NOTHING, risk=default))


def _above(needs: Needs, others: Needs) -> Needs:
    """The parts of `needs` that are stricter than `others`, and the least for the rest."""
    most = strictest(needs, others)
    stricter = [key for key in _PER_OPERATION if getattr(most, key) != getattr(others, key)]
    return replace(_NOTHING, **{key: getattr(needs, key) for key in stricter})


def _rise(old: Requirements, new: Requirements) -> Needs:
    """What this change of a tool's requirements asks of its twins."""
    if old.basis.addresses != new.basis.addresses:
        return _raised(new)
    if new.classified and not old.classified:
        return _above(new.wanted, _NOTHING)
    return _above(new.wanted, old.wanted)


def _align_twins(
    tools: Sequence[Tool], olds: dict[int, Requirements], others: Callable[[], Iterable[Tool]], *, trusted: bool
) -> dict[Tool, Needs]:
    """Tighten the twins of what was tightened. Returns the other tools that changed, each with its earlier needs.

    The operator loosens at once, but never below what a twin's settings ask, or each `reach apply` would undo those.
    """
    rises: dict[Tool, Needs] = {}
    falls: dict[Tool, Needs] = {}
    exposed: list[Tool] = []
    relabelled = [tool for tool in tools if _guards(olds[tool.pk]) != _guards(of(tool))]
    for tool in tools:
        old, new = olds[tool.pk], of(tool)
        if (rise := _rise(old, new)) != _NOTHING:
            rises[tool] = rise
        if trusted and (old.basis != new.basis or old.needs != new.needs):
            exposed.append(tool)
        if trusted and (fall := _above(old.wanted, new.wanted)) != _NOTHING:
            falls[tool] = fall
    arrived = [tool for tool in tools if olds[tool.pk].basis != of(tool).basis]
    if not (rises or falls or exposed or arrived or relabelled):
        return {}

    twins = _Twins([*tools, *others()])
    needed: dict[Tool, Needs] = {}

    def asked_by_twins(tool: Tool) -> Needs:
        return strictest(_NOTHING, *(_raised(of(twin)) for twin in twins.of(tool)))

    def set_needs(tool: Tool, needs: Needs) -> None:
        needed.setdefault(tool, of(tool).needs)
        _store(tool, replace(of(tool), needs=needs))

    for tool, fall in falls.items():
        for twin in twins.of(tool):
            needs, least = of(twin).needs, strictest(of(twin).wanted, asked_by_twins(twin))
            fell = [k for k in _PER_OPERATION if getattr(needs, k) == getattr(fall, k) != getattr(_NOTHING, k)]
            set_needs(twin, replace(needs, **{key: getattr(least, key) for key in fell}))
    for tool in exposed:
        set_needs(tool, strictest(of(tool).needs, asked_by_twins(tool)))
    for tool, rise in rises.items():
        for twin in twins.of(tool):
            set_needs(twin, strictest(of(twin).needs, rise))
    # The labels that each tool loses, unless a twin still has them.
    lost: dict[Tool, set[str]] = {tool: set() for tool in [*exposed, *arrived]}
    for tool in relabelled:
        for twin in twins.of(tool):
            lost.setdefault(twin, set())
            if trusted:
                lost[twin] |= _guards(olds[tool.pk]) - _guards(of(tool))
    for tool, dropped in lost.items():
        if (shared := _labels_among_twins(tool, twins, dropped)) != of(tool).needs.labels:
            set_needs(tool, replace(of(tool).needs, labels=shared))
    changed = {tool: was for tool, was in needed.items() if was != of(tool).needs}
    changed = {tool: of(tool).needs for tool in _share_flags(arrived, twins)} | changed
    return {tool: was for tool, was in changed.items() if tool.pk not in olds}


def _guards(required: Requirements) -> set[str]:
    """The labels that staff have given a tool, other than the one that loosens."""
    return set(required.wanted.labels or ()) - {labels.Label.PUBLIC}


def _labels_among_twins(tool: Tool, twins: _Twins, dropped: set[str]) -> list[str] | None:
    """Stated labels stay as they are, since two connectors may keep to the public and the private side of a system."""
    required = of(tool)
    if required.wanted.labels is not None:
        return required.needs.labels
    guards = {label for twin in twins.of(tool) for label in _guards(of(twin))}
    if not (guards or dropped):
        return required.needs.labels
    own = _own_labels(tool, required.wanted)
    kept = own if required.needs.labels is None else set(required.needs.labels) - dropped
    shared = labels.strictest(own, [*kept, *guards])
    return None if shared == own else shared


def _share_flags(arrived: Sequence[Tool], twins: _Twins) -> list[Tool]:
    """A harmless name must not be a way round a flag, whichever came first. Returns the tools that got one."""
    flagged = []
    for new in arrived:
        for twin in twins.of(new):
            for tool, other in ((new, twin), (twin, new)):
                tag = _looks_like(other)
                if tag and not _looks_like(tool) and not of(tool).twin_flag:
                    _store(tool, replace(of(tool), twin_flag=tag))
                    flagged.append(tool)
    return flagged


def _agreed_refusals(tool: Tool, addresses: list[list[str]]) -> list[JSON]:
    """Those that hold for this operation. A new tool gets those that hold for the whole of its connector."""
    if tool.floor:
        return of(tool).needs.refusals if of(tool).basis.addresses == addresses else []
    others = Tool.objects.filter(connector=tool.connector_id, removed=False).exclude(floor={})
    other = others.select_related("connector").first()
    if other is None or of(other).basis.addresses != _addresses(other):
        return []
    return [each for each in of(other).needs.refusals if not each["tool"]]


def _addresses(tool: Tool) -> list[list[str]]:
    return [[host, _address(host, base, tool.operation)] for host, base in _systems(tool.connector)]


def _agreed_labels(tool: Tool, wanted: Needs, bounds: Sequence[Needs], *, is_new: bool) -> list[str] | None:
    """The wanted labels, and the guards that `bounds` have besides. A new operation starts with its adapter's own."""
    earlier = [each.labels for each in bounds]
    if is_new:
        earlier.append(None)
    if all(each == wanted.labels for each in earlier):
        return wanted.labels
    own = _own_labels(tool, wanted)
    asked, *others = (own if each is None else each for each in (wanted.labels, *earlier))
    agreed = labels.strictest(asked, *others)
    return wanted.labels if agreed == asked else agreed


def _own_labels(tool: Tool, wanted: Needs) -> list[str]:
    assert tool.version is not None
    spec, adapter = exactjson.loads(tool.version.spec), tool.connector.adapter_class
    return sorted(adapter.own_labels(spec["operation"], spec["input_schema"], writes=wanted.risk != Risk.READ))


def _fetches(tool: Tool) -> bool:
    """Whether it is outbound even as a read. A connector's labels speak of where its writes go, so they keep that."""
    assert tool.version is not None
    spec, adapter = exactjson.loads(tool.version.spec), tool.connector.adapter_class
    as_read = adapter.own_labels(spec["operation"], spec["input_schema"], writes=False)
    return labels.Label.OUTBOUND in set(as_read).difference(adapter.own_labels({}, {}, writes=False))


def declared_refusals(connector: Connector) -> list[DeclaredRefusal]:
    """Its `refusals`, and its adapter's `refusal_codes`. Raises `BadConfig` for a code that would match a crash."""
    place = f"connectors.{connector.name}.refusal_codes"
    by_code = [read(DeclaredRefusal, {"code": code}, place) for code in connector.config.declared_codes()]
    return [*connector.settings.refusals, *by_code]


def without_unsigned_refusals(state: JSON, connector: Connector, tools: Iterable[Tool]) -> JSON:
    """A connector's stored keys, less the refusals that wait for signatures on any of its tools."""
    unsigned = [each for tool in tools if not tool.removed for each in of(tool).unsigned_refusals]
    if not unsigned:
        return state
    in_force = {key: value for key, value in state.items() if key not in ("refusals", "refusal_codes")}
    if refusals := [plain(each) for each in connector.settings.refusals if each.model_dump() not in unsigned]:
        in_force["refusals"] = refusals
    if "refusal_codes" in state:
        waiting_codes = [each["code"] for each in unsigned if not each["tool"] and not each["text"]]
        codes = tuple(code for code in state["refusal_codes"] if code not in waiting_codes)
        if codes != type(connector.config).model_fields["refusal_codes"].default:
            in_force["refusal_codes"] = list(codes)
    return in_force


def hold(tools: Sequence[Tool], *, by: Actor) -> list[Tool]:
    """Set the requirements and the risk of these tools from their settings. Returns those that changed, to be saved.

    Their twins rise with them, and are saved here.
    """
    trusted = by == "operator"
    connectors = {tool.connector for tool in tools}
    hosts = [] if trusted else [host for connector in connectors for host, _base in _systems(connector)]
    earlier = _Earlier(Classification.objects.filter(host__in=hosts).values_list("address", "needs"))
    stored = Tool.objects.filter(connector__in=connectors).order_by()
    was_approving = set(stored.filter(floor__needs__approve_writes=True, removed=False).values_list("connector"))
    granted = set(stored.filter(grants__isnull=False).values_list("pk", flat=True))

    olds = {tool.pk: of(tool) for tool in tools}
    risks = {tool.pk: tool.risk for tool in tools}
    _set_requirements(tools, earlier, was_approving, granted, trusted=trusted)

    twins = _align_twins(tools, olds, lambda: _stored_on_same_hosts(tools), trusted=trusted)
    if twins:
        save(list(twins))
        events.append([_changed_event(twin, needed, events.actor_of(by)) for twin, needed in twins.items()])
    changed = [tool for tool in tools if of(tool) != olds[tool.pk]]
    _remember([*changed, *twins])
    # Nobody has asked to loosen a twin that was tightened, so no signatures are requested for it.
    changed += [twin for twin in twins if not waits(twin)]
    if changed:
        import_string(django_settings.ASK_FOR_DOWNGRADES)(changed, by)
    return [tool for tool in tools if (of(tool), tool.risk) != (olds[tool.pk], risks[tool.pk])]


def hold_unsaved(tools: Sequence[Tool], others: Iterable[Tool]) -> None:
    """What the operator's `hold` does in a home that has only these tools and the `others`. Needs no database."""
    olds = {tool.pk: of(tool) for tool in tools}
    _set_requirements(tools, _Earlier(), was_approving=(), granted=(), trusted=True)
    _align_twins(tools, olds, lambda: others, trusted=True)


def _set_requirements(
    tools: Sequence[Tool],
    earlier: _Earlier,
    was_approving: Collection[tuple[int]],
    granted: Collection[int],
    *,
    trusted: bool,
) -> None:
    connectors = {tool.connector_id: tool.connector for tool in tools}
    systems = {pk: _systems(connector) for pk, connector in connectors.items()}
    approving = {pk for pk, connector in connectors.items() if connector.settings.approve_writes}
    labelled = {pk: connector.settings.labels for pk, connector in connectors.items()}
    prefetch_related_objects([tool for tool in tools if labelled[tool.connector_id]], "version")
    refusals = {pk: declared_refusals(connector) for pk, connector in connectors.items()}
    for tool in tools:
        old, settings, pk = of(tool), tool.settings, tool.connector_id
        declared = [each.model_dump() for each in refusals[pk] if each.tool in ("", tool.short_name)]
        risk = settings.risk_over(tool.imported_risk)
        given = labels.of_tool(settings.labels, labelled[pk], writes=risk != Risk.READ)
        if given is not None and settings.labels is None and labelled[pk] and _fetches(tool):
            given = sorted({*given, labels.Label.OUTBOUND.value})
        wanted = Needs(risk, settings.quorum, bool(settings.confirm), pk in approving, declared, given)
        addresses = [[host, _address(host, base, tool.operation)] for host, base in systems[pk]]
        basis = Basis(addresses, Risk(tool.imported_risk))
        bounds, twin_flag = [old.needs], old.twin_flag
        classified = old.classified or not connectors[pk].adapter_class.unclassified
        if old.basis != basis:
            # What was agreed for one operation says nothing of another that takes its name.
            inherited = [needs for _host, address in addresses for needs in earlier.of(address)]
            bounds += [*inherited, replace(wanted, risk=basis.imported, approve_writes=(pk,) in was_approving)]
            classified, twin_flag = classified or bool(inherited), msgspec.UNSET
        needs = wanted
        if not trusted:
            agreed_labels = _agreed_labels(tool, wanted, bounds, is_new=old.basis != basis)
            needs = replace(strictest(wanted, *bounds), labels=agreed_labels)
        if declared and not trusted:
            agreed = _agreed_refusals(tool, addresses)
            needs = replace(needs, refusals=[each for each in declared if each in agreed])
        if _has_classification(tool):
            if not classified and tool.pk not in granted:
                needs = replace(needs, risk=wanted.risk)
            classified = True
        _store(tool, Requirements(needs, wanted, basis, classified, twin_flag))


def _changed_event(tool: Tool, needed: Needs, actor: str, **more: object) -> events.Row:
    before = {"effective_risk": needed.risk.value, "floor": msgspec.to_builtins(needed)}
    after = {"effective_risk": tool.risk, "floor": tool.floor["needs"]}
    about: JSON = {"name": tool.name, "tool": tool.name, "connector": tool.name.partition(".")[0], **more}
    return events.build("tool.changed", actor=actor, before=before, after=after, **about)


def _remember(tools: Sequence[Tool]) -> None:
    rows = {
        (key := digest_of([tool.name, address])): Classification(key, host, address, tool.floor["needs"])
        for tool in tools
        if of(tool).classified
        for host, address in of(tool).basis.addresses
    }
    Classification.objects.bulk_create(
        rows.values(), update_conflicts=True, unique_fields=["key"], update_fields=["needs"]
    )


def save(tools: Sequence[Tool], fields: Sequence[str] = ("floor", "risk")) -> None:
    Tool.objects.bulk_create(tools, update_conflicts=True, unique_fields=["id"], update_fields=fields)


def downgrade(tools: Sequence[Tool], signers: Sequence[Actor]) -> None:
    """Put their settings in force. For the transaction in which the second person signs."""
    rows, names = [], [events.actor_of(signer) for signer in signers]
    prefetch_related_objects(tools, "connector")
    for tool in tools:
        old = of(tool)
        _store(tool, replace(old, needs=old.wanted))
        rows.append(_changed_event(tool, old.needs, names[-1], signers=names))
    save(tools)
    _remember(tools)
    events.append(rows)
