"""The ledger's tables. Only `gateway.ledger` writes to them."""

from typing import Any

import pgtrigger
from django.db import models
from django.db.models import F, Q, Value
from django.db.models.functions import Cast, Coalesce, Now, NullIf
from django.utils.translation import gettext_lazy as _

from gateway.domain.states import OPEN, TRANSITIONS, Kind, Status

_LABELS = {
    Status.PENDING_APPROVAL: _("pending approval"),
    Status.QUEUED: _("queued"),
    Status.RUNNING: _("running"),
    Status.SUCCEEDED: _("succeeded"),
    Status.FAILED: _("failed"),
    Status.UNKNOWN: _("unknown"),
    Status.REFUSED: _("refused"),
    Status.REJECTED: _("rejected"),
    Status.EXPIRED: _("expired"),
    Status.CANCELLED: _("cancelled"),
    Status.SHADOWED: _("shadowed"),
}
STATUSES: list[tuple[str, Any]] = [(status.value, _LABELS[status]) for status in Status]
# Whose list a call is in, within its agent: its user's, or with no user its session's. So one index serves both.
OWNER = Coalesce(NullIf("user", Value("")), Cast("session_id", models.TextField()), output_field=models.TextField())


class _LegalTransitions(pgtrigger.FSM):
    when = pgtrigger.After  # For a trigger that runs before an update, PostgreSQL locks each row in a step of its own.


class Call(models.Model):
    """An accepted call. Ids are plain, so that a call outlives its agent and its tool, and admits with no lookups."""

    id = models.UUIDField(primary_key=True)  # Ordered by time. A held call's approval has the same id.
    status = models.CharField(_("status"), max_length=16, choices=STATUSES)
    agent_id = models.BigIntegerField()
    agent = models.CharField(_("agent"), max_length=64)
    session_id = models.UUIDField(_("session"))
    user = models.CharField(_("user"), max_length=200, blank=True)
    person = models.CharField(max_length=64, db_default="")  # The key of a verified user's identity.
    tenant = models.CharField(_("tenant"), max_length=200, blank=True)
    connector = models.CharField(_("connector"), max_length=40)
    system = models.CharField(max_length=61)  # The connector and, outside production, `@environment`.
    tool = models.CharField(_("tool"), max_length=320)
    trace_id = models.CharField(_("trace"), max_length=32)
    created_at = models.DateTimeField(_("accepted at"), db_default=Now())
    finished_at = models.DateTimeField(_("finished at"), null=True)

    writes = models.BooleanField()  # It may change something in the system.
    held = models.BooleanField()
    stands_in = models.BooleanField()  # A person resubmitted a dead letter as this call.
    background = models.BooleanField()  # Held or async: a worker runs it.
    kind = models.CharField(max_length=10, null=True)  # noqa: DJ001 - A `Kind`, or null for an ordinary call.
    parent = models.UUIDField(null=True)  # The workflow whose step it is.
    waits_on = models.UUIDField(null=True)  # The step for which this workflow is parked.
    fingerprint = models.CharField(max_length=64, null=True)  # noqa: DJ001 - Equal for identical calls; null for a plain read.
    digest = models.CharField(max_length=64, null=True)  # noqa: DJ001 - Of all that must not change before it runs.

    run_after = models.DateTimeField(null=True)  # When a worker may next pick it up.
    start_by = models.DateTimeField(null=True)  # When it expires unless it has started.
    lease = models.BigIntegerField(null=True)  # Names the one attempt that may finish it.
    lease_until = models.DateTimeField(null=True)

    reserved = models.TextField(null=True)  # noqa: DJ001 - What it took from a budget, as JSON.
    retryable = models.BooleanField(db_default=False)  # It failed with no effect, so its keys are free again.
    unproven = models.BooleanField(db_default=False)  # It failed, yet may have acted, so it keeps its budget and keys.
    dead = models.BooleanField(db_default=False)  # A dead letter: it waits for a person.
    unannounced = models.BooleanField(db_default=False)  # Its outcome has yet to reach the outbox.
    resubmitted_as = models.UUIDField(_("resubmitted as"), null=True)

    facts = models.TextField(null=True)  # noqa: DJ001 - What its events say, masked.
    request = models.BinaryField(null=True)  # Encrypted, and kept only while it is needed.
    outcome = models.BinaryField(null=True)  # Likewise.

    class Meta:
        verbose_name = _("call")
        verbose_name_plural = _("calls")
        default_permissions = ("view",)
        permissions = [("settle_call", "Can cancel, resubmit, discard and settle calls")]
        indexes = [
            models.Index(F("agent_id"), OWNER, F("id"), name="calls_by_owner"),
            models.Index(fields=["connector", "id"], name="calls_by_connector"),
            # A plain read that succeeds is in neither of the next two.
            models.Index(
                F("status"),
                F("agent_id"),
                OWNER,
                F("id"),
                condition=~Q(status__in=["running", "succeeded"]),
                name="calls_by_status",
            ),
            models.Index(
                fields=["session_id", "tool", "id"],
                condition=Q(status="succeeded", outcome__isnull=False),
                name="kept_results",
            ),
            models.Index(fields=["connector", "run_after"], condition=Q(status="queued"), name="queued_calls"),
            models.Index(
                fields=["status", "agent_id"], condition=Q(status__in=list(map(str, OPEN))), name="open_calls"
            ),
            models.Index(
                fields=["fingerprint"],
                condition=Q(fingerprint__isnull=False)
                & (~Q(status__in=["succeeded", "failed", "shadowed"]) | Q(stands_in=True)),
                name="identical_calls",
            ),
            models.Index(fields=["run_after"], condition=Q(status="running", kind="workflow"), name="open_workflows"),
            models.Index(fields=["parent"], condition=Q(parent__isnull=False), name="steps"),
            models.Index(fields=["id"], condition=Q(dead=True), name="dead_letters"),
            models.Index(fields=["id"], condition=Q(unannounced=True), name="unannounced_calls"),
        ]
        triggers = [
            _LegalTransitions(
                name="legal_transitions",
                field="status",
                transitions=[(old.value, new.value) for old, following in TRANSITIONS.items() for new in following],
                # The trigger's function is slow, so the one legal move that nearly every call makes does not run it.
                condition=pgtrigger.Condition("NOT (OLD.status = 'running' AND NEW.status = 'succeeded')"),
            )
        ]

    def __str__(self) -> str:
        return f"{self.tool} ({self.id})"

    @property
    def needs_check(self) -> bool:
        """Whether sending it again could do its work twice."""
        if self.unproven and self.kind == Kind.WORKFLOW:  # Its steps have keys, so only one that failed can repeat.
            return Call.objects.filter(parent=self.id, unproven=True).exists()
        return self.status == Status.UNKNOWN or self.unproven


class DeadLetter(Call):
    class Meta:
        proxy = True
        verbose_name = _("dead letter")
        verbose_name_plural = _("dead letters")
        default_permissions = ()


class Key(models.Model):
    """A claim on an idempotency key or a challenge code. It lasts as long as its call is kept."""

    digest = models.CharField(max_length=64, primary_key=True)
    call = models.ForeignKey(Call, models.CASCADE, db_constraint=False, related_name="keys")
    derived = models.BooleanField()  # From business fields, not chosen by the caller.

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return self.digest[:12]


class Meter(models.Model):
    """How much of a rate or a budget is used in the current period."""

    key = models.TextField(primary_key=True)
    used = models.DecimalField(max_digits=60, decimal_places=24)
    ends_at = models.DateTimeField()

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return self.key


class Circuit(models.Model):
    """The breaker and the health of one connector in one environment, shared by all processes."""

    system = models.CharField(max_length=61, primary_key=True)
    streak = models.IntegerField(db_default=0)  # Failures in a row.
    calls = models.IntegerField(db_default=0)  # In the current window, but for successes that meters count.
    failures = models.IntegerField(db_default=0)
    window_ends = models.DateTimeField(db_default=Now())
    open_until = models.DateTimeField(null=True)  # Null while the breaker is closed; once past, probes may go.
    openings = models.IntegerField(db_default=0)  # Since it was last closed.
    probes = models.IntegerField(db_default=0)
    passed = models.IntegerField(db_default=0)
    announced = models.BooleanField(db_default=False)  # Its owners know that it is open.

    checked_at = models.DateTimeField(null=True)
    failed_checks = models.IntegerField(db_default=0)
    degraded = models.BooleanField(db_default=False)
    problem = models.TextField(db_default="")

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return self.system
