-- revision 1
-- Lines: the open runs of an ordered lock, or of a debounced key. Only one transaction at a time adds to a line.

-- Locks the last run of each line, so that it cannot end without seeing those that join behind it.
-- Returns the lines for which that would mean waiting.
create or replace function syncfleet.lock_lines(_lines text[]) returns text[]
language plpgsql set enable_seqscan = off set jit = off as $$
declare
    name text;
    last bigint;
    blocked text[] := '{}';
begin
    foreach name in array _lines loop
        last := (select run_id from syncfleet.places where line = name order by place desc limit 1);
        continue when last is null;
        perform from syncfleet.jobs where id = last and case when outcome is null then true end
        for no key update skip locked;
        if not found then
            blocked := blocked || name;
        end if;
    end loop;
    return blocked;
end $$;

-- Puts each run at the end of its locked line. Without `_wait_ms` it follows the runs there. With it,
-- it supersedes the one that has not started, and is due that much later.
create or replace function syncfleet.join_lines(_runs bigint[], _lines text[], _wait_ms bigint, _at_most_ms bigint)
returns bigint[]
language plpgsql set enable_seqscan = off set jit = off as $$
declare
    last syncfleet.jobs;
    since timestamptz;
    touched bigint[] := '{}';
begin
    for n in 1..cardinality(_runs) loop
        -- An operator's retry would supersede newer params.
        continue when _wait_ms is not null and (select retry_of is not null from syncfleet.jobs where id = _runs[n]);
        select * into last from syncfleet.jobs
        where id = (select run_id from syncfleet.places where line = _lines[n] order by place desc limit 1);
        insert into syncfleet.places (line, run_id) values (_lines[n], _runs[n]);
        if _wait_ms is null then
            update syncfleet.jobs set
                options = coalesce(options, '{}') || jsonb_build_object('line', _lines[n]),
                phase = case when last.id is null then 'queued' else 'following' end
            where id = _runs[n];
            continue;
        end if;

        since := null;
        if last.token = 0 then
            since := last.options ->> 'debounced_since';
            touched := touched || syncfleet.supersede_run(last.id, _runs[n]);
        end if;
        update syncfleet.jobs set
            options = coalesce(options, '{}')
                || jsonb_build_object('line', _lines[n], 'debounced_since', coalesce(since, created_at)),
            -- It may be overdue at once, and so keep its place before a backlog. Only a `run_at` is later than `created_at`.
            due_at = greatest(case when due_at > created_at then due_at end, date_trunc('milliseconds', least(
                created_at + _wait_ms * interval '1 millisecond',
                coalesce(since, created_at) + _at_most_ms * interval '1 millisecond')))
        where id = _runs[n];
    end loop;
    return touched;
end $$;

-- Takes a run that has ended out of its line, and lets the first of the rest go.
create or replace function syncfleet.leave_line(_run syncfleet.jobs) returns bigint[]
language plpgsql set enable_seqscan = off set jit = off as $$
declare
    name text := _run.options ->> 'line';
    tried bigint;
    first bigint;
begin
    delete from syncfleet.places where run_id = _run.id;
    -- Again only if the first was cancelled while we waited for it.
    loop
        first := (select run_id from syncfleet.places where line = name order by place limit 1);
        if first is null or first = tried then
            return '{}';
        end if;
        update syncfleet.jobs set phase = 'queued', due_at = greatest(due_at, date_trunc('milliseconds', clock_timestamp()))
        where id = first and case when outcome is null then phase = 'following' end;
        if found then
            return array[first];
        end if;
        tried := first;
    end loop;
end $$;
