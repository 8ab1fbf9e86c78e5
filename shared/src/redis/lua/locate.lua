-- Says where jobs are.
--
-- ARGV: the jobs. All belong in the same queue.
-- Returns: for each, 'leased', 'waiting' (queued, or its lease has expired) or 'missing'.
local expiries = redis.call('ZMSCORE', running_key, unpack(ARGV))
local dues = redis.call('ZMSCORE', queue_of(ARGV[1]), unpack(ARGV))
local places = {}
for i = 1, #ARGV do
  if expiries[i] and tonumber(expiries[i]) > now then
    places[i] = 'leased'
  else
    places[i] = (expiries[i] or dues[i]) and 'waiting' or 'missing'
  end
end
return places
