"""Reads the whole policy as of one instant."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Any

from django.db import connection, transaction

from permissions.live import LiveAgent, LiveGrant, Policy, Signed, terms_digest
from permissions.models import Assignment, Grant, GrantedTool, Role
from registry import catalogue
from registry.adapters.base import JSON
from registry.models import Agent, Epoch, Tool
from registry.settings import PRODUCTION


def _signed(signed: JSON, wording: Any, until: datetime | None) -> Signed:
    if signed.get("seal") != terms_digest(wording, until):
        return Signed()
    return Signed(frozenset(signed["agents"]), frozenset(signed["tools"]), until)


def signed_scope(agents: Iterable[Any], tools: Iterable[Any]) -> JSON:
    """By id, each agent's environment and each tool's operation and destination.

    One person can change these, so an exemption records them and stops covering whatever has changed.
    """
    settings = Agent.objects.filter(pk__in=agents).values_list("pk", "stored_settings")
    requirements = Tool.objects.filter(pk__in=tools).values_list("pk", "floor")
    return {
        "agents": {str(pk): each.get("environment", PRODUCTION) for pk, each in settings},
        "tools": {str(pk): each.get("basis") for pk, each in requirements},
    }


def moved(role: Role) -> dict[str, set[int]]:
    """The ids of the `agents` and `tools` that are no longer what its exemption was signed for."""
    then = role.signed.get("footing", {"agents": {}, "tools": {}})
    now = signed_scope(then["agents"], then["tools"])
    return {kind: {int(pk) for pk, was in then[kind].items() if now[kind].get(pk, was) != was} for kind in now}


def _grants() -> dict[int, tuple[int, LiveGrant]]:
    exempt = {role.pk: role for role in Role.objects.exclude(exempt_until=None)}
    gone = {pk: moved(role) for pk, role in exempt.items()}
    wildcards = {
        row.pk: _signed(row.signed, [row.role_id, row.patterns, row.stored_rules], row.signed_until)
        for row in Grant.objects.exclude(patterns=[])
    }
    grants = {}
    rows = Grant.objects.values_list("pk", "role_id", "role__name", "stored_rules", "internal_for")
    for pk, role_id, name, rules, internal_for in rows:
        exemption = None
        if (role := exempt.get(role_id)) and (own := role.signed.get("grants", {}).get(str(pk))):
            whole, lost = _signed(role.signed | own, [role.exemption, rules], role.exempt_until), gone[role_id]
            exemption = Signed(whole.agents - lost["agents"], whole.tools - lost["tools"], whole.until)
        grants[pk] = role_id, LiveGrant(pk, name, rules, wildcards.get(pk), exemption, internal_for)
    return grants


@contextmanager
def one_instant() -> Iterator[None]:
    """Every query inside sees the same data. An enclosing transaction keeps its own isolation level."""
    outermost = not connection.in_atomic_block
    with transaction.atomic(savepoint=False):
        if outermost:
            with connection.cursor() as cursor:
                cursor.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
        yield


def load(earlier: Policy | None = None) -> Policy:
    """The current policy or, inside a transaction, the policy as that transaction sees it."""
    with one_instant():
        epoch = Epoch.objects.values_list("value", flat=True).first() or 0

        grants = _grants()
        roles: dict[int, dict[int, list[LiveGrant]]] = defaultdict(dict)
        for grant_id, tool_id in GrantedTool.objects.values_list("grant_id", "tool_id"):
            role_id, grant = grants[grant_id]
            roles[role_id].setdefault(tool_id, []).append(grant)

        held = defaultdict(list)
        for agent_id, role_id in Assignment.objects.values_list("agent_id", "role_id"):
            held[agent_id].append(roles[role_id])
        agents = {
            pk: LiveAgent(suspended, settings, held[pk])
            for pk, suspended, settings in Agent.objects.values_list("pk", "suspended", "stored_settings")
        }
        return Policy(epoch, agents, catalogue.load(earlier.catalogue if earlier else None))
