"""A connector's owner cannot accept a change to its tools. They ask security to, once for each change."""

from django.contrib.auth.models import User
from django.db import transaction
from django.utils import translation
from django.utils.translation import gettext as _

from approvals import notifications
from audit import events
from audit.models import Event
from gateway.monitoring import drift, health
from registry import lifecycle, staff
from registry.adapters.base import BadConfig
from registry.models import Connector
from registry.secrets import digest_of
from registry.services import lock_policy

ASKED = "connector.acceptance_asked"


def waiting_change(connector: Connector) -> str:
    """A digest of its drift and of the versions that wait for staff. Empty where there is nothing to accept."""
    found, undecided = drift.findings(connector), lifecycle.undecided(connector.tools.all())
    if not (found or undecided.exists()):
        return ""
    return digest_of([drift.stamp(found), lifecycle.stamp(undecided)])[:16]


def ever_asked() -> set[str]:
    return set(Event.objects.filter(type=ASKED).values_list("connector", flat=True))


def open_request(connector: Connector) -> Event | None:
    """The request for what waits now, if there is one."""
    last = Event.objects.filter(type=ASKED, connector=connector.name).order_by("at").last()
    return last if last and last.details["change"] == waiting_change(connector) else None


@transaction.atomic
def ask(connector: Connector, *, by: User) -> None:
    lock_policy()
    change, security = waiting_change(connector), staff.members(staff.SECURITY)
    if not change:
        raise BadConfig(_("No change waits to be accepted."))
    if not security:
        raise BadConfig(_("Nobody is in the group security, so there is nobody to ask."))
    if open_request(connector):
        return
    events.record(ASKED, actor=by, connector=connector.name, change=change)
    with translation.override(None):  # Others read it, so it must not take the asker's language.
        title = _("%(person)s asks you to accept the changes to %(name)s") % {"person": by.username, "name": connector}
    notifications.notify(security, title, health.admin_url(connector), key=f"accept:{connector.pk}:{change}")
