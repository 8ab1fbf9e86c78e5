local LAYOUT = '1'
local NEVER = math.huge

local clock = redis.call('TIME')
local exact_now = clock[1] * 1000 + clock[2] / 1000
local now = math.floor(exact_now)

local function wake()
  redis.call('PUBLISH', wake_channel, provider)
end

-- A command's reply, or `otherwise` if its key holds another type. So a queue that somebody has
-- overwritten reads as empty and takes nothing, which stops only its own task.
local function if_typed(otherwise, ...)
  local reply = redis.pcall(...)
  if type(reply) ~= 'table' or not reply.err then return reply end
  if reply.err:find('WRONGTYPE', 1, true) then return otherwise end
  error(reply)
end

-- The first member of a sorted set, and its score.
local function head(key)
  local first = if_typed({}, 'ZRANGE', key, 0, 0, 'WITHSCORES')
  return first[1], tonumber(first[2]) or NEVER
end

-- Microseconds until `time`, or -1 for never.
local function micros_until(time)
  if time == NEVER then return -1 end
  return math.max(0, math.ceil((time - exact_now) * 1000))
end

local function is_listed(names, name)
  return (' ' .. (names or '') .. ' '):find(' ' .. name .. ' ', 1, true) ~= nil
end

local function run_of(job) return job:match('^run=(%d+)') end
local function task_of(job) return job:match('^%S+ %a+=([^: ]+)') end
local function lock_of(job)
  -- Plain searches cost far less than patterns, and most jobs have no lock.
  if not (job:find(' scope=', 1, true) or job:find(' lock=', 1, true)) then return nil end
  return job:match('^%S+ scope=(%S+)') or job:match('^%S+ %S+ lock=(%S+)')
end

-- Jobs that make no call wait apart, where no budget holds them.
local function queue_of(job)
  if job:find(' step=', 1, true) then return closing_key(task_of(job)) end
  local _, before_priority = job:find(' priority=', 1, true)
  if before_priority then return priority_key(task_of(job), job:sub(before_priority + 1)) end
  return queue_key(task_of(job))
end

-- A task's queues of jobs that call: its own, and any of runs that have a priority, with their ranks.
local function calling_queues(task)
  local queues = { { queue = queue_key(task) } }
  local keys = { priority_key(task, 'high'), priority_key(task, 'normal'), priority_key(task, 'low') }
  if redis.call('EXISTS', unpack(keys)) > 0 then
    for i, key in ipairs(keys) do queues[i + 1] = { queue = key, rank = i - 1 } end
  end
  return queues
end

-- Such a job keeps its run's lock for as long as it waits.
local function is_timeout(job) return job:find(' step=timeout', 1, true) ~= nil end

-- An entry of `owners` is the owner's UUID, then the due time that the job was claimed with.
local function owner_in(lease) return lease and lease:sub(1, 36) end
local function due_in(lease) return lease and lease:sub(38) end
