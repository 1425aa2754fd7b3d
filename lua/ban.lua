-- Runs an algorithm under a limit's ban. While that lasts, the room is -1, so nothing fits.
--
-- The second byte of a value says whether a ban comes before the usage. A ban is its start and its
-- CAUSE. If the limit has a `ban`, the state in the reply starts with the ban's end, or with 0.

local pack, unpack = struct.pack, struct.unpack

local PLAIN, BANNED = '\0', '\2'
local CAUSE = '<dddd' -- the refused request's count, period, capacity and need

-- Whether the refused request would have fitted, with the usage as it now stands.
local function would_have_fitted(algorithm, value, since, cause, key, more)
  local count, period, capacity, need = unpack(CAUSE, cause)
  return algorithm(value, since, 'peek', 0, 0, count, period, capacity, need, key, more) >= need
end

return function(algorithm, ban, value, now, action, units, mark, ...)
  local count, period, capacity, need, key, more = ...
  local since, cause, refunded
  if value and value:sub(2, 2) == BANNED and #value >= 42 then
    since, cause = unpack('<d', value, 3), value:sub(11, 42)
    since = ban > 0 and since + ban > now and since
    value = value:sub(1, 1) .. PLAIN .. value:sub(43)
  end

  -- A refund is dated to the ban's start. The value keeps that time, so that refunds add up.
  if since and action == 'refund' then
    refunded = select(2, algorithm(value, since, action, units, mark, ...))
    if not refunded then
      return
    elseif mark > since and would_have_fitted(algorithm, refunded, since, cause, key, more) then
      since = false
    end
    value, action, units = refunded, since and 'peek' or 'add', 0
  end

  local is_kept_out = action == 'ban' or since and action == 'charge'
  local room, new_value, expires, state, _, is_borrowed =
    algorithm(value, now, is_kept_out and 'peek' or action, units, mark, ...)
  if not room or ban == 0 then
    return room, new_value, expires, state
  end

  local starts = not since and (action == 'ban' or action == 'charge' and room < need)
  if starts then
    since = action == 'ban' and now + units - ban or now
    cause = pack(CAUSE, count, period, capacity, need)
  end
  if starts or action == 'ban' or is_kept_out and is_borrowed then
    _, new_value, expires, state = algorithm(new_value or value, now, 'add', 0, mark, ...)
  end
  if not since then
    return room, new_value, expires, pack('<d', 0) .. state
  end

  local usage = new_value or refunded
  new_value = usage and usage:sub(1, 1) .. BANNED .. pack('<d', since) .. cause .. usage:sub(3)
  return -1, new_value, math.max(expires, since + ban), pack('<d', since + ban) .. state
end
