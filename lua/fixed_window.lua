-- The twin of src/algorithm/fixed_window.rs.

local calendar, muldiv = require('calendar'), require('muldiv')

-- Units used, and the time. The window's end follows only if it is not the one that UTC gives.
local LAYOUT, SIZE = '<I6I7', 13
local END, END_SIZE = '<I7', 7

local fixed_window = {}

function fixed_window.reads(size)
  return size == SIZE or size == SIZE + END_SIZE
end

-- The end of the window that would begin at `time`.
local function end_at(check, time)
  local boundaries = check.boundaries
  if not boundaries then
    return (select(2, calendar.window(check.period, time)))
  end
  for i = 1, 3 do
    if time < boundaries[i] then
      return boundaries[i]
    end
  end
  -- Redis's clock is more than a window ahead of the instance's.
  return time + (boundaries[3] - boundaries[2])
end

function fixed_window.open(check, value, start)
  local used, at, closes = 0, 0, false
  if value then
    used, at = struct.unpack(LAYOUT, value, start)
    closes = #value >= start + SIZE and struct.unpack(END, value, start + SIZE)
  end
  check.at = math.max(at, check.now)
  local opened, utc_closes = calendar.window(check.period, check.at)
  if check.borrowed then
    closes = end_at(check, at)
  elseif not closes then
    closes = at >= opened and utc_closes or 0
  end
  if used == 0 or closes <= check.at then
    used, closes = 0, check.boundaries and end_at(check, check.at) or utc_closes
  end
  check.used, check.closes, check.has_own_end = used, closes, closes ~= utc_closes
end

function fixed_window.carry(check, part)
  check.used = part(check.used)
end

function fixed_window.room(check)
  return math.max(check.capacity - check.used, 0)
end

function fixed_window.when_room_for(check, units)
  return check.used + units <= check.capacity and check.now or check.closes
end

function fixed_window.spend(check, units)
  check.used = math.min(check.used + units, muldiv.MAX_USED)
end

function fixed_window.refund(check, units, mark)
  if mark == check.closes then
    check.used = math.max(check.used - units, 0)
  end
end

function fixed_window.pack(check)
  local count = struct.pack(LAYOUT, check.used, check.at)
  return check.has_own_end and count .. struct.pack(END, check.closes) or count
end

return require('multi_period')(fixed_window, 2)
