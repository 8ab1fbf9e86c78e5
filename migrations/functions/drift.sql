-- revision 1
-- Drift: a path that used to match, and now matches in no row.

-- Adds a page's tally to its run's.
create or replace function syncfleet.add_tally(_run bigint, _tally jsonb) returns void
language plpgsql as $$
begin
    insert into syncfleet.tallies as tally values (_run, _tally -> 'counts', _tally -> 'fields')
    on conflict (run_id) do update set
        counts = (
            select coalesce(jsonb_object_agg(key, jsonb_build_array(
                (value -> 0)::bigint + coalesce((tally.counts -> key -> 0)::bigint, 0),
                (value -> 1)::bigint + coalesce((tally.counts -> key -> 1)::bigint, 0))), '{}')
            from jsonb_each(excluded.counts)),
        fields = case when pg_column_size(tally.fields) < 16384 then tally.fields || excluded.fields else tally.fields end;
end $$;

-- Whether `_missed` rows in a row without a path are no accident, if `_matched` of `_rows` had it before.
-- A field that fewer than one row in ten has is rare, and may stay away for any time.
create or replace function syncfleet.is_drift(_rows bigint, _matched bigint, _missed bigint) returns boolean
language sql immutable as $$
    select case
        when _missed = 0 or _matched = 0 or _matched * 10 < _rows then false
        when _matched >= _rows then true
        else _missed * ln(1 - _matched::float8 / _rows) < ln(0.001::float8)
    end
$$;

-- Takes the tally of a sync's run that has ended and, if it succeeded, judges it. The caller holds the scope's lock.
create or replace function syncfleet.judge_drift(_run syncfleet.jobs) returns void
language plpgsql as $$
declare
    tally syncfleet.tallies;
    shape syncfleet.shapes;
    before jsonb;
begin
    delete from syncfleet.tallies where run_id = _run.id returning * into tally;
    if not found or _run.outcome <> 'succeeded' then
        return;
    end if;
    select * into shape from syncfleet.shapes where scope = _run.scope;
    before := coalesce(shape.fields, '{}');

    select coalesce(jsonb_object_agg(path, jsonb_build_array(later.rows, later.matched, later.missed)), '{}'),
           array_agg(path order by path) filter (where syncfleet.is_drift(later.rows, later.matched, later.missed))
    into shape.counts, shape.drift
    from jsonb_each(tally.counts) run (path, counts), lateral (
        select (run.counts -> 0)::bigint, (run.counts -> 1)::bigint, coalesce((shape.counts -> path -> 0)::bigint, 0),
               coalesce((shape.counts -> path -> 1)::bigint, 0), coalesce((shape.counts -> path -> 2)::bigint, 0)
    ) counted (new_rows, new_matched, rows, matched, missed), lateral (
        -- A path that comes back was only away, unless it had been in every one of many rows.
        select rows + case when matched = rows and rows >= 30 then 0 else missed end
    ) known (rows_so_far), lateral (
        -- The latest rows count most.
        select case when new_matched = 0 then rows else rows_so_far / fading + new_rows end,
               case when new_matched = 0 then matched else matched / fading + new_matched end,
               case when new_matched = 0 then missed + new_rows else 0 end
        from greatest(1, rows_so_far / 10000) fading
    ) later (rows, matched, missed);

    -- A path is `TABLE $…`, and a field `$…`. Fields stay new for as long as the warning stands.
    if shape.drift is null then
        shape.new_fields := null;
    else
        if tally.fields <> '{}' then
            select string_agg(format('`%s`', field), ', ') into shape.new_fields
            from (select field from jsonb_object_keys(tally.fields) field where not before ? field order by field limit 8) few;
        end if;
        select array_agg(format('`%s` no longer matches in any row for `%s`', substr(path, at + 1), left(path, at - 1))
                         || coalesce('; new in the rows: ' || shape.new_fields, ''))
        into shape.drift from unnest(shape.drift) path, strpos(path, ' $') at;
    end if;
    shape.fields := case when shape.drift is not null then before
                         when pg_column_size(before) < 16384 then before || tally.fields else tally.fields end;
    insert into syncfleet.shapes values (_run.scope, _run.task, shape.counts, shape.fields, shape.drift, shape.new_fields)
    on conflict (scope) do update
    set counts = excluded.counts, fields = excluded.fields, drift = excluded.drift, new_fields = excluded.new_fields;
end $$;
