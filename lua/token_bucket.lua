-- The token bucket. src/algorithm/token_bucket.rs is its twin, and explains the arithmetic.

local divide = require('exact').divide
local floor, min, max = math.floor, math.min, math.max

local CENTURY = 36500 * 86400 * 1e6
-- Format version, tokens missing, the share of the next one that is back, and the time.
local LAYOUT, SIZE = '<Bddd', 25

local token_bucket = {}

-- When `tokens` more, at least one, will have returned.
local function when_back(check, tokens)
  local span, rest = divide(tokens - 1, check.period, check.period - check.parts, check.count)
  return check.at + min(rest > 0 and span + 1 or span, CENTURY)
end

function token_bucket.reads(value)
  return #value == SIZE
end

-- Brings the stored value, if there is one, up to `now`. Returns the wait, or 0 if the cost fits.
function token_bucket.open(check, value, now)
  local used, parts, at = 0, 0, now
  if value then
    local _, returned
    _, used, returned, at = struct.unpack(LAYOUT, value)
    if used > check.capacity then
      used = check.capacity
    else
      parts = min(floor(returned * check.period + 0.5), check.period - 1)
    end
    local tokens
    tokens, parts = divide(max(now - at, 0), check.count, parts, check.period)
    if tokens < used then
      used = used - tokens
    else
      used, parts = 0, 0
    end
  end
  check.used, check.parts, check.at = used, parts, max(at, now)

  local short = used + check.cost - check.capacity
  return short > 0 and when_back(check, short) - now or 0
end

-- Takes the cost, and returns the value to store.
function token_bucket.spend(check, version)
  check.used = check.used + check.cost
  return struct.pack(LAYOUT, version, check.used, check.parts / check.period, check.at)
end

-- What is left, and when all of it is back.
function token_bucket.standing(check, now)
  return check.capacity - check.used, check.used > 0 and when_back(check, check.used) or now
end

return token_bucket
