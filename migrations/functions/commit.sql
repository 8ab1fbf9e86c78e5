-- revision 1
-- Step 4 of the job cycle: a holder's report is fenced, and then applied.

-- A report's `event` is saved, fanned_out, succeeded, failed or handed_back.
create or replace function syncfleet.apply_report(_job syncfleet.jobs, _report jsonb) returns bigint[]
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

create or replace function syncfleet.commit_job(_id bigint, _token integer, _report jsonb) returns syncfleet.commit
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
create or replace function syncfleet.record_calls(_calls json) returns void
language plpgsql as $$
begin
    insert into syncfleet.calls
    select * from json_populate_recordset(null::syncfleet.calls, _calls)
    on conflict do nothing;
end $$;

-- A null report is an action's plain success. Those are answered only if they were not committed.
create or replace function syncfleet.commit_jobs(_ids bigint[], _tokens integer[], _reports text[], _calls text)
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
