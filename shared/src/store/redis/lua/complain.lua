-- Replaces a process's complaint, and drops those that have expired.
--
-- ARGV: the process, its complaint, and for how many milliseconds that stands. Zero withdraws it.
-- Returns: nothing.
local process, complaint, stands = ARGV[1], ARGV[2], tonumber(ARGV[3])
local all = redis.call('HGETALL', complaints_key)
for i = 1, #all, 2 do
  if all[i] == process or (tonumber(all[i + 1]:match('^%d+')) or 0) <= now then
    redis.call('HDEL', complaints_key, all[i])
  end
end
if stands > 0 then
  redis.call('HSET', complaints_key, process, string.format('%d ', now + stands) .. complaint)
  redis.call('PEXPIRE', complaints_key, stands)
end
return 0
