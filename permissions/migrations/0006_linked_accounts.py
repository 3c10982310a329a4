import uuid

import django.db.models.deletion
import django.utils.timezone
from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("permissions", "0005_identity"),
        ("registry", "0003_declare_refusal_codes"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="LinkedAccount",
            fields=[
                ("id", models.UUIDField(default=uuid.uuid4, primary_key=True, serialize=False)),
                ("person", models.CharField(max_length=64)),
                ("environment", models.CharField(max_length=64)),
                ("destination", models.CharField(max_length=64)),
                ("encrypted", models.BinaryField(null=True)),
                ("renew_at", models.DateTimeField(null=True)),
                ("renewing_until", models.DateTimeField(null=True)),
                ("lapsed", models.BooleanField(default=False)),
                ("linked_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("agents", models.ManyToManyField(related_name="linked_accounts", to="registry.agent")),
                (
                    "connector",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="registry.connector",
                        verbose_name="connector",
                    ),
                ),
                (
                    "user",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="linked_accounts",
                        to=settings.AUTH_USER_MODEL,
                        verbose_name="person",
                    ),
                ),
            ],
            options={
                "verbose_name": "linked account",
                "verbose_name_plural": "linked accounts",
                "default_permissions": ("view", "change"),
                "constraints": [
                    models.UniqueConstraint(fields=("person", "connector", "environment"), name="one_account")
                ],
            },
        ),
    ]
