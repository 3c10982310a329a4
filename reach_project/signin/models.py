"""Codes, refresh tokens and each client's OAuth registration are in allauth's tables. These hold the rest."""

from django.contrib.auth.models import User
from django.db import models
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from permissions.models import Session


class Member(models.Model):
    """A person's groups in the company, which an agent's `sign_in` names. They give no right in the admin."""

    user = models.OneToOneField(User, models.CASCADE, primary_key=True, related_name="member")
    groups = models.JSONField(default=list)
    checked_at = models.DateTimeField(null=True)  # When the identity provider last gave them. Null for a local person.

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return str(self.user)


class Client(models.Model):
    """A program that people sign in with. One that registers itself again, under a new id, is still the same row."""

    class Kind(models.TextChoices):
        REGISTERED = "registered", _("registered by staff")
        DOCUMENT = "document", _("metadata document")
        DYNAMIC = "dynamic", _("registered itself")

    key = models.CharField(_("id"), max_length=100, unique=True)  # What its sessions have as `client`.
    name = models.CharField(_("name"), max_length=100)
    kind = models.CharField(_("kind"), max_length=10, choices=Kind.choices)
    blocked = models.BooleanField(_("blocked"), default=False)
    created_at = models.DateTimeField(_("created"), default=timezone.now)

    class Meta:
        verbose_name = _("client")
        verbose_name_plural = _("clients")
        ordering = ["name", "id"]

    def __str__(self) -> str:
        return self.name


class AllowedAddress(models.Model):
    """Where a sign-in may return to besides loopback, or a host whose client metadata documents are fetched."""

    class Kind(models.TextChoices):
        REDIRECT = "redirect", _("redirect address")
        HOST = "host", _("host of metadata documents")

    kind = models.CharField(_("kind"), max_length=8, choices=Kind.choices)
    value = models.CharField(_("address"), max_length=500, unique=True)

    class Meta:
        verbose_name = _("allowed address")
        verbose_name_plural = _("allowed addresses")
        default_permissions = ("view", "add", "delete")
        ordering = ["value"]

    def __str__(self) -> str:
        return self.value


class Connection(models.Model):
    """One person's use of one agent from one client. It lasts as long as its session, through every refresh."""

    session = models.OneToOneField(Session, models.CASCADE, primary_key=True, related_name="connection")
    user = models.ForeignKey(User, models.CASCADE, related_name="connections", verbose_name=_("person"))
    client = models.ForeignKey(Client, models.CASCADE, related_name="connections", verbose_name=_("client"))
    registration_id = models.CharField(max_length=100)  # The OAuth `client_id`.
    # allauth's name for a code and the tokens that follow from it. Null where the provider's assertion opened it.
    grant_id = models.CharField(max_length=32, null=True, unique=True)  # noqa: DJ001
    redirect_uri = models.TextField(blank=True)
    refreshed_at = models.DateTimeField(_("last refreshed"), null=True)  # Null until the client has used its code.

    class Meta:
        verbose_name = _("connection")
        verbose_name_plural = _("connections")
        default_permissions = ()

    def __str__(self) -> str:
        return f"{self.user}: {self.client}"
