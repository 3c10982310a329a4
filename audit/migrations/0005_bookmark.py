from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("audit", "0004_append_array")]

    operations = [
        migrations.CreateModel(
            name="Bookmark",
            fields=[
                ("name", models.TextField(primary_key=True, serialize=False)),
                ("seq", models.BigIntegerField(default=0)),
            ],
            options={"default_permissions": ()},
        ),
    ]
