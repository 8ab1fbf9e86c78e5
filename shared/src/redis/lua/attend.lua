-- Notes that the database which holds these keys is still in use.
--
-- Returns: nothing.
redis.call('HSET', budget_key, 'seen_at', now)
return 0
