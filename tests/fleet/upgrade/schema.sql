create table if not exists orders (name text primary key);
-- Without keys, so that whatever is done twice shows.
create table if not exists effects (run bigint);
create table if not exists pages (run bigint);
-- What the test noted before the upgrade.
create table if not exists remembered (name text primary key, value jsonb);
