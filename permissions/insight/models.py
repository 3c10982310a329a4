"""Reviews, and the use of grants that they show. The database refuses any change to a review that is signed off."""

import pgtrigger
from django.db import models
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from permissions.models import Grant


class Access(Grant):
    """A proxy that gives the access matrix an admin URL and a view permission."""

    class Meta:
        proxy = True
        verbose_name = _("access matrix")
        verbose_name_plural = _("access matrix")
        default_permissions = ("view",)


class Explanation(Grant):
    """A proxy that gives the explain page an admin URL and a view permission."""

    class Meta:
        proxy = True
        verbose_name = _("explain")
        verbose_name_plural = _("explain")
        default_permissions = ("view",)


class LastUse(models.Model):
    """When a tool was last called under a grant, by the audit log as far as the bookmark `usage`."""

    pk = models.CompositePrimaryKey("grant_id", "tool")
    grant_id = models.BigIntegerField()
    tool = models.TextField()
    at = models.DateTimeField()

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return f"#{self.grant_id} {self.tool}"


class Review(models.Model):
    started_by = models.CharField(_("started by"), max_length=200)
    started_at = models.DateTimeField(_("started at"), default=timezone.now)
    signed_by = models.CharField(_("signed off by"), max_length=200, blank=True)
    signed_at = models.DateTimeField(_("signed off at"), null=True)
    archived_until = models.DateTimeField(null=True)  # Set where the log did not cover the period of use.

    class Meta:
        verbose_name = _("review")
        verbose_name_plural = _("reviews")
        ordering = ["-id"]
        triggers = [
            pgtrigger.Protect(
                name="signed_off",
                operation=pgtrigger.Update | pgtrigger.Delete,
                condition=pgtrigger.Q(old__signed_at__isnull=False),
            )
        ]

    def __str__(self) -> str:
        return _("Review %s") % self.pk


class Choice(models.TextChoices):
    KEEP = "keep", _("keep")
    REVOKE = "revoke", _("revoke")


class ReviewLine(models.Model):
    """One grant as its reviewer saw it. A copy, so that it outlives the grant."""

    review = models.ForeignKey(Review, models.CASCADE, related_name="lines")
    grant_id = models.BigIntegerField()
    role = models.CharField(max_length=64)
    agents = models.JSONField()
    tools = models.JSONField()
    patterns = models.JSONField()
    rules = models.JSONField()
    granted_by = models.CharField(max_length=200)
    granted_at = models.DateTimeField()
    used = models.IntegerField()  # How many of its tools were called.
    last_used_at = models.DateTimeField(null=True)
    choice = models.CharField(max_length=6, choices=Choice, blank=True)
    chosen_by = models.CharField(max_length=200, blank=True)
    chosen_at = models.DateTimeField(null=True)
    outcome = models.CharField(max_length=40, blank=True)  # What signing off did with it.

    class Meta:
        default_permissions = ()
        ordering = ["id"]
        triggers = [
            pgtrigger.Trigger(
                name="signed_off",
                when=pgtrigger.Before,
                operation=pgtrigger.Insert | pgtrigger.Update | pgtrigger.Delete,
                func="IF EXISTS (SELECT FROM permissions_review WHERE id IN (OLD.review_id, NEW.review_id) "
                "AND signed_at IS NOT NULL) THEN RAISE EXCEPTION 'A signed-off review cannot be changed.'; END IF; "
                "RETURN coalesce(NEW, OLD);",
            )
        ]

    def __str__(self) -> str:
        return f"#{self.grant_id}"
