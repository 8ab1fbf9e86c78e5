-- revision 2
-- Pairing offers, and what becomes of them when their run ends.

create or replace function syncfleet.create_pair(_first syncfleet.offers, _second syncfleet.offers, _start text, _requeue text[])
returns void
language plpgsql as $$
declare
    params jsonb := jsonb_build_object(
        'group', _first.group_name,
        _first.side, jsonb_build_object('id', _first.id, 'data', _first.data),
        _second.side, jsonb_build_object('id', _second.id, 'data', _second.data));
    run bigint := (syncfleet.create_runs(
        _start, 'enqueue', false, true, array[params], null, null, null, array['{"pair": true}'::jsonb])).runs[1];
    pair bigint;
begin
    insert into syncfleet.pairs (first_place, second_place, run_id, requeue)
    values (_first.place, _second.place, run, _requeue) returning id into pair;
    update syncfleet.offers set state = 'paired', pair_id = pair where place in (_first.place, _second.place);
end $$;

-- Pairs up to `_limit` of a group's oldest offers, and returns how many offers it dealt with.
--
-- One matcher has a group at a time, which keeps the order. It waits for nobody: an offer that
-- is being withdrawn is passed over. Two offers whose run failed are not paired with each other
-- again, or requeueing both would repeat the failure for ever.
create or replace function syncfleet.match_group(
    _match text, _group text, _sides text[], _start text, _requeue text[], _limit integer
) returns integer
language plpgsql set enable_seqscan = off set enable_sort = off set jit = off as $$
declare
    one syncfleet.offers;
    other syncfleet.offers;
    pairs integer := 0;
    noticed integer;
begin
    if not pg_try_advisory_xact_lock(hashtextextended(_group, hashtextextended('syncfleet ' || _match, 0))) then
        return 0;
    end if;

    -- With `=` for `between`, the planner may walk the primary key through all of history.
    for one in
        select * from syncfleet.offers
        where match = _match and group_name = _group and side between _sides[1] and _sides[1] and state = 'open'
        order by side, place for no key update skip locked
    loop
        select * into other from syncfleet.offers offer
        where match = _match and group_name = _group and side between _sides[2] and _sides[2] and state = 'open'
          and not exists (select from syncfleet.pairs where first_place = one.place and second_place = offer.place)
        order by side, place limit 1 for no key update skip locked;
        if found then
            perform syncfleet.create_pair(one, other, _start, _requeue);
            pairs := pairs + 1;
        end if;
        -- Only an offer that was paired before can have been refused a partner that others may have.
        exit when pairs = _limit or other.place is null and one.pair_id is null;
    end loop;

    -- One statement, so one snapshot: an offer that arrives meanwhile stays fresh.
    with waiting as not materialized (
        select * from syncfleet.offers where match = _match and group_name = _group and state = 'open'
    )
    update syncfleet.offers set fresh = false
    where place = any(array(
        select place from syncfleet.offers
        where match = _match and group_name = _group and state = 'open' and fresh and side = any(_sides)
        limit 10 * _limit for no key update skip locked
    )) and not case when exists (select from waiting where side = _sides[2]) then exists (
        select from waiting a, waiting b
        where a.side = _sides[1] and b.side = _sides[2]
          and not exists (select from syncfleet.pairs where first_place = a.place and second_place = b.place)
    ) else false end;
    get diagnostics noticed = row_count;
    return 2 * pairs + noticed;
end $$;

-- Runs in the transaction that gives the run its final state, so `requeue` applies exactly once.
create or replace function syncfleet.end_pair() returns trigger
language plpgsql as $$
declare
    pair syncfleet.pairs;
begin
    update syncfleet.pairs
    set ended_at = clock_timestamp(), uncertain = new.outcome <> 'succeeded' and new.uncertain
    where run_id = new.id and ended_at is null returning * into pair;
    if new.outcome <> 'succeeded' and not pair.uncertain then
        update syncfleet.offers set state = 'open', fresh = true
        where place in (pair.first_place, pair.second_place) and side = any(pair.requeue);
    end if;
    update syncfleet.offers set state = 'used', ended_at = pair.ended_at
    where place in (pair.first_place, pair.second_place) and state = 'paired';
    return null;
end $$;
