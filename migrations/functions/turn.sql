-- revision 1
-- A scope's turn, which one run has at a time. Its stored names say `slot`, and release 0.1.0 uses them.

create or replace function syncfleet.take_slot(_scope text, _run bigint) returns void
language plpgsql as $$
begin
    with taken as (
        update syncfleet.scopes
        set slot_run = _run, turns = turns + 1, last_run_id = _run, last_run_at = clock_timestamp()
        where scope = _scope returning turns
    )
    update syncfleet.jobs set turn = taken.turns, phase = 'queued' from taken where id = _run;
end $$;

-- Ends the turn if this run has it, and lets go whatever was following.
create or replace function syncfleet.release_slot(_scope text, _run bigint) returns bigint[]
language plpgsql as $$
declare
    follower record;
    touched bigint[] := '{}';
begin
    update syncfleet.scopes set slot_run = null where scope = _scope and slot_run = _run;
    if not found then
        return touched;
    end if;
    for follower in
        update syncfleet.jobs set phase = 'queued'
        where scope = _scope and outcome is null and role <> 'part' and phase = 'following'
        returning id, role
    loop
        if follower.role = 'run' then
            perform syncfleet.take_slot(_scope, follower.id);
        end if;
        touched := touched || follower.id;
    end loop;
    return touched;
end $$;

-- Puts a sync's run in its scope: with the turn, or behind it instead of any run that waits there.
create or replace function syncfleet.route_sync(_run bigint, _task text, _scope text, _params jsonb, _has_on_failure boolean)
returns bigint[]
language plpgsql as $$
declare
    locked syncfleet.scopes := syncfleet.lock_scope(_scope, _task, _params);
    waiting bigint;
    touched bigint[] := array[_run];
begin
    update syncfleet.jobs
    set routed = true, scope = _scope, key = '', params = _params, has_on_failure = _has_on_failure, phase = 'following'
    where id = _run;
    if locked.slot_run is null then
        perform syncfleet.take_slot(_scope, _run);
        return touched;
    end if;
    for waiting in
        select id from syncfleet.jobs
        where scope = _scope and outcome is null and role = 'run' and phase = 'following' and id <> _run
    loop
        touched := touched || syncfleet.supersede_run(waiting, _run);
    end loop;
    return touched;
end $$;
