-- The twin of src/algorithm/sliding_window.rs.

local calendar, muldiv = require('calendar'), require('muldiv')
local max = math.max

-- Units used in the current window and in the previous one, and the time.
local LAYOUT, SIZE = '<I6I6I7', 19
local MAX_USED = 1e14

local sliding_window = {}

function sliding_window.reads(count)
  return #count == SIZE
end

function sliding_window.open(check, count)
  local current, previous, at = 0, 0, 0
  if count then
    current, previous, at = struct.unpack(LAYOUT, count)
  end
  check.at = max(at, check.now)
  local opened
  opened, check.closes = calendar.window(check.period, check.at)
  if at < opened then
    current, previous = 0, at >= opened - check.period and current or 0
  end
  check.current, check.previous = current, previous
end

function sliding_window.carry(check, part)
  check.current, check.previous = part(check.current), part(check.previous)
end

function sliding_window.room(check)
  local weighed = muldiv.divide_up(check.previous, check.closes - check.at, 0, check.period)
  return max(check.capacity - check.current - weighed, 0)
end

function sliding_window.reset(check)
  if check.current > 0 then
    return check.closes + check.period
  end
  return check.previous > 0 and check.closes or check.now
end

function sliding_window.spend(check, units)
  check.current = math.min(check.current + units, MAX_USED)
end

function sliding_window.refund(check, units, mark)
  if mark == check.closes + check.period then
    check.current = max(check.current - units, 0)
  elseif mark == check.closes then
    check.previous = max(check.previous - units, 0)
  end
end

function sliding_window.pack(check)
  return struct.pack(LAYOUT, check.current, check.previous, check.at)
end

sliding_window.state = sliding_window.pack

return require('multi_period')(sliding_window, '\2\0')
