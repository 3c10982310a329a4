import uuid

from django.conf import settings
from django.db import models
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from registry.models import Agent, Connector


class State(models.TextChoices):
    OPEN = "open", _("waiting")
    APPROVED = "approved", _("approved")
    REJECTED = "rejected", _("rejected")
    EXPIRED = "expired", _("expired")
    WITHDRAWN = "withdrawn", _("withdrawn")


class Approval(models.Model):
    """One thing that waits for people. No column holds a parameter: the subject keeps those, encrypted."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    kind = models.CharField(_("kind"), max_length=40)
    subject_id = models.CharField(max_length=64)
    digest = models.CharField(max_length=64)  # Of all that the approvers agree to.
    terms = models.JSONField(default=dict, blank=True)  # Of a change to policy: what the digest covers.
    title = models.CharField(_("title"), max_length=400)
    why = models.TextField(_("why it waits"))
    connector = models.ForeignKey(Connector, models.SET_NULL, null=True, blank=True, verbose_name=_("connector"))
    agent = models.ForeignKey(Agent, models.SET_NULL, null=True, blank=True, verbose_name=_("agent"))
    user = models.CharField(_("user"), max_length=200, blank=True)  # For whom it is asked.
    aliases = models.JSONField(default=list, blank=True)  # Keyed digests of that user's other names.
    quorum = models.PositiveSmallIntegerField(_("quorum"), default=1)
    state = models.CharField(_("state"), max_length=10, choices=State, default=State.OPEN)
    created_at = models.DateTimeField(_("asked at"), default=timezone.now)
    expires_at = models.DateTimeField(_("expires at"))
    closed_at = models.DateTimeField(_("closed at"), null=True, blank=True)
    announced = models.BooleanField(default=False)
    reminded = models.BooleanField(default=False)

    class Meta:
        verbose_name = _("approval")
        verbose_name_plural = _("approvals")
        default_permissions = ("view",)
        indexes = [
            models.Index(fields=["expires_at"], condition=models.Q(state="open"), name="open_approvals"),
            models.Index(fields=["subject_id"], name="approvals_by_subject"),
        ]

    def __str__(self) -> str:
        return self.title

    @property
    def is_open(self) -> bool:
        return self.state == State.OPEN and self.expires_at > timezone.now()


class Signature(models.Model):
    """One person's decision."""

    approval = models.ForeignKey(Approval, models.CASCADE, related_name="signatures")
    staff = models.ForeignKey(settings.AUTH_USER_MODEL, models.PROTECT, related_name="+")
    approves = models.BooleanField()
    comment = models.TextField(blank=True)  # Masked.
    at = models.DateTimeField(default=timezone.now)

    class Meta:
        default_permissions = ()
        ordering = ["at"]

    def __str__(self) -> str:
        return str(self.staff)


class Notification(models.Model):
    """One line in one person's inbox."""

    person = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, related_name="+")
    key = models.CharField(max_length=200)
    title = models.TextField(_("title"))
    url = models.TextField()
    created_at = models.DateTimeField(default=timezone.now)
    read = models.BooleanField(default=False)

    class Meta:
        verbose_name = _("notification")
        verbose_name_plural = _("notifications")
        default_permissions = ()
        constraints = [models.UniqueConstraint(fields=["key", "person"], name="one_notification_per_key")]

    def __str__(self) -> str:
        return self.title


class Delivery(models.TextChoices):
    PENDING = "pending"
    SENT = "sent"
    DEAD = "dead"
    DISCARDED = "discarded"


class Message(models.Model):
    """A row of the outbox. It names its target and never holds an address, which may be a secret."""

    channel = models.CharField(max_length=20)
    target = models.CharField(max_length=64)
    key = models.CharField(max_length=200)
    payload = models.JSONField()
    state = models.CharField(max_length=10, choices=Delivery, default=Delivery.PENDING)
    created_at = models.DateTimeField(default=timezone.now)
    due_at = models.DateTimeField()  # While it is being sent, the end of the lease.
    lease = models.UUIDField(null=True)
    attempts = models.PositiveSmallIntegerField(default=0)
    problem = models.TextField(blank=True)
    sent_at = models.DateTimeField(null=True)

    class Meta:
        default_permissions = ()
        constraints = [models.UniqueConstraint(fields=["key", "channel", "target"], name="one_message_per_key")]
        indexes = [
            models.Index(fields=["state", "channel", "target", "due_at"], name="messages_by_target"),
            models.Index(fields=["channel", "sent_at"], name="messages_by_time"),
        ]

    def __str__(self) -> str:
        return self.key


class CallbackSecret(models.Model):
    agent = models.OneToOneField(Agent, models.CASCADE, primary_key=True, related_name="+")
    encrypted = models.BinaryField()

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return str(self.agent)
