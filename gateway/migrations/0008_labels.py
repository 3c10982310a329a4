from pathlib import Path

from django.db import migrations

FUNCTIONS = Path(__file__).parent / "sql" / "0008_labels.sql"


class Migration(migrations.Migration):
    dependencies = [("gateway", "0007_cheaper_finish"), ("permissions", "0007_labels")]

    operations = [migrations.RunSQL([FUNCTIONS.read_text()], migrations.RunSQL.noop)]
