-- The two steps of the job cycle that PostgreSQL decides: start and commit.

create function syncfleet.note_attempt(_job syncfleet.jobs, _outcome text, _error jsonb) returns void
language sql as $$
    insert into syncfleet.attempts (run_id, job_id, token, attempt, started_at, outcome, worker, error)
    values (coalesce(_job.run_id, _job.id), _job.id, _job.token, _job.attempts + 1, _job.leased_at,
            _outcome, _job.worker, _error)
$$;

-- Ends a started job whose lease has expired, if it must not be recovered. Null otherwise.
create function syncfleet.finalize_job(_job syncfleet.jobs, _max_recoveries integer) returns bigint[]
language plpgsql as $$
begin
    if _job.stop is null and _job.recoveries < _max_recoveries then
        return null;
    end if;
    update syncfleet.jobs set uncertain = true, attempts = attempts + 1 where id = _job.id;
    if _job.stop is not null then
        return syncfleet.finish_job(_job, _job.stop, null);
    end if;
    return syncfleet.finish_job(_job, 'failed', syncfleet.failure('lost', format(
        'its lease expired %s times; the last worker was %s', _job.recoveries + 1, _job.worker)));
end $$;

-- A started job has a token. A refused one has the time at which to look again, or none.
create type syncfleet.start as (
    id bigint, token integer, due bigint, wait bigint,
    origin text, started_at bigint, call_key uuid, params text, detail text, touched bigint[]
);

create function syncfleet.start_job(
    _id bigint, _task text, _owner uuid, _worker text,
    _lease_ms bigint, _max_recoveries integer, _take_suspect boolean, _steady boolean default true
) returns syncfleet.start
language plpgsql as $$
declare
    job syncfleet.jobs := syncfleet.lock_job(_id);
    run syncfleet.jobs := job;
    at timestamptz := clock_timestamp();
    -- The same owner asks again when the reply to its start was lost.
    repeated boolean := job.phase = 'running' and job.owner = _owner;
    expired boolean := job.phase = 'running' and job.owner <> _owner;
    answer syncfleet.start;
begin
    answer.id := _id;
    if job.task is distinct from _task or job.outcome is not null or not job.routed
       or job.phase not in ('queued', 'running') then
        return answer;
    end if;
    if job.run_id is not null then
        select * into run from syncfleet.jobs where id = job.run_id;
    end if;

    if expired then
        -- Whatever Redis has forgotten, a start that is younger than a lease still stands.
        answer.wait := syncfleet.millis(job.leased_at) + _lease_ms - syncfleet.millis(at);
        -- Just after an outage, the holder may be alive and about to hand the job back.
        if not _steady and job.recoveries >= _max_recoveries then
            answer.wait := _lease_ms;
        end if;
        if answer.wait > 0 then
            return answer;
        end if;
        answer.wait := null;
        answer.touched := syncfleet.finalize_job(job, _max_recoveries);
    end if;
    if answer.touched is null and run.stop is not null and job.role <> 'on_failure' then
        answer.touched := syncfleet.finish_job(job, run.stop, null);
    end if;
    if answer.touched is not null then
        return answer;
    end if;

    answer.due := syncfleet.millis(job.due_at);
    if job.due_at > at then
        answer.wait := answer.due - syncfleet.millis(at);
        return answer;
    end if;
    -- A job whose worker died twice may be what killed it: each worker takes one such at a time.
    if job.recoveries + expired::integer >= 2 and not _take_suspect and not repeated then
        answer.wait := 100 + floor(random() * 700);
        return answer;
    end if;

    if not repeated then
        if expired then
            perform syncfleet.note_attempt(job, 'expired', null);
        end if;
        if job.scope is not null then
            update syncfleet.scopes set epoch = epoch + 1, epoch_run = run.id
            where scope = job.scope and epoch_run is distinct from run.id;
        end if;
        update syncfleet.jobs
        set phase = 'running', token = token + 1, owner = _owner, worker = _worker,
            leased_at = at, started_at = coalesce(started_at, at),
            recoveries = recoveries + expired::integer, uncertain = uncertain or expired,
            epoch = (select epoch from syncfleet.scopes where scope = job.scope)
        where id = _id returning * into job;
    end if;

    answer.token := job.token;
    answer.origin := run.origin;
    answer.started_at := syncfleet.millis(coalesce(run.started_at, job.started_at, at));
    answer.call_key := run.call_key;
    answer.params := run.params::text;
    answer.detail := (coalesce(run.options, '{}') || jsonb_build_object(
        'run', run.id, 'role', job.role, 'scope', run.scope, 'key', job.key,
        'attempts', job.attempts, 'recoveries', job.recoveries, 'saves', job.saves,
        'recovered', expired, 'progress', job.progress,
        'part', case when job.role = 'part' then job.params end,
        'watermark', (select value from syncfleet.watermarks where scope = job.scope and key = job.key),
        'error', case when job.role = 'on_failure'
                      then run.error || jsonb_build_object('uncertain', run.uncertain) end
    ))::text;
    return answer;
end $$;

-- Answers once for each id. Its plans are kept, so they must be index lookups even if they were made
-- while the table was empty.
create function syncfleet.start_jobs(
    _ids bigint[], _tasks text[], _owner uuid, _worker text,
    _lease_ms bigint, _max_recoveries integer, _take_suspect boolean, _steady boolean default true
) returns setof syncfleet.start
language plpgsql set plan_cache_mode = force_generic_plan set jit = off
set enable_seqscan = off set enable_hashjoin = off set enable_mergejoin = off as $$
declare
    at timestamptz := clock_timestamp();
    at_millis bigint := syncfleet.millis(at);
    started bigint;
    asked record;
    answer syncfleet.start;
begin
    -- The common case in one statement: the first start of an action.
    return query
    update syncfleet.jobs job
    set phase = 'running', token = 1, owner = _owner, worker = _worker, leased_at = at, started_at = at
    from unnest(_ids, _tasks) claimed (id, task)
    where job.id = claimed.id and case when job.task = claimed.task
        then job.token = 0 and job.run_id is null and job.scope is null and job.progress is null
             and job.routed and job.outcome is null and job.due_at <= at end
    returning job.id, 1, null::bigint, null::bigint, job.origin, at_millis, job.call_key,
              job.params::text, job.options::text, null::bigint[];
    get diagnostics started = row_count;
    if started = cardinality(_ids) then
        return;
    end if;

    for asked in
        select claimed.id, claimed.task from unnest(_ids, _tasks) claimed (id, task)
        left join syncfleet.jobs job using (id)
        where job.leased_at is distinct from at or job.owner is distinct from _owner
        order by job.scope nulls first, claimed.id
    loop
        answer := syncfleet.start_job(
            asked.id, asked.task, _owner, _worker, _lease_ms, _max_recoveries, _take_suspect, _steady);
        if (answer.detail::jsonb ->> 'recoveries')::integer >= 2 then
            _take_suspect := false;
        end if;
        return next answer;
    end loop;
end $$;

-- The verdict is one of:
--   committed  the report stands
--   repeated   this report was committed before, or the job has ended without it
--   stopped    the run was cancelled, and the report is refused
--   fenced     a later holder has the job or the scope, and the report is refused
-- The due time is when Redis should offer the job again, if it is still open.
-- `saves` is the job's count before this report.
create type syncfleet.commit as (id bigint, verdict text, saves integer, due bigint, touched bigint[]);

-- A report's `event` is saved, fanned_out, succeeded, failed or handed_back.
create function syncfleet.apply_report(_job syncfleet.jobs, _report jsonb) returns bigint[]
language plpgsql as $$
declare
    event text := _report ->> 'event';
    failure jsonb := (_report -> 'error') - 'uncertain';
    delay interval := (_report ->> 'delay_ms')::bigint * interval '1 millisecond';
    touched bigint[] := '{}';
begin
    update syncfleet.jobs set
        saves = saves + (_report ? 'saves')::integer,
        rows = rows + coalesce((_report ->> 'rows')::bigint, 0),
        progress = coalesce(progress || (_report -> 'progress'), _report -> 'progress', progress),
        result = _report -> 'result',
        uncertain = uncertain or _report ? 'uncertain',
        has_on_failure = _report ? 'has_on_failure',
        attempts = attempts + (event in ('fanned_out', 'succeeded', 'failed'))::integer,
        phase = case event when 'saved' then phase when 'fanned_out' then 'parts' else 'queued' end,
        due_at = coalesce(clock_timestamp() + delay, due_at),
        error = case when event = 'fanned_out' then null else coalesce(failure, error) end
    where id = _job.id;

    if event = 'saved' then
        return touched;
    elsif event = 'fanned_out' then
        delete from syncfleet.failures where scope = _job.scope and key = _job.key;
        touched := syncfleet.replace_older(_job, 'superseded');
        return touched || syncfleet.review_run(_job.id);
    elsif event = 'succeeded' then
        if _report ? 'watermark' then
            insert into syncfleet.watermarks values (_job.scope, _job.key, _report -> 'watermark')
            on conflict (scope, key) do update set value = excluded.value;
        end if;
        return syncfleet.finish_job(_job, 'succeeded', null);
    elsif _job.stop is not null then
        update syncfleet.jobs set attempts = _job.attempts + 1 where id = _job.id;
        return syncfleet.finish_job(_job, _job.stop, null);
    elsif event = 'failed' and delay is null then
        return syncfleet.finish_job(_job, 'failed', failure);
    end if;

    perform syncfleet.note_attempt(_job, event, failure);
    if event = 'failed' and _job.scope is not null then
        perform syncfleet.note_failure(_job, failure);
        touched := syncfleet.replace_older(_job, 'superseded');
        touched := touched || case when _job.run_id is null
            then syncfleet.release_slot(_job.scope, _job.id) else syncfleet.review_run(_job.run_id) end;
    end if;
    return touched;
end $$;

create function syncfleet.commit_job(_id bigint, _token integer, _report jsonb) returns syncfleet.commit
language plpgsql as $$
declare
    job syncfleet.jobs := syncfleet.lock_job(_id);
    event text := _report ->> 'event';
    answer syncfleet.commit;
begin
    answer.id := _id;
    answer.saves := job.saves;
    if job.token is distinct from _token or job.outcome is not null or job.phase <> 'running' then
        answer.verdict := case when job.token = _token and event <> 'saved' then 'repeated' else 'fenced' end;
        -- The lease lapsed because a store was out, which is not the job's fault.
        if _report ? 'outage' then
            update syncfleet.attempts set outcome = 'handed_back'
            where run_id = coalesce(job.run_id, _id) and job_id = _id and token = _token and outcome = 'expired';
            if found then
                update syncfleet.jobs set recoveries = recoveries - 1 where id = _id and outcome is null;
            end if;
        end if;
    elsif event <> 'handed_back' and job.epoch <> (select epoch from syncfleet.scopes where scope = job.scope) then
        answer.verdict := 'fenced';
    elsif event = 'saved' and job.saves > (_report ->> 'saves')::integer then
        answer.verdict := 'repeated';
    -- An action that got this far has had its effect, and saying so serves better than `cancelled`.
    elsif job.stop is not null and event not in ('failed', 'handed_back')
          and not (event = 'succeeded' and job.scope is null) then
        answer.verdict := 'stopped';
    else
        answer.verdict := 'committed';
        answer.touched := array_remove(syncfleet.apply_report(job, _report), _id);
    end if;
    select due into answer.due from syncfleet.entries(array[_id]);
    return answer;
end $$;

-- Calls are recorded whoever holds the job now.
create function syncfleet.record_calls(_calls json) returns void
language plpgsql as $$
begin
    insert into syncfleet.calls
    select * from json_populate_recordset(null::syncfleet.calls, _calls)
    on conflict do nothing;
end $$;

-- A null report is an action's plain success. Those are answered only if they were not committed.
create function syncfleet.commit_jobs(_ids bigint[], _tokens integer[], _reports text[], _calls text)
returns setof syncfleet.commit
language plpgsql set plan_cache_mode = force_generic_plan set jit = off
set enable_seqscan = off set enable_hashjoin = off set enable_mergejoin = off as $$
declare
    at timestamptz := clock_timestamp();
    committed bigint;
    asked record;
begin
    if _calls is not null then
        perform syncfleet.record_calls(_calls::json);
    end if;
    update syncfleet.jobs job
    set outcome = 'succeeded', finished_at = at, attempts = attempts + 1, error = null
    from unnest(_ids, _tokens, _reports) held (id, token, report)
    where job.id = held.id and held.report is null
      and case when job.token = held.token then job.outcome is null and job.phase = 'running' end;
    get diagnostics committed = row_count;
    if committed = cardinality(_ids) then
        return;
    end if;

    for asked in
        select held.* from unnest(_ids, _tokens, _reports) held (id, token, report)
        left join syncfleet.jobs job using (id)
        where held.report is not null or job.finished_at is distinct from at or job.token <> held.token
        order by job.scope nulls first, held.id
    loop
        return next syncfleet.commit_job(asked.id, asked.token, coalesce(asked.report, '{"event": "succeeded"}')::jsonb);
    end loop;
end $$;
