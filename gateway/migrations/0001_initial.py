import django.db.models.deletion
import django.db.models.functions.datetime
import pgtrigger.compiler
import pgtrigger.migrations
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Bookmark",
            fields=[
                ("id", models.SmallIntegerField(primary_key=True, serialize=False)),
                ("seq", models.BigIntegerField(default=0)),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Circuit",
            fields=[
                ("system", models.CharField(max_length=61, primary_key=True, serialize=False)),
                ("streak", models.IntegerField(db_default=0)),
                ("calls", models.IntegerField(db_default=0)),
                ("failures", models.IntegerField(db_default=0)),
                ("window_ends", models.DateTimeField(db_default=django.db.models.functions.datetime.Now())),
                ("open_until", models.DateTimeField(null=True)),
                ("openings", models.IntegerField(db_default=0)),
                ("probes", models.IntegerField(db_default=0)),
                ("passed", models.IntegerField(db_default=0)),
                ("announced", models.BooleanField(db_default=False)),
                ("checked_at", models.DateTimeField(null=True)),
                ("failed_checks", models.IntegerField(db_default=0)),
                ("degraded", models.BooleanField(db_default=False)),
                ("problem", models.TextField(db_default="")),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Key",
            fields=[
                ("digest", models.CharField(max_length=64, primary_key=True, serialize=False)),
                ("derived", models.BooleanField()),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Meter",
            fields=[
                ("key", models.TextField(primary_key=True, serialize=False)),
                ("used", models.DecimalField(decimal_places=24, max_digits=60)),
                ("ends_at", models.DateTimeField()),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Tally",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "step",
                        "start",
                        "system",
                        "series",
                        blank=True,
                        editable=False,
                        primary_key=True,
                        serialize=False,
                    ),
                ),
                ("step", models.IntegerField()),
                ("start", models.BigIntegerField()),
                ("system", models.CharField(max_length=61)),
                ("series", models.CharField(max_length=80)),
                ("value", models.FloatField()),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Call",
            fields=[
                ("id", models.UUIDField(primary_key=True, serialize=False)),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("pending_approval", "pending approval"),
                            ("queued", "queued"),
                            ("running", "running"),
                            ("succeeded", "succeeded"),
                            ("failed", "failed"),
                            ("unknown", "unknown"),
                            ("refused", "refused"),
                            ("rejected", "rejected"),
                            ("expired", "expired"),
                            ("cancelled", "cancelled"),
                            ("shadowed", "shadowed"),
                        ],
                        max_length=16,
                        verbose_name="status",
                    ),
                ),
                ("agent_id", models.BigIntegerField()),
                ("agent", models.CharField(max_length=64, verbose_name="agent")),
                ("session_id", models.UUIDField(verbose_name="session")),
                ("user", models.CharField(blank=True, max_length=200, verbose_name="user")),
                ("tenant", models.CharField(blank=True, max_length=200, verbose_name="tenant")),
                ("connector", models.CharField(max_length=40, verbose_name="connector")),
                ("system", models.CharField(max_length=61)),
                ("tool", models.CharField(max_length=320, verbose_name="tool")),
                ("trace_id", models.CharField(max_length=32, verbose_name="trace")),
                (
                    "created_at",
                    models.DateTimeField(
                        db_default=django.db.models.functions.datetime.Now(), verbose_name="accepted at"
                    ),
                ),
                ("finished_at", models.DateTimeField(null=True, verbose_name="finished at")),
                ("writes", models.BooleanField()),
                ("held", models.BooleanField()),
                ("stands_in", models.BooleanField()),
                ("background", models.BooleanField()),
                ("kind", models.CharField(max_length=10, null=True)),
                ("parent", models.UUIDField(null=True)),
                ("waits_on", models.UUIDField(null=True)),
                ("fingerprint", models.CharField(max_length=64, null=True)),
                ("digest", models.CharField(max_length=64, null=True)),
                ("run_after", models.DateTimeField(null=True)),
                ("start_by", models.DateTimeField(null=True)),
                ("lease", models.BigIntegerField(null=True)),
                ("lease_until", models.DateTimeField(null=True)),
                ("reserved", models.TextField(null=True)),
                ("retryable", models.BooleanField(db_default=False)),
                ("dead", models.BooleanField(db_default=False)),
                ("unannounced", models.BooleanField(db_default=False)),
                ("resubmitted_as", models.UUIDField(null=True, verbose_name="resubmitted as")),
                ("facts", models.TextField(null=True)),
                ("request", models.BinaryField(null=True)),
                ("outcome", models.BinaryField(null=True)),
            ],
            options={
                "verbose_name": "call",
                "verbose_name_plural": "calls",
                "permissions": [("settle_call", "Can cancel, resubmit, discard and settle calls")],
                "default_permissions": ("view",),
                "indexes": [
                    models.Index(fields=["agent_id", "id"], name="calls_by_agent"),
                    models.Index(
                        condition=models.Q(("status", "queued")), fields=["connector", "run_after"], name="queued_calls"
                    ),
                    models.Index(
                        condition=models.Q(("status__in", ["pending_approval", "queued", "running"])),
                        fields=["status", "agent_id"],
                        name="open_calls",
                    ),
                    models.Index(
                        condition=models.Q(
                            ("fingerprint__isnull", False),
                            models.Q(
                                models.Q(("status__in", ["succeeded", "failed", "shadowed"]), _negated=True),
                                ("stands_in", True),
                                _connector="OR",
                            ),
                        ),
                        fields=["fingerprint"],
                        name="identical_calls",
                    ),
                    models.Index(
                        condition=models.Q(("kind", "workflow"), ("status", "running")),
                        fields=["run_after"],
                        name="open_workflows",
                    ),
                    models.Index(condition=models.Q(("parent__isnull", False)), fields=["parent"], name="steps"),
                    models.Index(condition=models.Q(("dead", True)), fields=["id"], name="dead_letters"),
                    models.Index(condition=models.Q(("unannounced", True)), fields=["id"], name="unannounced_calls"),
                ],
            },
        ),
        pgtrigger.migrations.AddTrigger(
            model_name="call",
            trigger=pgtrigger.compiler.Trigger(
                name="legal_transitions",
                sql=pgtrigger.compiler.UpsertTriggerSql(
                    declare="DECLARE _is_valid_transition BOOLEAN;",
                    func='SELECT CONCAT(OLD."status", \':\', NEW."status") = ANY(\'{pending_approval:queued,pending_approval:rejected,pending_approval:expired,pending_approval:cancelled,queued:running,queued:refused,queued:expired,queued:cancelled,running:succeeded,running:failed,running:unknown,running:shadowed,unknown:succeeded,unknown:failed}\'::text[]) INTO _is_valid_transition; IF (_is_valid_transition IS FALSE AND OLD."status" IS DISTINCT FROM NEW."status") THEN RAISE EXCEPTION \'pgtrigger: Invalid transition of field "status" from "%" to "%" on table %\', OLD."status", NEW."status", TG_TABLE_NAME; ELSE RETURN NEW; END IF;',
                    hash="103cf9be977e93370a9b17fcb68ea49e0d86d1ed",
                    operation="UPDATE",
                    pgid="pgtrigger_legal_transitions_0d906",
                    table="gateway_call",
                    when="BEFORE",
                ),
            ),
        ),
        migrations.CreateModel(
            name="DeadLetter",
            fields=[],
            options={
                "verbose_name": "dead letter",
                "verbose_name_plural": "dead letters",
                "proxy": True,
                "default_permissions": (),
                "indexes": [],
                "constraints": [],
            },
            bases=("gateway.call",),
        ),
        migrations.AddField(
            model_name="key",
            name="call",
            field=models.ForeignKey(
                db_constraint=False, on_delete=django.db.models.deletion.CASCADE, related_name="keys", to="gateway.call"
            ),
        ),
    ]
