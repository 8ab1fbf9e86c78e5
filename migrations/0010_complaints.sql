-- What keeps a worker or a coordinator from working, for any other process to report.
create table syncfleet.complaints (
    process text primary key,
    complaint jsonb not null,
    expires_at timestamptz not null
);

-- A role that was given `workers` is a process's, and needs this table in the same way.
do $$
declare
    given record;
begin
    for given in
        select privilege_type, case grantee when 0 then 'public' else grantee::regrole::text end as role
        from pg_class, aclexplode(relacl) where oid = 'syncfleet.workers'::regclass
    loop
        execute format('grant %s on syncfleet.complaints to %s', given.privilege_type, given.role);
    end loop;
end $$;
