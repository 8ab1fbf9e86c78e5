-- revision 1
-- How attempts, jobs and runs end, and what follows for their scope. Callers hold the job's lock.

create or replace function syncfleet.note_attempt(_job syncfleet.jobs, _outcome text, _error jsonb) returns void
language sql as $$
    insert into syncfleet.attempts (run_id, job_id, token, attempt, started_at, outcome, worker, error)
    values (coalesce(_job.run_id, _job.id), _job.id, _job.token, _job.attempts + 1, _job.leased_at,
            _outcome, _job.worker, _error)
$$;

create or replace function syncfleet.note_failure(_job syncfleet.jobs, _error jsonb) returns void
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
create or replace function syncfleet.finish_job(_job syncfleet.jobs, _outcome text, _error jsonb) returns bigint[]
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

-- Gives a run its final state.
create or replace function syncfleet.finish_run(_run bigint, _outcome text, _error jsonb) returns bigint[]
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

-- Derives what a fanned-out run does next from the state of its jobs.
create or replace function syncfleet.review_run(_run bigint) returns bigint[]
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
create or replace function syncfleet.replace_older(_job syncfleet.jobs, _outcome text) returns bigint[]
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
