-- Requests in flight. Each holder, which is one worker of one instance, has a count and a lease on
-- it, so the slots of a holder that dies come back by themselves.

local HEADER, LEASE = '\1\0', 10 * 1e6
-- The holder, its slots, and when its lease ends.
local LAYOUT, SIZE = '<I6I6I7', 19

return function(value, now, action, units, _, _, _, capacity, need, _, more)
  value = value or HEADER
  if value:sub(1, 2) ~= HEADER or (#value - 2) % SIZE > 0 then
    return
  end

  -- A holder states the most that it can have, which undoes any call that was lost.
  local max_held, sender = struct.unpack('<dd', ARGV[1], more)
  local own, others, kept, expires = 0, 0, { HEADER }, now
  for position = 3, #value, SIZE do
    local holder, count, ends = struct.unpack(LAYOUT, value, position)
    if ends > now and holder == sender then
      own = math.min(count, max_held)
    elseif ends > now then
      others, expires = others + count, math.max(expires, ends)
      kept[#kept + 1] = value:sub(position, position + SIZE - 1)
    end
  end

  local room, changes = math.max(capacity - own - others, 0), true
  if action == 'add' or action == 'charge' and units > 0 and room >= need then
    own = own + units
  elseif action == 'refund' then
    own = math.max(own - units, 0)
  elseif action == 'renew' then
    own = math.max(own, units)
  else
    changes = false
  end

  if changes and own > 0 then
    kept[#kept + 1], expires = struct.pack(LAYOUT, sender, own, now + LEASE), now + LEASE
  end
  return room, changes and table.concat(kept), expires, struct.pack('<I6', own + others)
end
