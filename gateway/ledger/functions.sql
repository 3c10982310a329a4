-- The steps of a call. `gateway_commit` takes a whole batch of them, admits and finishes alike, in one commit.
-- A change to this file needs a migration that runs it again.
-- A connection keeps its plans while tables grow from nothing, so it plans once, and for big tables.

-- Whether a call still answers for a key. One that provably did nothing gives the key up, so that a retry can succeed.
CREATE OR REPLACE FUNCTION gateway_holds_key(call gateway_call, derived boolean) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$
    SELECT NOT (call.status = 'refused' OR call.retryable
                OR derived AND call.status IN ('failed', 'rejected', 'expired', 'cancelled', 'shadowed'))
$$;

-- A call has at most two keys: the caller's and a derived one.
CREATE OR REPLACE FUNCTION gateway_claim_keys(keys jsonb, owner uuid) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    -- The caller has tried again, so the failure that held the key no longer needs a person.
    UPDATE gateway_call c SET dead = false, resubmitted_as = owner
    FROM gateway_key k
    WHERE k.digest IN (keys->0->>'digest', keys->1->>'digest')
      AND c.id = k.call_id AND c.id <> owner AND c.status = 'failed';
    INSERT INTO gateway_key (digest, call_id, derived)
    SELECT key->>'digest', owner, (key->'derived')::boolean FROM jsonb_array_elements(keys) key
    ON CONFLICT (digest) DO UPDATE SET call_id = owner;
END $$;

-- The earlier call that a new one repeats, as 'repeat:<id>', or 'conflict', or null.
CREATE OR REPLACE FUNCTION gateway_earlier(item jsonb) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    same text := item->'call'->>'fingerprint';
    earlier uuid;
    differs boolean;
BEGIN
    IF item ? 'keys' THEN
        SELECT c.id, c.fingerprint <> same INTO earlier, differs
        FROM gateway_key k JOIN gateway_call c ON c.id = k.call_id
        WHERE k.digest IN (item->'keys'->0->>'digest', item->'keys'->1->>'digest')
          AND gateway_holds_key(c, k.derived) AND c.id IS DISTINCT FROM (item->>'replaces')::uuid
        ORDER BY 2 DESC, k.derived LIMIT 1;
        IF differs THEN
            RETURN 'conflict';
        END IF;
    END IF;
    IF earlier IS NULL THEN
        SELECT c.id INTO earlier FROM gateway_call c
        WHERE c.fingerprint = same AND c.status IN ('pending_approval', 'queued', 'running', 'unknown', 'rejected')
          AND (c.status = 'unknown'
               OR c.status = 'running' AND c.writes AND c.lease_until < now()
               OR c.held AND c.digest = item->'call'->>'digest'
                  AND (c.status <> 'rejected' OR c.finished_at > now() - interval '15 minutes'))
          AND c.id IS DISTINCT FROM (item->>'replaces')::uuid
        ORDER BY c.id DESC LIMIT 1;
    END IF;
    IF earlier IS NOT NULL AND item ? 'keys' THEN
        -- A new key that led to an old call must keep leading there, or its next use would run the write.
        PERFORM gateway_claim_keys(item->'keys', earlier);
    END IF;
    RETURN 'repeat:' || earlier;
END $$;

-- Null where every meter has room for its amount. Otherwise '<seconds until it has>:<key>'. The caller locks them.
CREATE OR REPLACE FUNCTION gateway_full(meters jsonb) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    RETURN (
        SELECT ceil(extract(epoch FROM coalesce(m.ends_at, now()) - now())) || ':' || asked.key
        FROM jsonb_to_recordset(meters) AS asked(key text, amount numeric, most numeric)
        LEFT JOIN LATERAL (SELECT used, ends_at FROM gateway_meter WHERE key = asked.key AND ends_at > now() LIMIT 1) m
            ON true
        WHERE coalesce(m.used, 0) + coalesce(asked.amount, 1) > asked.most
        ORDER BY m.ends_at DESC LIMIT 1);
END $$;

CREATE OR REPLACE FUNCTION gateway_count(meters jsonb) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO gateway_meter AS m (key, used, ends_at)
    SELECT key, least(coalesce(amount, 1), 1e30), now() + make_interval(secs => seconds)
    FROM jsonb_to_recordset(meters) AS asked(key text, amount numeric, seconds float)
    ON CONFLICT (key) DO UPDATE
    SET used = CASE WHEN m.ends_at > now() THEN least(m.used + excluded.used, 1e30) ELSE excluded.used END,
        ends_at = CASE WHEN m.ends_at > now() THEN m.ends_at ELSE excluded.ends_at END;
END $$;

CREATE OR REPLACE FUNCTION gateway_reserve(call_id uuid, budget jsonb) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM gateway_count(jsonb_build_array(budget));
    UPDATE gateway_call SET reserved = (budget || jsonb_build_object('ends_at', m.ends_at))::text
    FROM gateway_meter m WHERE m.key = budget->>'key' AND id = call_id;
END $$;

-- However a call comes to end with no effect, its budget gets back what it reserved, within the same period.
CREATE OR REPLACE FUNCTION gateway_give_back() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    UPDATE gateway_meter m SET used = greatest(0, m.used - r.amount)
    FROM jsonb_to_record(NEW.reserved::jsonb) AS r(key text, amount numeric, ends_at timestamptz)
    WHERE m.key = r.key AND m.ends_at = r.ends_at;
    RETURN NULL;
END $$;

CREATE OR REPLACE TRIGGER give_back AFTER UPDATE OF status ON gateway_call FOR EACH ROW
WHEN (NEW.reserved IS NOT NULL AND NEW.status <> OLD.status
      AND NEW.status IN ('failed', 'refused', 'expired', 'cancelled', 'shadowed'))
EXECUTE FUNCTION gateway_give_back();

CREATE OR REPLACE FUNCTION gateway_accept(item jsonb) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    call jsonb := item->'call';
    call_id uuid := item->>'id';
    verdict text;
    budget jsonb;
BEGIN
    IF call ? 'fingerprint' THEN
        verdict := gateway_earlier(item);
        IF verdict IS NOT NULL THEN
            RETURN verdict;
        END IF;
    END IF;
    IF item ? 'challenge' THEN
        IF item->>'challenge' = '' OR EXISTS (SELECT FROM gateway_key WHERE digest = item->>'challenge') THEN
            RETURN 'challenge';
        END IF;
    END IF;
    IF item ? 'open_approvals' THEN
        IF (item->'open_approvals')::int <= (SELECT count(*) FROM gateway_call
                                             WHERE status = 'pending_approval' AND agent_id = (call->'agent_id')::bigint)
        THEN
            RETURN 'crowded';
        END IF;
    END IF;
    IF item ? 'budgets' THEN
        SELECT one INTO budget FROM jsonb_array_elements(item->'budgets') one
        WHERE gateway_full(jsonb_build_array(one)) IS NULL LIMIT 1;
        IF budget IS NULL THEN
            RETURN 'over_budget';
        END IF;
    END IF;

    INSERT INTO gateway_call (
        id, status, agent_id, agent, session_id, "user", tenant, connector, tool, trace_id, writes, held, background,
        fingerprint, digest, run_after, start_by, lease, lease_until, facts, request)
    VALUES (
        call_id, call->>'status', (call->'agent_id')::bigint, call->>'agent', (item->>'session')::uuid, call->>'user',
        call->>'tenant', call->>'connector', call->>'tool', call->>'trace_id', (call->'writes')::boolean,
        call->>'status' = 'pending_approval', call->>'status' <> 'running', call->>'fingerprint', call->>'digest',
        CASE call->>'status' WHEN 'queued' THEN now() END, (call->>'start_by')::timestamptz, (item->'lease')::bigint,
        now() + make_interval(secs => (item->'lease_seconds')::int), call->>'facts', decode(call->>'request', 'base64'));
    IF budget IS NOT NULL THEN
        PERFORM gateway_reserve(call_id, budget);
    END IF;
    IF item ? 'keys' THEN
        PERFORM gateway_claim_keys(item->'keys', call_id);
    END IF;
    IF item ? 'challenge' THEN
        INSERT INTO gateway_key (digest, call_id, derived) VALUES (item->>'challenge', call_id, false);
    END IF;
    RETURN 'ok';
END $$;

CREATE OR REPLACE FUNCTION gateway_start(item jsonb) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    UPDATE gateway_call
    SET status = 'running', writes = (item->'writes')::boolean, facts = item->>'facts', lease = (item->'lease')::bigint,
        lease_until = now() + make_interval(secs => (item->'lease_seconds')::int)
    WHERE id = (item->>'id')::uuid AND status = 'queued' AND start_by > now();
    IF NOT FOUND THEN
        RETURN 'gone';
    END IF;
    IF item ? 'budget' THEN
        PERFORM gateway_reserve((item->>'id')::uuid, item->'budget');
    END IF;
    RETURN 'ok';
END $$;

CREATE OR REPLACE FUNCTION gateway_is_ours(item jsonb) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    RETURN EXISTS (SELECT FROM gateway_call
                   WHERE id = (item->>'id')::uuid AND status = 'running' AND lease = (item->'lease')::bigint);
END $$;

-- Only the holder of the lease can finish a call, and only once. Where the call has ended otherwise, it is 'gone'.
CREATE OR REPLACE FUNCTION gateway_finish(item jsonb) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    ending text := item->>'status';
BEGIN
    UPDATE gateway_call
    SET status = ending, finished_at = now(), lease = NULL, lease_until = NULL,
        retryable = item ? 'retryable',
        dead = ending = 'unknown' OR background AND ending = 'failed',
        unannounced = 'unknown' IN (ending, status) OR background,
        facts = CASE WHEN item ? 'keep' THEN facts END,
        request = CASE WHEN item ? 'keep' THEN request END,
        outcome = decode(item->>'outcome', 'base64')
    WHERE id = (item->>'id')::uuid AND lease = (item->'lease')::bigint;
    IF FOUND THEN
        RETURN 'ok';
    END IF;
    PERFORM FROM gateway_call WHERE id = (item->>'id')::uuid AND status = ending;
    RETURN CASE WHEN FOUND THEN 'done' ELSE 'gone' END;
END $$;

-- Whether a step that is sent again, after its reply was lost, had been committed the first time.
CREATE OR REPLACE FUNCTION gateway_was_done(item jsonb) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    IF item ? 'lease' THEN
        RETURN item->>'step' IN ('accept', 'start') AND gateway_is_ours(item);
    END IF;
    RETURN EXISTS (SELECT FROM gateway_call WHERE id = (item->>'id')::uuid);
END $$;

-- Gives one verdict per item. An item's event is stored only with 'ok'; 'done' means that an earlier try stored it.
CREATE OR REPLACE FUNCTION gateway_commit(batch jsonb) RETURNS text[] LANGUAGE plpgsql
SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    item jsonb;
    epoch bigint;
    live text[];
    verdict text;
    verdicts text[] := '{}';
    events jsonb[] := '{}';
BEGIN
    PERFORM pg_advisory_xact_lock(lock)
    FROM (SELECT DISTINCT hashtextextended(name #>> '{}', 0) AS lock
          FROM jsonb_path_query(batch, '$[*].locks[*]') name ORDER BY 1) sorted;
    SELECT coalesce((SELECT value FROM registry_epoch), 0),
           ARRAY(SELECT id::text FROM permissions_session
                 WHERE id = ANY (ARRAY(SELECT (id #>> '{}')::uuid FROM jsonb_path_query(batch, '$[*].session') id))
                   AND ended_at IS NULL)
    INTO epoch, live;

    FOR item IN SELECT jsonb_array_elements(batch) LOOP
        IF item ? 'again' THEN
            IF gateway_was_done(item) THEN
                verdicts := verdicts || 'done'::text;
                CONTINUE;
            END IF;
        END IF;
        IF item->>'step' = 'finish' THEN
            verdict := gateway_finish(item);
        ELSIF item ? 'session' AND NOT item->>'session' = ANY (live) THEN
            verdict := 'ended';
        ELSIF (item->'epoch')::bigint <> epoch THEN
            verdict := 'stale';
        ELSIF item->>'step' = 'accept' THEN
            verdict := gateway_accept(item);
        ELSIF item->>'step' = 'start' THEN
            verdict := gateway_start(item);
        ELSIF item->>'step' = 'retry' THEN
            verdict := CASE WHEN gateway_is_ours(item) THEN 'ok' ELSE 'gone' END;
        ELSE
            verdict := 'ok';
        END IF;
        verdicts := verdicts || verdict;
        IF verdict = 'ok' AND item ? 'event' THEN
            events := events || (item->'event');
        END IF;
    END LOOP;
    IF cardinality(events) > 0 THEN
        PERFORM audit_append(to_jsonb(events));
    END IF;
    RETURN verdicts;
END $$;
