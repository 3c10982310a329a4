"""Stored rules that staff should review, mostly after an upgrade. The home page and `reach doctor` list them."""

from dataclasses import dataclass

from django.db.models import QuerySet
from django.utils.translation import gettext as _

from permissions import budgets, checking, overlaps
from permissions.models import Grant
from registry import approval_requirements
from registry.models import Tool


@dataclass(frozen=True)
class Entry:
    row: Grant | Tool
    text: str
    blocks: bool = False  # It allows nothing until it is corrected.


def refused(grants: QuerySet[Grant] | None = None) -> list[Entry]:
    """Of these grants, or else of every grant and tool."""
    entries = []
    for rule in checking.refused(grants):
        if rule.blocks:
            text = _("This rule is refused, and allows nothing until it is corrected: %s")
        else:
            text = _("This setting has no effect until it is corrected: %s")
        entries.append(Entry(rule.row, text % rule, rule.blocks))
    ownerless = budgets.ownerless(Grant.objects.all() if grants is None else grants)
    return entries + [Entry(each.grant, str(each), blocks=True) for each in ownerless]


def marked() -> list[Entry]:
    return [Entry(lift.wide, str(lift)) for lift in overlaps.kept_by_upgrade()]


def held(tools: QuerySet[Tool]) -> list[str]:
    """The names of those that look dangerous, and so wait for a person until staff classify them."""
    return list(approval_requirements.held_until_classified(tools).order_by("name").values_list("name", flat=True))
