"""The calls that watched labels would have held."""

from datetime import timedelta

from django.db.models import Q
from django.utils import timezone
from django.utils.translation import gettext as _

from audit.models import Event
from permissions.models import GrantedTool
from reach_project.admin.display import Detail, Notice, Table, link, when
from registry import catalogue
from registry.adapters.base import Risk
from registry.labels import SENDING
from registry.models import Connector

DAYS, ROWS = 7, 200


def has_any(connector: Connector) -> bool:
    on_tools = connector.tools.filter(stored_settings__has_key="watch_labels")
    return bool(connector.settings.watch_labels) or on_tools.exists()


def _could_be_held() -> Q:
    """Most calls are reads that no label can hold. Both parts of this have an index, so those are never scanned."""
    sending = [tool.name for tool in catalogue.load().tools.values() if SENDING & (tool.labels | tool.watched_labels)]
    with_lookup = GrantedTool.objects.filter(grant__stored_rules__has_key="require").values_list(
        "tool__name", flat=True
    )
    return ~Q(risk=Risk.READ.value) | Q(tool__in=[*sending, *with_lookup])


def detail() -> Detail:
    """For all connectors, since a label that is watched on one holds the calls of others."""
    recent = Event.objects.filter(_could_be_held(), at__gte=timezone.now() - timedelta(days=DAYS), type="call.started")
    found = list(recent.filter(data__contains='"would_hold":').order_by("-at")[: ROWS + 1])
    rows = [
        [link(event, when(event.at)), event.agent, event.user, event.tool, _(event.details["would_hold"])]
        for event in found[:ROWS]
        # A parameter may have that name too, and a call may have waited for another reason.
        if "would_hold" in event.details and not event.details.keys() & {"approvers", "confirmed"}
    ]
    page = Detail(_("Watched labels"), _("These calls ran, and would have waited had the watched labels been on."))
    if len(found) > ROWS:
        page.notices.append(Notice(_("There are more than are shown here.")))
    columns = [_("Time"), _("Agent"), _("User"), _("Tool"), _("Reason")]
    page.tables = [Table(_("The last %d days") % DAYS, columns, rows, _("None."))]
    return page
