-- One row for each seat that was ever paired with a member, and how its charge went.
create table if not exists memberships (
    service text not null,
    seat text not null,
    member text not null,
    state text not null check (state in ('charged', 'active', 'failed', 'unknown')),
    charge_id text,
    error text,
    -- The run to look at, or to retry.
    run_id bigint not null,
    primary key (service, seat, member)
);

create index if not exists memberships_by_charge on memberships (charge_id);

-- An offer is one seat, so an owner with three seats makes three.
create or replace function share_seats(service text, owner text, seats integer, price_cents integer)
returns void language sql as $$
    select syncfleet.offer('party', service, 'owner', format('%s/%s/%s', service, owner, seat),
                           jsonb_build_object('account', owner, 'price_cents', price_cents))
    from generate_series(1, seats) seat
$$;

create or replace function join_party(service text, member text, card text)
returns boolean language sql as $$
    select syncfleet.offer('party', service, 'member', format('%s/%s', service, member),
                           jsonb_build_object('account', member, 'card', card))
$$;

-- Charges that may or may not have gone through. Their seats stay out of the queue.
create or replace view charges_to_review as
select run_id, service, seat, member, error from memberships where state = 'unknown';
