-- Says which runs hold the locks that jobs need.
--
-- ARGV: the jobs.
-- Returns: for each, the id of the other run that holds its lock or its scope's, or nil.
local holders = {}
for i, job in ipairs(ARGV) do
  local lock = lock_of(job)
  local holder = lock and if_typed(false, 'HGET', lock_key(lock), 'run')
  holders[i] = holder ~= run_of(job) and tonumber(holder) or false
end
return holders
