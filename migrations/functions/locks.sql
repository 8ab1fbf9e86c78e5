-- revision 4
-- The row locks that a transition takes first. Whoever waits for several scopes takes them in byte order.

-- Locks the scope, or else an action's run, before the job: the one order that every transition uses.
create or replace function syncfleet.lock_job(_id bigint) returns syncfleet.jobs
language plpgsql as $$
declare
    job syncfleet.jobs;
    locked text;
begin
    select scope, run_id into job.scope, job.run_id from syncfleet.jobs where id = _id;
    if job.scope is not null then
        select scope into locked from syncfleet.scopes where scope = job.scope for no key update;
    elsif job.run_id is not null then
        perform from syncfleet.jobs where id = job.run_id for no key update;
    end if;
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
    -- Twice only if the scope is forgotten between the two statements.
    while locked.scope is null loop
        insert into syncfleet.scopes (scope, task, params) values (_scope, _task, _params) on conflict do nothing;
        select * into locked from syncfleet.scopes where scope = _scope for no key update;
    end loop;
    return locked;
end $$;

-- False if another transaction has the scope. It waits only for one that is inserting the same row.
create or replace function syncfleet.try_lock_scope(_scope text, _task text, _params jsonb) returns boolean
language plpgsql as $$
begin
    perform from syncfleet.scopes where scope = _scope for no key update skip locked;
    if not found and not exists (select from syncfleet.scopes where scope = _scope) then
        perform syncfleet.lock_scope(_scope, _task, _params);
        return true;
    end if;
    return found;
end $$;
