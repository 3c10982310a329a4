from pathlib import Path

from django.db import migrations

FUNCTIONS = Path(__file__).parent / "sql" / "0006_gathered_writes.sql"

REPLACED = """
DROP FUNCTION IF EXISTS gateway_accept(jsonb), gateway_finish(jsonb), gateway_full(jsonb), gateway_count(jsonb),
                        gateway_report(jsonb, boolean, int)
"""


class Migration(migrations.Migration):
    dependencies = [("gateway", "0005_person"), ("audit", "0004_append_array")]

    operations = [migrations.RunSQL([REPLACED, FUNCTIONS.read_text()], migrations.RunSQL.noop)]
