-- revision 3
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
    run.progress -> 'reported' as progress
-- The join keeps PostgreSQL from treating the view as writable.
from syncfleet.jobs run, (select) read_only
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
