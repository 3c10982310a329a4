"""What keeps the Review page and the search for sessions quick, however many calls there are."""

from django.db import migrations, models
from django.db.models.functions import Upper


class Migration(migrations.Migration):
    dependencies = [("permissions", "0007_labels")]

    operations = [
        migrations.CreateModel(
            name="LastUse",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "grant_id", "tool", blank=True, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("grant_id", models.BigIntegerField()),
                ("tool", models.TextField()),
                ("at", models.DateTimeField()),
            ],
            options={"default_permissions": ()},
        ),
        migrations.CreateModel(
            name="UsageBookmark",
            fields=[
                ("id", models.SmallIntegerField(primary_key=True, serialize=False)),
                ("seq", models.BigIntegerField(default=0)),
            ],
            options={"default_permissions": ()},
        ),
        migrations.AddIndex(model_name="session", index=models.Index(Upper("user"), name="sessions_by_user")),
        migrations.AddIndex(model_name="session", index=models.Index(Upper("tenant"), name="sessions_by_tenant")),
    ]
