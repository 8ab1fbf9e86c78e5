-- revision 1
-- The row locks that a transition takes first.

-- Locks the scope before the job, the one order that every transition uses.
create or replace function syncfleet.lock_job(_id bigint) returns syncfleet.jobs
language plpgsql as $$
declare
    job syncfleet.jobs;
    locked text;
begin
    select scope into locked from syncfleet.scopes
    where scope = (select scope from syncfleet.jobs where id = _id) for no key update;
    select * into job from syncfleet.jobs where id = _id for no key update;
    -- The relay gave it its scope while we waited.
    if job.scope is not null and locked is null then
        perform from syncfleet.scopes where scope = job.scope for no key update;
    end if;
    return job;
end $$;

create or replace function syncfleet.lock_scope(_scope text, _task text, _params jsonb) returns syncfleet.scopes
language plpgsql as $$
declare
    locked syncfleet.scopes;
begin
    insert into syncfleet.scopes (scope, task, params) values (_scope, _task, _params) on conflict do nothing;
    select * into locked from syncfleet.scopes where scope = _scope for no key update;
    return locked;
end $$;
