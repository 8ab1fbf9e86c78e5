-- revision 3
-- An operator's retry of a run that has ended.

-- What a retry takes over of a job's progress.
create or replace function syncfleet.inherited(_progress jsonb) returns jsonb
language sql immutable as $$
    select _progress - '{is_calling,callback_token,former_token,is_decided,reported}'::text[]
$$;

-- A run's parts, with those that had succeeded in the runs that it retries.
create or replace function syncfleet.part_counts(_run bigint) returns jsonb
language sql stable as $$
    select jsonb_build_object('total', total + before, 'succeeded', succeeded + before, 'failed', failed)
    from (
        select count(*) as total, count(*) filter (where outcome = 'succeeded') as succeeded,
               count(*) filter (where outcome = 'failed') as failed
        from syncfleet.jobs where run_id = _run and role = 'part'
    ) own, (select coalesce((options ->> 'succeeded_before')::bigint, 0) as before from syncfleet.jobs where id = _run) run
$$;

-- Starts a run like one that failed or was cancelled. An action keeps its Idempotency-Key.
-- The verdict is created, seen (it was retried before), active, refused or unknown. The detail is
-- the task, the busy scope, or the reason for refusing.
create or replace function syncfleet.retry_run(_run bigint, out verdict text, out run_id bigint, out detail text)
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
        verdict := 'created';
        if old.phase = 'parts' then
            old.options := coalesce(old.options, '{}') || jsonb_build_object(
                'retries_parts_of', _run, 'succeeded_before', syncfleet.part_counts(_run) -> 'succeeded');
        end if;
        -- An ordered run joins its line again.
        old.routed := old.routed and (old.options ? 'line' and not old.options ? 'debounced_since') is not true;
        run_id := (syncfleet.create_runs(old.task, 'manual', old.routed, old.has_on_failure,
            array[old.params], array[old.lock], null, null, array[old.options - '{line,debounced_since}'::text[]])).runs[1];
        update syncfleet.jobs
        set retry_of = _run, call_key = old.call_key, uncertain = old.uncertain, progress = syncfleet.inherited(old.progress)
        where id = retry_run.run_id;
        if old.options ? 'pair' and not syncfleet.reopen_pair(_run, run_id) then
            delete from syncfleet.jobs where id = retry_run.run_id;
            verdict := 'refused';
            detail := 'one of its offers has since been paired again, withdrawn or replaced';
            return;
        end if;
    end if;
    detail := old.task;
end $$;

-- Gives a failed run's pair to its retry, and takes requeued offers out of the queue again.
-- False, with nothing changed, if either offer has since been paired, withdrawn or made anew.
create or replace function syncfleet.reopen_pair(_failed bigint, _retry bigint) returns boolean
language plpgsql as $$
declare
    pair syncfleet.pairs;
    taken integer;
begin
    update syncfleet.pairs set run_id = _retry, ended_at = null, uncertain = false
    where run_id = _failed returning * into pair;
    update syncfleet.offers offer set state = 'paired', pair_id = pair.id, ended_at = null
    where place in (pair.first_place, pair.second_place)
      and (state = 'open' or state = 'used' and pair_id = pair.id)
      and not exists (
          select from syncfleet.offers newer
          where (newer.match, newer.side, newer.id) = (offer.match, offer.side, offer.id) and newer.place > offer.place);
    get diagnostics taken = row_count;
    if taken < 2 then
        raise no_data_found;
    end if;
    return true;
exception when no_data_found or unique_violation then
    return false;
end $$;
