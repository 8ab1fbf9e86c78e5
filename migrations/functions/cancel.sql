-- revision 3
-- Stopping a run: cancelled by an operator, or superseded by a newer run.

-- A job that waits is cancelled now. One that runs is told, and its run ends when it has stopped.
-- Null if there was nothing to cancel.
create or replace function syncfleet.cancel_run(_run bigint) returns bigint[]
language plpgsql as $$
declare
    run syncfleet.jobs := syncfleet.lock_job(_run);
    touched bigint[];
begin
    if run.id is null or run.run_id is not null or run.outcome is not null or run.stop is not null then
        return null;
    -- The first decision stands, unless the SQL that goes with it keeps failing.
    elsif run.progress ? 'is_decided' and not exists (
        select from syncfleet.jobs where run_id = _run and outcome is null and role = 'on_decision' and attempts > 0
    ) then
        return null;
    end if;
    update syncfleet.jobs set stop = 'cancelled' where id = _run;
    if run.phase = 'running' then
        return '{}';
    elsif run.phase not in ('parts', 'awaiting') then
        return syncfleet.finish_run(_run, 'cancelled', null);
    end if;
    update syncfleet.jobs set stop = 'cancelled' where run_id = _run and outcome is null and phase = 'running';
    touched := syncfleet.sweep_run(_run, 1000);
    return touched || syncfleet.review_run(_run);
end $$;

-- A superseded job that is marked as running has lost the scope's epoch, so nothing waits for it.
create or replace function syncfleet.supersede_run(_run bigint, _by bigint) returns bigint[]
language plpgsql as $$
declare
    touched bigint[];
begin
    update syncfleet.jobs set stop = 'superseded', superseded_by = _by where id = _run and stop is null;
    if not found then
        return '{}';
    end if;
    touched := syncfleet.sweep_run(_run, 1000);
    return touched || syncfleet.finish_run(_run, 'superseded', null);
end $$;

-- Ends up to `_limit` of a stopped run's waiting jobs, and notes whether more remain.
create or replace function syncfleet.sweep_run(_run bigint, _limit integer) returns bigint[]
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
