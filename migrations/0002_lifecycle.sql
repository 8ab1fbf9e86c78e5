-- How runs end, and what follows for their scope.
--
-- Callers hold the job's lock (`lock_job`). Each function returns the ids of the jobs whose
-- place in Redis it changed, and `entries` says what Redis should now hold for them.

create function syncfleet.millis(_at timestamptz) returns bigint
language sql stable as $$ select ceil(extract(epoch from _at) * 1000)::bigint $$;

-- A null due time means that the job has no place in a queue.
create function syncfleet.entries(_ids bigint[])
returns table (id bigint, run_id bigint, task text, role text, scope text, key text, lock text, due bigint)
language sql stable as $$
    select id, coalesce(run_id, id), task, role, scope, key, lock,
           case when outcome is null and routed and phase in ('queued', 'running')
                then syncfleet.millis(due_at) end
    from syncfleet.jobs where id = any(_ids)
$$;

-- Locks the scope before the job, the one order that every transition uses.
create function syncfleet.lock_job(_id bigint) returns syncfleet.jobs
language plpgsql as $$
declare
    job syncfleet.jobs;
    locked text;
begin
    select scope into locked from syncfleet.scopes
    where scope = (select scope from syncfleet.jobs where id = _id) for no key update;
    select * into job from syncfleet.jobs where id = _id for no key update;
    -- The relay gave it its scope while we waited.
    if job.scope is not null and locked is null then
        perform from syncfleet.scopes where scope = job.scope for no key update;
    end if;
    return job;
end $$;

create function syncfleet.failure(_category text, _message text) returns jsonb
language sql immutable as $$
    select jsonb_build_object('category', _category, 'message', _message, 'status', null)
$$;

create function syncfleet.take_slot(_scope text, _run bigint) returns void
language plpgsql as $$
begin
    with taken as (
        update syncfleet.scopes
        set slot_run = _run, turns = turns + 1, last_run_id = _run, last_run_at = clock_timestamp()
        where scope = _scope returning turns
    )
    update syncfleet.jobs set turn = taken.turns, phase = 'queued' from taken where id = _run;
end $$;

-- Frees the slot if this run has it, and lets go whatever was following.
create function syncfleet.release_slot(_scope text, _run bigint) returns bigint[]
language plpgsql as $$
declare
    follower record;
    touched bigint[] := '{}';
begin
    update syncfleet.scopes set slot_run = null where scope = _scope and slot_run = _run;
    if not found then
        return touched;
    end if;
    for follower in
        update syncfleet.jobs set phase = 'queued'
        where scope = _scope and outcome is null and role <> 'part' and phase = 'following'
        returning id, role
    loop
        if follower.role = 'run' then
            perform syncfleet.take_slot(_scope, follower.id);
        end if;
        touched := touched || follower.id;
    end loop;
    return touched;
end $$;

-- Ends up to `_limit` of a stopped run's waiting jobs, and notes whether more remain.
create function syncfleet.sweep_run(_run bigint, _limit integer) returns bigint[]
language plpgsql as $$
declare
    run syncfleet.jobs := syncfleet.lock_job(_run);
    touched bigint[];
begin
    with swept as (
        update syncfleet.jobs
        set outcome = run.stop, superseded_by = run.superseded_by, finished_at = clock_timestamp()
        where id = any(array(
            select id from syncfleet.jobs
            where run_id = _run and outcome is null and role <> 'on_failure'
              and (phase <> 'running' or run.stop = 'superseded')
            order by id limit _limit
        ))
        returning id
    )
    select coalesce(array_agg(id), '{}') into touched from swept;
    if cardinality(touched) = _limit then
        insert into syncfleet.sweeps values (_run) on conflict do nothing;
    else
        delete from syncfleet.sweeps where run_id = _run;
    end if;
    return touched;
end $$;

-- Gives a run its final state.
create function syncfleet.finish_run(_run bigint, _outcome text, _error jsonb) returns bigint[]
language plpgsql as $$
declare
    run syncfleet.jobs;
    other bigint;
    touched bigint[] := array[_run];
begin
    update syncfleet.jobs
    set outcome = _outcome, finished_at = clock_timestamp(), error = case _outcome
        when 'cancelled' then syncfleet.failure('cancelled', 'the run was cancelled')
        when 'superseded' then error
        else _error end
    where id = _run and outcome is null returning * into run;
    if not found then
        return '{}';
    end if;

    if _outcome in ('failed', 'cancelled') and run.has_on_failure then
        insert into syncfleet.jobs (run_id, task, role, origin, key)
        values (_run, run.task, 'on_failure', run.origin, 'on_failure') returning id into other;
        touched := touched || other;
    end if;
    if run.scope is null then
        return touched;
    end if;

    if _outcome = 'succeeded' then
        update syncfleet.scopes set last_success_at = clock_timestamp() where scope = run.scope;
        -- A newer run's failure is still that key's latest outcome.
        delete from syncfleet.failures where scope = run.scope and turn <= run.turn;
        for other in
            select id from syncfleet.jobs
            where scope = run.scope and outcome is null and role = 'run' and turn < run.turn
        loop
            touched := touched || syncfleet.supersede_run(other, _run);
        end loop;
    end if;
    return touched || syncfleet.release_slot(run.scope, _run);
end $$;

-- A superseded job that is marked as running has lost the scope's epoch, so nothing waits for it.
create function syncfleet.supersede_run(_run bigint, _by bigint) returns bigint[]
language plpgsql as $$
declare
    asked text;
    touched bigint[];
begin
    select stop into asked from syncfleet.jobs where id = _run;
    if asked is not null then
        return '{}';
    end if;
    update syncfleet.jobs set stop = 'superseded', superseded_by = _by where id = _run;
    touched := syncfleet.sweep_run(_run, 1000);
    return touched || syncfleet.finish_run(_run, 'superseded', null);
end $$;

-- Derives what a fanned-out run does next from the state of its jobs.
create function syncfleet.review_run(_run bigint) returns bigint[]
language plpgsql as $$
declare
    run syncfleet.jobs;
    part syncfleet.jobs;
    closer bigint;
begin
    select * into run from syncfleet.jobs where id = _run;
    if run.outcome is not null then
        return '{}';
    end if;
    if run.stop is not null then
        perform from syncfleet.jobs where run_id = _run and outcome is null and phase = 'running' limit 1;
        return case when found then '{}' else syncfleet.finish_run(_run, run.stop, null) end;
    end if;

    -- Parts are taken in order, so the last is the quickest proof that some still wait.
    if exists (select from syncfleet.scopes where scope = run.scope and slot_run = _run) then
        perform from syncfleet.jobs where run_id = _run and outcome is null and attempts = 0 order by id desc limit 1;
        if found then
            return '{}';
        end if;
    end if;
    perform from syncfleet.jobs where run_id = _run and outcome is null order by id desc limit 1;
    if found then
        return syncfleet.release_slot(run.scope, _run);
    end if;

    select * into part from syncfleet.jobs where run_id = _run and outcome <> 'succeeded'
    order by outcome = 'failed' desc, id limit 1;
    if part.outcome = 'failed' then
        return syncfleet.finish_run(_run, 'failed', part.error);
    elsif part.outcome = 'superseded' then
        return syncfleet.supersede_run(_run, part.superseded_by);
    end if;

    -- Behind a newer run, which will supersede this one if it succeeds as a whole.
    insert into syncfleet.jobs (run_id, task, role, origin, scope, key, turn, phase)
    select _run, run.task, 'on_success', run.origin, run.scope, 'on_success', run.turn,
           case when slot_run <> _run then 'following' else 'queued' end
    from syncfleet.scopes where scope = run.scope
    on conflict do nothing returning id into closer;
    if closer is null then
        return syncfleet.finish_run(_run, 'succeeded', null);
    end if;
    return array[closer];
end $$;

-- Ends the jobs that older runs still have for this job's key.
create function syncfleet.replace_older(_job syncfleet.jobs, _outcome text) returns bigint[]
language plpgsql as $$
declare
    by_run bigint := coalesce(_job.run_id, _job.id);
    older record;
    touched bigint[] := '{}';
begin
    for older in
        select id, run_id from syncfleet.jobs
        where scope = _job.scope and key = _job.key and outcome is null
          and turn < _job.turn and phase <> 'parts' and stop is null
    loop
        if older.run_id is null then
            touched := touched || syncfleet.supersede_run(older.id, by_run);
        else
            update syncfleet.jobs
            set outcome = _outcome, superseded_by = by_run, finished_at = clock_timestamp()
            where id = older.id;
            touched := touched || older.id || syncfleet.review_run(older.run_id);
        end if;
    end loop;
    return touched;
end $$;

create function syncfleet.note_failure(_job syncfleet.jobs, _error jsonb) returns void
language plpgsql as $$
begin
    if _job.scope is null then
        return;
    end if;
    insert into syncfleet.failures as failure (scope, key, run_id, turn, error)
    values (_job.scope, _job.key, coalesce(_job.run_id, _job.id), _job.turn, _error)
    on conflict (scope, key) do update
    set run_id = excluded.run_id, turn = excluded.turn, error = excluded.error, failed_at = excluded.failed_at;
    update syncfleet.scopes set last_failure_at = clock_timestamp() where scope = _job.scope;
end $$;

-- Gives a job its final state.
create function syncfleet.finish_job(_job syncfleet.jobs, _outcome text, _error jsonb) returns bigint[]
language plpgsql as $$
declare
    touched bigint[] := array[_job.id];
begin
    if _outcome = 'failed' then
        perform syncfleet.note_failure(_job, _error);
    elsif _outcome = 'succeeded' and _job.scope is not null then
        delete from syncfleet.failures where scope = _job.scope and key = _job.key;
    end if;
    if _job.role = 'run' then
        return syncfleet.finish_run(_job.id, _outcome, _error);
    end if;

    update syncfleet.jobs set outcome = _outcome, error = _error, finished_at = clock_timestamp()
    where id = _job.id;
    if _job.role = 'part' and _outcome = 'succeeded' then
        touched := touched || syncfleet.replace_older(_job, 'succeeded');
    end if;
    return touched || syncfleet.review_run(_job.run_id);
end $$;

-- A job that waits is cancelled now. One that runs is told, and its run ends when it has stopped.
-- Null if there was nothing to cancel.
create function syncfleet.cancel_run(_run bigint) returns bigint[]
language plpgsql as $$
declare
    run syncfleet.jobs := syncfleet.lock_job(_run);
    touched bigint[];
begin
    if run.id is null or run.run_id is not null or run.outcome is not null or run.stop is not null then
        return null;
    end if;
    update syncfleet.jobs set stop = 'cancelled' where id = _run;
    if run.phase = 'running' then
        return '{}';
    elsif run.phase <> 'parts' then
        return syncfleet.finish_run(_run, 'cancelled', null);
    end if;
    update syncfleet.jobs set stop = 'cancelled' where run_id = _run and outcome is null and phase = 'running';
    touched := syncfleet.sweep_run(_run, 1000);
    return touched || syncfleet.review_run(_run);
end $$;
