import uuid

import django.core.validators
import django.db.models.deletion
import django.utils.timezone
import pgtrigger.compiler
import pgtrigger.migrations
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("registry", "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="Grant",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("stored_rules", models.JSONField(blank=True, default=dict)),
                ("patterns", models.JSONField(blank=True, default=list, verbose_name="patterns")),
                ("signed_until", models.DateTimeField(blank=True, null=True, verbose_name="signed until")),
                ("signed", models.JSONField(blank=True, default=dict)),
                ("granted_by", models.CharField(max_length=200, verbose_name="granted by")),
                ("granted_at", models.DateTimeField(default=django.utils.timezone.now, verbose_name="granted at")),
            ],
            options={
                "verbose_name": "grant",
                "verbose_name_plural": "grants",
                "ordering": ["id"],
            },
        ),
        migrations.CreateModel(
            name="Review",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("started_by", models.CharField(max_length=200, verbose_name="started by")),
                ("started_at", models.DateTimeField(default=django.utils.timezone.now, verbose_name="started at")),
                ("signed_by", models.CharField(blank=True, max_length=200, verbose_name="signed off by")),
                ("signed_at", models.DateTimeField(null=True, verbose_name="signed off at")),
                ("archived_until", models.DateTimeField(null=True)),
            ],
            options={
                "verbose_name": "review",
                "verbose_name_plural": "reviews",
                "ordering": ["-id"],
            },
        ),
        migrations.CreateModel(
            name="ReviewLine",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("grant_id", models.BigIntegerField()),
                ("role", models.CharField(max_length=64)),
                ("agents", models.JSONField()),
                ("tools", models.JSONField()),
                ("patterns", models.JSONField()),
                ("rules", models.JSONField()),
                ("granted_by", models.CharField(max_length=200)),
                ("granted_at", models.DateTimeField()),
                ("used", models.IntegerField()),
                ("last_used_at", models.DateTimeField(null=True)),
                (
                    "choice",
                    models.CharField(blank=True, choices=[("keep", "keep"), ("revoke", "revoke")], max_length=6),
                ),
                ("chosen_by", models.CharField(blank=True, max_length=200)),
                ("chosen_at", models.DateTimeField(null=True)),
                ("outcome", models.CharField(blank=True, max_length=40)),
            ],
            options={
                "ordering": ["id"],
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Role",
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
                ("description", models.TextField(blank=True, verbose_name="description")),
                ("exemption", models.JSONField(blank=True, null=True)),
                ("exempt_until", models.DateTimeField(blank=True, null=True, verbose_name="exempt until")),
                ("signed", models.JSONField(blank=True, default=dict)),
            ],
            options={
                "verbose_name": "role",
                "verbose_name_plural": "roles",
                "ordering": ["name"],
            },
        ),
        migrations.CreateModel(
            name="Session",
            fields=[
                ("id", models.UUIDField(default=uuid.uuid4, primary_key=True, serialize=False)),
                ("token_hash", models.CharField(max_length=64, unique=True)),
                ("user", models.CharField(blank=True, max_length=200, verbose_name="user")),
                ("tenant", models.CharField(blank=True, max_length=200, verbose_name="tenant")),
                ("scene", models.CharField(blank=True, max_length=200, verbose_name="scene")),
                ("scope", models.JSONField(blank=True, null=True, verbose_name="scope")),
                ("claims", models.BinaryField(null=True)),
                ("chain", models.JSONField(blank=True, default=list, verbose_name="delegated by")),
                ("trace_id", models.CharField(blank=True, max_length=32)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now, verbose_name="started at")),
                ("expires_at", models.DateTimeField(db_index=True, verbose_name="expires at")),
                ("ended_at", models.DateTimeField(blank=True, null=True, verbose_name="ended at")),
            ],
            options={
                "verbose_name": "session",
                "verbose_name_plural": "sessions",
                "default_permissions": ("view", "change"),
            },
        ),
        migrations.CreateModel(
            name="Assignment",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("agent", models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, to="registry.agent")),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Access",
            fields=[],
            options={
                "verbose_name": "access matrix",
                "verbose_name_plural": "access matrix",
                "proxy": True,
                "default_permissions": ("view",),
                "indexes": [],
                "constraints": [],
            },
            bases=("permissions.grant",),
        ),
        migrations.CreateModel(
            name="Explanation",
            fields=[],
            options={
                "verbose_name": "explain",
                "verbose_name_plural": "explain",
                "proxy": True,
                "default_permissions": ("view",),
                "indexes": [],
                "constraints": [],
            },
            bases=("permissions.grant",),
        ),
        migrations.CreateModel(
            name="GrantedTool",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("grant", models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, to="permissions.grant")),
                ("tool", models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, to="registry.tool")),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.AddField(
            model_name="grant",
            name="tools",
            field=models.ManyToManyField(
                related_name="grants", through="permissions.GrantedTool", to="registry.tool", verbose_name="tools"
            ),
        ),
        pgtrigger.migrations.AddTrigger(
            model_name="review",
            trigger=pgtrigger.compiler.Trigger(
                name="signed_off",
                sql=pgtrigger.compiler.UpsertTriggerSql(
                    condition='WHEN (OLD."signed_at" IS NOT NULL)',
                    func="RAISE EXCEPTION 'pgtrigger: Cannot update or delete rows from % table', TG_TABLE_NAME;",
                    hash="975ecaebd560a764f0f3c4219b8722c25be1e955",
                    operation="UPDATE OR DELETE",
                    pgid="pgtrigger_signed_off_c2436",
                    table="permissions_review",
                    when="BEFORE",
                ),
            ),
        ),
        migrations.AddField(
            model_name="reviewline",
            name="review",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE, related_name="lines", to="permissions.review"
            ),
        ),
        migrations.AddField(
            model_name="role",
            name="agents",
            field=models.ManyToManyField(
                related_name="roles", through="permissions.Assignment", to="registry.agent", verbose_name="agents"
            ),
        ),
        migrations.AddField(
            model_name="grant",
            name="role",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE,
                related_name="grants",
                to="permissions.role",
                verbose_name="role",
            ),
        ),
        migrations.AddField(
            model_name="assignment",
            name="role",
            field=models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, to="permissions.role"),
        ),
        migrations.AddField(
            model_name="session",
            name="agent",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE,
                related_name="sessions",
                to="registry.agent",
                verbose_name="agent",
            ),
        ),
        migrations.AddField(
            model_name="session",
            name="parent",
            field=models.ForeignKey(
                blank=True,
                null=True,
                on_delete=django.db.models.deletion.SET_NULL,
                related_name="+",
                to="permissions.session",
            ),
        ),
        migrations.AddConstraint(
            model_name="grantedtool",
            constraint=models.UniqueConstraint(fields=("grant", "tool"), name="one_granted_tool"),
        ),
        pgtrigger.migrations.AddTrigger(
            model_name="grantedtool",
            trigger=pgtrigger.compiler.Trigger(
                name="advance_epoch",
                sql=pgtrigger.compiler.UpsertTriggerSql(
                    func="INSERT INTO registry_epoch AS e VALUES (1, 1) ON CONFLICT (id) DO UPDATE SET value = e.value + 1; RETURN NULL;",
                    hash="dc85f317beb7729264e1f527902b3900657464b4",
                    level="STATEMENT",
                    operation="INSERT OR UPDATE OR DELETE OR TRUNCATE",
                    pgid="pgtrigger_advance_epoch_517c7",
                    table="permissions_grantedtool",
                    when="BEFORE",
                ),
            ),
        ),
        pgtrigger.migrations.AddTrigger(
            model_name="reviewline",
            trigger=pgtrigger.compiler.Trigger(
                name="signed_off",
                sql=pgtrigger.compiler.UpsertTriggerSql(
                    func="IF EXISTS (SELECT FROM permissions_review WHERE id IN (OLD.review_id, NEW.review_id) AND signed_at IS NOT NULL) THEN RAISE EXCEPTION 'A signed-off review cannot be changed.'; END IF; RETURN coalesce(NEW, OLD);",
                    hash="605bbdf16d97252f3b619f7b9bd123aa9de705ec",
                    operation="INSERT OR UPDATE OR DELETE",
                    pgid="pgtrigger_signed_off_d8ecf",
                    table="permissions_reviewline",
                    when="BEFORE",
                ),
            ),
        ),
        pgtrigger.migrations.AddTrigger(
            model_name="role",
            trigger=pgtrigger.compiler.Trigger(
                name="advance_epoch",
                sql=pgtrigger.compiler.UpsertTriggerSql(
                    func="INSERT INTO registry_epoch AS e VALUES (1, 1) ON CONFLICT (id) DO UPDATE SET value = e.value + 1; RETURN NULL;",
                    hash="b3f547973553945cc7b776f7365fd925268f4bae",
                    level="STATEMENT",
                    operation="INSERT OR UPDATE OR DELETE OR TRUNCATE",
                    pgid="pgtrigger_advance_epoch_fbabb",
                    table="permissions_role",
                    when="BEFORE",
                ),
            ),
        ),
        pgtrigger.migrations.AddTrigger(
            model_name="grant",
            trigger=pgtrigger.compiler.Trigger(
                name="advance_epoch",
                sql=pgtrigger.compiler.UpsertTriggerSql(
                    func="INSERT INTO registry_epoch AS e VALUES (1, 1) ON CONFLICT (id) DO UPDATE SET value = e.value + 1; RETURN NULL;",
                    hash="45edafb1b8dc45041bf0d4ac02c89465e57cf992",
                    level="STATEMENT",
                    operation="INSERT OR UPDATE OR DELETE OR TRUNCATE",
                    pgid="pgtrigger_advance_epoch_25873",
                    table="permissions_grant",
                    when="BEFORE",
                ),
            ),
        ),
        migrations.AddConstraint(
            model_name="assignment",
            constraint=models.UniqueConstraint(fields=("agent", "role"), name="one_assignment"),
        ),
        pgtrigger.migrations.AddTrigger(
            model_name="assignment",
            trigger=pgtrigger.compiler.Trigger(
                name="advance_epoch",
                sql=pgtrigger.compiler.UpsertTriggerSql(
                    func="INSERT INTO registry_epoch AS e VALUES (1, 1) ON CONFLICT (id) DO UPDATE SET value = e.value + 1; RETURN NULL;",
                    hash="3d15a96130c8af2fdc3bce50611b03bb78ec3042",
                    level="STATEMENT",
                    operation="INSERT OR UPDATE OR DELETE OR TRUNCATE",
                    pgid="pgtrigger_advance_epoch_b4217",
                    table="permissions_assignment",
                    when="BEFORE",
                ),
            ),
        ),
    ]
