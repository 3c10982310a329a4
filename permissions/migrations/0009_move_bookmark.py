from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("permissions", "0008_usage_rollup"), ("audit", "0005_bookmark")]

    operations = [
        migrations.RunSQL(
            "INSERT INTO audit_bookmark (name, seq) SELECT 'usage', seq FROM permissions_usagebookmark",
            migrations.RunSQL.noop,
        ),
        migrations.DeleteModel(name="UsageBookmark"),
    ]
