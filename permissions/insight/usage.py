"""What grants are really used for, and narrowing a role to that."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from django.contrib.postgres.aggregates import ArrayAgg
from django.db import connection, transaction
from django.db.models import Max, QuerySet, TextField
from django.db.models.expressions import RawSQL
from django.utils import timezone
from django.utils.translation import gettext as _

from audit import bookmarks, exactjson
from audit.models import Event, Pending, Seal
from permissions import services
from permissions.insight import history
from permissions.insight.models import LastUse
from permissions.models import Grant, GrantedTool, Role
from registry.adapters.base import BadConfig
from registry.secrets import digest_of
from registry.services import lock_policy
from registry.staff import Actor

PERIOD = timedelta(days=30)
BOOKMARK = "usage"

LastUses = dict[tuple[int, str], datetime]  # By grant and tool.

_STORE = """
INSERT INTO permissions_lastuse AS known (grant_id, tool, at)
SELECT * FROM unnest(%s::bigint[], %s::text[], %s::timestamptz[])
ON CONFLICT (grant_id, tool) DO UPDATE SET at = greatest(known.at, excluded.at)
"""

# PostgreSQL reads no JSON that spells a NUL, and an agent's parameters may.
_DECIDING = RawSQL(r"replace(data, '\u0000', '\u0001')::json ->> 'grants'", [], output_field=TextField())


@dataclass(frozen=True)
class Use:
    grant: Grant
    tools: list[str]
    used: dict[str, datetime]  # When each was last called under this grant, within the period.

    @property
    def unused(self) -> list[str]:
        return [tool for tool in self.tools if tool not in self.used]

    @property
    def last(self) -> datetime | None:
        return max(self.used.values(), default=None)

    @property
    def young(self) -> bool:
        """Whether the grant is newer than `PERIOD`, so that a lack of use says little."""
        return self.grant.granted_at > timezone.now() - PERIOD


def of(grants: QuerySet[Grant]) -> list[Use]:
    """A grant is used by each call that it matched, whatever became of the call."""
    granted = GrantedTool.objects.filter(grant__in=grants)
    tools = dict(granted.values_list("grant").annotate(names=ArrayAgg("tool__name")))
    last = _last_uses(grants)
    found = []
    for grant in grants.select_related("role").order_by("role__name", "pk"):
        names = sorted(tools.get(grant.pk, ()))
        found.append(Use(grant, names, {name: last[grant.pk, name] for name in names if (grant.pk, name) in last}))
    return found


def _last_uses(grants: QuerySet[Grant]) -> LastUses:
    """The rollup, and the events that it lacks. The bookmark is read first, so that a rollup meanwhile hides none."""
    seq = bookmarks.position(BOOKMARK)
    newer = Seal.objects.filter(seq__gt=seq).values("event").union(Pending.objects.values("event"), all=True)
    last = _uses_in(Event.objects.filter(pk__in=newer))
    rolled_up = LastUse.objects.filter(grant_id__in=grants.values("pk"), at__gte=timezone.now() - PERIOD)
    for grant_id, tool, at in rolled_up.values_list("grant_id", "tool", "at"):
        last[grant_id, tool] = max(at, last.get((grant_id, tool), at))
    return last


def _uses_in(events: QuerySet[Event]) -> LastUses:
    calls = events.filter(type__in=("call.started", "call.held", "call.queued"), at__gte=timezone.now() - PERIOD)
    last: LastUses = {}
    for tool, deciding, at in calls.values_list("tool", _DECIDING).annotate(last=Max("at")).order_by("last"):
        for grant_id in exactjson.loads(deciding or "[]"):
            last[grant_id, tool] = at
    return last


def roll_up() -> None:
    with bookmarks.next_events(BOOKMARK) as events:
        if last := _uses_in(events):
            with connection.cursor() as cursor:
                cursor.execute(_STORE, [[key[0] for key in last], [key[1] for key in last], list(last.values())])
            LastUse.objects.filter(at__lt=timezone.now() - PERIOD).delete()


def plan_digest(uses: list[Use]) -> str:
    """A digest of the tools that narrowing would remove, to detect a stale page."""
    return digest_of([[use.grant.pk, use.unused] for use in uses if use.unused])


def narrow_role(role: Role, shown: str, *, by: Actor) -> int:
    """Take the unused tools out of the role's grants, if those are still the ones `shown`. Returns how many."""
    uses = of(role.grants.all())  # Reading the log can be slow, so do it before taking the lock.
    with transaction.atomic():
        lock_policy()
        current = set(GrantedTool.objects.filter(grant__role=role).values_list("grant", "tool__name"))
        if plan_digest(uses) != shown or current != {(use.grant.pk, tool) for use in uses for tool in use.tools}:
            raise BadConfig(_("The role was changed or used since this page was opened. Look at what goes now."))
        services.revoke([use.grant for use in uses if use.unused and not use.used], by=by)
        for use in uses:
            if use.unused and use.used:
                services.narrow(use.grant, list(use.used), by=by)
    return sum(len(use.unused) for use in uses)


def gap() -> datetime | None:
    """Where retention has archived part of the period, the moment from which use is known."""
    edge = history.archived_until()
    return edge if edge and edge > timezone.now() - PERIOD else None
