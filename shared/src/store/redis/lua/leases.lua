-- Lists the jobs that hold a lease.
--
-- ARGV: the most to list.
-- Returns: each job, followed by when its lease expires.
return redis.call('ZRANGE', running_key, now, '+inf', 'BYSCORE', 'LIMIT', 0, ARGV[1], 'WITHSCORES')
