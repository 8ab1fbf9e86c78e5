-- Says which database holds a provider's keys.
--
-- ARGV: the asker's incarnation, then the provider's tasks.
-- Returns: the time; the layout, if it is not ours; the budget's database, incarnation, seen_at and
--          restored_at; and, unless the asker is the holder, jobs to compare with its database: the
--          leased ones and, if nobody holds the keys, the first few of the queues.
local MOST_LEASED, MOST_WAITING = 5000, 200
local held = redis.call('HMGET', budget_key, 'layout', 'database', 'incarnation', 'seen_at', 'restored_at')
local other_layout = held[1] ~= LAYOUT and held[1]

local jobs = {}
if not other_layout and held[3] ~= ARGV[1] then
  jobs = redis.call('ZRANGE', running_key, 0, MOST_LEASED - 1)
  local enough = #jobs + (held[2] and 0 or MOST_WAITING)
  for i = 2, #ARGV do
    if #jobs >= enough then break end
    for _, job in ipairs(if_typed({}, 'ZRANGE', queue_key(ARGV[i]), 0, 19)) do jobs[#jobs + 1] = job end
  end
end
return { now, other_layout, held[2], held[3], tonumber(held[4]) or 0, tonumber(held[5]) or false, jobs }
