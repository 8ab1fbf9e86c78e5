-- revision 1
-- What applications call to be matched. Replacing a function keeps its grants.

-- False if that offer is already open or paired, in which case nothing changes.
create or replace function syncfleet.offer(match text, "group" text, side text, id text, data jsonb default '{}')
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

-- False unless the offer was open.
create or replace function syncfleet.withdraw(match text, side text, id text) returns boolean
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
