-- revision 4
-- How runs come to be.

-- Gives the key to `_run`, or returns the run that has it.
create or replace function syncfleet.reserve_key(_task text, _key text, _run bigint) returns bigint
language plpgsql as $$
declare
    holder bigint;
begin
    if _key is null then
        return _run;
    elsif octet_length(_key) not between 1 and 1000 then
        raise invalid_parameter_value using message = 'syncfleet: an idempotency key takes 1 to 1000 bytes';
    end if;
    -- Twice only if retention removes the key between the two statements.
    while holder is null loop
        insert into syncfleet.idempotency_keys values (_task, _key, _run)
        on conflict do nothing returning run_id into holder;
        if holder is null then
            select run_id into holder from syncfleet.idempotency_keys where task = _task and key = _key;
        end if;
    end loop;
    return holder;
end $$;

-- The one insert of runs: of one task, but for those whose key has been seen. Answers for each in order.
create or replace function syncfleet.create_runs(
    _task text, _origin text, _routed boolean, _has_on_failure boolean,
    _params jsonb[], _locks text[], _keys text[], _run_at timestamptz[], _options jsonb[],
    out runs bigint[], out created boolean[], out at timestamptz
) language plpgsql as $$
declare
    new_id bigint;
begin
    -- The relay counts on a transaction having its id before it reads the clock or takes a run's id.
    perform pg_current_xact_id();
    at := date_trunc('milliseconds', clock_timestamp());
    for n in 1..cardinality(_params) loop
        new_id := nextval('syncfleet.jobs_id_seq');
        runs[n] := case when _keys[n] is null then new_id else syncfleet.reserve_key(_task, _keys[n], new_id) end;
        created[n] := runs[n] = new_id;
    end loop;
    insert into syncfleet.jobs (id, task, origin, routed, has_on_failure, params, lock, idempotency_key, options, due_at)
    overriding system value
    select runs[n], _task, _origin, _routed, _has_on_failure, _params[n], _locks[n], _keys[n], _options[n], greatest(_run_at[n], at)
    from generate_subscripts(runs, 1) n where created[n];
end $$;

-- A thin wrapper, for one run that the relay is to route.
create or replace function syncfleet.insert_run(
    _task text, _params jsonb, _origin text, _key text, _run_at timestamptz, _options jsonb,
    out run_id bigint, out created boolean
) language sql as $$
    select runs[1], created[1]
    from syncfleet.create_runs(_task, _origin, false, true, array[_params], null, array[_key], array[_run_at], array[_options])
$$;

-- A thin wrapper, in the types that processes send and read.
create or replace function syncfleet.insert_runs(
    _task text, _origin text, _routed boolean, _has_on_failure boolean,
    _params text[], _locks text[], _keys text[], _run_at_micros bigint[], _options text[]
) returns table (run bigint, created boolean, due bigint)
language plpgsql as $$
declare
    run_at timestamptz[];
    made record;
begin
    for n in 1..cardinality(_params) loop
        run_at[n] := 'epoch'::timestamptz + _run_at_micros[n] * interval '1 microsecond';
    end loop;
    made := syncfleet.create_runs(_task, _origin, _routed, _has_on_failure, _params::jsonb[], _locks, _keys, run_at, _options::jsonb[]);
    for n in 1..cardinality(_params) loop
        run := made.runs[n];
        created := made.created[n];
        due := syncfleet.millis(greatest(run_at[n], made.at));
        return next;
    end loop;
end $$;

-- Starts a sync unless its scope is busy. The verdict is created, seen (the key's run),
-- active (the run in the way) or recent (the run that makes one at start-up needless).
create or replace function syncfleet.start_sync(
    _task text, _scope text, _params jsonb, _origin text, _key text, _options jsonb, _has_on_failure boolean,
    out run_id bigint, out verdict text
) language plpgsql as $$
declare
    locked syncfleet.scopes := syncfleet.lock_scope(_scope, _task, _params);
begin
    select seen.run_id, 'seen' into run_id, verdict
    from syncfleet.idempotency_keys seen where task = _task and key = _key;
    if found then
        return;
    end if;

    verdict := 'active';
    run_id := coalesce(locked.slot_run, (
        select coalesce(job.run_id, job.id) from syncfleet.jobs job
        where scope = _scope and outcome is null and phase = 'running' limit 1));
    if run_id is not null then
        return;
    elsif _origin = 'startup' and locked.last_run_at > clock_timestamp() - interval '10 minutes' then
        verdict := 'recent';
        run_id := locked.last_run_id;
        return;
    end if;

    select made.run_id, case when created then 'created' else 'seen' end into run_id, verdict
    from syncfleet.insert_run(_task, _params, _origin, _key, null, _options) made;
    if verdict = 'created' then
        perform syncfleet.route_sync(run_id, _task, _scope, _params, _has_on_failure);
    end if;
end $$;

-- As `start_sync` for each in order, but gives the verdict `locked` instead of waiting for a lock.
-- Its plans are kept, so they must be index lookups even if they were made while the tables were empty.
create or replace function syncfleet.start_syncs(
    _task text, _origin text, _has_on_failure boolean, _scopes text[], _params jsonb[], _keys text[], _options jsonb[],
    out runs bigint[], out verdicts text[]
) language plpgsql set lock_timeout = '5ms' set enable_seqscan = off set jit = off as $$
declare
    one record;
begin
    for n in 1..cardinality(_scopes) loop
        if syncfleet.try_lock_scope(_scopes[n], _task, _params[n]) then
            one := syncfleet.start_sync(_task, _scopes[n], _params[n], _origin, _keys[n], _options[n], _has_on_failure);
            runs[n] := one.run_id;
            verdicts[n] := one.verdict;
        else
            -- The parts of an active run may keep its scope locked nearly all the time.
            runs[n] := (select slot_run from syncfleet.scopes where scope = _scopes[n] and _keys[n] is null);
            verdicts[n] := case when runs[n] is null then 'locked' else 'active' end;
        end if;
    end loop;
exception when lock_not_available then
    -- Another transaction is inserting a scope or a key. One run at a time shows which.
    if cardinality(_scopes) = 1 then
        select '{null}', '{locked}' into runs, verdicts;
        return;
    end if;
    for n in 1..cardinality(_scopes) loop
        one := syncfleet.start_syncs(_task, _origin, _has_on_failure, _scopes[n:n], _params[n:n], _keys[n:n], _options[n:n]);
        runs[n] := one.runs[1];
        verdicts[n] := one.verdicts[1];
    end loop;
end $$;
