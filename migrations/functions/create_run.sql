-- revision 1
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

-- Inserts a run for the relay to route, unless its key has been seen.
create or replace function syncfleet.insert_run(
    _task text, _params jsonb, _origin text, _key text, _run_at timestamptz, _options jsonb,
    out run_id bigint, out created boolean
) language plpgsql as $$
declare
    new_id bigint := nextval('syncfleet.jobs_id_seq');
begin
    run_id := syncfleet.reserve_key(_task, _key, new_id);
    created := run_id = new_id;
    if created then
        insert into syncfleet.jobs (id, task, params, origin, idempotency_key, options, routed, due_at)
        overriding system value
        values (new_id, _task, _params, _origin, _key, _options, false,
                greatest(_run_at, date_trunc('milliseconds', clock_timestamp())));
    end if;
end $$;

-- Inserts runs of one task, but for those whose key has been seen, and answers for each in order.
create or replace function syncfleet.insert_runs(
    _task text, _origin text, _routed boolean, _has_on_failure boolean,
    _params text[], _locks text[], _keys text[], _run_at_micros bigint[], _options text[]
) returns table (run bigint, created boolean, due bigint)
language plpgsql set plan_cache_mode = force_generic_plan as $$
declare
    at timestamptz := date_trunc('milliseconds', clock_timestamp());
begin
    return query
    with asked as materialized (
        select nextval('syncfleet.jobs_id_seq') as id, params, lock, key, options,
               greatest('epoch'::timestamptz + run_at * interval '1 microsecond', at) as due_at
        from unnest(_params, _locks, _keys, _run_at_micros, _options) given (params, lock, key, run_at, options)
    ), keyed as materialized (
        select *, case when key is null then id else syncfleet.reserve_key(_task, key, id) end as run_id
        from asked
    ), inserted as (
        insert into syncfleet.jobs
            (id, task, origin, routed, has_on_failure, params, lock, idempotency_key, options, due_at)
        overriding system value
        select id, _task, _origin, _routed, _has_on_failure, params::jsonb, lock, key, options::jsonb, due_at
        from keyed where run_id = id
    )
    select run_id, run_id = id, syncfleet.millis(due_at) from keyed order by id;
end $$;

-- Starts a sync unless its scope is busy. The verdict is created, seen (the key's run),
-- active (the run in the way) or recent (the run that makes one at start-up needless).
create or replace function syncfleet.start_sync(
    _task text, _scope text, _params jsonb, _origin text, _key text, _options jsonb, _has_on_failure boolean,
    out run_id bigint, out verdict text
) language plpgsql as $$
declare
    locked syncfleet.scopes := syncfleet.lock_scope(_scope, _task, _params);
    created boolean;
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

    select * into run_id, created from syncfleet.insert_run(_task, _params, _origin, _key, null, _options);
    verdict := case when created then 'created' else 'seen' end;
    if created then
        perform syncfleet.route_sync(run_id, _task, _scope, _params, _has_on_failure);
    end if;
end $$;
