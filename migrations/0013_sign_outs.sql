-- The dashboard's sessions that were ended before their cookie expired.
create table syncfleet.sign_outs (
    session text primary key,
    expires_at timestamptz not null
);

-- Who asked to cancel a run.
create index audit_cancels on syncfleet.audit (run_id) where operation = 'cancel';

-- A role that was given `workers` is a process's, and needs the table in the same way.
do $$
declare
    given record;
begin
    for given in
        select privilege_type, case grantee when 0 then 'public' else grantee::regrole::text end as role
        from pg_class, aclexplode(relacl) where oid = 'syncfleet.workers'::regclass
    loop
        execute format('grant %s on syncfleet.sign_outs to %s', given.privilege_type, given.role);
    end loop;
end $$;
