-- revision 3
-- What applications call to start a run. Replacing a function keeps its grants.

create or replace function syncfleet.enqueue(
    task text, params jsonb default '{}', idempotency_key text default null,
    run_at timestamptz default null, traceparent text default null, priority text default null
) returns bigint
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    max_bytes bigint := (select max_params_bytes from syncfleet.settings);
begin
    params := coalesce(params, '{}');
    if task is null or task !~ '^[A-Za-z0-9_-]+$' or length(task) > 200 then
        raise invalid_parameter_value using message = format('syncfleet: %L is not a task name', task),
            hint = 'A name has letters, digits, "_" and "-".';
    elsif jsonb_typeof(params) <> 'object' then
        raise invalid_parameter_value using
            message = format('syncfleet: params must be a JSON object, not a JSON %s', jsonb_typeof(params));
    elsif octet_length(params::text) > max_bytes then
        raise program_limit_exceeded using
            message = format('syncfleet: params take %s bytes, over the limit of %s', octet_length(params::text), max_bytes);
    elsif run_at >= '9999-01-01' then
        raise invalid_parameter_value using message = 'syncfleet: run_at must be before the year 9999';
    elsif priority not in ('high', 'normal', 'low') then
        raise invalid_parameter_value using message = format('syncfleet: priority is high, normal or low, not %L', priority);
    end if;
    return (syncfleet.create_runs(task, 'enqueue', false, true, array[params], null, array[idempotency_key], array[run_at],
        array[case when traceparent is not null or priority is not null then
            jsonb_strip_nulls(jsonb_build_object('traceparent', left(traceparent, 256), 'priority', priority)) end])).runs[1];
end $$;

-- A thin wrapper: the `enqueue` of release 0.1.0, for views and functions of the user's that are bound to it.
create or replace function syncfleet.enqueue_0_1(
    task text, params jsonb default '{}', idempotency_key text default null,
    run_at timestamptz default null, traceparent text default null
) returns bigint
language sql security definer set search_path = pg_catalog, pg_temp as $$ select syncfleet.enqueue($1, $2, $3, $4, $5) $$;
