import pgtrigger.compiler
import pgtrigger.migrations
from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [
        ("gateway", "0006_gathered_writes"),
    ]

    operations = [
        pgtrigger.migrations.RemoveTrigger(
            model_name="call",
            name="legal_transitions",
        ),
        pgtrigger.migrations.AddTrigger(
            model_name="call",
            trigger=pgtrigger.compiler.Trigger(
                name="legal_transitions",
                sql=pgtrigger.compiler.UpsertTriggerSql(
                    condition="WHEN (NOT (OLD.status = 'running' AND NEW.status = 'succeeded'))",
                    declare="DECLARE _is_valid_transition BOOLEAN;",
                    func='SELECT CONCAT(OLD."status", \':\', NEW."status") = ANY(\'{pending_approval:queued,pending_approval:rejected,pending_approval:expired,pending_approval:cancelled,queued:running,queued:refused,queued:expired,queued:cancelled,running:succeeded,running:failed,running:unknown,running:shadowed,unknown:succeeded,unknown:failed}\'::text[]) INTO _is_valid_transition; IF (_is_valid_transition IS FALSE AND OLD."status" IS DISTINCT FROM NEW."status") THEN RAISE EXCEPTION \'pgtrigger: Invalid transition of field "status" from "%" to "%" on table %\', OLD."status", NEW."status", TG_TABLE_NAME; ELSE RETURN NEW; END IF;',
                    hash="49a65a337d72e5ecdaae5897513ea77cd6031edf",
                    operation="UPDATE",
                    pgid="pgtrigger_legal_transitions_0d906",
                    table="gateway_call",
                    when="BEFORE",
                ),
            ),
        ),
        # Django adds this index for LIKE, which no query of keys uses.
        migrations.RunSQL("DROP INDEX IF EXISTS gateway_key_digest_88cb24c3_like", migrations.RunSQL.noop),
    ]
