from django.db import migrations, models
from django.db.models.functions import Now


class Migration(migrations.Migration):
    dependencies = [("permissions", "0006_linked_accounts")]

    operations = [
        migrations.AddField(
            model_name="grant",
            name="internal_for",
            field=models.JSONField(blank=True, db_default={}, default=dict),
        ),
        migrations.CreateModel(
            name="Mark",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("memory", models.CharField(max_length=64)),
                ("kind", models.CharField(max_length=10)),
                ("name", models.CharField(max_length=64)),
                ("tool", models.CharField(max_length=320)),
                ("call", models.UUIDField()),
                ("at", models.DateTimeField(db_default=Now())),
            ],
            options={
                "default_permissions": (),
                "constraints": [models.UniqueConstraint(fields=("memory", "kind", "name", "tool"), name="one_mark")],
            },
        ),
    ]
