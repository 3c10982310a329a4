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
    title = models.CharField(_("title"), max_length=400)
    why = models.TextField(_("why it waits"))
    connector = models.ForeignKey(Connector, models.SET_NULL, null=True, blank=True, verbose_name=_("connector"))
    agent = models.ForeignKey(Agent, models.SET_NULL, null=True, blank=True, verbose_name=_("agent"))
    user = models.CharField(_("user"), max_length=200, blank=True)  # For whom it is asked.
    quorum = models.PositiveSmallIntegerField(_("quorum"), default=1)
    state = models.CharField(_("state"), max_length=10, choices=State, default=State.OPEN)
    created_at = models.DateTimeField(_("asked at"), default=timezone.now)
    expires_at = models.DateTimeField(_("expires at"))
    closed_at = models.DateTimeField(_("closed at"), null=True, blank=True)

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
