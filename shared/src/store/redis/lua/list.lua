-- Lists a task's waiting jobs.
--
-- ARGV: the task, and the first and last place to list in each of its queues.
-- Returns: the jobs.
local task, first, last = ARGV[1], ARGV[2], ARGV[3]
local jobs = if_typed({}, 'ZRANGE', closing_key(task), first, last)
for _, found in ipairs(calling_queues(task)) do
  for _, job in ipairs(if_typed({}, 'ZRANGE', found.queue, first, last)) do jobs[#jobs + 1] = job end
end
return jobs
