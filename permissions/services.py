"""Changes to roles and grants. Each is checked and recorded in its own transaction, or raises `BadConfig`."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

from django.db import transaction
from django.utils import timezone

from audit import events
from permissions import signing
from permissions.conditions import compiled
from permissions.models import Assignment, Grant, GrantedTool, Role
from permissions.rules import LIMITING, Exemption, Rules
from registry import adapters, paths
from registry.adapters.base import JSON, BadConfig, Risk
from registry.importing import spec_of
from registry.models import Agent, Tool
from registry.services import check_name, lock_policy
from registry.settings import plain, read, unknown_key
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
def set_roles(agent: Agent, roles: Iterable[Role], *, by: Actor) -> list[str]:
    """Give an agent exactly these roles. Returns warnings about limits that a new one undoes or loses."""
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
    return overlaps_of(agent, after - before) if after - before else []


def find_tools(names: Sequence[str], place: str) -> list[Tool]:
    tools = list(Tool.objects.filter(name__in=names))
    for name in sorted(set(names) - {tool.name for tool in tools}):
        hint = unknown_key(name, set(Tool.objects.values_list("name", flat=True))).removeprefix("unknown key.")
        raise BadConfig(f"{place}.tools: there is no tool '{name}'.{hint}")
    return tools


@transaction.atomic
def save_grant(
    role: Role,
    names: Sequence[str],
    rules: Mapping[str, Any],
    *,
    grant: Grant | None = None,
    place: str = "",
    by: Actor,
) -> tuple[Grant, list[str]]:
    """Add a grant to a role, or replace `grant`. Also returns warnings about limits that it undoes.

    With a `*` in any name it is a wildcard, which allows nothing until it is signed.
    """
    lock_policy()
    place = place or f"roles.{role.name}.grants"
    checked, tools = read(Rules, rules, place), find_tools([name for name in names if "*" not in name], place)
    patterns = sorted(set(names)) if any("*" in name for name in names) else []
    if not names:
        raise BadConfig(f"{place}.tools: name at least one tool.")
    check_rules(checked, tools, place)

    if grant and not (grant := Grant.objects.filter(pk=grant.pk, role=role).first()):
        raise BadConfig("This grant was revoked in the meantime.")
    before = grant_state(grant) if grant else None
    after = {"tools": sorted(set(names)), **plain(checked)}
    grant = grant or Grant(role=role)
    if before != after:
        grant.stored_rules, grant.granted_by, grant.granted_at = plain(checked), events.actor_of(by), timezone.now()
        grant.patterns, grant.signed, grant.signed_until = patterns, {}, None
        grant.save()
        GrantedTool.objects.filter(grant=grant).delete()
        if patterns:
            _check_wildcard(grant, place)
        else:
            GrantedTool.objects.bulk_create(GrantedTool(grant=grant, tool=tool) for tool in tools)
        kind = "grant.changed" if before else "grant.created"
        events.changed(kind, actor=by, name=role.name, grant=grant.pk, before=before, after=after)
        signing.WILDCARD.follow(grant, by=by, afresh=True)
        signing.follow(role.pk, by=by)
    return grant, overlaps(grant)


def _check_wildcard(grant: Grant, place: str) -> None:
    rules, known = grant.rules, list(Tool.objects.values_list("name", flat=True))
    signing.check(rules.reason, rules.expires, place)
    for pattern in grant.patterns:
        if not any(fnmatchcase(name, pattern) for name in known):
            raise BadConfig(f"{place}.tools: no tool matches '{pattern}'.")
    check_rules(rules, signing.matching(grant.role, grant.patterns, rules), place)


def check_rules(rules: Rules, tools: Sequence[Tool], place: str) -> None:
    """A misspelt field is an error now, not a refusal later."""
    for tool in tools:
        if tool.settings.user_scoped and not rules.scopes_to_the_user:
            raise BadConfig(f"{place}: {tool} is user-scoped. Tie it to the session's user with `bind` or `require`.")
    if rules.bind or rules.when or rules.approve_when or rules.require or rules.budget:
        specs = Tool.objects.filter(pk__in=[tool.pk for tool in tools]).values_list(
            "name", "version__spec", "connector__type"
        )
        for name, text, protocol in specs.iterator(50):
            for key, path in rules.missing_fields(spec_of(text), adapters.load(protocol)):
                raise BadConfig(f"{place}.{key}: {name} has no parameter '{path}'.")
    if rules.require:
        lookup = Tool.objects.filter(name=rules.require.tool, risk=Risk.READ).select_related("version").first()
        if lookup is None or lookup.version is None:
            raise BadConfig(f"{place}.require.tool: there is no read tool '{rules.require.tool}'.")
        spec = spec_of(lookup.version.spec)
        named: list[tuple[str, JSON | None, str]] = [
            ("parameter", spec.input_schema, path) for path in rules.require.params
        ]
        named += [("result field", spec.output_schema, path) for path in compiled(rules.require.when).paths("result")]
        for kind, schema, path in named:
            if schema and paths.schemas(schema, path) == []:
                raise BadConfig(f"{place}.require: {lookup} has no {kind} '{path}'.")


def overlaps(grant: Grant) -> list[str]:
    """Grants add up, so of two that one agent holds for one tool, the looser undoes the limits of the other."""
    together = Role.objects.filter(agents__roles=grant.role).values("pk")
    others = GrantedTool.objects.filter(tool__grants=grant).exclude(grant=grant).select_related("grant__role", "tool")
    warnings: dict[tuple[int, int], str] = {}
    for shared in others.filter(grant__role=grant.role) | others.filter(grant__role__in=together):
        warnings |= _undone(grant, shared.grant, shared.tool.name)
    return list(warnings.values())


def overlaps_of(agent: Agent, roles: Iterable[Role]) -> list[str]:
    """`overlaps` between these roles of an agent and its other ones."""
    grants = Grant.objects.filter(role__agents=agent).select_related("role").in_bulk()
    chosen = {role.pk for role in roles}
    by_tool: dict[str, list[Grant]] = defaultdict(list)
    pairs: dict[tuple[Grant, Grant], str] = {}
    for pk, tool in GrantedTool.objects.filter(grant__in=grants).values_list("grant", "tool__name"):
        pairs |= {(grants[pk], other): tool for other in by_tool[tool] if other.role_id != grants[pk].role_id}
        by_tool[tool].append(grants[pk])
    warnings: dict[tuple[int, int], str] = {}
    for (one, other), tool in pairs.items():
        if chosen & {one.role_id, other.role_id}:
            warnings |= _undone(one, other, tool)
    return list(warnings.values())


def _undone(one: Grant, other: Grant, tool: str) -> dict[tuple[int, int], str]:
    return {
        (loose.pk, tight.pk): f"Grant {loose} of {loose.role} allows {tool} without the {', '.join(lost)} "
        f"of grant {tight} of {tight.role}. Grants add up, so that limit may not hold."
        for loose, tight in ((one, other), (other, one))
        if (lost := [key for key in LIMITING if key in tight.stored_rules and key not in loose.stored_rules])
    }


@transaction.atomic
def narrow(grant: Grant, keep: Sequence[str], *, by: Actor) -> None:
    """Take every other tool out of a grant. A wildcard stays one, and ends when it would have."""
    lock_policy()
    before = {"tools": sorted(Tool.objects.filter(grants=grant).values_list("name", flat=True))}
    GrantedTool.objects.filter(grant=grant).exclude(tool__name__in=keep).delete()
    after = before | {"tools": [name for name in before["tools"] if name in keep]}
    events.changed("grant.changed", actor=by, name=grant.role.name, grant=grant.pk, before=before, after=after)
    signing.follow(grant.role_id, by=by)


@transaction.atomic
def revoke(grants: Iterable[Grant], *, by: Actor) -> int:
    lock_policy()
    found = Grant.objects.filter(pk__in=[grant.pk for grant in grants]).select_related("role").prefetch_related("tools")
    for grant in (revoked := list(found)):
        before = grant_state(grant)
        events.changed("grant.revoked", actor=by, name=grant.role.name, grant=grant.pk, before=before, after=None)
    found.delete()
    signing.withdraw(signing.WILDCARD, [grant.pk for grant in revoked], by=by)
    for role_id in {grant.role_id for grant in revoked}:
        signing.follow(role_id, by=by)
    return len(revoked)
