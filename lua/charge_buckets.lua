-- Answers a batch that only charges token buckets, which is what most fleets send. It gives the
-- replies and stores the values that main.lua would, in one loop over locals, since Redis builds
-- every function and table again for each call.
--
-- The sender has checked that no limit has a ban, and that capacity * period is exact in a double.
-- This returns nothing, having written nothing, if a stored value needs more than that.

local pack, unpack, keys, batch = struct.pack, struct.unpack, KEYS, ARGV[1]

-- Of main.lua's CHECK, the key and the numbers up to `need`.
local CHECK, CHECK_SIZE = '<I4I2ddddd', 62
-- The header of version 1 without a ban, and then bucket.lua's LAYOUT.
local VALUE, VALUE_SIZE, HEADER = '<I2I6dI7I6I6', 35, 1
local SAFE = 2 ^ 51

local time = redis.call('TIME')
local now = time[1] * 1e6 + time[2]
local values, resets, reply, replies = {}, {}, { pack('<d', now) }, 1

local position = 10
while position <= #batch do
  local size, first = unpack('<I4', batch, position)
  position = first + size * CHECK_SIZE

  -- With several checks, a first pass finds out whether they all fit.
  local admitted = true
  for pass = size > 1 and 1 or 2, 2 do
    for start = first, position - 1, CHECK_SIZE do
      local key, _, count, period, capacity, units, need = unpack(CHECK, batch, start)
      local value = values[key] or redis.pcall('GET', keys[key])
      values[key] = value

      -- What the bucket lacks, in parts. A token has `period` of them.
      local missing = 0
      if value then
        if #value ~= VALUE_SIZE then
          return
        end
        local header, used, returned, since, stored_capacity, overflow = unpack(VALUE, value)
        if header ~= HEADER or stored_capacity ~= capacity or overflow > 0
          or used * period > SAFE or since > now then
          return
        end
        local parts = returned * period + 0.5
        parts = parts < period and parts - parts % 1 or period - 1
        missing = used * period - parts - (now - since) * count
        missing = missing > 0 and missing or 0
      end

      -- `(x + -x % n) / n` is x / n, rounded up.
      local short = need > 0 and missing - (capacity - need) * period or 0
      local wait = short > 0 and (short + -short % count) / count or 0
      admitted = admitted and wait == 0

      if pass == 2 then
        local spends = admitted and units > 0
        missing = spends and missing + units * period or missing
        local parts = (0 - missing) % period
        local used, reset = (missing + parts) / period, now + (missing + -missing % count) / count
        if spends then
          values[key] = pack(VALUE, HEADER, used, parts / period, now, capacity, 0)
          resets[key] = reset
        elseif wait > 0 and not resets[key] then
          -- After a rate is lowered, the key's old expiry would refill it early.
          resets[key] = now + (redis.call('PTTL', keys[key]) + 1000) * 1000 < reset and reset or nil
        end
        replies = replies + 1
        reply[replies] = pack('<dddd', wait, 0, used < capacity and capacity - used or 0, reset)
      end
    end
  end
end

for key = 1, #keys do
  if resets[key] then
    local left = resets[key] - now
    local lifetime = string.format('%d', (left + -left % 1000) / 1000 + 1)
    redis.call('SET', keys[key], values[key], 'PX', lifetime)
  end
end
return table.concat(reply)
