-- Puts back the usage of a reply that Redis gave before it lost its data.
--
-- Each instance sends the last reply that it had, in no order. A restored value is dated to its
-- reply, which is before the loss, so a value with a later date has been changed by a request.

-- What is still in use at `check.at` of the usage to restore.
local function still_used(check, answered_at)
  local algorithm = check.algorithm
  local old = { key = check.key, now = answered_at }
  old.count, old.period, old.capacity = check.count, check.period, check.capacity
  old.boundaries = check.boundaries
  algorithm.open(old, false, 1)
  algorithm.spend(old, check.units)
  old.now = check.at
  algorithm.open(old, algorithm.pack(old), 1)
  return old.capacity - algorithm.room(old)
end

-- Returns whether anything changed.
return function(check, value)
  local algorithm, answered_at, now = check.algorithm, check.extra, check.now
  check.now = answered_at
  algorithm.open(check, value, check.start)
  local is_newest = check.at == answered_at or check.borrowed
  local missing = still_used(check, answered_at) - (check.capacity - algorithm.room(check))

  local changes = is_newest or check.at >= check.lost_at and missing > 0
  if changes and missing > 0 then
    algorithm.spend(check, missing)
  elseif changes and missing < 0 then
    algorithm.refund(check, -missing, algorithm.when_room_for(check, check.capacity))
  end
  check.now = now
  return changes
end
