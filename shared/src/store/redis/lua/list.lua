-- Lists a task's waiting jobs.
--
-- ARGV: the task, and the first and last place to list in each of its two queues.
-- Returns: the jobs.
local task, first, last = ARGV[1], ARGV[2], ARGV[3]
local jobs = redis.call('ZRANGE', queue_key(task), first, last)
for _, job in ipairs(redis.call('ZRANGE', closing_key(task), first, last)) do jobs[#jobs + 1] = job end
return jobs
