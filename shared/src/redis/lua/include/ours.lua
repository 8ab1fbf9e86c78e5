-- Refuses a process whose database does not hold these keys. Its incarnation is the last of ARGV.
do
  local incarnation = table.remove(ARGV)
  local held = redis.call('HMGET', budget_key, 'incarnation', 'layout')
  if held[1] ~= incarnation or (held[2] or LAYOUT) ~= LAYOUT then
    return redis.error_reply('UNHELD these keys are not held by this database')
  end
end

