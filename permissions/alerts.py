"""Tells security of stored grants that allow nothing, whatever broke them: a new version, an edit or an upgrade."""

from collections import defaultdict

from django.conf import settings
from django.utils.translation import gettext as _

from approvals import notifications
from permissions import budgets, checking
from permissions.models import Grant
from registry import staff
from registry.secrets import digest_of


def warn_of_broken_grants() -> None:
    """Once for each grant, and again if it comes to be broken in another way."""
    causes = defaultdict(list)
    for rule in checking.refused(Grant.objects.all()):
        causes[rule.row].append(rule.cause)
    for budget in budgets.ownerless(Grant.objects.all()):
        causes[budget.grant].append(str(budget))
    for grant, found in causes.items():
        assert isinstance(grant, Grant)
        notifications.notify(
            staff.members(staff.SECURITY),
            _("A grant of the role %s refuses calls until it is corrected") % grant.role,
            f"{settings.REACH_PUBLIC_URL}/admin/permissions/grant/{grant.pk}/change/",
            key=f"broken:{grant.pk}:{digest_of(sorted(found))[:16]}",
        )
