import uuid

from django.db import models
from django.db.models.functions import Now, Upper
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from audit import crypto, exactjson
from permissions.identity import Identity
from permissions.live import Caller, memory_key
from permissions.rules import Rules
from registry.adapters.base import JSON
from registry.models import Agent, Connector, Tool, advance_epoch, plain_name


class Role(models.Model):
    name = models.CharField(_("name"), max_length=64, unique=True, validators=[plain_name])
    description = models.TextField(_("description"), blank=True)
    agents = models.ManyToManyField(Agent, through="Assignment", related_name="roles", verbose_name=_("agents"))
    exemption = models.JSONField(null=True, blank=True)  # The latest request: `reason`, and perhaps `expires`.
    exempt_until = models.DateTimeField(_("exempt until"), null=True, blank=True)
    signed = models.JSONField(default=dict, blank=True)  # What the exemption's signers agreed to.

    class Meta:
        verbose_name = _("role")
        verbose_name_plural = _("roles")
        ordering = ["name"]
        triggers = [advance_epoch()]

    def __str__(self) -> str:
        return self.name


class Assignment(models.Model):
    role = models.ForeignKey(Role, models.CASCADE)
    agent = models.ForeignKey(Agent, models.CASCADE)

    class Meta:
        default_permissions = ()
        constraints = [models.UniqueConstraint(fields=["agent", "role"], name="one_assignment")]
        triggers = [advance_epoch()]

    def __str__(self) -> str:
        return f"{self.agent}: {self.role}"


class Grant(models.Model):
    role = models.ForeignKey(Role, models.CASCADE, related_name="grants", verbose_name=_("role"))
    tools = models.ManyToManyField(Tool, through="GrantedTool", related_name="grants", verbose_name=_("tools"))
    stored_rules = models.JSONField(default=dict, blank=True)
    # A wildcard's `tools` are those that were signed: none until then.
    patterns = models.JSONField(_("patterns"), default=list, blank=True)
    signed_until = models.DateTimeField(_("signed until"), null=True, blank=True)
    signed = models.JSONField(default=dict, blank=True)  # What its signers agreed to.
    # For each pattern that narrowing took a tool from, the only names that it may still cover.
    narrowed = models.JSONField(default=dict, db_default={}, blank=True)
    # Where its `internal` is in force: by tool id, the digest of the version that it was agreed for.
    internal_for = models.JSONField(default=dict, db_default={}, blank=True)
    granted_by = models.CharField(_("granted by"), max_length=200)
    granted_at = models.DateTimeField(_("granted at"), default=timezone.now)

    class Meta:
        verbose_name = _("grant")
        verbose_name_plural = _("grants")
        ordering = ["id"]
        triggers = [advance_epoch()]

    def __str__(self) -> str:
        return f"#{self.pk}"

    @property
    def rules(self) -> Rules:
        """For reading only: a stored key that is no longer valid is left out, though its grant allows nothing."""
        return Rules.readable(self.stored_rules)


class GrantedTool(models.Model):
    grant = models.ForeignKey(Grant, models.CASCADE)
    tool = models.ForeignKey(Tool, models.CASCADE)

    class Meta:
        default_permissions = ()
        constraints = [models.UniqueConstraint(fields=["grant", "tool"], name="one_granted_tool")]
        triggers = [advance_epoch()]

    def __str__(self) -> str:
        return f"{self.grant}: {self.tool}"


class KeptOverride(models.Model):
    """Two grants that an upgrade found, of which `wide` lifts a limit of `narrow`. It ends when either changes.

    It is kept apart from the grant's rules, which signatures cover.
    """

    wide = models.ForeignKey(Grant, models.CASCADE, related_name="+")
    narrow = models.ForeignKey(Grant, models.CASCADE, related_name="+")

    class Meta:
        default_permissions = ()
        constraints = [models.UniqueConstraint(fields=["wide", "narrow"], name="one_kept_override")]

    def __str__(self) -> str:
        return f"{self.wide} over {self.narrow}"


class MatchedPath(models.Model):
    """A path in a grant's rules that no schema could judge, and that a call has shown to name something."""

    grant = models.ForeignKey(Grant, models.CASCADE, related_name="matched_paths")
    root = models.CharField(max_length=6)  # `params` or `result`.
    path = models.TextField()
    at = models.DateTimeField(default=timezone.now)

    class Meta:
        default_permissions = ()
        constraints = [models.UniqueConstraint(fields=["grant", "root", "path"], name="one_matched_path")]

    def __str__(self) -> str:
        return f"{self.grant}: {self.root}.{self.path}"


class Session(models.Model):
    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    token_hash = models.CharField(max_length=64, unique=True)
    agent = models.ForeignKey(Agent, models.CASCADE, related_name="sessions", verbose_name=_("agent"))
    user = models.CharField(_("user"), max_length=200, blank=True)
    tenant = models.CharField(_("tenant"), max_length=200, blank=True)
    scene = models.CharField(_("scene"), max_length=200, blank=True)
    scope = models.JSONField(_("scope"), null=True, blank=True)  # Patterns that narrow its tools, or null for all.
    claims = models.BinaryField(null=True)  # The encrypted claims of the JWT that proved its user.
    # Who its verified user is, and the client that they signed in with. A delegated session has its parent's.
    issuer = models.TextField(blank=True, default="", db_default="")
    subject = models.TextField(blank=True, default="", db_default="")
    client = models.TextField(_("client"), blank=True, default="", db_default="")
    # The session that delegated to this one.
    parent = models.ForeignKey("self", models.SET_NULL, null=True, blank=True, related_name="+")
    chain = models.JSONField(_("delegated by"), default=list, blank=True)
    trace_id = models.CharField(max_length=32, blank=True)
    created_at = models.DateTimeField(_("started at"), default=timezone.now)
    expires_at = models.DateTimeField(_("expires at"), db_index=True)
    ended_at = models.DateTimeField(_("ended at"), null=True, blank=True)

    class Meta:
        verbose_name = _("session")
        verbose_name_plural = _("sessions")
        default_permissions = ("view", "change")
        indexes = [
            models.Index(fields=["subject"], condition=~models.Q(subject=""), name="sessions_by_person"),
            # The admin's search ignores case.
            models.Index(Upper("user"), name="sessions_by_user"),
            models.Index(Upper("tenant"), name="sessions_by_tenant"),
        ]

    def __str__(self) -> str:
        return str(self.id)[:8]

    @property
    def identity(self) -> Identity | None:
        return Identity(self.issuer, self.subject) if self.issuer else None

    @property
    def memory(self) -> str:
        return memory_key(str(self.id), self.agent_id, self.identity, "" if self.chain else self.client)

    def keep(self, claims: JSON | None) -> None:
        self.claims = None if claims is None else crypto.encrypt(exactjson.dumps(claims), f"claims:{self.id}")

    def as_caller(self) -> Caller:
        claims = exactjson.loads(crypto.decrypt(bytes(self.claims), f"claims:{self.id}")) if self.claims else None
        scope = None if self.scope is None else tuple(self.scope)
        return Caller(
            str(self.id),
            self.agent_id,
            self.agent.name,
            self.user,
            self.tenant,
            self.scene,
            scope,
            claims,
            self.created_at,
            tuple(self.chain),
            self.trace_id,
            self.expires_at if self.chain else None,
            self.identity,
            self.client,
        )


class Mark(models.Model):
    """One thing that a session remembers having been given, with the first call of each tool that brought it."""

    memory = models.CharField(max_length=64)  # Whose it is: see `memory_key`.
    kind = models.CharField(max_length=10)  # One of `permissions.labels.MarkKind`.
    name = models.CharField(max_length=64)  # A label, or a keyed digest.
    tool = models.CharField(max_length=320)
    call = models.UUIDField()
    at = models.DateTimeField(db_default=Now())

    class Meta:
        default_permissions = ()
        constraints = [models.UniqueConstraint(fields=["memory", "kind", "name", "tool"], name="one_mark")]

    def __str__(self) -> str:
        return f"{self.name} from {self.tool}"


class LinkedAccount(models.Model):
    """A person's own account in a connector's system. Only `permissions.accounts` writes to it."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)  # A call's digest covers it.
    person = models.CharField(max_length=64)  # The key of their issuer and subject, by which a call finds it.
    user = models.ForeignKey("auth.User", models.CASCADE, related_name="linked_accounts", verbose_name=_("person"))
    connector = models.ForeignKey(Connector, models.CASCADE, related_name="+", verbose_name=_("connector"))
    environment = models.CharField(max_length=64)
    destination = models.CharField(max_length=64)  # The digest of the destination that it was linked for.
    agents = models.ManyToManyField(Agent, related_name="linked_accounts")  # Those that the person has agreed to.
    encrypted = models.BinaryField(null=True)  # Its tokens.
    renew_at = models.DateTimeField(null=True)  # Null where the token has no known end.
    renewing_until = models.DateTimeField(null=True)  # One process's lease on renewing them.
    lapsed = models.BooleanField(default=False)  # They can no longer be renewed.
    linked_at = models.DateTimeField(default=timezone.now)

    class Meta:
        verbose_name = _("linked account")
        verbose_name_plural = _("linked accounts")
        default_permissions = ("view", "change")
        constraints = [models.UniqueConstraint(fields=["person", "connector", "environment"], name="one_account")]

    def __str__(self) -> str:
        return f"{self.user} at {self.connector}"

    @property
    def context(self) -> str:
        """Its tokens open only for this person and this destination."""
        return f"account:{self.id}:{self.person}:{self.destination}"
