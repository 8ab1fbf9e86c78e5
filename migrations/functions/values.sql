-- revision 1
-- Times and errors, in the forms that processes read.

create or replace function syncfleet.millis(_at timestamptz) returns bigint
language sql stable as $$ select ceil(extract(epoch from _at) * 1000)::bigint $$;

create or replace function syncfleet.rfc3339(_at timestamptz) returns text
language sql stable as $$ select to_char(_at at time zone 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.MS"Z"') $$;

create or replace function syncfleet.failure(_category text, _message text) returns jsonb
language sql immutable as $$
    select jsonb_build_object('category', _category, 'message', _message, 'status', null)
$$;
