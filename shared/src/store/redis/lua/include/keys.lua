-- Every key of a provider. They share the hash tag of KEYS[1], its budget.
--
-- KEYS[2] never exists. While a Cluster moves the slot, a command that names a present and an
-- absent key is told to try again, so no script sees half of the keys.
local budget_key = KEYS[1]
local base = budget_key:sub(1, -#'budget' - 1)
local provider = base:match('{(.*)}')
local wake_channel = base:match('^(.*):{') .. ':wake'

local running_key = base .. 'running'
local owners_key = base .. 'owners'
local strays_key = base .. 'strays'
local calls_key = base .. 'calls'
local complaints_key = base .. 'complaints'
local line_key = base .. 'line'
local line_expiry_key = base .. 'line-expiry'

local function queue_key(task) return base .. 'queue:' .. task end
local function priority_key(task, priority) return queue_key(task) .. ':priority=' .. priority end
local function closing_key(task) return base .. 'closing:' .. task end
local function lock_key(lock) return base .. 'lock:' .. lock end
local function waiting_key(lock) return base .. 'waiting:' .. lock end
local function reported_key(worker) return base .. 'reported:' .. worker end
