-- What it takes to clear away a task that was removed from the config.

-- Since when no process has known the scope's task.
alter table syncfleet.scopes add column unknown_since timestamptz;

-- Every provider that a config has had. Redis may still hold queues under any of them.
alter table syncfleet.settings add column providers text[] not null default '{}';
update syncfleet.settings set providers = array(select distinct jsonb_object_keys(limits) from syncfleet.workers);
