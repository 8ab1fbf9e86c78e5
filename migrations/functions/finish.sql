-- revision 4
-- How attempts, jobs and runs end, and what follows for their scope. Callers hold the job's lock.

create or replace function syncfleet.note_attempt(_job syncfleet.jobs, _outcome text, _error jsonb) returns void
language sql as $$
    insert into syncfleet.attempts (run_id, job_id, token, attempt, started_at, outcome, worker, error)
    values (coalesce(_job.run_id, _job.id), _job.id, _job.token, _job.attempts + 1, _job.leased_at,
            _outcome, _job.worker, _error)
$$;

-- A replay of rejects asks the provider nothing, so it says nothing of how its scope stands.
create or replace function syncfleet.tells_of_scope(_job syncfleet.jobs) returns boolean
language sql immutable as $$ select _job.scope is not null and (_job.options ? 'replay') is not true $$;

create or replace function syncfleet.note_failure(_job syncfleet.jobs, _error jsonb) returns void
language plpgsql as $$
begin
    if not syncfleet.tells_of_scope(_job) then
        return;
    end if;
    insert into syncfleet.failures as failure (scope, key, run_id, turn, error)
    values (_job.scope, _job.key, coalesce(_job.run_id, _job.id), _job.turn, _error)
    on conflict (scope, key) do update
    set run_id = excluded.run_id, turn = excluded.turn, error = excluded.error, failed_at = excluded.failed_at;
    update syncfleet.scopes set last_failure_at = clock_timestamp() where scope = _job.scope;
end $$;

-- Gives an open job or run its final state, and returns it. All null if it had one.
create or replace function syncfleet.set_outcome(_id bigint, _outcome text, _error jsonb, out job syncfleet.jobs)
language plpgsql as $$
begin
    update syncfleet.jobs set outcome = _outcome, finished_at = clock_timestamp(), error = case
        when role = 'run' and _outcome = 'cancelled' then syncfleet.failure('cancelled', 'the run was cancelled')
        when role = 'run' and _outcome = 'superseded' then error
        else _error end
    where id = _id and outcome is null returning * into job;
end $$;

create or replace function syncfleet.after_job(_job syncfleet.jobs) returns bigint[]
language plpgsql as $$
declare
    touched bigint[] := array[_job.id];
begin
    if _job.outcome = 'failed' then
        perform syncfleet.note_failure(_job, _job.error);
    elsif _job.outcome = 'succeeded' and syncfleet.tells_of_scope(_job) then
        delete from syncfleet.failures where scope = _job.scope and key = _job.key;
    end if;
    if _job.run_id is null then
        return syncfleet.after_run(_job);
    elsif _job.role in ('timeout', 'poll', 'on_decision') and (select stop is null from syncfleet.jobs where id = _job.run_id) then
        return touched || syncfleet.after_await_job(_job);
    elsif _job.role = 'part' and _job.outcome = 'succeeded' and _job.scope is not null then
        touched := touched || syncfleet.replace_older(_job, 'succeeded');
    end if;
    return touched || syncfleet.review_run(_job.run_id);
end $$;

create or replace function syncfleet.after_run(_run syncfleet.jobs) returns bigint[]
language plpgsql as $$
declare
    other bigint;
    touched bigint[] := array_remove(array[_run.id], null);
begin
    if _run.outcome in ('failed', 'cancelled') and _run.has_on_failure and (_run.options ? 'replay') is not true then
        insert into syncfleet.jobs (run_id, task, role, origin, key)
        values (_run.id, _run.task, 'on_failure', _run.origin, 'on_failure') returning id into other;
        touched := touched || other;
    end if;
    if _run.options ? 'line' then
        touched := touched || syncfleet.leave_line(_run);
    end if;
    if _run.phase = 'awaiting' then
        touched := touched || syncfleet.end_await(_run.id);
    elsif _run.phase = 'parts' and _run.scope is null and _run.outcome <> 'succeeded' then
        update syncfleet.jobs set uncertain = true
        where id = _run.id and exists (select from syncfleet.jobs where run_id = _run.id and uncertain);
    end if;
    if _run.scope is null then
        return touched;
    end if;

    perform syncfleet.judge_drift(_run);
    if _run.outcome = 'succeeded' and syncfleet.tells_of_scope(_run) then
        update syncfleet.scopes set last_success_at = clock_timestamp() where scope = _run.scope;
        -- A newer run's failure is still that key's latest outcome.
        delete from syncfleet.failures where scope = _run.scope and turn <= _run.turn;
        for other in
            select id from syncfleet.jobs
            where scope = _run.scope and outcome is null and role = 'run' and turn < _run.turn
        loop
            touched := touched || syncfleet.supersede_run(other, _run.id);
        end loop;
    end if;
    return touched || syncfleet.release_slot(_run.scope, _run.id);
end $$;

create or replace function syncfleet.finish_job(_job syncfleet.jobs, _outcome text, _error jsonb) returns bigint[]
language sql as $$ select syncfleet.after_job(syncfleet.set_outcome(_job.id, _outcome, _error)) $$;

create or replace function syncfleet.finish_run(_run bigint, _outcome text, _error jsonb) returns bigint[]
language sql as $$ select syncfleet.after_run(syncfleet.set_outcome(_run, _outcome, _error)) $$;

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
           case when (select slot_run from syncfleet.scopes where scope = run.scope) <> _run then 'following' else 'queued' end
    where run.scope is null or exists (select from syncfleet.scopes where scope = run.scope)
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
