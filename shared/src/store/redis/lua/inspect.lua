-- Reads a provider's state at one instant.
--
-- ARGV: the tasks whose queues to count.
-- Returns: the time, the budget's fields, the number of leases and of calls in flight, and for each
--          task its jobs in all, those due, those due that make no call, and the earliest due time.
local queues = {}
for i, task in ipairs(ARGV) do
  local queue, closing = queue_key(task), closing_key(task)
  local _, earliest = head(queue)
  queues[i] = {
    redis.call('ZCARD', queue) + redis.call('ZCARD', closing),
    redis.call('ZCOUNT', queue, '-inf', now),
    redis.call('ZCOUNT', closing, '-inf', now),
    earliest ~= NEVER and earliest,
  }
end
return {
  now,
  redis.call('HGETALL', budget_key),
  redis.call('ZCARD', running_key),
  redis.call('ZCOUNT', calls_key, now, '+inf'),
  queues,
}
