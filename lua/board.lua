-- A board of notes that expire, which the instances share: a script of its own.
--
-- KEYS[1]  a hash of notes, each "EXPIRES TEXT", and a stamp that grows whenever they change
-- ARGV     the operation and the stamp last seen; for a write, then the most notes allowed, and
--          NAME, MILLISECONDS, TEXT for each
--          'read'
--          'pin' adds one note, or removes it if it is pinned for 0
--          'restore' replaces all the notes, but only if the board is behind
-- reply    the time in milliseconds; whether the board is behind, which is to say gone or older
--          than the stamp last seen; its stamp; and for a read the notes, if the stamps differ

local STAMP = '#'
local board, operation, seen = KEYS[1], ARGV[1], ARGV[2]
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local stamp = redis.call('HGET', board, STAMP) or ''

-- A stamp is '@' and a time in microseconds. Any other is in no order.
local function order(of)
  return tonumber(of:match('^@(%d+)$'))
end

local behind = stamp == '' or order(stamp) and order(seen) and order(stamp) < order(seen)

local function remove_until(moment)
  local fields = redis.call('HGETALL', board)
  for i = 1, #fields, 2 do
    if fields[i] ~= STAMP and (tonumber(fields[i + 1]:match('^%d+')) or math.huge) <= moment then
      redis.call('HDEL', board, fields[i])
    end
  end
end

local function has_room(name)
  local size = redis.call('HLEN', board)
  -- Now and then is enough, and spares a small board from being read at every change.
  if size % 16 == 0 or size > tonumber(ARGV[3]) then
    remove_until(now)
  end
  return redis.call('HLEN', board) <= tonumber(ARGV[3]) or redis.call('HGET', board, name)
end

local function write(new_stamp)
  stamp = new_stamp
  redis.call('HSET', board, STAMP, stamp)
  local lifetime = math.max(redis.call('PTTL', board), 60000)
  for i = 4, #ARGV, 3 do
    local name, span = ARGV[i], tonumber(ARGV[i + 1])
    if span == 0 then
      redis.call('HDEL', board, name)
    else
      redis.call('HSET', board, name, string.format('%d ', now + span) .. ARGV[i + 2])
      -- The board outlives its notes, so that its absence can only mean that Redis lost it.
      lifetime = math.max(lifetime, span + 60000)
    end
  end
  redis.call('PEXPIRE', board, string.format('%d', lifetime))
end

local function next_stamp()
  local latest = math.max(order(stamp) or 0, order(seen) or 0)
  return string.format('@%d', math.max(latest + 1, time[1] * 1e6 + time[2]))
end

if operation == 'pin' then
  if ARGV[5] ~= '0' and not has_room(ARGV[4]) then
    return redis.error_reply('FULL there are too many already')
  end
  write(next_stamp())
elseif operation == 'restore' and behind then
  remove_until(math.huge)
  -- The copy keeps its stamp, so that an instance with a later one can replace it in turn.
  write(order(seen) and seen or next_stamp())
end

local changed = operation == 'read' and stamp ~= seen
return { now, behind and 1 or 0, stamp, changed and redis.call('HGETALL', board) or {} }
