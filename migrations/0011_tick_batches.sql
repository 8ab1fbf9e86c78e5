-- The runs that `when` has asked for and no coordinator has started yet. Whoever starts a batch deletes it.
create table syncfleet.tick_batches (
    id bigint generated always as identity,
    -- Its place in its tick. Low places go first, so a small tick need not wait for a wide one.
    place integer not null,
    task text not null,
    schedule text not null,
    instant timestamptz not null,
    -- The schedule's next instant. Null for `on_start`.
    next_instant timestamptz,
    -- Set for the scopes that were found locked: when to try them again.
    retry_at timestamptz,
    -- As JSON: the schedule's params, and each run's on top of them.
    params text not null,
    sets text[] not null,
    primary key (place, id)
);

-- The schedules whose latest tick failed, in whole or in part.
create table syncfleet.tick_failures (
    task text,
    schedule text,
    instant timestamptz not null,
    message text not null,
    primary key (task, schedule)
);
