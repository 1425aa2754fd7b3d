-- Decides a batch of requests in order, charging each to all of its limits or to none.
--
-- KEYS     every key that the batch touches, once each
-- ARGV[1]  a byte that is 1 if charge_buckets.lua may answer, and the holder of any slots; then for
--          each request, its number of checks and each CHECK
-- reply    the time, then an OUTCOME for each check
--
-- Numbers travel packed, because Lua prints no more than 14 digits. src/store/redis/script.rs is
-- the other end, and operation.rs beside it says what each operation does.

local pack, unpack, max = struct.pack, struct.unpack, math.max

local ALGORITHMS = {
  'bucket', 'bucket', 'fixed_window', 'sliding_window', 'sliding_log', 'concurrency',
  'fixed_window',
}
-- This kind of check is followed by three times at which its windows begin.
local WITH_BOUNDARIES = 7
local CHARGE, CHARGE_SHADOW, CHARGE_REFUSED = 1, 2, 3
local ADD, REFUND, RENEW, RESET, BAN, RESTORE = 5, 6, 7, 8, 9, 10
-- Position in KEYS, algorithm, operation; count, period, capacity, units, need, ban; and a number
-- that is the queue, a refund's reset time, a restored reply's time, or the most slots held.
local CHECK = '<I4BBddddddd'
local OUTCOME = '<dddd' -- wait, delay, remaining, reset
local UNREADABLE = pack(OUTCOME, -1, 0, 0, 0)
-- A value starts with its format's version, and whether a ban comes before the usage. A ban is its
-- start and its CAUSE.
local PLAIN, BANNED = 0, 2
local CAUSE = '<dddd' -- the refused request's count, period, capacity and need

local time = redis.call('TIME')
local now = time[1] * 1e6 + time[2]
local batch = ARGV[1]
local holder, position = unpack('<d', batch, 2)

-- A sliding log's value is a field of a hash, and any other is a string.
local function is_log(key)
  return KEYS[key]:sub(-2) == ':l'
end

-- However many requests share a key, it is read once here and written once at the end.
local values, expiries = {}, {}
for key = 1, #KEYS do
  local value
  if is_log(key) then
    value = redis.pcall('HGET', KEYS[key], 'log')
  else
    value = redis.pcall('GET', KEYS[key])
  end
  if type(value) == 'table' then
    if not value.err:find('WRONGTYPE', 1, true) then
      return value
    end
    value = is_log(key) and require('migrate_log')(key) or ''
  end
  values[key] = value
end

local function as_cause(check)
  return pack(CAUSE, check.count, check.period, check.capacity, check.need)
end

-- A count is `borrowed` if it was made under another period; see multi_period.lua.
--
-- Reads the check's key. Returns the wait, which is 0 if the check fits, or false if the key holds
-- something that is not ours to change.
local function open(check)
  local algorithm, start = check.algorithm, 3
  local value = check.operation ~= RESET and values[check.key]
  check.banned_until, check.borrowed = false, false
  if value then
    local version, ban = value:byte(1, 2)
    start = ban == PLAIN and 3 or ban == BANNED and 43
    local known = start and #value >= start - 1 and version == algorithm.VERSION
    if not (known and algorithm.reads(#value - start + 1, value)) then
      return false
    end
    local ends = ban ~= PLAIN and check.ban > 0 and unpack('<d', value, 3) + check.ban
    if ends and ends > now then
      check.banned_until, check.cause = ends, value:sub(11, 42)
    end
  end
  check.start = start
  if check.operation == RESTORE then
    check.lost_at, check.need = check.need, 0
  end
  algorithm.open(check, value, start)
  local fits = algorithm.room(check) >= check.need
  local ready = fits and now or algorithm.when_room_for(check, check.need)
  return max(ready, check.banned_until or now) - now
end

-- Whether the refused request would have fitted, with the usage as it now stands.
local function would_now_fit(check, since)
  local algorithm, refused = check.algorithm, { key = check.key, now = since }
  refused.count, refused.period, refused.capacity, refused.need = unpack(CAUSE, check.cause)
  algorithm.open(refused, algorithm.pack(check), 1)
  return algorithm.room(refused) >= refused.need
end

-- Under a ban, a refund is dated to the ban's start. The value keeps that time, so that several
-- refunds add up.
local function refund(check)
  local algorithm = check.algorithm
  local since = check.banned_until and check.banned_until - check.ban
  if since then
    check.now = since
    algorithm.open(check, values[check.key], check.start)
    check.now = now
  end
  algorithm.refund(check, check.units, check.extra)
  if since and check.extra > since and would_now_fit(check, since) then
    check.banned_until = false
    algorithm.open(check, algorithm.pack(check), 1)
  end
  check.wait = (check.banned_until or now) - now
end

-- Returns whether anything changed.
local function apply(check, admitted)
  local algorithm, operation, units = check.algorithm, check.operation, check.units
  if check.is_charge and check.wait > 0 then
    if check.ban == 0 or check.banned_until then
      return check.borrowed
    end
    check.banned_until, check.wait = now + check.ban, max(check.wait, check.ban)
    check.cause = as_cause(check)
  elseif check.is_charge and admitted and units > 0 or operation == ADD then
    algorithm.spend(check, units)
  elseif operation == REFUND then
    refund(check)
  elseif operation == RENEW then
    algorithm.renew(check, units)
  elseif operation == BAN then
    if not check.banned_until then
      check.banned_until, check.cause = now + units, as_cause(check)
    end
    check.wait = check.banned_until - now
  elseif operation == RESTORE then
    return require('restore')(check, values[check.key])
  elseif operation == RESET then
    -- This deletes a log's pages too, and a key of any type. The smallest ACL has no DEL.
    redis.call('PEXPIRE', KEYS[check.key], '0')
  else
    return false
  end
  return true
end

local function close(check, changed)
  local algorithm, key, banned_until = check.algorithm, check.key, check.banned_until
  local remaining, reset = algorithm.room(check), algorithm.when_room_for(check, check.capacity)
  local queued = changed and check.wait == 0 and check.queues and check.is_charge
  local delay = queued and algorithm.when_room_for(check, check.extra) - now or 0
  local expires = algorithm.expires and algorithm.expires(check, reset) or reset
  if banned_until then
    remaining, reset, expires = 0, max(reset, banned_until), max(expires, banned_until)
  end
  if changed then
    local version = algorithm.VERSION
    local header = banned_until
        and pack('<BBd', version, BANNED, banned_until - check.ban) .. check.cause
      or string.char(version, PLAIN)
    values[key], expiries[key] = header .. algorithm.pack(check), expires
  elseif check.wait > 0 and check.is_charge and not (expiries[key] or algorithm.renew) then
    -- After a rate is lowered, the key's old expiry would refill it early.
    expiries[key] = now + (redis.call('PTTL', KEYS[key]) + 1000) * 1000 < expires and expires or nil
  end
  return pack(OUTCOME, check.wait, delay, remaining, reset)
end

local reply, checks = { pack('<d', now) }, {}
while position <= #batch do
  local admitted = true
  local size
  size, position = unpack('<I4', batch, position)
  for i = 1, size do
    local check = checks[i] or { now = now, holder = holder }
    local kind, operation
    check.key, kind, operation, check.count, check.period, check.capacity, check.units,
      check.need, check.ban, check.extra, position = unpack(CHECK, batch, position)
    checks[i], check.algorithm, check.queues = check, require(ALGORITHMS[kind]), kind == 2
    check.operation, check.boundaries = operation, false
    if kind == WITH_BOUNDARIES then
      check.boundaries = { unpack('<ddd', batch, position) }
      position = check.boundaries[4]
    end
    check.is_charge = operation == CHARGE or operation == CHARGE_SHADOW
      or operation == CHARGE_REFUSED
    check.wait = open(check)
    admitted = admitted and not (operation == CHARGE and check.wait and check.wait > 0)
  end
  for i = 1, size do
    local check = checks[i]
    reply[#reply + 1] = check.wait and close(check, apply(check, admitted)) or UNREADABLE
  end
end

-- A key lives until it says no more than its absence would. Redis 6.0 has no PXAT.
for key, expires in pairs(expiries) do
  local lifetime = string.format('%d', max(math.ceil((expires - now) / 1000), 0) + 1)
  if is_log(key) then
    redis.call('HSET', KEYS[key], 'log', values[key])
    redis.call('PEXPIRE', KEYS[key], lifetime)
  else
    redis.call('SET', KEYS[key], values[key], 'PX', lifetime)
  end
end

return table.concat(reply)
