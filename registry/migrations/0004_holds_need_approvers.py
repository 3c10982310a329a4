from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("registry", "0003_declare_refusal_codes")]

    operations = [
        migrations.AddField("agent", "holds_need_approvers", models.BooleanField(db_default=False, default=False)),
    ]
