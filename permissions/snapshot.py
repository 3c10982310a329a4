"""Reads the whole policy as of one instant."""

from collections import defaultdict

from django.db import connection, transaction

from permissions.models import Assignment, Grant, GrantedTool
from permissions.policy import LiveAgent, LiveGrant, Policy
from registry import catalogue
from registry.models import Agent, Epoch, Tool


def load(earlier: Policy | None = None, *, also: frozenset[int] = frozenset()) -> Policy:
    """The current policy, with the granted tools and `also` those. Inside a transaction, as that one sees it."""
    outermost = not connection.in_atomic_block
    with transaction.atomic(savepoint=False):
        if outermost:
            with connection.cursor() as cursor:
                cursor.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
        epoch = Epoch.objects.values_list("value", flat=True).first() or 0

        rows = Grant.objects.values_list("pk", "role_id", "role__name", "stored_rules")
        grants = {pk: (role_id, LiveGrant(pk, role, rules)) for pk, role_id, role, rules in rows}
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
        looked_up = [
            grant.stored_rules["require"].get("tool") for _, grant in grants.values() if "require" in grant.stored_rules
        ]
        granted = also.union(*roles.values(), Tool.objects.filter(name__in=looked_up).values_list("pk", flat=True))
        return Policy(epoch, agents, catalogue.load(granted, earlier.catalogue if earlier else None))
