from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("gateway", "0010_cheaper_writes"), ("audit", "0005_bookmark")]

    operations = [
        migrations.RunSQL(
            "INSERT INTO audit_bookmark (name, seq) SELECT 'endings', seq FROM gateway_bookmark",
            migrations.RunSQL.noop,
        ),
        migrations.DeleteModel(name="Bookmark"),
    ]
