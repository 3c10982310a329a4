from django.db import models


class Applied(models.Model):
    """A connector, role or agent as the last `reach apply` left it. What differs now was changed in the admin."""

    UNKNOWN_SOURCE = ""  # It was applied by a version that did not note the file.

    section = models.CharField(max_length=20)
    name = models.CharField(max_length=64)
    state = models.JSONField()
    document_path = models.TextField(blank=True)
    source = models.TextField(null=True, blank=True, db_default=UNKNOWN_SOURCE)  # noqa: DJ001  Null once it left that file.
    # Of a role: each `select` of its grants, with the `tools` that were accepted for it.
    selections = models.JSONField(default=list, db_default=[], blank=True)

    class Meta:
        default_permissions = ()
        constraints = [models.UniqueConstraint(fields=["section", "name"], name="one_applied_state")]

    def __str__(self) -> str:
        return f"{self.section}.{self.name}"


class CacheEntry(models.Model):
    """One value of Django's cache, under a keyed digest of its key."""

    key = models.CharField(max_length=64, primary_key=True)
    value = models.BinaryField()
    expires_at = models.DateTimeField()

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return self.key


class LoginFlood(models.Model):
    """Attempts at one account that got no event of their own, until a sweep records their number."""

    name = models.CharField(max_length=150, primary_key=True)  # Empty for all that named no account.
    count = models.BigIntegerField()

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return self.name
