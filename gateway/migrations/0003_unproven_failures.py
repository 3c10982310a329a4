from pathlib import Path

from django.db import migrations, models

FUNCTIONS = Path(__file__).parent / "sql" / "0003_unproven_failures.sql"

# These protocols cannot tell a refusal from a crash, and the errors that wait as dead letters were taken for refusals.
MARK_OLD_LETTERS = """
UPDATE gateway_call SET unproven = true
WHERE dead AND writes AND status = 'failed' AND NOT retryable AND connector IN (
    SELECT name FROM registry_connector
    WHERE type IN ('a2a', 'graphql', 'mcp', 'soap', 'xmlrpc') OR stored_config::jsonb ->> 'mapping' <> '{}')
"""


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
        migrations.RunSQL([MARK_OLD_LETTERS]),
        migrations.RunSQL([FUNCTIONS.read_text()]),
    ]
