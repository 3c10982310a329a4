"""Events, and what proves them. Rows come from `audit_append` and the sealer; triggers refuse to change them."""

from functools import cached_property
from typing import Any

from django.contrib.postgres.fields import ArrayField
from django.contrib.postgres.indexes import GinIndex
from django.db import models
from django.db.models import Q
from django.utils.translation import gettext_lazy as _

from audit import exactjson

# The events of calls that a search by id can miss: from before ids were indexed, and with more than are indexed.
NOT_INDEXED = Q(data__startswith='{"params":') & ~Q(data__startswith='{"params":{},')
PARTLY_INDEXED = Q(data__startswith='{"indexed":false')


class Event(models.Model):
    at = models.DateTimeField(_("time"))
    type = models.TextField(_("type"))
    actor = models.TextField(_("actor"))
    call_id = models.UUIDField(_("call"), null=True)
    session_id = models.TextField(_("session"), null=True)  # noqa: DJ001
    agent = models.TextField(_("agent"))
    user = models.TextField(_("user"))
    tenant = models.TextField(_("tenant"))
    connector = models.TextField(_("connector"))
    tool = models.TextField(_("tool"))
    risk = models.TextField(_("risk"))
    status = models.TextField(_("status"))
    trace_id = models.TextField(_("trace"))
    digests = ArrayField(models.BigIntegerField())
    data = models.TextField()  # A JSON object, kept as the bytes that were signed. Read it through `details`.

    class Meta:
        verbose_name = _("event")
        verbose_name_plural = _("events")
        default_permissions = ("view",)
        permissions = [("export_event", "Can export events"), ("reveal_event", "Can reveal original values")]
        # Every call pays for each index twice. So the commonest values are left out: a scan by time finds them.
        indexes = [
            models.Index(name="audit_by_time", fields=["at"]),
            models.Index(name="audit_by_call", fields=["call_id"]),
            models.Index(name="audit_by_session", fields=["session_id"]),
            models.Index(name="audit_by_trace", fields=["trace_id"]),
            models.Index(name="audit_by_agent", fields=["agent", "at"]),
            models.Index(name="audit_by_tool", fields=["tool", "at"]),
            models.Index(name="audit_by_user", fields=["user", "at"], condition=~Q(user="")),
            models.Index(name="audit_by_tenant", fields=["tenant", "at"], condition=~Q(tenant="")),
            models.Index(name="audit_by_connector", fields=["connector", "at"]),
            models.Index(name="audit_by_risk", fields=["risk", "at"], condition=~Q(risk="read")),
            models.Index(
                name="audit_by_status", fields=["status", "at"], condition=~Q(status__in=["running", "succeeded"])
            ),
            models.Index(
                name="audit_by_type", fields=["type", "at"], condition=~Q(type__in=["call.started", "call.finished"])
            ),
            models.Index(name="audit_by_actor", fields=["actor", "at"], condition=~Q(actor__startswith="agent:")),
            models.Index(name="audit_not_indexed", fields=["at"], condition=NOT_INDEXED),
            models.Index(name="audit_partly_indexed", fields=["at"], condition=PARTLY_INDEXED),
            GinIndex(name="audit_by_digest", fields=["digests"], condition=~Q(digests=[]), gin_pending_list_limit=512),
        ]

    def __str__(self) -> str:
        return f"Event {self.type} {self.tool}".strip()

    @cached_property
    def details(self) -> dict[str, Any]:
        """All that is not a column: params, reason, error, duration_ms, before, after and so on."""
        return dict(exactjson.loads(self.data))


class Original(models.Model):
    """Encrypted parameters or a result. Only its digest is in the chain, so that it can expire."""

    pk = models.CompositePrimaryKey("kind", "event_id")
    kind = models.TextField()
    event_id = models.BigIntegerField()
    blob = models.BinaryField()

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return f"{self.kind} of event {self.event_id}"


class Pending(models.Model):
    """An event that waits to be sealed. It commits with its event, so a late commit is never skipped."""

    event = models.OneToOneField(Event, models.DO_NOTHING, primary_key=True, db_constraint=False)
    mac = models.TextField()

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return f"event {self.event_id}"


class Seal(models.Model):
    """An event's place in the log. `seq` counts from 1 and has no gaps."""

    seq = models.BigIntegerField(primary_key=True)
    event = models.OneToOneField(Event, models.DO_NOTHING, db_constraint=False)

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return f"seq {self.seq}"


class Checkpoint(models.Model):
    """The signed Merkle root of a run of events, linked to the checkpoint before it."""

    last = models.BigIntegerField(primary_key=True)
    line = models.TextField()  # As exported.
    leaves = models.BinaryField()  # 32 bytes an event, to build proofs from.

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return f"checkpoint {self.last}"


class Archive(models.Model):
    """A signed statement that the events up to `last` were moved to a file. Only these can be deleted."""

    last = models.BigIntegerField(primary_key=True)
    line = models.TextField()

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return f"archive {self.last}"


class Bookmark(models.Model):
    """How far one reader has got in the sealed log. See `audit.bookmarks`."""

    name = models.TextField(primary_key=True)
    seq = models.BigIntegerField(default=0)

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return f"{self.name} at {self.seq}"


class FeedToken(models.Model):
    """Lets a SIEM read the feed, and nothing else."""

    name = models.CharField(_("name"), max_length=100, unique=True)
    digest = models.CharField(max_length=64, unique=True, editable=False)
    created_at = models.DateTimeField(_("created"), auto_now_add=True)
    last_used_at = models.DateTimeField(_("last used"), null=True, editable=False)

    class Meta:
        verbose_name = _("SIEM token")
        verbose_name_plural = _("SIEM tokens")

    def __str__(self) -> str:
        return self.name
