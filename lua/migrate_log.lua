-- Turns a sliding log of format version 2, which is a string, into the hash of version 3.
--
-- Version 2 has the same header and periods as version 3. Each period's log is pairs of doubles:
-- its last change and the running total before any entry, then each entry's time and running total.

local pack, unpack = struct.pack, struct.unpack

local PAIR, PAIR_SIZE = '<dd', 16
local PERIOD, PERIOD_SIZE = '<I6I3', 9

-- All of the entries go in the tail.
local function convert(period, packed)
  local at, base = unpack(PAIR, packed)
  local entries, total = {}, base
  for position = PAIR_SIZE + 1, #packed, PAIR_SIZE do
    local time, running = unpack(PAIR, packed, position)
    entries[#entries + 1], total = pack('<I7I5', time, running - total), running
  end
  return pack('<I7I5I6I2', at, total - base, period, 0) .. table.concat(entries)
end

-- Returns the new value, or '' if the key holds something else, which is left as it is.
return function(key)
  local name = KEYS[key]
  local old = redis.pcall('GET', name)
  local header_size = type(old) == 'string' and ({ ['\2\0'] = 2, ['\2\2'] = 42 })[old:sub(1, 2)]
  if not header_size then
    return ''
  end

  local value, periods, position = '\3\0', {}, header_size + 1
  while position + PERIOD_SIZE <= #old + 1 do
    local period, size, start = unpack(PERIOD, old, position)
    position = start + size
    if size % PAIR_SIZE > 0 or position > #old + 1 then
      return ''
    end
    local log = size > 0 and convert(period, old:sub(start, position - 1)) or ''
    value = value .. pack(PERIOD, period, #log) .. log
    table.insert(periods, 1, period)
  end
  if position ~= #old + 1 then
    return ''
  end

  -- The smallest ACL has no DEL.
  local lifetime = redis.call('PTTL', name)
  redis.call('PEXPIRE', name, '0')
  -- Adding nothing moves a tail to pages, and puts its period first again.
  for _, period in ipairs(periods) do
    value = select(2, require('sliding_log')(value, 0, 'add', 0, 0, 0, period, 1, 0, key))
  end
  value = '\3' .. old:sub(2, header_size) .. value:sub(3)
  redis.call('HSET', name, 'log', value)
  if lifetime >= 0 then
    redis.call('PEXPIRE', name, string.format('%d', lifetime + 1))
  end
  return value
end
