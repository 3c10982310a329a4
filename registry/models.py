import copy
from typing import Any

import pgtrigger
from django.core.validators import RegexValidator
from django.db import models
from django.utils.translation import gettext_lazy as _

from registry import adapters
from registry.adapters.base import Adapter, Config, Risk
from registry.settings import PRODUCTION, AgentSettings, ConnectorSettings, ToolSettings

RISKS = [(Risk.READ.value, _("read")), (Risk.WRITE.value, _("write")), (Risk.HIGH.value, _("high"))]

# No double or trailing separator, so that `<connector>__<name>` has one reading, in MCP and in variable names.
connector_name = RegexValidator(
    r"\A[A-Za-z][A-Za-z0-9]*([_-][A-Za-z0-9]+)*\Z",
    _("Start with a letter; then use letters, digits and single - or _."),
)
plain_name = RegexValidator(r"\A\w[\w.-]*\Z", _("Use letters, digits, dots, - and _."))


def advance_epoch() -> pgtrigger.Trigger:
    """For every table that a snapshot reads. It fires before the statement, so changes to policy queue up in order."""
    return pgtrigger.Trigger(
        name="advance_epoch",
        level=pgtrigger.Statement,
        when=pgtrigger.Before,
        operation=pgtrigger.Insert | pgtrigger.Update | pgtrigger.Delete | pgtrigger.Truncate,
        func="INSERT INTO registry_epoch AS e VALUES (1, 1) ON CONFLICT (id) DO UPDATE SET value = e.value + 1; "
        "RETURN NULL;",
    )


class Epoch(models.Model):
    """One row, which counts changes to policy and catalogue."""

    id = models.SmallIntegerField(primary_key=True)
    value = models.BigIntegerField()

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return str(self.value)


class Connector(models.Model):
    name = models.CharField(_("name"), max_length=40, unique=True, validators=[connector_name])
    type = models.CharField(_("type"), max_length=40, default="rest")
    stored_config = models.JSONField(default=dict, blank=True)
    stored_settings = models.JSONField(default=dict, blank=True)
    enabled = models.BooleanField(_("enabled"), default=True)
    # Digests of the destinations to which secrets from the process's variables may go. Only `reach apply` sets them.
    confirmed_destinations = models.JSONField(default=list, blank=True)

    environment = PRODUCTION

    class Meta:
        verbose_name = _("connector")
        verbose_name_plural = _("connectors")
        ordering = ["name"]
        permissions = [("own_connector", "Owns the connector"), ("approve_connector", "Decides its held calls")]
        triggers = [advance_epoch()]

    def __str__(self) -> str:
        return self.name

    @property
    def adapter_class(self) -> "AdapterClass":
        return adapters.available(self.type)

    @property
    def config(self) -> Config:
        return self.adapter_class.config_class.model_validate(self.stored_config)

    @property
    def settings(self) -> ConnectorSettings:
        return ConnectorSettings.model_validate(self.stored_settings)

    def everywhere(self) -> dict[str, "Connector"]:
        """The connector as each of its environments sees it. No other inherits where production's secrets go."""
        found = {PRODUCTION: self}
        for environment, own in self.stored_settings.get("environments", {}).items():
            destination, view = self.config.destination(), copy.copy(self)
            shared = {key: value for key, value in self.stored_config.items() if key not in destination}
            view.environment, view.stored_config = environment, shared | own
            found[environment] = view
        return found

    def slot(self, secret: str) -> str:
        """The name under which this environment keeps a secret."""
        return secret if self.environment == PRODUCTION else f"{self.environment}__{secret}"


AdapterClass = type[Adapter[Any]]


class ConnectorSecret(models.Model):
    connector = models.ForeignKey(Connector, models.CASCADE, related_name="secrets")
    name = models.CharField(max_length=64)
    encrypted = models.BinaryField()
    destination = models.CharField(max_length=64)  # The digest of the destination that it was entered for.
    entered_at = models.DateTimeField(auto_now=True)

    class Meta:
        default_permissions = ()
        constraints = [models.UniqueConstraint(fields=["connector", "name"], name="one_secret_per_name")]
        triggers = [advance_epoch()]

    def __str__(self) -> str:
        return self.name


class StoredDocument(models.Model):
    """The document that a connector's tools were last imported from."""

    connector = models.OneToOneField(Connector, models.CASCADE, primary_key=True, related_name="document")
    entry = models.CharField(max_length=255)
    archive = models.BinaryField()  # A zip of its files.
    digest = models.CharField(max_length=64)

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return self.entry


class Tool(models.Model):
    connector = models.ForeignKey(Connector, models.CASCADE, related_name="tools", verbose_name=_("connector"))
    name = models.CharField(_("name"), max_length=320, unique=True)  # `<connector>.<name>`
    stored_settings = models.JSONField(default=dict, blank=True)
    version = models.ForeignKey("SchemaVersion", models.SET_NULL, null=True, related_name="+")
    removed = models.BooleanField(_("removed"), default=False)  # Its connector no longer offers it.
    closed_at = models.DateTimeField(null=True, blank=True)  # Since when it takes no new session.
    drift = models.TextField(_("drift"), blank=True)  # How the system differs from its version. It takes no call then.
    # The digest of what its connector last described, or empty. While it is the same, imports leave the tool alone.
    offered = models.CharField(max_length=64, blank=True)
    # What waits for staff: a version, or its removal. Once they accept, it takes effect at `switch_at`.
    next_version = models.ForeignKey("SchemaVersion", models.SET_NULL, null=True, blank=True, related_name="+")
    leaving = models.BooleanField(default=False)
    switch_at = models.DateTimeField(null=True, blank=True)
    notice = models.TextField(blank=True)  # What agents are told until then.
    lost = models.JSONField(default=list, blank=True)  # Result fields that only earlier versions had.
    earliest = models.PositiveIntegerField(default=1)  # Versions before this one predate its connector's own limits.
    # Derived from the version and the settings, so that lists can filter without reading either.
    risk = models.CharField(_("risk"), max_length=5, choices=RISKS)
    imported_risk = models.CharField(_("imported risk"), max_length=5, choices=RISKS)
    description = models.TextField(_("description"), blank=True)
    method = models.CharField(_("method"), max_length=40, blank=True)
    path = models.TextField(_("path"), blank=True)
    tags = models.JSONField(_("tags"), default=list, blank=True)
    operation = models.TextField(_("operation"), blank=True)
    # Its approval requirements. Only `registry.approval_requirements` writes this and `risk`.
    floor = models.JSONField(default=dict, blank=True)

    class Meta:
        verbose_name = _("tool")
        verbose_name_plural = _("tools")
        ordering = ["name"]
        triggers = [advance_epoch()]

    def __str__(self) -> str:
        return self.name

    @property
    def short_name(self) -> str:
        return self.name.partition(".")[2]

    @property
    def settings(self) -> ToolSettings:
        return ToolSettings.model_validate(self.stored_settings)

    @property
    def pending(self) -> bool:
        return self.leaving or self.next_version_id is not None


class Patrol(models.Model):
    """What the last drift check of a connector's system found. No snapshot reads it."""

    connector = models.OneToOneField(Connector, models.CASCADE, primary_key=True, related_name="patrol")
    checked_at = models.DateTimeField(null=True)
    # By tool name: the `version` that was compared, the `digest` of what was found, and the `changes`.
    described = models.JSONField(default=dict)
    probed = models.JSONField(default=dict)
    problems = models.JSONField(default=list)  # Why a system that is up could not be compared.
    down = models.BooleanField(default=False)
    blind = models.BooleanField(default=False)  # It has no live description and no probe.

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return str(self.connector_id)


class Classification(models.Model):
    """What an operation last needed under one name. It outlives its tool, so that declaring it again lowers nothing."""

    key = models.CharField(primary_key=True, max_length=64)
    host = models.TextField(db_index=True)
    address = models.TextField()
    needs = models.JSONField()

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return self.address


class SchemaVersion(models.Model):
    tool = models.ForeignKey(Tool, models.CASCADE, related_name="versions")
    number = models.PositiveIntegerField(_("number"))
    # A `ToolSpec` as JSON text: jsonb would reorder the properties, and Django would read its numbers as floats.
    spec = models.TextField()
    digest = models.CharField(max_length=64)
    created_at = models.DateTimeField(_("imported at"), auto_now_add=True)

    class Meta:
        verbose_name = _("schema version")
        verbose_name_plural = _("schema versions")
        default_permissions = ("view",)
        constraints = [models.UniqueConstraint(fields=["tool", "number"], name="one_version_per_number")]
        triggers = [pgtrigger.Protect(name="immutable", operation=pgtrigger.Update)]

    def __str__(self) -> str:
        return f"v{self.number}"


class Agent(models.Model):
    name = models.CharField(_("name"), max_length=64, unique=True, validators=[plain_name])
    stored_settings = models.JSONField(default=dict, blank=True)
    suspended = models.BooleanField(_("suspended"), default=False)
    # Its `sign_in.label_holds` in force is `approvers`. Kept here too, so that switching `sign_in` off forgets nothing.
    holds_need_approvers = models.BooleanField(db_default=False, default=False)

    class Meta:
        verbose_name = _("agent")
        verbose_name_plural = _("agents")
        ordering = ["name"]
        permissions = [("own_agent", "Owns the agent")]
        triggers = [advance_epoch()]

    def __str__(self) -> str:
        return self.name

    @property
    def settings(self) -> AgentSettings:
        return AgentSettings.model_validate(self.stored_settings)


class ClientSecret(models.Model):
    agent = models.ForeignKey(Agent, models.CASCADE, related_name="secrets")
    hash = models.CharField(max_length=64, unique=True)
    created_at = models.DateTimeField(_("issued at"), auto_now_add=True)
    expires_at = models.DateTimeField(_("expires at"), null=True)

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return f"{self.created_at:%Y-%m-%d}"
