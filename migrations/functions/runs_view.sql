-- revision 4
-- How runs look from outside. Replacing a view keeps its grants, and can add columns only at its end.

-- Totals are derived, so they take in the calls of a holder that was fenced off after the run ended.
create or replace view syncfleet.runs as
select
    run.id, run.task, run.scope, run.params, run.origin,
    case
        when run.outcome is not null then run.outcome
        when run.stop is not null then 'cancel_requested'
        when run.phase in ('running', 'awaiting') then run.phase
        when run.phase <> 'parts' then case when run.attempts > 0 then 'retrying' else 'queued' end
        when exists (
            select from syncfleet.jobs job
            where job.run_id = run.id and job.outcome is null and (job.attempts = 0 or job.phase = 'running')
        ) then 'running'
        else 'retrying'
    end as state,
    greatest(run.attempts + (run.outcome is null and run.phase = 'running')::integer, case when run.phase = 'parts' then jobs.attempts end) as attempts,
    jsonb_build_object('total', jobs.parts, 'succeeded', jobs.succeeded, 'failed', jobs.failed) as parts,
    made.calls, made.unmetered_calls,
    run.rows + jobs.rows as rows,
    (
        select coalesce(jsonb_object_agg(unit, trim_scale(total)), '{}') from (
            select used.key, sum(used.value::numeric * alike.calls)
            from (select usage, count(*) as calls from syncfleet.calls where run_id = run.id group by usage) alike,
                jsonb_each(usage) used
            group by used.key
        ) totals (unit, total)
    ) as usage,
    run.result,
    case when run.outcome is null and run.phase in ('parts', 'awaiting') then (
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
    run.created_at, run.started_at, run.finished_at,
    case when run.outcome in ('failed', 'cancelled') then (
        select job.id from syncfleet.jobs job where job.retry_of = run.id
    ) end as retried_as,
    run.progress -> 'reported' as progress,
    coalesce(run.rejected, 0) + jobs.rejected as rejected
-- PostgreSQL leaves out a join whose columns nobody asks for.
from syncfleet.jobs run left join lateral (
    select count(*) filter (where role = 'part') as parts,
           count(*) filter (where role = 'part' and outcome = 'succeeded') as succeeded,
           count(*) filter (where role = 'part' and outcome = 'failed') as failed,
           max(attempts + (outcome is null and phase = 'running')::integer) filter (where role <> 'on_failure') as attempts,
           coalesce(sum(rows), 0)::bigint as rows, coalesce(sum(rejected), 0) as rejected
    from syncfleet.jobs where run_id = run.id
) jobs on true left join lateral (
    select count(*) as calls, count(*) - count(usage) as unmetered_calls from syncfleet.calls where run_id = run.id
) made on true
where run.run_id is null;

-- Planning the view takes longer than the rest of a request for a run, and a function keeps its plan.
create or replace function syncfleet.runs_as_json(_ids bigint[]) returns setof json
language plpgsql stable set plan_cache_mode = force_generic_plan set jit = off
set enable_seqscan = off set enable_hashjoin = off set enable_mergejoin = off as $$
begin
    return query
    select to_json(runs) from unnest(_ids) with ordinality asked (id, number)
    join syncfleet.runs using (id) order by number;
end $$;
