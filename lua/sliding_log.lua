-- The twin of src/algorithm/sliding_log.rs. The entries stay packed, and are searched in place.

local pack, unpack = struct.pack, struct.unpack

-- A time and a running total. The first pair is the last change, and the total before any entry.
local PAIR, SIZE = '<dd', 16

local sliding_log = {}

local function length(check)
  return #check.entries / SIZE
end

local function entry(check, position)
  if position == 0 then
    return 0, check.base
  end
  return unpack(PAIR, check.entries, (position - 1) * SIZE + 1)
end

local function total(check, position)
  return (select(2, entry(check, position or length(check))))
end

-- How many entries have a time (field 1) or a total (field 2) below `bound`.
local function count_below(check, field, bound)
  local low, high = 0, length(check)
  while low < high do
    local middle = math.ceil((low + high) / 2)
    if select(field, entry(check, middle)) < bound then
      low = middle
    else
      high = middle - 1
    end
  end
  return low
end

function sliding_log.reads(size)
  return size >= SIZE and size % SIZE == 0
end

function sliding_log.open(check, value, start)
  check.at, check.base, check.entries = 0, 0, ''
  if value then
    check.at, check.base, start = unpack(PAIR, value, start)
    check.entries = value:sub(start)
  end
  check.at = math.max(check.at, check.now)
  local expired = count_below(check, 1, check.at - check.period + 1)
  if expired > 0 then
    check.base, check.entries = total(check, expired), check.entries:sub(expired * SIZE + 1)
  end
end

function sliding_log.room(check)
  return math.max(check.capacity - (total(check) - check.base), 0)
end

function sliding_log.when_room_for(check, units)
  if sliding_log.room(check) >= units then
    return check.now
  end
  local last = count_below(check, 2, total(check) + units - check.capacity) + 1
  return entry(check, math.min(last, length(check))) + check.period
end

function sliding_log.spend(check, units)
  local latest, running = entry(check, length(check))
  if units > 0 then
    local earlier = latest == check.at and check.entries:sub(1, -SIZE - 1) or check.entries
    check.entries = earlier .. pack(PAIR, check.at, running + math.min(units, check.capacity))
  end
end

function sliding_log.refund(check, units, mark)
  local position = count_below(check, 1, mark - check.period) + 1
  if position > length(check) or entry(check, position) ~= mark - check.period then
    return
  end
  local charged = total(check, position) - total(check, position - 1)
  local kept = { check.entries:sub(1, (position - 1) * SIZE) }
  for later = units < charged and position or position + 1, length(check) do
    local time, running = entry(check, later)
    kept[#kept + 1] = pack(PAIR, time, running - math.min(units, charged))
  end
  check.entries = table.concat(kept)
end

function sliding_log.pack(check)
  return pack(PAIR, check.at, check.base) .. check.entries
end

return require('periods')(sliding_log)
