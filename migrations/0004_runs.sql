-- How runs come to be, and how they look from outside.

-- Gives the key to `_run`, or returns the run that has it.
create function syncfleet.reserve_key(_task text, _key text, _run bigint) returns bigint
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
create function syncfleet.insert_run(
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
create function syncfleet.insert_runs(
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

create function syncfleet.enqueue(
    task text, params jsonb default '{}', idempotency_key text default null,
    run_at timestamptz default null, traceparent text default null
) returns bigint
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    max_bytes bigint := (select max_params_bytes from syncfleet.settings);
begin
    params := coalesce(params, '{}');
    if task is null or task !~ '^[A-Za-z0-9_-]{1,200}$' then
        raise invalid_parameter_value using message = format('syncfleet: %L is not a task name', task),
            hint = 'A name has letters, digits, "_" and "-".';
    elsif jsonb_typeof(params) <> 'object' then
        raise invalid_parameter_value using
            message = format('syncfleet: params must be a JSON object, not a JSON %s', jsonb_typeof(params));
    elsif octet_length(params::text) > max_bytes then
        raise program_limit_exceeded using
            message = format('syncfleet: params take %s bytes, over the limit of %s', octet_length(params::text), max_bytes);
    elsif run_at >= '9999-01-01' then
        raise invalid_parameter_value using message = 'syncfleet: run_at must be before the year 9999';
    end if;
    return (syncfleet.insert_run(task, params, 'enqueue', idempotency_key, run_at,
        case when traceparent is not null then jsonb_build_object('traceparent', left(traceparent, 256)) end)).run_id;
end $$;
revoke execute on function syncfleet.enqueue from public;

create function syncfleet.lock_scope(_scope text, _task text, _params jsonb) returns syncfleet.scopes
language plpgsql as $$
declare
    locked syncfleet.scopes;
begin
    insert into syncfleet.scopes (scope, task, params) values (_scope, _task, _params) on conflict do nothing;
    select * into locked from syncfleet.scopes where scope = _scope for no key update;
    return locked;
end $$;

-- Puts a sync's run in its scope: in the slot, or behind it in place of any run that waits there.
create function syncfleet.route_sync(_run bigint, _task text, _scope text, _params jsonb, _has_on_failure boolean)
returns bigint[]
language plpgsql as $$
declare
    locked syncfleet.scopes := syncfleet.lock_scope(_scope, _task, _params);
    waiting bigint;
    touched bigint[] := array[_run];
begin
    update syncfleet.jobs
    set routed = true, scope = _scope, key = '', params = _params, has_on_failure = _has_on_failure, phase = 'following'
    where id = _run;
    if locked.slot_run is null then
        perform syncfleet.take_slot(_scope, _run);
        return touched;
    end if;
    for waiting in
        select id from syncfleet.jobs
        where scope = _scope and outcome is null and role = 'run' and phase = 'following' and id <> _run
    loop
        touched := touched || syncfleet.supersede_run(waiting, _run);
    end loop;
    return touched;
end $$;

-- Starts a sync unless its scope is busy. The verdict is created, seen (the key's run),
-- active (the run in the way) or recent (the run that makes one at start-up needless).
create function syncfleet.start_sync(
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

-- Starts a run like one that failed or was cancelled. An action keeps its Idempotency-Key.
-- The verdict is created, seen (it was retried before), active, refused or unknown. The detail is
-- the task, the busy scope, or the reason for refusing.
create function syncfleet.retry_run(_run bigint, out verdict text, out run_id bigint, out detail text)
language plpgsql as $$
declare
    old syncfleet.jobs := syncfleet.lock_job(_run);
begin
    if old.id is null or old.run_id is not null then
        verdict := 'unknown';
        return;
    elsif old.outcome is null or old.outcome not in ('failed', 'cancelled') then
        verdict := 'refused';
        detail := coalesce('it ended as ' || old.outcome, 'it has not ended');
        return;
    end if;
    select id, 'seen' into run_id, verdict from syncfleet.jobs where retry_of = _run;
    if found then
        return;
    end if;

    if old.scope is not null then
        select * into run_id, verdict from syncfleet.start_sync(
            old.task, old.scope, old.params, 'manual', null, old.options, old.has_on_failure);
        if verdict <> 'created' then
            detail := old.scope;
            return;
        end if;
        update syncfleet.jobs set retry_of = _run where id = retry_run.run_id;
    else
        insert into syncfleet.jobs
            (task, origin, params, options, lock, routed, has_on_failure, call_key, uncertain, retry_of, progress)
        values (old.task, 'manual', old.params, old.options, old.lock, old.routed, old.has_on_failure,
                old.call_key, old.uncertain, _run, old.progress)
        returning id, 'created' into run_id, verdict;
        if old.options ? 'pair' and not syncfleet.reopen_pair(_run, run_id) then
            delete from syncfleet.jobs where id = retry_run.run_id;
            verdict := 'refused';
            detail := 'one of its offers has since been paired again, withdrawn or replaced';
            return;
        end if;
    end if;
    detail := old.task;
end $$;

create function syncfleet.rfc3339(_at timestamptz) returns text
language sql stable as $$ select to_char(_at at time zone 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.MS"Z"') $$;

-- Totals are derived, so they take in the calls of a holder that was fenced off after the run ended.
create view syncfleet.runs as
select
    run.id, run.task, run.scope, run.params, run.origin,
    case
        when run.outcome is not null then run.outcome
        when run.stop is not null then 'cancel_requested'
        when run.phase = 'running' then 'running'
        when run.phase <> 'parts' then case when run.attempts > 0 then 'retrying' else 'queued' end
        when exists (
            select from syncfleet.jobs job
            where job.run_id = run.id and job.outcome is null and (job.attempts = 0 or job.phase = 'running')
        ) then 'running'
        else 'retrying'
    end as state,
    greatest(run.attempts + (run.outcome is null and run.phase = 'running')::integer, case when run.phase = 'parts' then (
        select max(job.attempts + (job.outcome is null and job.phase = 'running')::integer)
        from syncfleet.jobs job where job.run_id = run.id and job.role <> 'on_failure'
    ) end) as attempts,
    (
        select jsonb_build_object(
            'total', count(*),
            'succeeded', count(*) filter (where job.outcome = 'succeeded'),
            'failed', count(*) filter (where job.outcome = 'failed'))
        from syncfleet.jobs job where job.run_id = run.id and job.role = 'part'
    ) as parts,
    (select count(*) from syncfleet.calls where run_id = run.id) as calls,
    (select count(*) from syncfleet.calls where run_id = run.id and usage is null) as unmetered_calls,
    run.rows + (select coalesce(sum(job.rows), 0)::bigint from syncfleet.jobs job where job.run_id = run.id) as rows,
    (
        select coalesce(jsonb_object_agg(unit, trim_scale(total)), '{}') from (
            select used.key, sum(used.value::numeric)
            from syncfleet.calls, jsonb_each(usage) used where run_id = run.id group by used.key
        ) totals (unit, total)
    ) as usage,
    run.result,
    case when run.outcome is null and run.phase = 'parts' then (
        select job.error from syncfleet.jobs job
        where job.run_id = run.id and job.error is not null and job.outcome is distinct from 'succeeded' limit 1
    ) else run.error end || jsonb_build_object('uncertain', run.uncertain) as error,
    run.superseded_by,
    case
        when run.outcome is not null or run.stop is not null then null
        when run.phase = 'queued' then run.due_at
        when run.phase = 'parts' then (
            select min(job.due_at) from syncfleet.jobs job
            where job.run_id = run.id and job.outcome is null and job.phase = 'queued' and job.attempts > 0)
    end as next_attempt_at,
    run.created_at, run.started_at, run.finished_at
-- The join keeps PostgreSQL from treating the view as writable.
from syncfleet.jobs run, (select) read_only
where run.run_id is null;

-- Planning the view takes longer than the rest of a request for a run, and a function keeps its plan.
create function syncfleet.runs_as_json(_ids bigint[]) returns setof json
language plpgsql stable set plan_cache_mode = force_generic_plan set jit = off
set enable_seqscan = off set enable_hashjoin = off set enable_mergejoin = off as $$
begin
    return query
    select to_json(runs) from unnest(_ids) with ordinality asked (id, place)
    join syncfleet.runs using (id) order by place;
end $$;

-- Private. A scope's status is derived here and set nowhere.
create view syncfleet.scope_status as
select
    scopes.*,
    case
        when retry.waits then 'retry_pending'
        when exists (select from syncfleet.failures where scope = scopes.scope) then 'failed'
        when last_success_at is null and last_failure_at is null then 'never_synced'
        else 'ok'
    end as status,
    retry.next_retry_at
from syncfleet.scopes, lateral (
    select count(*) > 0 as waits, min(job.due_at) filter (where job.phase = 'queued') as next_retry_at
    from syncfleet.jobs job
    where job.scope = scopes.scope and job.outcome is null and job.attempts > 0 and job.phase <> 'parts'
      and job.stop is null and not exists (select from syncfleet.sweeps where run_id = job.run_id)
) retry;
