"""Which tools a grant covers, or will once it is signed."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase

from django.utils import timezone

from approvals.models import Approval, State
from permissions.models import Grant, GrantedTool
from registry.models import Tool

WILDCARD_KIND = "wildcard"


def matching(grant: Grant) -> list[Tool]:
    """What a wildcard would cover if it were signed now. Tools that its role has by name keep their own limits."""
    named = GrantedTool.objects.filter(grant__role=grant.role_id, grant__patterns=[]).values("tool")
    tools = Tool.objects.filter(removed=False).exclude(pk__in=named).only("name", "risk", "stored_settings")
    return matching_among(grant, tools)


def matching_among(grant: Grant, tools: Iterable[Tool]) -> list[Tool]:
    if not grant.rules.scopes_to_the_user:
        tools = [tool for tool in tools if not tool.stored_settings.get("user_scoped")]
    kept = {pattern: set(names) for pattern, names in grant.narrowed.items()}

    def fits(name: str, pattern: str) -> bool:
        if pattern in kept:
            return name in kept[pattern]
        return fnmatchcase(name, pattern)

    return [tool for tool in tools if any(fits(tool.name, pattern) for pattern in grant.patterns)]


def covered(grants: Collection[Grant]) -> dict[int, set[str]]:
    """By grant id, the names of its tools. A wildcard has those that are in force, or wait for signatures."""
    now = timezone.now()
    in_force = [grant.pk for grant in grants if not grant.patterns or (grant.signed_until and grant.signed_until > now)]
    names: dict[int, set[str]] = defaultdict(set)
    for pk, name in GrantedTool.objects.filter(grant__in=in_force).values_list("grant", "tool__name"):
        names[pk].add(name)
    if wildcards := {str(grant.pk): grant for grant in grants if grant.patterns}:
        waiting = Approval.objects.filter(kind=WILDCARD_KIND, state=State.OPEN, expires_at__gt=now)
        for subject_id in waiting.filter(subject_id__in=wildcards).values_list("subject_id", flat=True):
            grant = wildcards[subject_id]
            names[grant.pk].update(tool.name for tool in matching(grant))
    return names
