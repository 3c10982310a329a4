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
