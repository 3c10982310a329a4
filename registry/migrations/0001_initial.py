import django.core.validators
import django.db.models.deletion
import pgtrigger.compiler
import pgtrigger.migrations
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Agent",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "name",
                    models.CharField(
                        max_length=64,
                        unique=True,
                        validators=[
                            django.core.validators.RegexValidator(
                                "\\A\\w[\\w.-]*\\Z", "Use letters, digits, dots, - and _."
                            )
                        ],
                        verbose_name="name",
                    ),
                ),
                ("stored_settings", models.JSONField(blank=True, default=dict)),
                ("suspended", models.BooleanField(default=False, verbose_name="suspended")),
            ],
            options={
                "verbose_name": "agent",
                "verbose_name_plural": "agents",
                "ordering": ["name"],
                "permissions": [("own_agent", "Owns the agent")],
            },
        ),
        migrations.CreateModel(
            name="Classification",
            fields=[
                ("key", models.CharField(max_length=64, primary_key=True, serialize=False)),
                ("host", models.TextField(db_index=True)),
                ("address", models.TextField()),
                ("needs", models.JSONField()),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="ClientSecret",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("hash", models.CharField(max_length=64, unique=True)),
                ("created_at", models.DateTimeField(auto_now_add=True, verbose_name="issued at")),
                ("expires_at", models.DateTimeField(null=True, verbose_name="expires at")),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Connector",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "name",
                    models.CharField(
                        max_length=40,
                        unique=True,
                        validators=[
                            django.core.validators.RegexValidator(
                                "\\A[A-Za-z][A-Za-z0-9]*([_-][A-Za-z0-9]+)*\\Z",
                                "Start with a letter; then use letters, digits and single - or _.",
                            )
                        ],
                        verbose_name="name",
                    ),
                ),
                ("type", models.CharField(default="rest", max_length=40, verbose_name="type")),
                ("stored_config", models.JSONField(blank=True, default=dict)),
                ("stored_settings", models.JSONField(blank=True, default=dict)),
                ("enabled", models.BooleanField(default=True, verbose_name="enabled")),
                ("confirmed_destinations", models.JSONField(blank=True, default=list)),
            ],
            options={
                "verbose_name": "connector",
                "verbose_name_plural": "connectors",
                "ordering": ["name"],
                "permissions": [
                    ("own_connector", "Owns the connector"),
                    ("approve_connector", "Decides its held calls"),
                ],
            },
        ),
        migrations.CreateModel(
            name="ConnectorSecret",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(max_length=64)),
                ("encrypted", models.BinaryField()),
                ("destination", models.CharField(max_length=64)),
                ("entered_at", models.DateTimeField(auto_now=True)),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Epoch",
            fields=[
                ("id", models.SmallIntegerField(primary_key=True, serialize=False)),
                ("value", models.BigIntegerField()),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="SchemaVersion",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("number", models.PositiveIntegerField(verbose_name="number")),
                ("spec", models.TextField()),
                ("digest", models.CharField(max_length=64)),
                ("created_at", models.DateTimeField(auto_now_add=True, verbose_name="imported at")),
            ],
            options={
                "verbose_name": "schema version",
                "verbose_name_plural": "schema versions",
                "default_permissions": ("view",),
            },
        ),
        migrations.CreateModel(
            name="Tool",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(max_length=320, unique=True, verbose_name="name")),
                ("stored_settings", models.JSONField(blank=True, default=dict)),
                ("removed", models.BooleanField(default=False, verbose_name="removed")),
                ("closed_at", models.DateTimeField(blank=True, null=True)),
                ("drift", models.TextField(blank=True, verbose_name="drift")),
                ("offered", models.CharField(blank=True, max_length=64)),
                ("leaving", models.BooleanField(default=False)),
                ("switch_at", models.DateTimeField(blank=True, null=True)),
                ("notice", models.TextField(blank=True)),
                ("lost", models.JSONField(blank=True, default=list)),
                ("earliest", models.PositiveIntegerField(default=1)),
                (
                    "risk",
                    models.CharField(
                        choices=[("read", "read"), ("write", "write"), ("high", "high")],
                        max_length=5,
                        verbose_name="risk",
                    ),
                ),
                (
                    "imported_risk",
                    models.CharField(
                        choices=[("read", "read"), ("write", "write"), ("high", "high")],
                        max_length=5,
                        verbose_name="imported risk",
                    ),
                ),
                ("description", models.TextField(blank=True, verbose_name="description")),
                ("method", models.CharField(blank=True, max_length=40, verbose_name="method")),
                ("path", models.TextField(blank=True, verbose_name="path")),
                ("tags", models.JSONField(blank=True, default=list, verbose_name="tags")),
                ("operation", models.TextField(blank=True, verbose_name="operation")),
                ("floor", models.JSONField(blank=True, default=dict)),
            ],
            options={
                "verbose_name": "tool",
                "verbose_name_plural": "tools",
                "ordering": ["name"],
            },
        ),
        pgtrigger.migrations.AddTrigger(
            model_name="agent",
            trigger=pgtrigger.compiler.Trigger(
                name="advance_epoch",
                sql=pgtrigger.compiler.UpsertTriggerSql(
                    func="INSERT INTO registry_epoch AS e VALUES (1, 1) ON CONFLICT (id) DO UPDATE SET value = e.value + 1; RETURN NULL;",
                    hash="9b1cd4a85f9051ef33b574538a21beb3866ad5a7",
                    level="STATEMENT",
                    operation="INSERT OR UPDATE OR DELETE OR TRUNCATE",
                    pgid="pgtrigger_advance_epoch_03af9",
                    table="registry_agent",
                    when="BEFORE",
                ),
            ),
        ),
        migrations.AddField(
            model_name="clientsecret",
            name="agent",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE, related_name="secrets", to="registry.agent"
            ),
        ),
        migrations.CreateModel(
            name="Patrol",
            fields=[
                (
                    "connector",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="patrol",
                        serialize=False,
                        to="registry.connector",
                    ),
                ),
                ("checked_at", models.DateTimeField(null=True)),
                ("described", models.JSONField(default=dict)),
                ("probed", models.JSONField(default=dict)),
                ("problems", models.JSONField(default=list)),
                ("down", models.BooleanField(default=False)),
                ("blind", models.BooleanField(default=False)),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="StoredDocument",
            fields=[
                (
                    "connector",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="document",
                        serialize=False,
                        to="registry.connector",
                    ),
                ),
                ("entry", models.CharField(max_length=255)),
                ("archive", models.BinaryField()),
                ("digest", models.CharField(max_length=64)),
            ],
            options={
                "default_permissions": (),
            },
        ),
        pgtrigger.migrations.AddTrigger(
            model_name="connector",
            trigger=pgtrigger.compiler.Trigger(
                name="advance_epoch",
                sql=pgtrigger.compiler.UpsertTriggerSql(
                    func="INSERT INTO registry_epoch AS e VALUES (1, 1) ON CONFLICT (id) DO UPDATE SET value = e.value + 1; RETURN NULL;",
                    hash="6a08bc981cb062bfe7610da89c6bd44a91226c32",
                    level="STATEMENT",
                    operation="INSERT OR UPDATE OR DELETE OR TRUNCATE",
                    pgid="pgtrigger_advance_epoch_37842",
                    table="registry_connector",
                    when="BEFORE",
                ),
            ),
        ),
        migrations.AddField(
            model_name="connectorsecret",
            name="connector",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE, related_name="secrets", to="registry.connector"
            ),
        ),
        migrations.AddField(
            model_name="tool",
            name="connector",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE,
                related_name="tools",
                to="registry.connector",
                verbose_name="connector",
            ),
        ),
        migrations.AddField(
            model_name="tool",
            name="next_version",
            field=models.ForeignKey(
                blank=True,
                null=True,
                on_delete=django.db.models.deletion.SET_NULL,
                related_name="+",
                to="registry.schemaversion",
            ),
        ),
        migrations.AddField(
            model_name="tool",
            name="version",
            field=models.ForeignKey(
                null=True, on_delete=django.db.models.deletion.SET_NULL, related_name="+", to="registry.schemaversion"
            ),
        ),
        migrations.AddField(
            model_name="schemaversion",
            name="tool",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE, related_name="versions", to="registry.tool"
            ),
        ),
        migrations.AddConstraint(
            model_name="connectorsecret",
            constraint=models.UniqueConstraint(fields=("connector", "name"), name="one_secret_per_name"),
        ),
        pgtrigger.migrations.AddTrigger(
            model_name="connectorsecret",
            trigger=pgtrigger.compiler.Trigger(
                name="advance_epoch",
                sql=pgtrigger.compiler.UpsertTriggerSql(
                    func="INSERT INTO registry_epoch AS e VALUES (1, 1) ON CONFLICT (id) DO UPDATE SET value = e.value + 1; RETURN NULL;",
                    hash="e59497b9b08bcaaf38b496b0168e8002398c3ee4",
                    level="STATEMENT",
                    operation="INSERT OR UPDATE OR DELETE OR TRUNCATE",
                    pgid="pgtrigger_advance_epoch_4cb39",
                    table="registry_connectorsecret",
                    when="BEFORE",
                ),
            ),
        ),
        pgtrigger.migrations.AddTrigger(
            model_name="tool",
            trigger=pgtrigger.compiler.Trigger(
                name="advance_epoch",
                sql=pgtrigger.compiler.UpsertTriggerSql(
                    func="INSERT INTO registry_epoch AS e VALUES (1, 1) ON CONFLICT (id) DO UPDATE SET value = e.value + 1; RETURN NULL;",
                    hash="77d57bbc06366bc0302034f66dbfda43752b41bd",
                    level="STATEMENT",
                    operation="INSERT OR UPDATE OR DELETE OR TRUNCATE",
                    pgid="pgtrigger_advance_epoch_e1d57",
                    table="registry_tool",
                    when="BEFORE",
                ),
            ),
        ),
        migrations.AddConstraint(
            model_name="schemaversion",
            constraint=models.UniqueConstraint(fields=("tool", "number"), name="one_version_per_number"),
        ),
        pgtrigger.migrations.AddTrigger(
            model_name="schemaversion",
            trigger=pgtrigger.compiler.Trigger(
                name="immutable",
                sql=pgtrigger.compiler.UpsertTriggerSql(
                    func="RAISE EXCEPTION 'pgtrigger: Cannot update rows from % table', TG_TABLE_NAME;",
                    hash="59b80ae26bccbb0775c69484e01c9151b169d69d",
                    operation="UPDATE",
                    pgid="pgtrigger_immutable_c13f1",
                    table="registry_schemaversion",
                    when="BEFORE",
                ),
            ),
        ),
    ]
