-- A token bucket on Redis's clock, kept as one number to be a lean peer: the millisecond at which
-- it is full again. Returns the seconds to wait (0 if admitted), the tokens left, and that time.

local burst, ms_per_token = tonumber(ARGV[1]), 60000 / tonumber(ARGV[2])

local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local full_at = math.max(tonumber(redis.call('GET', KEYS[1])) or now, now)
local tokens = burst - (full_at - now) / ms_per_token

if tokens < 1 then
  return { math.ceil((1 - tokens) * ms_per_token / 1000), 0, math.ceil(full_at / 1000) }
end

full_at = math.ceil(full_at + ms_per_token)
redis.call('SET', KEYS[1], full_at, 'PXAT', full_at)
return { 0, math.floor(tokens - 1), math.ceil(full_at / 1000) }
