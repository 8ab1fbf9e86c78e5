-- Hears how a worker's calls went, then admits those that the budget has room for now.
--
-- ARGV: limits, lease, worker, the number of this batch, and as JSON its reports and its asks.
--   report: any of ticket, usage, hold with reason, breaker ('success' or 'failure' with job), probe
--   ask:    ticket, job, rank
-- Returns: {'unrestored'}, or {'answered', for each ask a verdict and microseconds to wait}.
--   'go' and 'probe' admit the call; 'wait' keeps its position in the line; 'closed' and 'far' do not.
-- Run twice, it ignores the reports and can only spend more of the budget than was used.
local limits, ttl, worker, batch = cjson.decode(ARGV[1]), tonumber(ARGV[2]), ARGV[3], tonumber(ARGV[4])
local reports, asks = cjson.decode(ARGV[5]), cjson.decode(ARGV[6])

-- A longer wait is better spent in the queue than in one of a worker's slots.
local MAX_WAIT = 2000
local POLL = 250

local budget = read_budget()
if not budget then return { 'unrestored', {} } end
local changed = false

local function hear_breaker(report)
  local open = is_probing(budget)
  -- Once it is open, only a probe has news.
  if open and not report.probe then return end
  if report.breaker == 'failure' then
    write(budget, 'breaker_failures', number(budget, 'breaker_failures') + 1)
    write(budget, 'last_failure', report.job or '')
    if open or budget.breaker_failures >= limits.failures then
      write(budget, 'breaker_open_until', now + limits.cooldown)
    end
  elseif number(budget, 'breaker_failures') > 0 then
    write(budget, 'breaker_failures', 0)
    write(budget, 'breaker_open_until', 0)
    changed = changed or open
  end
end

local function hear(report)
  if report.ticket and has_line(budget, limits) then
    changed = redis.call('ZREM', calls_key, report.ticket) + leave_line(report.ticket) > 0 or changed
  end
  for _, quota in ipairs(limits.quotas) do
    local amount = quota.unit ~= 'calls' and report.usage and report.usage[quota.unit]
    if amount and amount > 0 then spend(budget, quota, amount) end
  end
  if report.hold and now + report.hold >= number(budget, 'hold_until') then
    write(budget, 'hold_until', now + report.hold + 1)
    write(budget, 'hold_reason', report.reason)
  end
  if report.breaker then hear_breaker(report) end
end

if #reports > 0 and batch > (tonumber(redis.call('GET', reported_key(worker))) or 0) then
  redis.call('SET', reported_key(worker), batch, 'PX', 4 * ttl)
  for _, report in ipairs(reports) do hear(report) end
end

local function admit(ask)
  leave_line(ask.ticket)
  if limits.interval then
    write(budget, 'next_slot', math.max(number(budget, 'next_slot'), exact_now) + limits.interval)
  end
  if limits.concurrency then
    redis.call('ZADD', calls_key, now + ttl, ask.ticket)
    -- Its position in the line is free for the next job to stand ready in.
    changed = true
  end
  for _, quota in ipairs(limits.quotas) do
    if quota.unit == 'calls' then spend(budget, quota, 1) end
  end
  if not is_probing(budget) then return 'go', 0 end
  -- Set now, so that a probe whose worker dies needs no cleaning up.
  write(budget, 'breaker_open_until', now + limits.cooldown)
  write(budget, 'last_probe', ask.job)
  return 'probe', 0
end

local function answer(ask)
  local closed = closed_until(budget, limits)
  if closed > now then
    leave_line(ask.ticket, ask.job)
    return 'closed', micros_until(closed)
  end
  -- The ticket was admitted before if that reply was lost.
  if limits.concurrency then redis.call('ZREM', calls_key, ask.ticket) end

  -- A job's first call takes over the position that its claim reserved.
  local reserved = redis.call('ZSCORE', line_key, ask.job)
  if reserved then leave_line(ask.job) end
  join_line(ask.ticket, reserved or ask.rank * RANK + now, now + POLL)
  local position = redis.call('ZRANK', line_key, ask.ticket)
  local time = call_time(budget, limits, position)
  if time > exact_now + MAX_WAIT then
    leave_line(ask.ticket)
    return 'far', micros_until(time)
  elseif time > exact_now then
    join_line(ask.ticket, 0, time)
    return 'wait', micros_until(time)
  elseif position >= room(budget, limits) then
    return 'wait', POLL * 1000
  end
  return admit(ask)
end

local answers = {}
local lined = has_line(budget, limits) or closed_until(budget, limits) > now
if lined and #asks > 0 then drop_absent_from_line() end
for i, ask in ipairs(asks) do
  if lined then answers[2 * i - 1], answers[2 * i] = answer(ask) else answers[2 * i - 1], answers[2 * i] = 'go', 0 end
end
if changed then wake() end
return { 'answered', answers }
