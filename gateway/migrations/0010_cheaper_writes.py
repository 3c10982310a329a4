from pathlib import Path

import pgtrigger.compiler
import pgtrigger.migrations
from django.db import migrations

FUNCTIONS = Path(__file__).parent / "sql" / "0010_cheaper_writes.sql"

# From 2 kB on, PostgreSQL would try to compress a row's encrypted values, and then move them to another table.
KEEP_ROWS_WHOLE = "ALTER TABLE gateway_call SET (toast_tuple_target = 4080)"


class Migration(migrations.Migration):
    dependencies = [
        ("gateway", "0009_list_indexes"),
    ]

    operations = [
        migrations.RunSQL([FUNCTIONS.read_text(), KEEP_ROWS_WHOLE], migrations.RunSQL.noop),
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
                    hash="5f8868db136a82478cdda9284c6168f12210dc0b",
                    operation="UPDATE",
                    pgid="pgtrigger_legal_transitions_0d906",
                    table="gateway_call",
                    when="AFTER",
                ),
            ),
        ),
    ]
