-- Returns jobs whose lease has expired to their queues, as every claim also does, and drops what
-- dead workers have left in the line and among the calls.
--
-- Returns: how many jobs, at most one batch.
drop_absent_from_line()
redis.call('ZREMRANGEBYSCORE', calls_key, '-inf', now)
return recover_expired(200)
