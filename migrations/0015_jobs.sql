-- The open runs of each ordered lock and of each debounced key, in the order in which they were routed.
create table syncfleet.places (
    line text,
    place bigint generated always as identity,
    run_id bigint not null unique,
    primary key (line, place)
) with (autovacuum_vacuum_scale_factor = 0.05);

-- The locks of awaiting runs. Redis has them too, but may lose them.
create table syncfleet.awaited_locks (
    run_id bigint primary key,
    lock text not null,
    -- A lock is its provider's, and these are that provider's tasks.
    tasks text[] not null
);
create index awaited_locks_by_name on syncfleet.awaited_locks (lock);

-- Two functions of one name would make calls and grants ambiguous. The old one stays for whatever
-- depends on it. `functions/` gives the new ones their bodies.
alter function syncfleet.enqueue rename to enqueue_0_1;
create function syncfleet.enqueue(
    task text, params jsonb default '{}', idempotency_key text default null,
    run_at timestamptz default null, traceparent text default null, priority text default null
) returns bigint language sql as 'select null::bigint';
create function syncfleet.complete(run_id bigint, result jsonb default null)
returns boolean language sql as 'select false';
create function syncfleet.fail(run_id bigint, message text, retry boolean default false)
returns boolean language sql as 'select false';
revoke execute on function syncfleet.enqueue, syncfleet.complete, syncfleet.fail from public;

do $$
declare
    given record;
begin
    for given in
        select is_grantable, case grantee when 0 then 'public' else grantee::regrole::text end as role
        from pg_proc, aclexplode(proacl) where oid = 'syncfleet.enqueue_0_1'::regproc
    loop
        execute format('grant execute on function syncfleet.enqueue to %s %s',
            given.role, case when given.is_grantable then 'with grant option' end);
    end loop;
    -- Whoever may use `sweeps` is a process, and needs these tables in the same way.
    for given in
        select privilege_type, case grantee when 0 then 'public' else grantee::regrole::text end as role
        from pg_class, aclexplode(relacl) where oid = 'syncfleet.sweeps'::regclass
    loop
        execute format('grant %s on syncfleet.places, syncfleet.awaited_locks to %s', given.privilege_type, given.role);
    end loop;
end $$;
