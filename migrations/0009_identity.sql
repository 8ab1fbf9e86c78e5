-- Names the database to Redis, whose prefix belongs to one. Backups and replicas keep it.
alter table syncfleet.settings add column database_id uuid not null default gen_random_uuid();
