"""Sets tools' requirements from their settings, saves them, and records the change."""

from collections.abc import Collection, Iterable, Sequence

import msgspec
from django.conf import settings as django_settings
from django.db.models import prefetch_related_objects
from django.utils.module_loading import import_string
from msgspec.structs import replace

from audit import events
from registry import labels
from registry.adapters.base import JSON, Risk
from registry.approval_requirements.addresses import Earlier, address_of, systems_of
from registry.approval_requirements.stored import (
    Basis,
    Needs,
    Requirements,
    has_classification,
    of,
    store,
    strictest,
    waits,
)
from registry.approval_requirements.tool_labels import fetches, labels_in_force
from registry.approval_requirements.tool_refusals import agreed_refusals, declared_refusals
from registry.approval_requirements.twins import align_twins, stored_on_same_hosts
from registry.models import Classification, Tool
from registry.secrets import digest_of
from registry.staff import Actor


def hold(tools: Sequence[Tool], *, by: Actor) -> list[Tool]:
    """Set the requirements and the risk of these tools from their settings. Returns those that changed, to be saved.

    Their twins rise with them, and are saved here.
    """
    trusted = by == "operator"
    connectors = {tool.connector for tool in tools}
    hosts = [] if trusted else [host for connector in connectors for host, _base in systems_of(connector)]
    earlier = Earlier(Classification.objects.filter(host__in=hosts).values_list("address", "needs"))
    stored = Tool.objects.filter(connector__in=connectors).order_by()
    was_approving = set(stored.filter(floor__needs__approve_writes=True, removed=False).values_list("connector"))
    granted = set(stored.filter(grants__isnull=False).values_list("pk", flat=True))

    olds = {tool.pk: of(tool) for tool in tools}
    risks = {tool.pk: tool.risk for tool in tools}
    _set_requirements(tools, earlier, was_approving, granted, trusted=trusted)

    twins = align_twins(tools, olds, lambda: stored_on_same_hosts(tools), trusted=trusted)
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
    _set_requirements(tools, Earlier(), was_approving=(), granted=(), trusted=True)
    align_twins(tools, olds, lambda: others, trusted=True)


def _set_requirements(
    tools: Sequence[Tool],
    earlier: Earlier,
    was_approving: Collection[tuple[int]],
    granted: Collection[int],
    *,
    trusted: bool,
) -> None:
    connectors = {tool.connector_id: tool.connector for tool in tools}
    systems = {pk: systems_of(connector) for pk, connector in connectors.items()}
    approving = {pk for pk, connector in connectors.items() if connector.settings.approve_writes}
    labelled = {pk: connector.settings.labels for pk, connector in connectors.items()}
    prefetch_related_objects([tool for tool in tools if labelled[tool.connector_id]], "version")
    refusals = {pk: declared_refusals(connector) for pk, connector in connectors.items()}
    for tool in tools:
        old, settings, pk = of(tool), tool.settings, tool.connector_id
        declared = [each.model_dump() for each in refusals[pk] if each.tool in ("", tool.short_name)]
        risk = settings.risk_over(tool.imported_risk)
        given = labels.of_tool(settings.labels, labelled[pk], writes=risk != Risk.READ)
        if given is not None and settings.labels is None and labelled[pk] and fetches(tool):
            given = sorted({*given, labels.Label.OUTBOUND.value})
        wanted = Needs(risk, settings.quorum, bool(settings.confirm), pk in approving, declared, given)
        addresses = [[host, address_of(host, base, tool.operation)] for host, base in systems[pk]]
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
            agreed_labels = labels_in_force(tool, wanted, bounds, is_new=old.basis != basis)
            needs = replace(strictest(wanted, *bounds), labels=agreed_labels)
        if declared and not trusted:
            agreed = agreed_refusals(tool, addresses)
            needs = replace(needs, refusals=[each for each in declared if each in agreed])
        if has_classification(tool):
            if not classified and tool.pk not in granted:
                needs = replace(needs, risk=wanted.risk)
            classified = True
        store(tool, Requirements(needs, wanted, basis, classified, twin_flag))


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
        store(tool, replace(old, needs=old.wanted))
        rows.append(_changed_event(tool, old.needs, names[-1], signers=names))
    save(tools)
    _remember(tools)
    events.append(rows)
