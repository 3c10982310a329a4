CREATE OR REPLACE FUNCTION gateway_digests(item jsonb) RETURNS text[] LANGUAGE sql IMMUTABLE AS $$
    SELECT array_remove(ARRAY[item->'call'->>'fingerprint', item->'keys'->0->>'digest', item->'keys'->1->>'digest'], NULL)
$$;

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
