from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("reach_project", "0002_applied_source")]

    operations = [
        migrations.AddField(
            model_name="applied",
            name="selections",
            field=models.JSONField(blank=True, db_default=[], default=list),
        ),
    ]
