-- What is owed and what happened. The tables are private: applications use the functions
-- `enqueue`, `offer` and `withdraw`, and the view `runs`.

-- One row, written by `migrate` from the config, for the functions that applications call.
create table syncfleet.settings (
    only_row boolean primary key default true check (only_row),
    max_params_bytes bigint not null
);
insert into syncfleet.settings (max_params_bytes) values (262144);

-- A run is the row of its first job, so an action costs one row. Its parts, and its
-- `on_success` and `on_failure` jobs, point at that row through `run_id`.
--
-- No index mentions a column that starting a job changes, and pages keep room to spare, so a
-- start is a heap-only update. Columns that are never null come first, where PostgreSQL finds them
-- without walking the row.
create table syncfleet.jobs (
    id bigint generated always as identity primary key,
    rows bigint not null default 0,
    created_at timestamptz not null default clock_timestamp(),
    due_at timestamptz not null default date_trunc('milliseconds', clock_timestamp()),
    -- The fencing token: it rises at every start.
    token integer not null default 0,
    -- Attempts that have ended. Waiting, handing back and recoveries spend none.
    attempts integer not null default 0,
    recoveries integer not null default 0,
    -- Counts the job's saves, so that one repeated after a lost reply is recognised.
    saves integer not null default 0,
    -- The base of the Idempotency-Key of the run's calls.
    call_key uuid not null default gen_random_uuid(),
    -- False until a process that knows the task has worked out the scope or the lock.
    routed boolean not null default true,
    has_on_failure boolean not null default true,
    uncertain boolean not null default false,
    task text not null,
    -- run, part, on_success or on_failure.
    role text not null default 'run',
    origin text not null,
    -- While open: queued, running, following (another run has the slot) or parts (fanned out).
    phase text not null default 'queued',
    -- Null while open, then succeeded, failed, cancelled or superseded, for good.
    outcome text,
    run_id bigint,
    -- The run's place among the runs of its scope, given when it takes the slot.
    turn bigint,
    -- The scope's epoch at the latest start.
    epoch bigint,
    superseded_by bigint,
    retry_of bigint,
    started_at timestamptz,
    -- The latest start. Nothing else moves it, so it dates the current lease.
    leased_at timestamptz,
    finished_at timestamptz,
    owner uuid,
    -- The outcome that was asked for: cancelled or superseded.
    stop text,
    scope text,
    key text,
    lock text,
    worker text,
    idempotency_key text,
    -- A run's params, or a part's columns.
    params jsonb not null default '{}',
    -- no_then, full, previous, traceparent.
    options jsonb,
    -- Where a later attempt resumes. The worker owns its shape.
    progress jsonb,
    result jsonb,
    error jsonb,
    -- The runs that `then` started.
    follow_ups bigint[]
) with (fillfactor = 35, autovacuum_vacuum_scale_factor = 0.05);

create index jobs_open on syncfleet.jobs (task, id) where outcome is null and routed;
create index jobs_unrouted on syncfleet.jobs (task, due_at) where outcome is null and not routed;
create index jobs_open_by_run on syncfleet.jobs (run_id, id) where outcome is null and run_id is not null;
create index jobs_open_by_key on syncfleet.jobs (scope, key) where outcome is null and scope is not null;
create index jobs_open_runs_by_scope on syncfleet.jobs (scope) where outcome is null and scope is not null and role <> 'part';
create unique index jobs_by_run on syncfleet.jobs (run_id, key) where run_id is not null;
create unique index jobs_by_retry on syncfleet.jobs (retry_of) where retry_of is not null;
create index runs_finished_by_task on syncfleet.jobs (task, id) where run_id is null and outcome is not null;
create index runs_by_scope on syncfleet.jobs (scope, id) where run_id is null and scope is not null;
create index runs_unsuccessful on syncfleet.jobs (outcome, id) include (task) where run_id is null and outcome <> 'succeeded';

-- Apart from `jobs` and never updated, so that a repeated enqueue waits for no worker.
create table syncfleet.idempotency_keys (
    task text,
    key text,
    run_id bigint not null,
    primary key (task, key)
);

-- Starts that did not end their job. The one that did is described by the job's own row.
create table syncfleet.attempts (
    run_id bigint,
    job_id bigint,
    token integer,
    attempt integer not null,
    started_at timestamptz not null,
    ended_at timestamptz not null default clock_timestamp(),
    -- failed, handed_back or expired.
    outcome text not null,
    worker text,
    error jsonb,
    primary key (run_id, job_id, token)
);

create table syncfleet.calls (
    run_id bigint,
    job_id bigint,
    started_at timestamptz not null,
    token integer,
    number integer,
    duration_ms integer not null,
    status integer,
    -- Null for a call that succeeded.
    category text,
    request text not null,
    message text,
    -- Null for an unmetered call.
    usage jsonb,
    primary key (run_id, job_id, token, number)
);

-- Every change to a sync's jobs first locks its scope's row.
create table syncfleet.scopes (
    scope text primary key,
    task text not null,
    params jsonb not null,
    -- The slot: one row per scope, so one run at a time.
    slot_run bigint,
    turns bigint not null default 0,
    -- The run that started a job last. The epoch rises whenever that changes.
    epoch_run bigint,
    epoch bigint not null default 0,
    last_run_id bigint,
    last_run_at timestamptz,
    last_success_at timestamptz,
    last_failure_at timestamptz
);

-- The keys whose latest outcome is a failure.
create table syncfleet.failures (
    scope text,
    key text,
    run_id bigint not null,
    turn bigint not null,
    error jsonb not null,
    failed_at timestamptz not null default clock_timestamp(),
    primary key (scope, key)
);

create table syncfleet.watermarks (
    scope text,
    key text,
    value jsonb not null,
    primary key (scope, key)
);

-- Stopped runs that still have waiting jobs.
create table syncfleet.sweeps (run_id bigint primary key);

-- Providers and tasks. A resumed name keeps its row, so the highest version never falls.
create table syncfleet.pauses (
    name text primary key,
    paused boolean not null,
    version bigint not null
);

-- What a Redis that comes back empty must be told before a provider is called again.
create table syncfleet.budgets (
    provider text primary key,
    hold_until_ms bigint not null default 0,
    hold_reason text not null default '',
    -- Rises when an operator clears the hold, which outdates every save under way.
    hold_version bigint not null default 0
);

create table syncfleet.quotas (
    provider text,
    quota text,
    window_end_ms bigint not null,
    spent double precision not null,
    primary key (provider, quota)
);

create table syncfleet.workers (
    id text primary key,
    config_hash text not null,
    -- Since when some worker has been running this config. The newest config sets the limits.
    config_since timestamptz not null,
    limits jsonb not null,
    tasks text[] not null,
    concurrency integer not null,
    running integer not null,
    started_at timestamptz not null default now(),
    -- The worker counts as gone after this.
    expires_at timestamptz not null
);

create table syncfleet.audit (
    id bigint generated always as identity primary key,
    at timestamptz not null default now(),
    actor text not null,
    -- run, cancel, retry, pause, resume or clear_hold.
    operation text not null,
    -- A task's or a provider's name.
    name text not null,
    run_id bigint
);
