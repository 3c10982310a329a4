from django.db import migrations

# The ledger gathers its events in an array. Joining them into one document would cost as much as parsing them again.
APPEND = """
CREATE FUNCTION audit_append(events jsonb[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    WITH given AS MATERIALIZED (
        SELECT nextval('audit_event_id_seq') AS id, event FROM unnest(events) event
    ), stored AS (
        INSERT INTO audit_event (id, at, type, actor, call_id, session_id, agent, "user", tenant, connector, tool, risk,
                                 status, trace_id, digests, data)
        SELECT id, (event->>'at')::timestamptz, event->>'type', event->>'actor', (event->>'call_id')::uuid,
               event->>'session_id', event->>'agent', event->>'user', event->>'tenant', event->>'connector',
               event->>'tool', event->>'risk', event->>'status', event->>'trace_id',
               translate(event->>'digests', '[]', '{}')::bigint[], event->>'data'
        FROM given
    ), kept AS (
        INSERT INTO audit_original (kind, event_id, blob)
        SELECT 'params', id, decode(event->>'original_params', 'base64') FROM given WHERE event ? 'original_params'
        UNION ALL
        SELECT 'result', id, decode(event->>'original_result', 'base64') FROM given WHERE event ? 'original_result'
    )
    INSERT INTO audit_pending (event_id, mac) SELECT id, event->>'mac' FROM given;
END $$;

CREATE OR REPLACE FUNCTION audit_append(events jsonb) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM audit_append(ARRAY(SELECT jsonb_array_elements(events)));
END $$;
"""


class Migration(migrations.Migration):
    dependencies = [("audit", "0003_unindexed_events")]

    operations = [migrations.RunSQL([APPEND], "DROP FUNCTION audit_append(jsonb[])")]
