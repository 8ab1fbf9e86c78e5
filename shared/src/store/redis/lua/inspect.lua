-- Reads a provider's state at one instant.
--
-- ARGV: the tasks whose queues to count.
-- Returns: the time, the budget's fields, the number of leases and of calls in flight, and for each
--          task its jobs in all, those due, those due that make no call, the earliest due time,
--          and a key of its queues that has the wrong type.
local queues = {}
for i, task in ipairs(ARGV) do
  local queue, closing = queue_key(task), closing_key(task)
  local _, earliest = head(queue)
  local calling, closings = if_typed(false, 'ZCARD', queue), if_typed(false, 'ZCARD', closing)
  queues[i] = {
    (calling or 0) + (closings or 0),
    if_typed(0, 'ZCOUNT', queue, '-inf', now),
    if_typed(0, 'ZCOUNT', closing, '-inf', now),
    earliest ~= NEVER and earliest,
    not calling and queue or not closings and closing,
  }
end
return {
  now,
  redis.call('HGETALL', budget_key),
  redis.call('ZCARD', running_key),
  redis.call('ZCOUNT', calls_key, now, '+inf'),
  queues,
}
