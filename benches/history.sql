-- Thirteen days of history: a million runs with a call each, one in twenty failed. A tenth are
-- syncs over 1,000 scopes. The `retired` task and every cancelled run are among the oldest, where
-- a walk from the newest finds them last. With `one_task`, all the runs are of `label`.
truncate syncfleet.jobs, syncfleet.calls, syncfleet.attempts, syncfleet.idempotency_keys, syncfleet.scopes,
    syncfleet.failures, syncfleet.audit, syncfleet.offers, syncfleet.pairs restart identity;

insert into syncfleet.jobs
    (task, scope, key, origin, idempotency_key, params, phase, token, attempts, worker, outcome, error,
     created_at, due_at, started_at, leased_at, finished_at)
select task, scope, case when scope is not null then '' end, 'enqueue', case when scope is null then 'order-' || n end,
       jsonb_build_object('order_id', n, 'customer', n % 20000, 'text', md5(n::text)), 'running', 1, 1, 'bench', outcome,
       case when outcome <> 'succeeded' then syncfleet.failure('server', 'HTTP 502') end,
       at, at, at, at, at + interval '80 milliseconds'
from generate_series(1, 1000000) n, lateral (
    select now() - interval '13 days' * (1 - n / 1e6) as at,
           case when :one_task then 'label' when n <= 50000 then 'retired' when n % 10 = 0 then 'players' else 'label' end as task,
           case when not :one_task and n > 50000 and n % 10 = 0 then 'players:league=' || n / 10 % 1000 end as scope,
           case when n <= 20000 then 'cancelled' when n % 19 = 0 then 'failed' else 'succeeded' end as outcome
) run;

insert into syncfleet.idempotency_keys
select task, idempotency_key, id from syncfleet.jobs where idempotency_key is not null;

-- The newest run fanned out into 10,000 parts.
update syncfleet.jobs set phase = 'parts' where id = 1000000;
insert into syncfleet.jobs
    (run_id, role, task, scope, key, origin, phase, token, attempts, worker, outcome, started_at, leased_at, finished_at)
select 1000000, 'part', 'players', 'players:league=0', 'team=' || n, 'enqueue', 'running', 1, 1, 'bench',
       'succeeded', now(), now(), now()
from generate_series(1, 10000) n;

insert into syncfleet.calls (run_id, job_id, started_at, token, number, duration_ms, status, request, usage)
select coalesce(run_id, id), id, started_at, 1, 1, 80, 200, 'GET /things', '{"tokens": 12}' from syncfleet.jobs;

-- A backlog of 10,000 runs, of which a tenth wait to retry.
insert into syncfleet.jobs (task, origin, due_at, attempts, error)
select 'label', 'enqueue', now() + interval '1 day', (n % 10 = 0)::integer,
       case when n % 10 = 0 then syncfleet.failure('server', 'HTTP 502') end
from generate_series(1, 10000) n;
insert into syncfleet.attempts (run_id, job_id, token, attempt, started_at, outcome, error)
select id, id, 1, 1, now(), 'failed', error from syncfleet.jobs where outcome is null and attempts > 0;

-- 20,000 scopes, of which a tenth are stale and a hundredth failing.
insert into syncfleet.scopes (scope, task, params, last_success_at)
select 'players:league=' || n, 'players', jsonb_build_object('league', n), now() - (n % 10 = 3)::integer * interval '9 days'
from generate_series(0, 19999) n;
insert into syncfleet.failures (scope, key, run_id, turn, error)
select 'players:league=' || n, '', 1, 1, syncfleet.failure('server', 'HTTP 502') from generate_series(99, 19999, 100) n;

-- 50,000 pairs, of which 1,000 are unknown, and then 10,000 open offers.
insert into syncfleet.offers (match, group_name, side, id, data, fresh, state, ended_at)
select 'party', 'group' || (n + 1) / 2 % 100, case when n % 2 = 0 and n <= 100000 then 'member' else 'owner' end, n, '{}',
       false, case when n <= 100000 then 'used' else 'open' end, case when n <= 100000 then now() end
from generate_series(1, 110000) n;
insert into syncfleet.pairs (first_place, second_place, run_id, ended_at, uncertain, requeue)
select 2 * n - 1, 2 * n, 19 * n, now(), n % 50 = 0, '{}' from generate_series(1, 50000) n;

insert into syncfleet.audit (actor, operation, name, run_id)
select 'cli', 'run', 'players', n from generate_series(1, 100000) n;

vacuum analyze;
-- Or it would come while the pages are timed.
checkpoint;
