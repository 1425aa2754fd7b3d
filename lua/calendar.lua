-- The period that a time falls in, as `Rate::window` has it.

local floor = math.floor

local DAY = 86400 * 1e6

local calendar = {}

-- The day on which a month starts, with months counted from March of the year 0. Starting in March
-- puts the leap day last, and the other lengths then repeat every five months.
local function first_day(month)
  local year = floor(month / 12)
  local leap_days = floor(year / 4) - floor(year / 100) + floor(year / 400)
  return year * 365 + leap_days + floor((153 * (month % 12) + 2) / 5) - 719468
end

-- Its start and its end. A period of 0 is a calendar month.
function calendar.window(period, now)
  if period > 0 then
    local start = now - math.fmod(now + (period % (7 * DAY) == 0 and 3 * DAY or 0), period)
    return start, start + period
  end
  local today = (now - math.fmod(now, DAY)) / DAY
  local month = floor((today + 719468) / 30.436875) + 1
  while first_day(month) > today do
    month = month - 1
  end
  return first_day(month) * DAY, first_day(month + 1) * DAY
end

return calendar
