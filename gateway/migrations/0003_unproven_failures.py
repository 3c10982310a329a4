from pathlib import Path

from django.db import migrations, models

FUNCTIONS = Path(__file__).parent / "sql" / "0003_unproven_failures.sql"


class Migration(migrations.Migration):
    dependencies = [
        ("gateway", "0002_functions"),
    ]

    operations = [
        migrations.AddField(
            model_name="call",
            name="unproven",
            field=models.BooleanField(db_default=False),
        ),
        migrations.AddField(
            model_name="key",
            name="foreign",
            field=models.BooleanField(db_default=False),
        ),
        migrations.RunSQL([FUNCTIONS.read_text()]),
    ]
