-- A board of notes that expire, which the instances share: a script of its own.
--
-- KEYS[1]  a hash of notes, each "EXPIRES TEXT", and a stamp that changes whenever they do
-- ARGV[1]  'read', with the stamp last seen
--          'pin', with a new stamp, the most notes allowed, then NAME, MILLISECONDS, TEXT for each
--          'restore', the same, but only if the board is gone; a note pinned for 0 is removed
-- reply    the time in milliseconds, the stamp or '' if there is no board, and the notes if the
--          stamp is not the one last seen

local STAMP = '#'
local board, operation = KEYS[1], ARGV[1]
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local stamp = redis.call('HGET', board, STAMP) or ''

local function remove_expired()
  local fields = redis.call('HGETALL', board)
  for i = 1, #fields, 2 do
    if fields[i] ~= STAMP and (tonumber(fields[i + 1]:match('^%d+')) or math.huge) <= now then
      redis.call('HDEL', board, fields[i])
    end
  end
end

local function has_room(name)
  local size = redis.call('HLEN', board)
  -- Now and then is enough, and spares a small board from being read at every change.
  if size % 16 == 0 or size > tonumber(ARGV[3]) then
    remove_expired()
  end
  return redis.call('HLEN', board) <= tonumber(ARGV[3]) or redis.call('HGET', board, name)
end

if operation == 'pin' or operation == 'restore' and stamp == '' then
  stamp = ARGV[2]
  redis.call('HSET', board, STAMP, stamp)
  local lifetime = math.max(redis.call('PTTL', board), 60000)
  for i = 4, #ARGV, 3 do
    local name, span = ARGV[i], tonumber(ARGV[i + 1])
    if span == 0 then
      redis.call('HDEL', board, name)
    elseif has_room(name) then
      redis.call('HSET', board, name, string.format('%d ', now + span) .. ARGV[i + 2])
      -- The board outlives its notes, so that its absence can only mean that Redis lost it.
      lifetime = math.max(lifetime, span + 60000)
    else
      return redis.error_reply('FULL there are too many already')
    end
  end
  redis.call('PEXPIRE', board, string.format('%d', lifetime))
end

local changed = operation == 'read' and stamp ~= ARGV[2]
return { now, stamp, changed and redis.call('HGETALL', board) or {} }
