-- Runs the commands of commands.py. `gateway_run` takes a whole batch of them, of any kinds, in one transaction.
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

-- The keys of a new call, and its fingerprint.
CREATE OR REPLACE FUNCTION gateway_digests(item jsonb) RETURNS text[] LANGUAGE sql IMMUTABLE AS $$
    SELECT array_remove(ARRAY[item->'call'->>'fingerprint', item->'keys'->0->>'digest', item->'keys'->1->>'digest'], NULL)
$$;

-- What these lists of meters ask of each meter, in all.
CREATE OR REPLACE FUNCTION gateway_asked(lists jsonb[])
RETURNS TABLE (key text, amount numeric, most numeric, seconds float) LANGUAGE sql IMMUTABLE AS $$
    SELECT meter->>'key', sum(coalesce((meter->>'amount')::numeric, 1)), min((meter->>'most')::numeric),
           min((meter->'seconds')::float)
    FROM (SELECT jsonb_array_elements(unnest(lists)) AS meter) meters GROUP BY 1
$$;

-- Null where every meter has room for its amount. Otherwise '<seconds until it has>:<key>'. The caller locks them.
CREATE OR REPLACE FUNCTION gateway_full(VARIADIC lists jsonb[]) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    RETURN (
        SELECT ceil(extract(epoch FROM coalesce(m.ends_at, now()) - now())) || ':' || asked.key
        FROM gateway_asked(lists) asked
        LEFT JOIN LATERAL (SELECT used, ends_at FROM gateway_meter WHERE key = asked.key AND ends_at > now() LIMIT 1) m
            ON true
        WHERE coalesce(m.used, 0) + asked.amount > asked.most
        ORDER BY m.ends_at DESC LIMIT 1);
END $$;

CREATE OR REPLACE FUNCTION gateway_count(VARIADIC lists jsonb[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO gateway_meter AS m (key, used, ends_at)
    SELECT key, least(amount, 1e30), now() + make_interval(secs => seconds) FROM gateway_asked(lists)
    ON CONFLICT (key) DO UPDATE
    SET used = CASE WHEN m.ends_at > now() THEN least(m.used + excluded.used, 1e30) ELSE excluded.used END,
        ends_at = CASE WHEN m.ends_at > now() THEN m.ends_at ELSE excluded.ends_at END;
END $$;

-- The first of these budgets that has room, or null.
CREATE OR REPLACE FUNCTION gateway_payer(budgets jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
BEGIN
    RETURN (SELECT budget FROM jsonb_array_elements(budgets) budget
            WHERE gateway_full(jsonb_build_array(budget)) IS NULL LIMIT 1);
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
        -- Processes take the probes in turn.
        PERFORM FROM gateway_circuit WHERE system = guard->>'system' AND open_until <= now() AND NOT degraded FOR UPDATE;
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

-- Tells the breaker of some successes, or of one failure or probe. While it is open, only this opening's probes count.
CREATE OR REPLACE FUNCTION gateway_report(guard jsonb, healthy boolean, probe int, times int) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    name text := guard->>'system';
    failed int := (NOT healthy)::int;
    counted gateway_circuit;
    opens boolean;
BEGIN
    IF healthy AND probe IS NULL THEN
        -- Each connection counts successes in a meter of its own, or all processes would queue for the breaker's row.
        INSERT INTO gateway_meter AS m (key, used, ends_at)
        SELECT 'healthy:' || name || ':' || pg_backend_pid(), times, window_ends FROM gateway_circuit
        WHERE system = name AND streak = 0 AND window_ends > now() AND open_until IS NULL
        ON CONFLICT (key) DO UPDATE
        SET used = CASE WHEN m.ends_at = excluded.ends_at THEN m.used ELSE 0 END + times, ends_at = excluded.ends_at;
        IF FOUND THEN
            RETURN;
        END IF;
    END IF;
    IF probe IS NULL THEN
        INSERT INTO gateway_circuit AS c (system, streak, calls, failures, window_ends)
        VALUES (name, failed, times, failed, now() + make_interval(secs => (guard->'window')::float))
        ON CONFLICT (system) DO UPDATE
        SET streak = (c.streak + 1) * failed,
            calls = CASE WHEN c.window_ends > now() THEN c.calls ELSE 0 END + times,
            failures = CASE WHEN c.window_ends > now() THEN c.failures ELSE 0 END + failed,
            window_ends = CASE WHEN c.window_ends > now() THEN c.window_ends ELSE excluded.window_ends END
        WHERE c.open_until IS NULL
        RETURNING * INTO counted;
        IF FOUND AND NOT healthy THEN
            SELECT counted.calls + coalesce(sum(used), 0) INTO counted.calls FROM gateway_meter
            WHERE key ~>~ ('healthy:' || name || ':') AND key ~<~ ('healthy:' || name || ';')
              AND ends_at = counted.window_ends;
            opens := counted.streak >= (guard->'failures')::int
                     OR counted.calls >= (guard->'min_calls')::int
                        AND 100.0 * counted.failures >= (guard->'percent')::numeric * counted.calls;
        END IF;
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

-- What keeps out a new call that has one of the fields in `gateway_run`'s `gated`, or null.
CREATE OR REPLACE FUNCTION gateway_gate(item jsonb) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    call jsonb := item->'call';
BEGIN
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
    IF item ? 'own_waiting' THEN
        IF (item->'own_waiting')::int <= (
            SELECT count(*) FROM gateway_call
            WHERE status IN ('pending_approval', 'queued') AND status = call->>'status'
              AND agent_id = (call->'agent_id')::bigint AND person = call->>'person')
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
    IF item ? 'budgets' AND gateway_payer(item->'budgets') IS NULL THEN
        RETURN 'over_budget';
    END IF;
    RETURN NULL;
END $$;

-- Writes accepted calls, with their keys and what they take from a budget. No two of them have a key in common.
CREATE OR REPLACE FUNCTION gateway_store(items jsonb[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    one jsonb;
    claimed text[];
BEGIN
    WITH given AS MATERIALIZED (
        SELECT item, (item->>'id')::uuid AS id, item->'call' AS call FROM unnest(items) item
    ), calls AS (
        INSERT INTO gateway_call (
            id, status, agent_id, agent, session_id, "user", tenant, connector, system, tool, trace_id, writes, held,
            background, stands_in, kind, parent, fingerprint, digest, run_after, start_by, lease, lease_until, facts,
            request, person)
        SELECT
            id, call->>'status', (call->'agent_id')::bigint, call->>'agent', (item->>'session')::uuid, call->>'user',
            call->>'tenant', call->>'connector', call->>'system', call->>'tool', call->>'trace_id',
            (call->'writes')::boolean, call->>'status' = 'pending_approval', call->>'status' <> 'running',
            item ? 'replaces', call->>'kind', (call->>'parent')::uuid, call->>'fingerprint', call->>'digest',
            CASE call->>'status' WHEN 'queued' THEN now() END, (call->>'start_by')::timestamptz, (item->'lease')::bigint,
            now() + make_interval(secs => (item->'lease_seconds')::int), call->>'facts',
            decode(call->>'request', 'base64'), coalesce(call->>'person', '')
        FROM given
    ), new_keys AS (
        INSERT INTO gateway_key (digest, call_id, derived)
        SELECT key->>'digest', id, (key->'derived')::boolean FROM given, jsonb_array_elements(item->'keys') key
        ON CONFLICT DO NOTHING RETURNING digest
    )
    SELECT ARRAY(TABLE new_keys) INTO claimed;

    FOREACH one IN ARRAY items LOOP
        -- A key that could not be inserted is taken over from an earlier call.
        IF NOT claimed @> array_remove(ARRAY[one->'keys'->0->>'digest', one->'keys'->1->>'digest'], NULL) THEN
            PERFORM gateway_claim_keys(one->'keys', (one->>'id')::uuid);
        END IF;
        IF one ? 'budgets' THEN
            PERFORM gateway_reserve((one->>'id')::uuid, gateway_payer(one->'budgets'));
        END IF;
        IF one ? 'challenge' THEN
            INSERT INTO gateway_key (digest, call_id, derived) VALUES (one->>'challenge', (one->>'id')::uuid, false);
        END IF;
    END LOOP;
END $$;

CREATE OR REPLACE FUNCTION gateway_is_ours(item jsonb) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    RETURN EXISTS (SELECT FROM gateway_call
                   WHERE id = (item->>'id')::uuid AND status = 'running' AND lease = (item->'lease')::bigint);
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
    IF NOT FOUND THEN  -- Its own first try may have held the row until now.
        RETURN CASE WHEN item ? 'again' AND gateway_is_ours(item) THEN 'done' ELSE 'gone' END;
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

-- A workflow gives up its lease. With no step to wait for, it goes on after a pause.
CREATE OR REPLACE FUNCTION gateway_park(item jsonb) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    UPDATE gateway_call
    SET lease = NULL, lease_until = NULL, background = true, waits_on = (item->>'waits_on')::uuid,
        run_after = CASE WHEN item ? 'waits_on' THEN now() ELSE greatest(run_after, now() + interval '5 seconds') END,
        outcome = decode(item->>'outcome', 'base64')
    WHERE id = (item->>'id')::uuid AND lease = (item->'lease')::bigint;
    RETURN CASE WHEN FOUND THEN 'ok' ELSE 'done' END;
END $$;

-- Only the holder of the lease can finish a call, and only once. Gives the leases that it ended, as '<id>:<lease>'.
-- Of two items for one call, it reads only the first.
CREATE OR REPLACE FUNCTION gateway_finish(items jsonb[]) RETURNS text[] LANGUAGE plpgsql AS $$
DECLARE
    ids uuid[] := '{}';
    leases bigint[] := '{}';
    finished text[];
    one jsonb;
    guard jsonb;
    successes int := 0;
BEGIN
    FOREACH one IN ARRAY items LOOP
        ids := ids || (one->>'id')::uuid;
        leases := leases || (one->'lease')::bigint;
    END LOOP;
    -- This is no join, since one that was planned for an empty table would go on reading the whole table.
    WITH ended AS (
        UPDATE gateway_call c
        SET (status, finished_at, lease, lease_until, retryable, unproven, dead, unannounced, facts, request, outcome) = (
            SELECT ending, now(), NULL::bigint, NULL::timestamptz, item ? 'retryable', item ? 'unproven',
                   ending = 'unknown' OR c.background AND ending = 'failed',
                   'unknown' IN (ending, c.status) OR c.background,
                   CASE WHEN item ? 'keep' THEN c.facts END,
                   CASE WHEN item ? 'keep' THEN coalesce(c.request, decode(item->>'request', 'base64')) END,
                   decode(item->>'outcome', 'base64')
            FROM (SELECT item, item->>'status' AS ending
                  FROM (SELECT items[array_position(ids, c.id)] AS item OFFSET 0) own) given)
        WHERE id = ANY (ids) AND lease = leases[array_position(ids, id)]
        RETURNING concat(id, ':', leases[array_position(ids, id)])
    )
    SELECT ARRAY(TABLE ended) INTO finished;

    -- The breaker hears of them in order, since it counts failures in a row. Successes in a row are one report.
    FOR n IN 1 .. cardinality(items) LOOP
        one := items[n];
        CONTINUE WHEN NOT (one ? 'healthy' AND concat(ids[n], ':', leases[n]) = ANY (finished));
        IF successes > 0 AND (one->'guard' <> guard OR one->'healthy' = 'false' OR one ? 'probe') THEN
            PERFORM gateway_report(guard, true, NULL, successes);
            successes := 0;
        END IF;
        guard := one->'guard';
        IF one->'healthy' = 'false' OR one ? 'probe' THEN
            PERFORM gateway_report(guard, (one->'healthy')::boolean, (one->>'probe')::int, 1);
        ELSE
            successes := successes + 1;
        END IF;
    END LOOP;
    IF successes > 0 THEN
        PERFORM gateway_report(guard, true, NULL, successes);
    END IF;
    RETURN finished;
END $$;

-- Takes pairs of a memory and its marks. It writes nothing for a mark that is there.
CREATE OR REPLACE FUNCTION gateway_remember(pairs jsonb[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO permissions_mark (memory, kind, name, tool, call)
    SELECT pair->>0, mark->>'kind', mark->>'name', mark->>'tool', (mark->>'call')::uuid
    FROM (SELECT pair, jsonb_array_elements(pair->1) AS mark FROM unnest(pairs) pair) given
    WHERE (SELECT true FROM permissions_mark
           WHERE memory = pair->>0 AND kind = mark->>'kind' AND name = mark->>'name' AND tool = mark->>'tool') IS NULL
    ON CONFLICT DO NOTHING;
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
-- The caller holds the items' locks, except those in `missed`: an item that needs one of these is 'locked:<lock>'.
-- A statement costs far more than a row, so calls, meters and events are gathered, and written together.
CREATE OR REPLACE FUNCTION gateway_run(items jsonb[], missed text[]) RETURNS text[] LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    gated CONSTANT text[] := '{challenge, budgets, open_approvals, own_waiting, open_delegations}';
    item jsonb;
    step text;
    verdict text;
    verdicts text[] := '{}';
    -- What the batch names, and what is read of that once for all.
    endings jsonb[] := '{}';
    sessions uuid[] := '{}';
    memories text[] := '{}';
    systems text[] := '{}';
    asked jsonb[] := '{}';
    met text[] := '{}';  -- The digests by which an item may meet an earlier call. Most have none of them.
    finished text[];
    epoch bigint;
    live uuid[];
    labels jsonb;  -- By memory.
    troubled text[];
    roomy boolean;
    clear boolean;  -- No limit or breaker can stop the item, whatever the others do.
    digests text[];
    -- What is yet to be written.
    accepted jsonb[] := '{}';
    counted jsonb[] := '{}';
    marked jsonb[] := '{}';
    events jsonb[] := '{}';
BEGIN
    FOREACH item IN ARRAY items LOOP
        CONTINUE WHEN item->'locks' ?| missed;
        IF item->>'step' IS DISTINCT FROM 'finish' THEN
            sessions := sessions || (item->>'session')::uuid;
            memories := memories || (item->>'memory');
            systems := systems || (item->'guard'->>'system');
            asked := asked || (item->'meters');
            met := met || gateway_digests(item);
        ELSIF item->>'status' <> 'running' THEN
            endings := endings || item;
        END IF;
    END LOOP;
    IF cardinality(endings) > 0 THEN
        finished := gateway_finish(endings);
    END IF;
    IF cardinality(sessions) > 0 THEN
        SELECT coalesce((SELECT value FROM registry_epoch), 0),
               ARRAY(SELECT id FROM permissions_session WHERE id = ANY (sessions) AND ended_at IS NULL),
               ARRAY(SELECT system FROM gateway_circuit
                     WHERE system = ANY (systems) AND (degraded OR open_until IS NOT NULL)),
               gateway_full(VARIADIC asked) IS NULL,
               (SELECT jsonb_object_agg(memory, names)
                FROM (SELECT memory, string_agg(name, ' ' ORDER BY name COLLATE "C") AS names
                      FROM (SELECT DISTINCT memory, name FROM permissions_mark
                            WHERE memory = ANY (memories) AND kind = 'label'
                            UNION ALL
                            -- Ids can commit out of order, which the count tells, and are never used again.
                            SELECT memory, concat('credentials:', count(*), '.', max(id)) FROM permissions_mark
                            WHERE memory = ANY (memories) AND kind = 'credential' GROUP BY memory) marks
                      GROUP BY memory) remembered)
        INTO epoch, live, troubled, roomy, labels;
    END IF;
    IF cardinality(met) > 0 THEN
        met := ARRAY(SELECT digest FROM gateway_key WHERE digest = ANY (met)
                     UNION ALL
                     SELECT fingerprint FROM gateway_call
                     WHERE fingerprint = ANY (met) AND (status NOT IN ('succeeded', 'failed', 'shadowed') OR stands_in));
    END IF;

    FOREACH item IN ARRAY items LOOP
        step := item->>'step';
        verdict := NULL;
        IF item->'locks' ?| missed THEN
            verdict := 'locked:' || (SELECT min(name) FROM unnest(missed) name WHERE item->'locks' ? name);
        ELSIF step = 'finish' THEN
            IF concat(item->>'id', ':', item->>'lease') = ANY (finished) THEN
                verdict := 'ok';
            ELSIF item->>'status' = 'running' THEN
                verdict := gateway_park(item);
            ELSIF cardinality(gateway_finish(ARRAY[item])) > 0 THEN  -- An item with an older lease came before it.
                verdict := 'ok';
            ELSE  -- Where the call has ended otherwise, it is 'gone'.
                PERFORM FROM gateway_call WHERE id = (item->>'id')::uuid AND status = item->>'status';
                verdict := CASE WHEN FOUND THEN 'done' ELSE 'gone' END;
            END IF;
        ELSIF item ? 'again' AND gateway_was_done(item) THEN
            verdict := 'done';
        -- All but a count are checked for revocations, and one that names no session or epoch fails the check.
        ELSIF (step IN ('count', 'verify_policy') OR (item->>'session')::uuid = ANY (live)) IS NOT TRUE THEN
            verdict := 'ended';
        ELSIF step IS DISTINCT FROM 'count' AND (item->>'epoch')::bigint IS DISTINCT FROM epoch THEN
            verdict := 'stale';
        -- Labels are committed before their data leaves, so a request that could hold the data finds them, with no lock.
        ELSIF item->>'labels' <> coalesce(labels->>(item->>'memory'), '') THEN
            verdict := concat('labels:', item->>'memory', ':', labels->>(item->>'memory'));
        ELSE
            clear := roomy AND (NOT item ? 'guard'
                                OR item->'guard'->>'system' <> ALL (troubled) AND NOT item->'guard' ? 'concurrency');
            digests := gateway_digests(item);
            -- An item whose verdict can depend on the calls before it must find them written.
            IF cardinality(accepted) > 0 AND (NOT clear OR step = 'start' OR item ?| gated OR digests && met) THEN
                PERFORM gateway_store(accepted);
                accepted := '{}';
            END IF;

            IF step = 'start' THEN
                verdict := gateway_start(item);
            ELSIF step = 'retry' AND NOT gateway_is_ours(item) THEN
                verdict := 'gone';
            ELSIF digests && met THEN
                verdict := gateway_earlier(item);
            END IF;
            met := met || digests;
            IF verdict IS NULL AND item ?| gated THEN
                verdict := gateway_gate(item);
            END IF;
            IF verdict IS NULL AND clear THEN
                verdict := 'ok';
                counted := counted || (item->'meters');
            ELSIF verdict IS NULL THEN
                verdict := gateway_pass(item);
            END IF;
            IF step = 'accept' AND verdict LIKE 'ok%' THEN
                accepted := accepted || item;
            END IF;
        END IF;
        verdicts := verdicts || verdict;
        IF item ? 'marks' AND verdict IN ('ok', 'done') THEN
            marked := marked || jsonb_build_array(item->'memory', item->'marks');
        END IF;
        IF verdict LIKE 'ok%' AND item ? 'event' THEN
            events := events || (item->'event');
        END IF;
    END LOOP;

    IF cardinality(accepted) > 0 THEN
        PERFORM gateway_store(accepted);
    END IF;
    IF cardinality(array_remove(counted, NULL)) > 0 THEN
        PERFORM gateway_count(VARIADIC counted);
    END IF;
    IF cardinality(marked) > 0 THEN
        PERFORM gateway_remember(marked);
    END IF;
    IF cardinality(events) > 0 THEN
        PERFORM audit_append(events);
    END IF;
    RETURN verdicts;
END $$;

-- For a transaction that writes other rows too. It waits for its locks.
CREATE OR REPLACE FUNCTION gateway_commit(batch jsonb) RETURNS text[] LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(lock)
    FROM (SELECT DISTINCT hashtextextended(name #>> '{}', 0) AS lock
          FROM jsonb_path_query(batch, '$[*].locks[*]') name ORDER BY 1) sorted;
    RETURN gateway_run(ARRAY(SELECT jsonb_array_elements(batch)), '{}');
END $$;

-- For a batch that many callers share. It waits a moment for the lock `awaited`, and for no other: an item whose lock
-- is held elsewhere is 'locked:<lock>', or 'locked:' where that is a row's or a table's, and the others go ahead.
CREATE OR REPLACE FUNCTION gateway_try_commit(batch jsonb, awaited text) RETURNS text[] LANGUAGE plpgsql
SET lock_timeout = '25ms' SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    items jsonb[];
    missed text[];
    item jsonb;
    verdicts text[] := '{}';
BEGIN
    IF awaited <> '' THEN
        BEGIN
            PERFORM pg_advisory_xact_lock(hashtextextended(awaited, 0));
        EXCEPTION WHEN lock_not_available THEN
            NULL;
        END;
    END IF;
    SELECT ARRAY(SELECT jsonb_array_elements(batch)),
           ARRAY(SELECT name FROM (SELECT DISTINCT jsonb_path_query(batch, '$[*].locks[*]') #>> '{}' AS name) names
                 WHERE NOT pg_try_advisory_xact_lock(hashtextextended(name, 0)))
    INTO items, missed;
    BEGIN
        RETURN gateway_run(items, missed);
    EXCEPTION WHEN lock_not_available THEN
        SET LOCAL lock_timeout = '1ms';
    END;
    FOREACH item IN ARRAY items LOOP
        BEGIN
            verdicts := verdicts || gateway_run(ARRAY[item], missed);
        EXCEPTION WHEN lock_not_available THEN
            verdicts := verdicts || 'locked:'::text;
        END;
    END LOOP;
    RETURN verdicts;
END $$;
