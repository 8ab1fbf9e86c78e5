-- Rows that a job has set aside. Null for none.
alter table syncfleet.jobs add column rejected integer;

-- Applications read these through the view `rejects`.
create table syncfleet.rejected_rows (
    id bigint generated always as identity primary key,
    task text not null,
    -- A hash of the row's keys, or of the row if it has none.
    identity text not null,
    -- Its `newer` as a number, if it reads as one or as a time.
    version double precision,
    scope text not null,
    run_id bigint not null,
    job_id bigint not null,
    target text not null,
    reason text not null,
    -- These are JSON, kept as text so that a replay sees every number as it came.
    key text not null,
    original text not null,
    params text not null,
    -- What else its templates saw, such as its part's columns.
    context text not null,
    first_seen_at timestamptz not null default now(),
    last_seen_at timestamptz not null default now(),
    unique (task, identity)
);
create index rejected_rows_by_scope on syncfleet.rejected_rows (scope, id);
create index rejected_rows_by_job on syncfleet.rejected_rows (job_id);

-- What one scope lists of one table. A pass is known by its run's start, in Unix milliseconds.
create table syncfleet.listings (
    id bigint generated always as identity primary key,
    -- Null once the scope is gone, until retention has deleted what it had seen.
    scope text,
    -- The table and its key columns.
    target text not null,
    -- The latest complete pass. What was last seen before it is no longer listed.
    complete_pass bigint not null default 0,
    unique (scope, target)
);
create index listings_dropped on syncfleet.listings (id) where scope is null;

-- Each pass updates every row, so no index has `pass`, and pages have room for a second version of each.
create table syncfleet.seen (
    listing bigint,
    first_pass bigint not null,
    pass bigint not null,
    key text collate "C",
    primary key (key, listing)
) with (fillfactor = 45);
create index seen_by_listing on syncfleet.seen (listing);

-- The version at which `gone` removed a row, so that an older one cannot bring it back.
create table syncfleet.tombstones (
    target text,
    key text collate "C",
    -- Null in a row that is there only to be locked.
    version text,
    buried_at timestamptz not null default now(),
    primary key (key, target)
);
create index tombstones_by_age on syncfleet.tombstones (buried_at);

-- How the paths of an open run's columns have matched so far.
create table syncfleet.tallies (
    run_id bigint primary key,
    -- For each table and path: the rows that could have had it, and those that had.
    counts jsonb not null,
    -- The fields that were beside them, as an object's keys.
    fields jsonb not null
) with (fillfactor = 30);

-- The same over a scope's successful runs.
create table syncfleet.shapes (
    scope text primary key,
    task text not null,
    -- With a third count: the rows since its last match.
    counts jsonb not null,
    fields jsonb not null,
    -- The warnings. Null for none.
    drift text[],
    -- What they name as new, kept for a run that has no rows to show it.
    new_fields text
) with (fillfactor = 50);
create index shapes_drifting on syncfleet.shapes (task) where drift is not null;

-- Whoever may use `sweeps` is a process, and needs these in the same way.
do $$
declare
    given record;
begin
    for given in
        select privilege_type, case grantee when 0 then 'public' else grantee::regrole::text end as role
        from pg_class, aclexplode(relacl) where oid = 'syncfleet.sweeps'::regclass
    loop
        execute format('grant %s on syncfleet.rejected_rows, syncfleet.listings, syncfleet.seen, syncfleet.tombstones,
            syncfleet.tallies, syncfleet.shapes to %s', given.privilege_type, given.role);
    end loop;
end $$;
