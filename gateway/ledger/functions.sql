-- Runs the commands of commands.py. `gateway_commit` takes a whole batch of them, of any kinds, in one commit.
-- This file is for reading and editing. Migrations install their own copies of it, from gateway/migrations/sql.
-- A connection keeps its plans while tables grow from nothing, so it plans once, and for big tables.

-- Whether a call still answers for a key. One that provably did nothing gives the key up, so that a retry can succeed.
CREATE OR REPLACE FUNCTION gateway_holds_key(call gateway_call, derived boolean) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$
    SELECT NOT (call.status = 'refused' OR call.retryable
                OR derived AND NOT call.unproven
                   AND call.status IN ('failed', 'rejected', 'expired', 'cancelled', 'shadowed'))
$$;

-- A call has at most two keys: the caller's and a derived one.
CREATE OR REPLACE FUNCTION gateway_claim_keys(keys jsonb, owner uuid) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    -- The caller has tried again, so the failure that held the key no longer needs a person.
    UPDATE gateway_call c SET resubmitted_as = owner, unannounced = c.unannounced OR c.dead
    FROM gateway_key k
    WHERE k.digest IN (keys->0->>'digest', keys->1->>'digest')
      AND c.id = k.call_id AND c.id <> owner AND c.status = 'failed'
      AND c.fingerprint = (SELECT fingerprint FROM gateway_call WHERE id = owner);
    INSERT INTO gateway_key (digest, call_id, derived)
    SELECT key->>'digest', owner, (key->'derived')::boolean FROM jsonb_array_elements(keys) key
    ON CONFLICT (digest) DO UPDATE SET call_id = owner;
END $$;

-- What a new call runs into, or null:
--   'repeat:<id>'  It is that call again, and gets that call's answer.
--   'twin:<id>'    That call is identical but another request, so its answer would not be true of this one.
--   'conflict'     Its key was used with other parameters.
CREATE OR REPLACE FUNCTION gateway_earlier(item jsonb) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    same text := item->'call'->>'fingerprint';
    replaces uuid := item->>'replaces';
    earlier uuid;
    state text;
    differs boolean;
    other_key boolean;
BEGIN
    IF item ? 'keys' THEN
        SELECT c.id, c.fingerprint <> same INTO earlier, differs
        FROM gateway_key k JOIN gateway_call c ON c.id = k.call_id
        WHERE k.digest IN (item->'keys'->0->>'digest', item->'keys'->1->>'digest')
          AND gateway_holds_key(c, k.derived) AND c.id IS DISTINCT FROM replaces
        ORDER BY 2 DESC, k.derived LIMIT 1;
        IF differs THEN
            RETURN 'conflict';
        END IF;
    END IF;
    IF earlier IS NULL THEN
        SELECT c.id, c.status, item->'keys' @> '[{"derived": false}]'
                               AND EXISTS (SELECT FROM gateway_key k WHERE k.call_id = c.id AND NOT k.derived)
        INTO earlier, state, other_key
        FROM gateway_call c
        WHERE c.fingerprint = same AND (c.status NOT IN ('succeeded', 'failed', 'shadowed') OR c.stands_in)
          AND CASE WHEN c.status = 'unknown' OR c.status = 'running' AND c.writes AND c.lease_until < now() THEN true
                   WHEN c.status IN ('pending_approval', 'queued', 'running')
                       THEN c.stands_in OR c.held AND c.digest = item->'call'->>'digest'
                   ELSE c.status IN ('rejected', 'succeeded') AND c.finished_at > now() - interval '15 minutes' END
          AND c.id IS DISTINCT FROM replaces
        ORDER BY c.id DESC LIMIT 1;
    END IF;
    IF other_key THEN  -- Two keys are two requests. They share no key, and no answer that could become a success.
        RETURN CASE state WHEN 'rejected' THEN 'repeat:' ELSE 'twin:' END || earlier;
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
WHEN (NEW.reserved IS NOT NULL AND NEW.status <> OLD.status AND NOT NEW.unproven
      AND NEW.status IN ('failed', 'refused', 'rejected', 'expired', 'cancelled', 'shadowed'))
EXECUTE FUNCTION gateway_give_back();

-- Whether a request may leave for its system now: 'ok', 'ok:<opening>' for one of the breaker's probes, 'busy',
-- or 'open', 'degraded' or 'limit' with the seconds to wait. Where it may, it is counted, with `meters`.
CREATE OR REPLACE FUNCTION gateway_pass(item jsonb) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    guard jsonb := item->'guard';
    circuit record;
    wait text;
    probing boolean := false;
BEGIN
    IF guard IS NOT NULL THEN
        SELECT open_until, openings, degraded INTO circuit FROM gateway_circuit WHERE system = guard->>'system';
        IF circuit.degraded THEN
            RETURN 'degraded:30';
        END IF;
        probing := circuit.open_until IS NOT NULL;
        IF probing AND item ? 'short_deadline' THEN  -- Its timeout would prove nothing, so others get the probes first.
            circuit.open_until := circuit.open_until + make_interval(secs => (guard->'open_for')::float / 2);
        END IF;
        IF circuit.open_until > now() OR probing AND item->>'step' = 'retry' THEN
            RETURN 'open:' || greatest(1, ceil(extract(epoch FROM circuit.open_until - now())));
        END IF;
    END IF;
    IF item ? 'meters' THEN
        wait := gateway_full(item->'meters');
        IF wait IS NOT NULL THEN
            RETURN 'limit:' || wait;
        END IF;
    END IF;
    IF guard ? 'concurrency' AND item->>'step' <> 'retry' THEN
        IF (guard->'concurrency')::int <= (SELECT count(*) FROM gateway_call WHERE status = 'running'
                                           AND system = guard->>'system' AND lease_until > now()) THEN
            RETURN 'busy';
        END IF;
    END IF;
    IF item ? 'meters' THEN
        PERFORM gateway_count(item->'meters');
    END IF;
    IF NOT probing THEN
        RETURN 'ok';
    END IF;
    -- After the last probe it shuts until they report, or for another period should they never do so.
    UPDATE gateway_circuit
    SET probes = (probes + 1) % (guard->'probes')::int,
        open_until = CASE WHEN probes + 1 < (guard->'probes')::int THEN open_until
                          ELSE now() + make_interval(secs => (guard->'open_for')::float) END
    WHERE system = guard->>'system';
    RETURN 'ok:' || circuit.openings;
END $$;

-- Tells the breaker how a call went. While it is open, only the probes of this opening count.
CREATE OR REPLACE FUNCTION gateway_report(guard jsonb, healthy boolean, probe int) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    name text := guard->>'system';
    failed int := (NOT healthy)::int;
    opens boolean;
BEGIN
    IF probe IS NULL THEN
        INSERT INTO gateway_circuit AS c (system, streak, calls, failures, window_ends)
        VALUES (name, failed, 1, failed, now() + make_interval(secs => (guard->'window')::float))
        ON CONFLICT (system) DO UPDATE
        SET streak = (c.streak + 1) * failed,
            calls = CASE WHEN c.window_ends > now() THEN c.calls ELSE 0 END + 1,
            failures = CASE WHEN c.window_ends > now() THEN c.failures ELSE 0 END + failed,
            window_ends = CASE WHEN c.window_ends > now() THEN c.window_ends ELSE excluded.window_ends END
        WHERE c.open_until IS NULL
        RETURNING NOT healthy AND (c.streak >= (guard->'failures')::int OR c.calls >= (guard->'min_calls')::int
                                   AND 100.0 * c.failures >= (guard->'percent')::numeric * c.calls)
        INTO opens;
    ELSE
        UPDATE gateway_circuit SET passed = passed + 1 - failed WHERE system = name AND openings = probe
        RETURNING NOT healthy INTO opens;
        UPDATE gateway_circuit SET open_until = NULL, openings = 0, streak = 0, window_ends = now()
        WHERE system = name AND openings = probe AND passed >= (guard->'probes')::int;
    END IF;
    IF opens THEN
        UPDATE gateway_circuit
        SET open_until = now() + make_interval(secs => least((guard->'open_for')::float * 2 ^ least(openings, 20),
                                                             (guard->'max_open_for')::float)),
            openings = openings + 1, probes = 0, passed = 0
        WHERE system = name;
    END IF;
END $$;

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
            RETURN 'too_many_pending';
        END IF;
    END IF;
    IF item ? 'own_approvals' THEN
        IF (item->'own_approvals')::int <= (
            SELECT count(*) FROM gateway_call
            WHERE status = 'pending_approval' AND agent_id = (call->'agent_id')::bigint AND person = call->>'person')
        THEN
            RETURN 'too_many_pending';
        END IF;
    END IF;
    IF item ? 'open_delegations' THEN
        IF (item->'open_delegations')::int <= (
            SELECT count(*) FROM gateway_call WHERE status IN ('pending_approval', 'queued', 'running')
                                                AND agent_id = (call->'agent_id')::bigint AND kind = 'delegation')
        THEN
            RETURN 'too_many_delegations';
        END IF;
    END IF;
    IF item ? 'budgets' THEN
        SELECT one INTO budget FROM jsonb_array_elements(item->'budgets') one
        WHERE gateway_full(jsonb_build_array(one)) IS NULL LIMIT 1;
        IF budget IS NULL THEN
            RETURN 'over_budget';
        END IF;
    END IF;
    verdict := gateway_pass(item);
    IF verdict NOT LIKE 'ok%' THEN
        RETURN verdict;
    END IF;

    INSERT INTO gateway_call (
        id, status, agent_id, agent, session_id, "user", tenant, connector, system, tool, trace_id, writes, held,
        background, stands_in, kind, parent, fingerprint, digest, run_after, start_by, lease, lease_until, facts, request,
        person)
    VALUES (
        call_id, call->>'status', (call->'agent_id')::bigint, call->>'agent', (item->>'session')::uuid, call->>'user',
        call->>'tenant', call->>'connector', call->>'system', call->>'tool', call->>'trace_id',
        (call->'writes')::boolean, call->>'status' = 'pending_approval', call->>'status' <> 'running',
        item ? 'replaces', call->>'kind', (call->>'parent')::uuid, call->>'fingerprint', call->>'digest',
        CASE call->>'status' WHEN 'queued' THEN now() END, (call->>'start_by')::timestamptz, (item->'lease')::bigint,
        now() + make_interval(secs => (item->'lease_seconds')::int), call->>'facts', decode(call->>'request', 'base64'),
        coalesce(call->>'person', ''));
    IF budget IS NOT NULL THEN
        PERFORM gateway_reserve(call_id, budget);
    END IF;
    IF item ? 'keys' THEN
        PERFORM gateway_claim_keys(item->'keys', call_id);
    END IF;
    IF item ? 'challenge' THEN
        INSERT INTO gateway_key (digest, call_id, derived) VALUES (item->>'challenge', call_id, false);
    END IF;
    RETURN verdict;
END $$;

CREATE OR REPLACE FUNCTION gateway_start(item jsonb) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    call_id uuid := item->>'id';
    verdict text;
BEGIN
    PERFORM FROM gateway_call
    WHERE id = call_id AND (status = 'queued' AND start_by > now()
                            OR status = 'running' AND kind = 'workflow' AND coalesce(lease_until < now(), true))
    FOR UPDATE;
    IF NOT FOUND THEN
        RETURN 'gone';
    END IF;
    verdict := gateway_pass(item);
    IF verdict NOT LIKE 'ok%' THEN  -- It waits that out in the queue.
        UPDATE gateway_call SET run_after = now() + make_interval(secs => least(5, ('0' || split_part(verdict, ':', 2))::int))
        WHERE id = call_id;
        RETURN verdict;
    END IF;
    UPDATE gateway_call
    SET status = 'running', writes = (item->'writes')::boolean, facts = item->>'facts', lease = (item->'lease')::bigint,
        lease_until = now() + make_interval(secs => (item->'lease_seconds')::int), background = true, waits_on = NULL
    WHERE id = call_id;
    IF item ? 'budget' THEN
        PERFORM gateway_reserve(call_id, item->'budget');
    END IF;
    RETURN verdict;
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
    IF ending = 'running' THEN  -- A workflow is parked. With no step to wait for, it goes on after a pause.
        UPDATE gateway_call
        SET lease = NULL, lease_until = NULL, background = true, waits_on = (item->>'waits_on')::uuid,
            run_after = CASE WHEN item ? 'waits_on' THEN now() ELSE greatest(run_after, now() + interval '5 seconds') END,
            outcome = decode(item->>'outcome', 'base64')
        WHERE id = (item->>'id')::uuid AND lease = (item->'lease')::bigint;
        RETURN CASE WHEN FOUND THEN 'ok' ELSE 'done' END;
    END IF;
    UPDATE gateway_call
    SET status = ending, finished_at = now(), lease = NULL, lease_until = NULL,
        retryable = item ? 'retryable', unproven = item ? 'unproven',
        dead = ending = 'unknown' OR background AND ending = 'failed',
        unannounced = 'unknown' IN (ending, status) OR background,
        facts = CASE WHEN item ? 'keep' THEN facts END,
        request = CASE WHEN item ? 'keep' THEN request END,
        outcome = decode(item->>'outcome', 'base64')
    WHERE id = (item->>'id')::uuid AND lease = (item->'lease')::bigint;
    IF FOUND THEN
        IF item ? 'healthy' THEN
            PERFORM gateway_report(item->'guard', (item->'healthy')::boolean, (item->>'probe')::int);
        END IF;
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
        ELSIF item->>'step' = 'count' THEN
            verdict := gateway_pass(item);
        -- Every other command is checked for revocations, and one that names no session or epoch fails the check.
        ELSIF item->>'step' IS DISTINCT FROM 'verify_policy' AND (item->>'session' = ANY (live)) IS NOT TRUE THEN
            verdict := 'ended';
        ELSIF (item->>'epoch')::bigint IS DISTINCT FROM epoch THEN
            verdict := 'stale';
        ELSIF item->>'step' = 'accept' THEN
            verdict := gateway_accept(item);
        ELSIF item->>'step' = 'start' THEN
            verdict := gateway_start(item);
        ELSIF item->>'step' = 'retry' THEN
            verdict := CASE WHEN gateway_is_ours(item) THEN gateway_pass(item) ELSE 'gone' END;
        ELSIF item->>'step' = 'find_earlier' THEN
            verdict := coalesce(gateway_earlier(item), gateway_pass(item));
        ELSE
            verdict := gateway_pass(item);
        END IF;
        verdicts := verdicts || verdict;
        IF verdict LIKE 'ok%' AND item ? 'event' THEN
            events := events || (item->'event');
        END IF;
    END LOOP;
    IF cardinality(events) > 0 THEN
        PERFORM audit_append(to_jsonb(events));
    END IF;
    RETURN verdicts;
END $$;
