from django.db import models


class Applied(models.Model):
    """A connector, role or agent as the last `reach apply` left it. What differs now was changed in the admin."""

    section = models.CharField(max_length=20)
    name = models.CharField(max_length=64)
    state = models.JSONField()
    document_path = models.TextField(blank=True)

    class Meta:
        default_permissions = ()
        constraints = [models.UniqueConstraint(fields=["section", "name"], name="one_applied_state")]

    def __str__(self) -> str:
        return f"{self.section}.{self.name}"
