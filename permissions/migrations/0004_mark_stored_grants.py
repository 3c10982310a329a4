"""Marks the stored grants that lift a limit of another, and notes which wildcards were narrowed.

It holds its own copy of the comparison, since it must do the same in every later version. It changes no grant's rules,
which signatures seal.
"""

from collections import defaultdict
from datetime import datetime
from fnmatch import fnmatchcase
from itertools import permutations
from typing import Any

from django.db import migrations
from django.utils import timezone

ON_CALLS = ["bind", "when", "approve_when", "require", "budget", "hide"]


def note_narrowing(apps: Any, schema_editor: Any) -> None:
    tools = apps.get_model("registry", "Tool").objects
    for grant in apps.get_model("permissions", "Grant").objects.exclude(patterns=[]):
        kept = set(grant.tools.values_list("name", flat=True))
        lost = set(tools.filter(pk__in=grant.signed.get("tools", [])).values_list("name", flat=True)) - kept
        for pattern in grant.patterns:
            if any(fnmatchcase(name, pattern) for name in lost):
                grant.narrowed[pattern] = sorted(name for name in kept if fnmatchcase(name, pattern))
        if grant.narrowed:
            grant.save(update_fields=["narrowed"])


def has_expired(grant: Any) -> bool:
    expires = grant.stored_rules.get("expires")
    return bool(expires) and datetime.fromisoformat(expires) <= timezone.now()


def lacking(wide: Any, narrow: Any, kinds: list[str]) -> bool:
    return any(narrow.stored_rules.get(kind) and not wide.stored_rules.get(kind) for kind in kinds)


def lifts(wide: Any, narrow: Any) -> bool:
    one, other = wide.stored_rules.get("scenes"), narrow.stored_rules.get("scenes")
    if one and other and set(one).isdisjoint(other):
        return False
    if lacking(wide, narrow, ON_CALLS):
        return True
    bounds = ["scenes"] if narrow.patterns else ["scenes", "expires"]
    return lacking(wide, narrow, bounds) and not lacking(narrow, wide, ON_CALLS)


def covered(apps: Any, grants: dict[int, Any]) -> dict[int, set[str]]:
    """By grant id, the names of the tools that it has in force, or waits to have signed."""
    now, names, by_name = timezone.now(), defaultdict[int, set[str]](set), defaultdict[int, set[str]](set)
    for pk, name in apps.get_model("permissions", "GrantedTool").objects.values_list("grant", "tool__name"):
        grant = grants[pk]
        if not grant.patterns:
            by_name[grant.role_id].add(name)
        if not grant.patterns or (grant.signed_until and grant.signed_until > now):
            names[pk].add(name)

    offered = set(apps.get_model("registry", "Tool").objects.filter(removed=False).values_list("name", flat=True))
    waiting = apps.get_model("approvals", "Approval").objects.filter(kind="wildcard", state="open", expires_at__gt=now)
    for subject_id in waiting.values_list("subject_id", flat=True):
        if grant := grants.get(int(subject_id)):
            for pattern in grant.patterns:
                candidates = set(grant.narrowed.get(pattern, offered)) - by_name[grant.role_id]
                names[grant.pk].update(name for name in candidates if fnmatchcase(name, pattern))
    return names


def mark_overrides(apps: Any, schema_editor: Any) -> None:
    grants = apps.get_model("permissions", "Grant").objects.in_bulk()
    tools, of_role = covered(apps, grants), defaultdict(list)
    for grant in grants.values():
        if not has_expired(grant):
            of_role[grant.role_id].append(grant)

    roles_of = defaultdict(list)
    for agent_id, role_id in apps.get_model("permissions", "Assignment").objects.values_list("agent", "role"):
        roles_of[agent_id].append(role_id)
    together = {(role_id, role_id) for role_id in of_role}
    for role_ids in roles_of.values():
        together.update(permutations(role_ids, 2))

    model = apps.get_model("permissions", "KeptOverride")
    marks = [
        model(wide=wide, narrow=narrow)
        for one, other in sorted(together)
        for wide in of_role[one]
        for narrow in of_role[other]
        if not tools[wide.pk].isdisjoint(tools[narrow.pk]) and lifts(wide, narrow)
    ]
    model.objects.bulk_create(marks, batch_size=1000, ignore_conflicts=True)


class Migration(migrations.Migration):
    dependencies = [("permissions", "0003_kept_overrides"), ("approvals", "0001_initial")]

    operations = [
        migrations.RunPython(note_narrowing, migrations.RunPython.noop),
        migrations.RunPython(mark_overrides, migrations.RunPython.noop),
    ]
