-- The twin of src/algorithm/sliding_log.rs.
--
-- Redis copies every string that a script reads or builds, so a long log cannot be one string.
-- The newest entries are in the value (the tail). Older ones are in pages, which are further fields
-- of the same hash, and the value has an index of them. A request then touches the value and about
-- one page, however long the log is.

local pack, unpack = struct.pack, struct.unpack

-- The last change, the units in use, the period that the pages are filed under, and the size of the
-- index. The index and the tail follow.
local HEAD, HEAD_SIZE = '<I7I5I6I2', 20
-- A time, and the units charged then.
local ENTRY, ENTRY_SIZE = '<I7I5', 12
-- A row of the index starts like an entry, with the page's last time and all of its units. Then
-- come the page's number, and how many bytes at its end have not expired.
local ROW, ROW_SIZE = '<I7I5I2I2', 16

local FULL_PAGE = 256 * ENTRY_SIZE
-- The tail grows to twice this before it is cut back. It is empty only if the whole log is.
local SHORT_TAIL = 12 * ENTRY_SIZE
-- Refunds can leave many pages nearly empty. At this size they are packed again.
local FULL_INDEX = 96 * ROW_SIZE

local sliding_log = {}

-- The next three functions work on entries and on the index alike, given the `size` of an item.

-- Returns the items after `cutoff`, and the units in the others.
local function expire(items, size, cutoff)
  local position, expired = 1, 0
  while position < #items do
    local time, units = unpack(ENTRY, items, position)
    if time > cutoff then
      break
    end
    position, expired = position + size, expired + units
  end
  return items:sub(position), expired
end

-- Adds up units from the start. Returns how many were still `wanted` at the item that completes
-- them, and its position; or how many are wanted after the last item.
local function count_up_to(items, size, wanted)
  for position = 1, #items, size do
    local _, units = unpack(ENTRY, items, position)
    if units >= wanted then
      return wanted, position
    end
    wanted = wanted - units
  end
  return wanted
end

-- The position of the first item at or after `time`, if there is one.
local function find(items, size, time)
  local low, high = 0, math.floor(#items / size)
  while low < high do
    local middle = math.floor((low + high) / 2)
    if unpack(ENTRY, items, middle * size + 1) < time then
      low = middle + 1
    else
      high = middle
    end
  end
  return low * size < #items and low * size + 1
end

local function splice(text, position, size, new)
  return text:sub(1, position - 1) .. new .. text:sub(position + size)
end

local function field(log, number)
  return pack('<I6I2', log.filed_under, number)
end

-- A page that someone has deleted counts as one entry, which errs strict.
local function read_page(log, position)
  local time, units, number, size = unpack(ROW, log.index, position)
  local page = redis.call('HGET', KEYS[log.key], field(log, number))
  return page and page:sub(#page - size + 1) or pack(ENTRY, time, units)
end

-- Notes that the page at `position` is down to `entries`, having lost `fewer` units.
local function shrink_page(log, position, entries, fewer)
  local time, units, number = unpack(ROW, log.index, position)
  local row = pack(ROW, time, units - fewer, number, #entries)
  log.index, log.used = splice(log.index, position, ROW_SIZE, row), log.used - fewer
  return number
end

-- Numbers are used again, so pages that have expired are overwritten and need no deleting.
local function free_number(log)
  local taken, number = {}, 0
  for position = 1, #log.index, ROW_SIZE do
    taken[select(3, unpack(ROW, log.index, position))] = true
  end
  while taken[number] do
    number = number + 1
  end
  return number
end

-- Adds `entries` to the last page if they fit, and otherwise as a new one.
local function append_page(log, entries)
  local time = unpack(ENTRY, entries, #entries - ENTRY_SIZE + 1)
  local _, units = expire(entries, ENTRY_SIZE, time)
  local last, number = #log.index - ROW_SIZE + 1, nil
  if last > 0 then
    local _, earlier, own, size = unpack(ROW, log.index, last)
    if size + #entries <= FULL_PAGE then
      entries, units, number = read_page(log, last) .. entries, units + earlier, own
      log.index = log.index:sub(1, last - 1)
    end
  end
  number = number or free_number(log)
  redis.call('HSET', KEYS[log.key], field(log, number), entries)
  log.index = log.index .. pack(ROW, time, units, number, #entries)
end

-- Moves the pages from `first` on back into the tail.
local function take_back_pages(log, first)
  local pages = {}
  for position = first, #log.index, ROW_SIZE do
    pages[#pages + 1] = read_page(log, position)
  end
  log.index, log.tail = log.index:sub(1, first - 1), table.concat(pages) .. log.tail
end

-- A period that is new to the key starts from another's log, whose pages it must not change.
local function copy_borrowed_pages(log)
  if log.filed_under ~= log.period then
    take_back_pages(log, 1)
    log.filed_under = log.period
  end
end

function sliding_log.reads(count)
  local index_size = #count >= HEAD_SIZE and select(4, unpack(HEAD, count))
  local tail_size = index_size and #count - HEAD_SIZE - index_size
  return tail_size and tail_size >= 0 and index_size % ROW_SIZE + tail_size % ENTRY_SIZE == 0
end

function sliding_log.open(log, count)
  log.at, log.used, log.filed_under, log.index, log.tail = 0, 0, log.period, '', ''
  if count then
    local index_size, start
    log.at, log.used, log.filed_under, index_size, start = unpack(HEAD, count)
    log.index, log.tail = count:sub(start, start + index_size - 1), count:sub(start + index_size)
  end
  log.at = math.max(log.at, log.now)

  local cutoff = log.at - log.period
  local in_pages, in_tail
  log.index, in_pages = expire(log.index, ROW_SIZE, cutoff)
  log.tail, in_tail = expire(log.tail, ENTRY_SIZE, cutoff)
  log.used = log.tail ~= '' and log.used - in_pages - in_tail or 0
  if log.index ~= '' then
    shrink_page(log, 1, expire(read_page(log, 1), ENTRY_SIZE, cutoff))
  end
end

function sliding_log.room(log)
  return math.max(log.capacity - log.used, 0)
end

function sliding_log.reset(log)
  return log.used > 0 and unpack(ENTRY, log.tail, #log.tail - ENTRY_SIZE + 1) + log.period
    or log.now
end

-- The entries stay in Redis, so the state says when there is room for the check's need.
function sliding_log.state(log)
  local reset, must_expire = sliding_log.reset(log), log.used + log.need - log.capacity
  local ready = sliding_log.room(log) >= log.need and log.now or reset
  if ready > log.now and must_expire < log.used then
    local wanted, page = count_up_to(log.index, ROW_SIZE, must_expire)
    local entries = page and read_page(log, page) or log.tail
    local _, position = count_up_to(entries, ENTRY_SIZE, wanted)
    ready = unpack(ENTRY, entries, position or #entries - ENTRY_SIZE + 1) + log.period
  end
  return pack('<I6I7I7', log.used, ready, reset)
end

function sliding_log.spend(log, units)
  if units == 0 then
    return
  end
  -- Any more would shut the window for just as long.
  units = math.min(units, log.capacity)
  log.used = log.used + units
  local last = #log.tail - ENTRY_SIZE + 1
  if last > 0 then
    local time, earlier = unpack(ENTRY, log.tail, last)
    if time == log.at then
      log.tail, units = log.tail:sub(1, last - 1), units + earlier
    end
  end
  log.tail = log.tail .. pack(ENTRY, log.at, units)
end

function sliding_log.refund(log, units, mark)
  copy_borrowed_pages(log)
  local time = mark - log.period
  local page = find(log.index, ROW_SIZE, time)
  local entries = page and read_page(log, page) or log.tail
  local position = find(entries, ENTRY_SIZE, time)
  if not position or unpack(ENTRY, entries, position) ~= time then
    return
  end

  local _, charged = unpack(ENTRY, entries, position)
  units = math.min(units, charged)
  local rest = units < charged and pack(ENTRY, time, charged - units) or ''
  entries = splice(entries, position, ENTRY_SIZE, rest)
  if page then
    redis.call('HSET', KEYS[log.key], field(log, shrink_page(log, page, entries, units)), entries)
  else
    log.tail, log.used = entries, log.used - units
  end
  while log.tail == '' and log.index ~= '' do
    take_back_pages(log, #log.index - ROW_SIZE + 1)
  end
end

-- Also writes any new pages, so the value that it returns has to be stored.
function sliding_log.pack(log)
  copy_borrowed_pages(log)
  if #log.tail > 2 * SHORT_TAIL then
    if #log.index >= FULL_INDEX then
      take_back_pages(log, 1)
    end
    local older = log.tail:sub(1, -SHORT_TAIL - 1)
    log.tail = log.tail:sub(-SHORT_TAIL)
    for start = 1, #older, FULL_PAGE do
      append_page(log, older:sub(start, start + FULL_PAGE - 1))
    end
  end
  return pack(HEAD, log.at, log.used, log.filed_under, #log.index) .. log.index .. log.tail
end

return require('multi_period')(sliding_log, '\3\0')
