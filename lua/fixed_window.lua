-- The twin of src/algorithm/fixed_window.rs.

local calendar = require('calendar')

-- Units used, and the time. The window's end follows only if it is not the one that UTC gives.
local LAYOUT, SIZE = '<I6I7', 13
local END, END_SIZE = '<I7', 7
local MAX_USED = 1e14

local fixed_window = {}

function fixed_window.reads(count)
  return #count == SIZE or #count == SIZE + END_SIZE
end

-- The end of the window that would begin at `time`. Lua has no time zones, so a check with a
-- calendar of its own brings the times at which three windows begin.
local function end_at(check, time, utc_end)
  local _, first, second, third = struct.unpack('<dddd', ARGV[1], check.more)
  if first == 0 then
    return utc_end
  end
  -- Past the third, Redis's clock is more than a window ahead of the instance's.
  return time < first and first or time < second and second or time < third and third
    or time + (third - second)
end

function fixed_window.open(check, count)
  local used, at, closes = 0, 0, false
  if count then
    used, at = struct.unpack(LAYOUT, count)
    closes = #count > SIZE and struct.unpack(END, count, SIZE + 1)
  end
  check.at = math.max(at, check.now)
  local opened, utc_closes = calendar.window(check.period, check.at)
  if check.borrowed then
    closes = end_at(check, at, select(2, calendar.window(check.period, at)))
  elseif not closes then
    closes = at >= opened and utc_closes or 0
  end
  if used == 0 or closes <= check.at then
    used, closes = 0, end_at(check, check.at, utc_closes)
  end
  check.used, check.closes, check.has_own_end = used, closes, closes ~= utc_closes
end

function fixed_window.carry(check, part)
  check.used = part(check.used)
end

function fixed_window.room(check)
  return math.max(check.capacity - check.used, 0)
end

function fixed_window.reset(check)
  return check.used > 0 and check.closes or check.now
end

function fixed_window.state(check)
  return struct.pack(LAYOUT, check.used, check.closes)
end

function fixed_window.spend(check, units)
  check.used = math.min(check.used + units, MAX_USED)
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

return require('multi_period')(fixed_window, '\2\0')
