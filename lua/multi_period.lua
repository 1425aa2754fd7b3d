-- Makes an algorithm of a window, with a count for each period. src/algorithm/multi_period.rs says
-- why. A window's functions keep their count in the table that they are given.
--
-- A value is the format's version, a zero, and the counts. Each is a HEAD and then the window's own
-- layout, which is left out once it has run out. The one that changed last comes first.

-- The period, and the size of what follows.
local HEAD, HEAD_SIZE = '<I6I3', 9
local MONTH = 30 * 86400 * 1e6

local function length(period)
  return period > 0 and period or MONTH
end

local function with_head(period, count)
  return struct.pack(HEAD, period, #count) .. count
end

-- Opens the check's own count. Returns the other counts and when they run out, or nothing if the
-- value is not this window's.
local function open(window, header, check, value)
  if value:sub(1, 2) ~= header then
    return
  end
  local start, others, others_run_out, own, latest, latest_period = 3, '', 0, nil, nil, nil
  while start <= #value do
    if start + HEAD_SIZE > #value + 1 then
      return
    end
    local period, size, first = struct.unpack(HEAD, value, start)
    start = first + size
    local count = size > 0 and value:sub(first, start - 1)
    if start > #value + 1 or count and not window.reads(count) then
      return
    end
    latest, latest_period = latest or count, latest_period or period
    if period == check.period then
      own = count
    else
      local other = { key = check.key, now = check.now, period = period, more = check.more }
      window.open(other, count)
      local runs_out = window.reset(other)
      others = others .. with_head(period, runs_out > check.now and count or '')
      others_run_out = math.max(others_run_out, runs_out)
    end
  end

  check.borrowed = own == nil and latest
  window.open(check, check.borrowed or own)
  if check.borrowed and window.carry and length(check.period) < length(latest_period) then
    window.carry(check, function(units)
      return require('muldiv').divide_up(units, length(check.period), 0, length(latest_period))
    end)
  end
  return others, others_run_out
end

return function(window, header)
  local check = {}
  return function(value, now, action, units, mark, _, period, capacity, need, key, more)
    check.now, check.period, check.capacity, check.need = now, period, capacity, need
    check.key, check.more = key, more
    local others, others_run_out = open(window, header, check, value or header)
    if not others then
      return
    end

    local room, changes = window.room(check), true
    if action == 'add' or action == 'charge' and units > 0 and room >= need then
      window.spend(check, units)
    elseif action == 'refund' then
      window.refund(check, units, mark or window.reset(check))
    else
      -- A refusal gives the period a count of its own, so that its wait stays true.
      changes = action == 'charge' and room < need and check.borrowed
    end

    local expires, state = math.max(window.reset(check), others_run_out), window.state(check)
    local new_value = changes and header .. with_head(period, window.pack(check)) .. others
    return room, new_value, expires, state, check.at, check.borrowed
  end
end
