from django.db import migrations

APPEND = """
CREATE FUNCTION audit_append(events jsonb) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    WITH given AS MATERIALIZED (
        SELECT nextval('audit_event_id_seq') AS id, * FROM jsonb_to_recordset(events) AS given(
            at timestamptz, type text, actor text, call_id uuid, session_id text, agent text, "user" text, tenant text,
            connector text, tool text, risk text, status text, trace_id text, digests bigint[], data text, mac text,
            original_params text, original_result text)
    ), stored AS (
        INSERT INTO audit_event (id, at, type, actor, call_id, session_id, agent, "user", tenant, connector, tool, risk,
                                 status, trace_id, digests, data)
        SELECT id, at, type, actor, call_id, session_id, agent, "user", tenant, connector, tool, risk,
               status, trace_id, digests, data FROM given
    ), kept AS (
        INSERT INTO audit_original (kind, event_id, blob)
        SELECT 'params', id, decode(original_params, 'base64') FROM given WHERE original_params IS NOT NULL
        UNION ALL
        SELECT 'result', id, decode(original_result, 'base64') FROM given WHERE original_result IS NOT NULL
    )
    INSERT INTO audit_pending (event_id, mac) SELECT id, mac FROM given;
END $$;

CREATE FUNCTION audit_refuse() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE EXCEPTION 'The audit log is append-only: % on % is refused.', TG_OP, TG_TABLE_NAME
        USING ERRCODE = 'insufficient_privilege';
END $$;

CREATE FUNCTION audit_is_archived(seq bigint) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT coalesce(seq <= (SELECT max(last) FROM audit_archive), false)
$$;

CREATE FUNCTION audit_seq(event bigint) RETURNS bigint LANGUAGE sql STABLE AS $$
    SELECT seq FROM audit_seal WHERE event_id = event
$$;
"""

# Each table, and when one of its rows may be deleted.
DELETABLE = {
    "audit_event": "audit_is_archived(audit_seq(OLD.id))",
    "audit_seal": "audit_is_archived(OLD.seq)",
    "audit_checkpoint": "audit_is_archived(OLD.last)",
    "audit_archive": "false",
}

PROTECT = """
CREATE TRIGGER append_only BEFORE UPDATE OR TRUNCATE ON {table} FOR EACH STATEMENT EXECUTE FUNCTION audit_refuse();
CREATE TRIGGER archive_first BEFORE DELETE ON {table} FOR EACH ROW WHEN (NOT {deletable}) EXECUTE FUNCTION audit_refuse();
"""


class Migration(migrations.Migration):
    dependencies = [("audit", "0001_initial")]

    operations = [
        migrations.RunSQL(
            [APPEND, *(PROTECT.format(table=table, deletable=deletable) for table, deletable in DELETABLE.items())],
            "DROP FUNCTION audit_append, audit_refuse, audit_is_archived, audit_seq CASCADE",
        )
    ]
