-- Two-sided matching: offers wait in their group, and each pair of them starts a run.

create table syncfleet.offers (
    -- The offer's place in its queue, which it keeps when it is requeued.
    place bigint generated always as identity primary key,
    -- Its latest pair.
    pair_id bigint,
    created_at timestamptz not null default clock_timestamp(),
    ended_at timestamptz,
    -- Set until a matcher has found nobody left for it, so that idle groups cost nothing.
    fresh boolean not null default true,
    -- open, paired (its pair's run is under way), used or withdrawn.
    state text not null default 'open',
    match text not null,
    group_name text not null,
    side text not null,
    id text not null,
    data jsonb not null
);

create unique index offers_live on syncfleet.offers (match, side, id) where state in ('open', 'paired');
create index offers_by_id on syncfleet.offers (match, side, id, place);
create index offers_open on syncfleet.offers (match, group_name, side, place) where state = 'open';
create index offers_fresh on syncfleet.offers (match, group_name) where state = 'open' and fresh;
create index offers_ended on syncfleet.offers (ended_at) where ended_at is not null;

create table syncfleet.pairs (
    id bigint generated always as identity primary key,
    first_place bigint not null,
    second_place bigint not null,
    -- The latest run: `retry` moves the pair on to a new one.
    run_id bigint not null unique,
    ended_at timestamptz,
    -- Whether that run may have taken effect without succeeding.
    uncertain boolean not null default false,
    requeue text[] not null,
    unique (first_place, second_place)
);

create index pairs_uncertain on syncfleet.pairs (id) where uncertain;
create index pairs_ended on syncfleet.pairs (ended_at) where ended_at is not null;

-- False if that offer is already open or paired, in which case nothing changes.
create function syncfleet.offer(match text, "group" text, side text, id text, data jsonb default '{}')
returns boolean
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    -- Two offers and their names must fit in the params of one run.
    max_bytes bigint := (select max_params_bytes / 2 from syncfleet.settings);
    bytes bigint;
    field record;
begin
    for field in
        select * from (values ('match', match), ('group', "group"), ('side', side), ('id', id)) given (name, value)
        where coalesce(octet_length(value), 0) not between 1 and 500
    loop
        raise invalid_parameter_value using
            message = format('syncfleet: an offer''s %s takes 1 to 500 bytes', field.name);
    end loop;
    data := coalesce(data, '{}');
    bytes := octet_length(jsonb_build_object(
        'group', "group", 'offer', jsonb_build_object(side, jsonb_build_object('id', id, 'data', data)))::text);
    if bytes > max_bytes then
        raise program_limit_exceeded using
            message = format('syncfleet: the offer takes %s bytes, over the limit of %s', bytes, max_bytes);
    end if;
    insert into syncfleet.offers (match, group_name, side, id, data)
    values (offer.match, offer."group", offer.side, offer.id, offer.data)
    on conflict do nothing;
    return found;
end $$;
revoke execute on function syncfleet.offer from public;

-- False unless the offer was open.
create function syncfleet.withdraw(match text, side text, id text) returns boolean
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    update syncfleet.offers offer set state = 'withdrawn', ended_at = clock_timestamp()
    where (offer.match, offer.side, offer.id) = (withdraw.match, withdraw.side, withdraw.id)
      and offer.state = 'open';
    if not found then
        -- Losing a race to the matcher leaves the row locked, and the caller's transaction
        -- would then hold up the end of the pair's run. Unwinding this block lets go of it.
        raise no_data_found;
    end if;
    return true;
exception when no_data_found then
    return false;
end $$;
revoke execute on function syncfleet.withdraw from public;

create function syncfleet.create_pair(_first syncfleet.offers, _second syncfleet.offers, _start text, _requeue text[])
returns void
language plpgsql as $$
declare
    params jsonb := jsonb_build_object(
        'group', _first.group_name,
        _first.side, jsonb_build_object('id', _first.id, 'data', _first.data),
        _second.side, jsonb_build_object('id', _second.id, 'data', _second.data));
    run bigint := (syncfleet.insert_run(_start, params, 'enqueue', null, null, '{"pair": true}')).run_id;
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
create function syncfleet.match_group(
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
create function syncfleet.end_pair() returns trigger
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

create trigger end_pair after update of outcome on syncfleet.jobs
for each row when (new.options ? 'pair' and new.outcome is not null)
execute function syncfleet.end_pair();

-- Gives a failed run's pair to its retry, and takes requeued offers out of the queue again.
-- False, with nothing changed, if either offer has since been paired, withdrawn or made anew.
create function syncfleet.reopen_pair(_failed bigint, _retry bigint) returns boolean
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
