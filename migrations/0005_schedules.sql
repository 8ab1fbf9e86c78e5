-- Where each schedule stands. Whoever locks a row handles that schedule's next instant.
create table syncfleet.schedules (
    task text,
    -- The trigger and params, so that configs which agree on those share the row.
    schedule text,
    -- The first instant not yet handled. For `on_start`, when an action may start again.
    next_at timestamptz not null,
    primary key (task, schedule)
);

-- What became of each instant. The key makes schedules that share an instant start one run.
create table syncfleet.ticks (
    task text,
    instant timestamptz,
    -- The scope, or the schedule if the instant was skipped before it had any.
    subject text,
    -- Null if a run was started, else active, recent, no_rows, missed or error.
    skipped text,
    -- The run that was started, or the one in the way.
    run_id bigint,
    -- Missed instants share the row of the last of them.
    instants integer not null default 1,
    message text,
    recorded_at timestamptz not null default clock_timestamp(),
    primary key (task, instant, subject)
);

create index ticks_by_age on syncfleet.ticks (recorded_at);
