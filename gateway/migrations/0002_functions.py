from pathlib import Path

from django.db import migrations

FUNCTIONS = Path(__file__).parent / "sql" / "0002_functions.sql"


class Migration(migrations.Migration):
    dependencies = [("gateway", "0001_initial"), ("permissions", "0001_initial"), ("audit", "0002_append_only")]

    operations = [migrations.RunSQL([FUNCTIONS.read_text()], migrations.RunSQL.noop)]
