-- What the dashboard's charts show: one row for each provider and ten seconds, kept for six hours.
-- Workers add their calls and coordinators note the backlog, so no chart reads the history.
create table syncfleet.samples (
    at timestamptz default date_bin('10 seconds', now(), 'epoch'),
    provider text,
    ok bigint not null default 0,
    -- rate_limited and quota.
    throttled bigint not null default 0,
    failed bigint not null default 0,
    -- Null if no coordinator looked.
    running bigint,
    due bigint,
    delayed bigint,
    primary key (at, provider)
) with (fillfactor = 70);
