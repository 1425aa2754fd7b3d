-- Decides a batch of requests in order, charging each to all of its limits or to none.
--
-- KEYS     every key that the batch touches, once each
-- ARGV[1]  for each request, the number of its checks and then each CHECK
-- reply    the time, then an OUTCOME for each check
--
-- Numbers travel as packed doubles, because Lua prints no more than 14 digits.
-- src/store/redis/script.rs is the other end.

local algorithm = require('token_bucket')
local pack, unpack = struct.pack, struct.unpack

local VERSION = 1 -- the first byte of every stored value
local CHECK = '<I4dddd' -- position in KEYS, count, period, capacity, cost
local OUTCOME = '<ddd' -- wait, remaining, reset
local UNREADABLE = pack(OUTCOME, -1, 0, 0)

local time = redis.call('TIME')
local now = time[1] * 1e6 + time[2]

-- However many requests share a key, it is read once here and written once at the end.
local values, unreadable, resets = {}, {}, {}
for key = 1, #KEYS do
  local value = redis.pcall('GET', KEYS[key])
  if type(value) == 'table' then
    if not value.err:find('WRONGTYPE', 1, true) then
      return value
    end
    unreadable[key] = true
  elseif value and not (value:byte() == VERSION and algorithm.reads(value)) then
    unreadable[key] = true
  end
  values[key] = value
end

-- After a rate is lowered, a key's old expiry would refill it early.
local function expires_before(key, reset)
  return values[key] and now + (redis.call('PTTL', KEYS[key]) + 1000) * 1000 < reset
end

local batch, position = ARGV[1], 1
local reply, checks = { pack('<d', now) }, {}
while position <= #batch do
  local size
  size, position = unpack('<I4', batch, position)

  local admitted = true
  for i = 1, size do
    local check = checks[i] or {}
    checks[i] = check
    check.key, check.count, check.period, check.capacity, check.cost, position =
      unpack(CHECK, batch, position)
    check.wait = not unreadable[check.key] and algorithm.open(check, values[check.key], now)
    admitted = admitted and check.wait == 0
  end

  for i = 1, size do
    local check, outcome = checks[i], UNREADABLE
    if check.wait then
      local spent = admitted and check.cost > 0 and algorithm.spend(check, VERSION)
      local remaining, reset = algorithm.standing(check, now)
      if spent then
        values[check.key], resets[check.key] = spent, reset
      elseif check.wait > 0 and expires_before(check.key, reset) then
        resets[check.key] = reset
      end
      outcome = pack(OUTCOME, check.wait, remaining, reset)
    end
    reply[#reply + 1] = outcome
  end
end

-- A key lives until its limit is fully replenished, when it says no more than its absence.
for key, reset in pairs(resets) do
  redis.call('SET', KEYS[key], values[key], 'PXAT', string.format('%d', reset / 1000 + 1))
end

return table.concat(reply)
