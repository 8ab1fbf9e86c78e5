-- Tests whether Redis would let the other scripts do their work, and changes nothing.
--
-- Returns: the first command that the user's ACL forbids, if any; the budget's seen_at; and the
--          complaints that stand.
local key = queue_key('task')
local NEEDED = {
  { 'PUBLISH', wake_channel, provider },
  { 'ZADD', key, '0', '' }, { 'ZREM', key, '' }, { 'ZRANGE', key, '0', '0' }, { 'ZCOUNT', key, '0', '0' },
  { 'HSET', owners_key, '', '' }, { 'HDEL', owners_key, '' }, { 'HMGET', owners_key, '' },
  { 'HGETALL', budget_key },
}

local forbidden = false
for _, command in ipairs(NEEDED) do
  -- Not every managed service has this function.
  local asked, allowed = pcall(function() return redis.acl_check_cmd(unpack(command)) end)
  if asked and not allowed then
    forbidden = command[1] .. ' ' .. command[2]
    break
  end
end
if forbidden then return { forbidden, 0, {} } end

local standing = {}
for _, entry in ipairs(if_typed({}, 'HVALS', complaints_key)) do
  local expiry, complaint = entry:match('^(%d+) (.*)')
  if expiry and tonumber(expiry) > now then standing[#standing + 1] = complaint end
end
return { false, tonumber(if_typed(0, 'HGET', budget_key, 'seen_at')) or 0, standing }
