from django.db import models


class Tally(models.Model):
    """One count for one system in one stretch of time, to which every process adds."""

    pk = models.CompositePrimaryKey("step", "start", "system", "series")
    step = models.IntegerField()  # The stretch's length in seconds, or 0 for all time.
    start = models.BigIntegerField()  # Seconds since 1970.
    system = models.CharField(max_length=61)  # Empty for a call that named no known tool.
    series = models.CharField(max_length=80)
    value = models.FloatField()

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return f"{self.system} {self.series}"
