from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("reach_project", "0001_initial"),
    ]

    operations = [
        migrations.AddField(
            model_name="applied",
            name="source",
            field=models.TextField(blank=True, db_default="", null=True),
        ),
    ]
