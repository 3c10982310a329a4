"""Indexes that keep agents' and staff's lists of calls quick, however many calls there are."""

import django.db.models.functions.comparison
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("gateway", "0008_labels"),
    ]

    operations = [
        migrations.RemoveIndex(
            model_name="call",
            name="calls_by_agent",
        ),
        migrations.AddIndex(
            model_name="call",
            index=models.Index(
                models.F("agent_id"),
                django.db.models.functions.comparison.Coalesce(
                    django.db.models.functions.comparison.NullIf("user", models.Value("")),
                    django.db.models.functions.comparison.Cast("session_id", models.TextField()),
                    output_field=models.TextField(),
                ),
                models.F("id"),
                name="calls_by_owner",
            ),
        ),
        migrations.AddIndex(
            model_name="call",
            index=models.Index(fields=["connector", "id"], name="calls_by_connector"),
        ),
        migrations.AddIndex(
            model_name="call",
            index=models.Index(
                models.F("status"),
                models.F("agent_id"),
                django.db.models.functions.comparison.Coalesce(
                    django.db.models.functions.comparison.NullIf("user", models.Value("")),
                    django.db.models.functions.comparison.Cast("session_id", models.TextField()),
                    output_field=models.TextField(),
                ),
                models.F("id"),
                condition=models.Q(("status__in", ["running", "succeeded"]), _negated=True),
                name="calls_by_status",
            ),
        ),
        migrations.AddIndex(
            model_name="call",
            index=models.Index(
                condition=models.Q(("outcome__isnull", False), ("status", "succeeded")),
                fields=["session_id", "tool", "id"],
                name="kept_results",
            ),
        ),
    ]
