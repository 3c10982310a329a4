"""Tools that reach the same operation. What is tightened on one is tightened on the others."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from django.db.models import Q
from msgspec.structs import replace

from registry import danger, labels
from registry.adapters.base import Risk
from registry.approval_requirements.addresses import overlap
from registry.approval_requirements.stored import NOTHING, Needs, Requirements, looks_like, of, store, strictest
from registry.approval_requirements.tool_labels import own_labels
from registry.models import Tool

# Methods under which one connector has several operations at one address, such as the messages of one queue.
_SHARED_ADDRESSES = ("CALL", "PUBLISH", "")
# The needs that belong to an operation. `approve_writes` belongs to a connector, and never passes to a twin.
_PER_OPERATION = ("risk", "quorum", "confirm")


def stored_on_same_hosts(tools: Sequence[Tool]) -> Iterable[Tool]:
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
            alike = [each for each in self._by_shape[start, len(steps)] if overlap(steps, each[0])]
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
    return _above(required.wanted, replace(NOTHING, risk=default))


def _above(needs: Needs, others: Needs) -> Needs:
    """The parts of `needs` that are stricter than `others`, and the least for the rest."""
    most = strictest(needs, others)
    stricter = [key for key in _PER_OPERATION if getattr(most, key) != getattr(others, key)]
    return replace(NOTHING, **{key: getattr(needs, key) for key in stricter})


def _rise(old: Requirements, new: Requirements) -> Needs:
    """What this change of a tool's requirements asks of its twins."""
    if old.basis.addresses != new.basis.addresses:
        return _raised(new)
    if new.classified and not old.classified:
        return _above(new.wanted, NOTHING)
    return _above(new.wanted, old.wanted)


def align_twins(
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
        if (rise := _rise(old, new)) != NOTHING:
            rises[tool] = rise
        if trusted and (old.basis != new.basis or old.needs != new.needs):
            exposed.append(tool)
        if trusted and (fall := _above(old.wanted, new.wanted)) != NOTHING:
            falls[tool] = fall
    arrived = [tool for tool in tools if olds[tool.pk].basis != of(tool).basis]
    if not (rises or falls or exposed or arrived or relabelled):
        return {}

    twins = _Twins([*tools, *others()])
    needed: dict[Tool, Needs] = {}

    def asked_by_twins(tool: Tool) -> Needs:
        return strictest(NOTHING, *(_raised(of(twin)) for twin in twins.of(tool)))

    def set_needs(tool: Tool, needs: Needs) -> None:
        needed.setdefault(tool, of(tool).needs)
        store(tool, replace(of(tool), needs=needs))

    for tool, fall in falls.items():
        for twin in twins.of(tool):
            needs, least = of(twin).needs, strictest(of(twin).wanted, asked_by_twins(twin))
            fell = [k for k in _PER_OPERATION if getattr(needs, k) == getattr(fall, k) != getattr(NOTHING, k)]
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
    own = own_labels(tool, required.wanted)
    kept = own if required.needs.labels is None else set(required.needs.labels) - dropped
    shared = labels.strictest(own, [*kept, *guards])
    return None if shared == own else shared


def _share_flags(arrived: Sequence[Tool], twins: _Twins) -> list[Tool]:
    """A harmless name must not be a way round a flag, whichever came first. Returns the tools that got one."""
    flagged = []
    for new in arrived:
        for twin in twins.of(new):
            for tool, other in ((new, twin), (twin, new)):
                tag = looks_like(other)
                if tag and not looks_like(tool) and not of(tool).twin_flag:
                    store(tool, replace(of(tool), twin_flag=tag))
                    flagged.append(tool)
    return flagged
