-- Decides a batch of requests in order, charging each to all of its limits or to none.
--
-- KEYS     every key that the batch touches, once each
-- ARGV[1]  where the requests start; each distinct CHECK; and for each request, its number of
--          entries and each ENTRY
-- reply    the time; and for each entry an outcome and, if the key is readable, its state
--
-- src/store/redis/script.rs is the other end. It works out waits and resets from the state.
-- Redis builds every function and table again for each call, so the common case uses few.
--
-- An algorithm is one function, which is called in the loop below. Its action is `peek`, `charge`
-- (spend `units` if there is room for `need`), `add` (spend them anyway), `refund` or `renew`. It
-- returns the room before that, the new value or false, when the value expires, the state, the
-- value's date, and whether its count is borrowed; or nothing, if the value is not ours to change.

local unpack, keys, batch = struct.unpack, KEYS, ARGV[1]

-- Numbers travel packed, because Lua prints no more than 14 digits. Those that only slots,
-- calendars and restores have start at the position `more`.
local CHECK = '<ssBddddddd'
local ENTRY, ENTRY_SIZE = '<I4I4', 8 -- the key's position in KEYS, and the check's in the batch
local REFUSED, FITS, CHANGED, UNREADABLE = 'r', 'f', 'c', 'u'

local time = redis.call('TIME')
local now = time[1] * 1e6 + time[2]
-- However many requests share a key, it is read once and written once.
local values, expiries, is_log = { nil }, { nil }, {}
local reply, replies = { struct.pack('<d', now), nil, nil }, 1
local last_check, algorithm, name, operation, enforced, count, period, capacity, cost, need, ban
local mark, more

local position = unpack('<I4', batch)
while position <= #batch do
  local size, first = unpack('<I4', batch, position)
  position = first + size * ENTRY_SIZE

  -- A request's keys differ. The others are peeked at before the first is charged; then all run.
  local admitted = true
  for step = 2, 2 * size do
    local is_peek = step <= size
    local nth = is_peek and step or step - size
    local key, check = unpack(ENTRY, batch, first + (nth - 1) * ENTRY_SIZE)
    if check ~= last_check then
      name, operation, enforced, count, period, capacity, cost, need, ban, mark, more =
        unpack(CHECK, batch, check)
      last_check, algorithm = check, require(name)
    end

    local value = values[key]
    if value == nil then
      if name == 'sliding_log' then
        is_log[key], value = true, redis.pcall('HGET', keys[key], 'log')
      else
        value = redis.pcall('GET', keys[key])
      end
      -- A string has no field `err`.
      if value and value.err then
        if not value.err:find('WRONGTYPE', 1, true) then
          return value
        end
        value = is_log[key] and require('migrate_log')(key) or ''
      end
      values[key] = value
    end

    local run, action, units = algorithm, is_peek and 'peek' or operation, admitted and cost or 0
    if action == 'restore' then
      run = require('restore')(algorithm)
    elseif action == 'reset' then
      -- This deletes a log's pages too, and a key of any type. The smallest ACL has no DEL.
      redis.call('PEXPIRE', keys[key], '0')
      value, action = false, 'add'
    end

    local room, new_value, expires, state
    if ban == 0 then
      room, new_value, expires, state =
        run(value, now, action, units, mark, count, period, capacity, need, key, more)
    end
    -- A value can also have a ban from before its limit's `ban` was removed.
    if not room then
      room, new_value, expires, state = require('ban')(
        run, ban, value, now, action, units, mark, count, period, capacity, need, key, more)
    end

    local is_refused = room and room < need
    admitted = admitted and not (is_refused and enforced == 1)
    if new_value then
      values[key], expiries[key] = new_value, expires
    elseif is_refused and action == 'charge' and not expiries[key] then
      -- After a rate is lowered, the key's old expiry would refill it early.
      local lasts_until = now + (redis.call('PTTL', keys[key]) + 1000) * 1000
      expiries[key] = lasts_until < expires and expires or nil
    end
    if not is_peek then
      reply[replies + 1] = not room and UNREADABLE or is_refused and REFUSED
        or new_value and CHANGED or FITS
      reply[replies + 2], replies = state or '', replies + 2
    end
  end
end

-- A key lives until it says no more than its absence would. Redis 6.0 has no PXAT.
for key = 1, #keys do
  if expiries[key] then
    local left = expiries[key] > now and (expiries[key] - now) / 1000 or 0
    local lifetime = string.format('%d', left - left % 1 + 2)
    if is_log[key] then
      redis.call('HSET', keys[key], 'log', values[key])
      redis.call('PEXPIRE', keys[key], lifetime)
    else
      redis.call('SET', keys[key], values[key], 'PX', lifetime)
    end
  end
end

return table.concat(reply)
