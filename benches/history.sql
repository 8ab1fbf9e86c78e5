-- Thirteen days of history: a million runs with a call each, one in twenty failed. A tenth are
-- syncs over 1,000 scopes. The `retired` task and every cancelled run are among the oldest, where
-- a walk from the newest finds them last.
insert into syncfleet.jobs
    (task, scope, key, origin, params, phase, token, attempts, worker, outcome, error,
     created_at, due_at, started_at, leased_at, finished_at)
select task, scope, case when scope is not null then '' end, 'enqueue',
       jsonb_build_object('id', n, 'text', md5(n::text)), 'running', 1, 1, 'bench', outcome,
       case when outcome <> 'succeeded' then syncfleet.failure('server', 'HTTP 502') end,
       at, at, at, at, at + interval '80 milliseconds'
from generate_series(1, 1000000) n, lateral (
    select now() - interval '13 days' * (1 - n / 1e6) as at,
           case when n <= 50000 then 'retired' when n % 10 = 0 then 'players' else 'label' end as task,
           case when n > 50000 and n % 10 = 0 then 'players:league=' || n / 10 % 1000 end as scope,
           case when n <= 20000 then 'cancelled' when n % 19 = 0 then 'failed' else 'succeeded' end as outcome
) run;

-- The newest run fanned out into 10,000 parts.
update syncfleet.jobs set phase = 'parts' where id = 1000000;
insert into syncfleet.jobs
    (run_id, role, task, scope, key, origin, phase, token, attempts, worker, outcome, started_at, leased_at, finished_at)
select 1000000, 'part', 'players', 'players:league=0', 'team=' || n, 'enqueue', 'running', 1, 1, 'bench',
       'succeeded', now(), now(), now()
from generate_series(1, 10000) n;

insert into syncfleet.calls (run_id, job_id, started_at, token, number, duration_ms, status, request, usage)
select coalesce(run_id, id), id, started_at, 1, 1, 80, 200, 'GET /things', '{"tokens": 12}' from syncfleet.jobs;

-- A backlog of 10,000 runs.
insert into syncfleet.jobs (task, origin, due_at)
select 'label', 'enqueue', now() + interval '1 day' from generate_series(1, 10000);

insert into syncfleet.scopes (scope, task, params, last_success_at)
select 'players:league=' || n, 'players', jsonb_build_object('league', n), now() from generate_series(0, 999) n;

insert into syncfleet.audit (actor, operation, name, run_id)
select 'cli', 'run', 'players', n from generate_series(1, 100000) n;

vacuum analyze;
