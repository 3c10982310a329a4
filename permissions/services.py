"""Changes to roles and grants. Each is checked and recorded in its own transaction, or raises `BadConfig`."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

from django.db import transaction
from django.db.models import Q
from django.utils import timezone

from audit import events
from permissions import budgets, checking, coverage, internal, overlaps, overrides, signing
from permissions.models import Assignment, Grant, GrantedTool, KeptOverride, Role
from permissions.rules import Exemption, Rules
from registry.adapters.base import JSON, BadConfig
from registry.models import Agent, Tool
from registry.services import check_name, lock_policy
from registry.settings import plain, read
from registry.spelling import nearest, suggestion
from registry.staff import Actor


def grant_state(grant: Grant) -> JSON:
    return {"tools": grant.patterns or sorted(tool.name for tool in grant.tools.all()), **grant.stored_rules}


@transaction.atomic
def save_role(name: str, description: str = "", *, by: Actor) -> Role:
    lock_policy()
    role = Role.objects.filter(name=name).first() or Role(name=name)
    check_name(role, f"roles.{name}")
    before, after = {"description": role.description} if role.pk else None, {"description": description}
    if before != after:
        role.description = description
        role.save()
        events.changed("role.changed" if before else "role.created", actor=by, name=name, before=before, after=after)
    return role


@transaction.atomic
def set_exemption(role: Role, wanted: Mapping[str, Any] | None, *, by: Actor) -> None:
    """Ask that a role's `high` calls run without approval, or with None end that. A change voids its signatures."""
    lock_policy()
    role, place = Role.objects.get(pk=role.pk), f"roles.{role.name}.exempt"
    asked = None if wanted is None else read(Exemption, wanted, place)
    before, after = role.exemption, plain(asked) if asked else None
    if before == after:
        return
    if asked:
        signing.check(asked.reason, asked.expires, place)
    role.exemption, role.exempt_until, role.signed = after, None, {}
    role.save()
    events.changed("role.changed", actor=by, name=role.name, before={"exempt": before}, after={"exempt": after})
    signing.EXEMPTION.follow(role, by=by, afresh=True)


@transaction.atomic
def delete_role(role: Role, *, by: Actor) -> None:
    lock_policy()
    set_exemption(role, None, by=by)
    revoke(role.grants.all(), by=by)
    for agent in role.agents.all():
        set_roles(agent, agent.roles.exclude(pk=role.pk), by=by)
    events.changed("role.deleted", actor=by, name=role.name, before={"description": role.description}, after=None)
    role.delete()


@transaction.atomic
def set_roles(agent: Agent, roles: Iterable[Role], *, compare: bool = True, by: Actor) -> list[str]:
    """Give an agent exactly these roles. Returns the limits that a new one lifts or loses on purpose.

    Without `compare`, the caller checks budgets and lifted limits itself, once all its changes are made.
    """
    lock_policy()
    before, after = set(agent.roles.all()), set(roles)
    if before == after:
        return []
    Assignment.objects.filter(agent=agent, role__in=before - after).delete()
    Assignment.objects.bulk_create(Assignment(agent=agent, role=role) for role in after - before)
    was, now = ({"roles": sorted(role.name for role in side)} for side in (before, after))
    events.changed("agent.changed", actor=by, name=agent.name, agent=agent.name, before=was, after=now)
    for role in before ^ after:
        signing.follow(role.pk, by=by)
    if not compare:
        return []
    gained = Grant.objects.filter(role__in=after - before)
    budgets.check(gained, agent)
    return _meant(overlaps.find(gained, agent))


def _meant(lifts: list[overlaps.Lift], places: Mapping[int, str] | None = None) -> list[str]:
    overlaps.check(lifts, places)
    return [str(lift) for lift in lifts]


def find_tools(names: Sequence[str], place: str) -> list[Tool]:
    tools = list(Tool.objects.filter(name__in=names))
    if len(tools) < len(set(names)):
        check_tools_exist(names, set(Tool.objects.values_list("name", flat=True)), place)
    return tools


def check_tools_exist(names: Iterable[str], known: Collection[str], place: str) -> None:
    for name in sorted(names):
        if name not in known:
            raise BadConfig(f"there is no tool '{name}'.{suggestion(nearest(name, known))}", f"{place}.tools")


def patterns_of(names: Sequence[str], place: str) -> list[str]:
    """With a `*` in any of a grant's names, all of them are the patterns of a wildcard."""
    if not names:
        raise BadConfig("name at least one tool.", f"{place}.tools")
    return sorted(set(names)) if any("*" in name for name in names) else []


def check_not_expired(rules: Rules, place: str) -> None:
    if rules.expires and rules.expires <= timezone.now():
        raise BadConfig(
            "this has passed, so the grant would allow nothing. A bare date means its start.", f"{place}.expires"
        )


def check_patterns(grant: Grant, known: Collection[str], place: str) -> None:
    signing.check(grant.rules.reason, grant.rules.expires, place)
    if grant.rules.internal:
        raise BadConfig("name the tools whose destination is internal. A pattern cannot.", f"{place}.internal")
    for pattern in grant.patterns:
        if not any(fnmatchcase(name, pattern) for name in known):
            raise BadConfig(f"no tool matches '{pattern}'.", f"{place}.tools")


@transaction.atomic
def save_grant(
    role: Role,
    names: Sequence[str],
    rules: Mapping[str, Any],
    *,
    grant: Grant | None = None,
    place: str = "",
    compare: bool = True,
    by: Actor,
) -> tuple[Grant, list[str]]:
    """Add a grant to a role, or replace `grant`. Also returns the limits that it lifts or loses on purpose.

    With a `*` in any name it is a wildcard, which allows nothing until it is signed. `compare` is as in `set_roles`.
    """
    lock_policy()
    place = place or f"roles.{role.name}.grants"
    checked, tools = read(Rules, rules, place), find_tools([name for name in names if "*" not in name], place)
    patterns = patterns_of(names, place)
    if not patterns:
        checking.check(checked, tools, place)

    if grant and not (grant := Grant.objects.filter(pk=grant.pk, role=role).first()):
        raise BadConfig("This grant was revoked in the meantime.")
    before = grant_state(grant) if grant else None
    after = {"tools": sorted(set(names)), **plain(checked)}
    if grant is None:
        check_not_expired(checked, place)
    grant = grant or Grant(role=role)
    if before and after == before | {"overrides": True} and KeptOverride.objects.filter(wide=grant).exists():
        _reaffirm_override(grant, plain(checked), by=by)
    elif before != after:
        grant.stored_rules, grant.granted_by, grant.granted_at = plain(checked), events.actor_of(by), timezone.now()
        grant.patterns, grant.signed, grant.signed_until = patterns, {}, None
        grant.internal_for = {}
        grant.narrowed = {pattern: kept for pattern, kept in grant.narrowed.items() if pattern in patterns}
        grant.save()
        KeptOverride.objects.filter(Q(wide=grant) | Q(narrow=grant)).delete()
        GrantedTool.objects.filter(grant=grant).delete()
        if patterns:
            _check_wildcard(grant, place)
        else:
            GrantedTool.objects.bulk_create(GrantedTool(grant=grant, tool=tool) for tool in tools)
        kind = "grant.changed" if before else "grant.created"
        events.changed(kind, actor=by, name=role.name, grant=grant.pk, before=before, after=after)
        if not patterns:
            _leave_wildcards(grant, names, by=by)
        signing.WILDCARD.follow(grant, by=by, afresh=True)
        signing.follow(role.pk, by=by)
    if checked.internal or (before and "internal" in before):
        internal.INTERNAL.follow(grant, by=by)
    if not compare:
        return grant, []
    budgets.check(Grant.objects.filter(pk=grant.pk))
    return grant, _meant(overlaps.find([grant]), {grant.pk: "this grant"})


def _reaffirm_override(grant: Grant, rules: JSON, *, by: Actor) -> None:
    """The grant now says itself what an upgrade marked it with. It allows the same, so this is no edit."""
    signing.carry_over(grant, rules)
    KeptOverride.objects.filter(wide=grant).delete()
    events.record("grant.override_confirmed", actor=by, name=grant.role.name, grant=grant.pk)
    signing.follow(grant.role_id, by=by)


def _leave_wildcards(grant: Grant, names: Sequence[str], *, by: Actor) -> None:
    """A wildcard leaves out what its role has by name. One that was signed earlier would lift this grant's limits."""
    for wildcard in grant.role.grants.exclude(patterns=[]).filter(tools__name__in=names).distinct():
        lifts = overrides.lifted(wildcard.stored_rules, grant.stored_rules, timezone.now())
        if lifts and not wildcard.rules.overrides:
            _take_tools(wildcard, names, by=by)


def _check_wildcard(grant: Grant, place: str) -> None:
    check_patterns(grant, list(Tool.objects.values_list("name", flat=True)), place)
    checking.check(grant.rules, [*Tool.objects.filter(name__in=grant.patterns), *coverage.matching(grant)], place)


@transaction.atomic
def narrow(grant: Grant, keep: Sequence[str], *, by: Actor) -> None:
    """Take every other tool out of a grant. A wildcard ends when it would have, and stays narrow when signed again."""
    lock_policy()
    grant = Grant.objects.get(pk=grant.pk)
    lost = list(grant.tools.exclude(name__in=keep).values_list("name", flat=True))
    for pattern in grant.patterns:
        if any(fnmatchcase(name, pattern) for name in lost):
            grant.narrowed[pattern] = sorted(name for name in keep if fnmatchcase(name, pattern))
    grant.save(update_fields=["narrowed"])
    _take_tools(grant, lost, by=by)
    signing.follow(grant.role_id, by=by)


def _take_tools(grant: Grant, names: Sequence[str], *, by: Actor) -> None:
    had = set(grant.tools.values_list("name", flat=True))
    GrantedTool.objects.filter(grant=grant, tool__name__in=names).delete()
    before, after = {"tools": sorted(had)}, {"tools": sorted(had.difference(names))}
    events.changed("grant.changed", actor=by, name=grant.role.name, grant=grant.pk, before=before, after=after)


@transaction.atomic
def revoke(grants: Iterable[Grant], *, by: Actor) -> int:
    lock_policy()
    found = Grant.objects.filter(pk__in=[grant.pk for grant in grants]).select_related("role").prefetch_related("tools")
    for grant in (revoked := list(found)):
        before = grant_state(grant)
        events.changed("grant.revoked", actor=by, name=grant.role.name, grant=grant.pk, before=before, after=None)
    found.delete()
    for subject in (signing.WILDCARD, internal.INTERNAL):
        signing.withdraw(subject, [grant.pk for grant in revoked], by=by)
    for role_id in {grant.role_id for grant in revoked}:
        signing.follow(role_id, by=by)
    return len(revoked)
