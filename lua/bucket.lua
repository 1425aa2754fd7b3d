-- The token and leaky buckets. src/algorithm/bucket.rs explains the arithmetic.
--
-- This is what most requests run, so it compares numbers in place of calling `min` and `max`.

return function(value, now, action, units, mark, count, period, capacity, need)
  -- The format's version, tokens missing, how much of the next one is back, the time, the
  -- capacity, and overflow usage. The value is also the state in the reply.
  local LAYOUT, SIZE, VERSION = '<I2I6dI7I6I6', 35, 1
  local MAX_USED, CENTURY, EXACT = 1e14, 36500 * 86400 * 1e6, 2 ^ 52

  local used, parts, at, overflow = 0, 0, now, 0
  if value then
    local version, returned, old_capacity
    if #value == SIZE then
      version, used, returned, at, old_capacity, overflow = struct.unpack(LAYOUT, value)
    end
    if version ~= VERSION then
      return
    end
    if old_capacity ~= capacity then
      local restored = math.min(overflow, math.max(capacity - old_capacity, 0))
      local excess = math.max(math.min(used, old_capacity) - capacity, 0)
      used, overflow = used + restored - excess, math.min(overflow - restored + excess, MAX_USED)
      returned = excess > 0 and 0 or returned
    end
    parts = returned * period + 0.5
    parts = parts < period and parts - parts % 1 or period - 1
  end

  local tokens = 0
  if now > at then
    local inflow = (now - at) * count + parts
    if inflow < EXACT then
      parts = inflow % period
      tokens = (inflow - parts) / period
    else
      tokens, parts = require('muldiv').divide(now - at, count, parts, period)
    end
    at = now
  end
  if tokens < used then
    used = used - tokens
  else
    used, parts, overflow = 0, 0, overflow > tokens - used and overflow - (tokens - used) or 0
  end

  local room, changes = used < capacity and capacity - used or 0, true
  if action == 'add' or action == 'charge' and units > 0 and room >= need then
    used = used + units < MAX_USED and used + units or MAX_USED
  elseif action == 'refund' then
    local due = mark and require('muldiv').divide_up(math.max(mark - at, 0), count, 0, period)
    used = used - math.min(units, due or units, used)
    parts = used > 0 and parts or 0
  else
    changes = false
  end

  local lasts = ((used + overflow) * period - parts) / count
  local state = struct.pack(LAYOUT, VERSION, used, parts / period, at, capacity, overflow)
  return room, changes and state, at + (lasts < CENTURY and lasts or CENTURY), state, at
end
