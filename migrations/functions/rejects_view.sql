-- revision 1
-- How rejects look from outside.

-- A row may have been refused for a number that jsonb cannot hold either. It then shows as a string.
create or replace function syncfleet.as_jsonb(_json text) returns jsonb
language plpgsql immutable as $$
begin
    return _json::jsonb;
exception when data_exception then
    return to_jsonb(_json);
end $$;

create or replace view syncfleet.rejects as
select task, scope, run_id, target, syncfleet.as_jsonb(key) as key, syncfleet.as_jsonb(original) as row,
       reason, first_seen_at, last_seen_at
-- The join keeps PostgreSQL from treating the view as writable.
from syncfleet.rejected_rows, (select) read_only;
