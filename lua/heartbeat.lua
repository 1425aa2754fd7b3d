-- Lists an instance among the fleet's: a script of its own.
--
-- KEYS   a sorted set of instances, scored by when each drops off; a hash of the phases of those
--        that are catching up; a hash of their reports, in the format of replicated_map.lua; a hash
--        of the name of each one's list of limits; a hash of those lists, by name; and the roster,
--        a hash of "size:time name", with the fleet's size at each one's last report
-- ARGV   the instance's id, the milliseconds for which this counts, 1 to be listed or 0 not to,
--        its phase or '', the name of its list, the list (8 bytes for each limit), and optionally
--        its report and its name, or '' to remove the report
-- reply  the time, 1 if the instance was listed already, each id with its score, the phases, each
--        id whose list differs from the caller's with that list's name, and those lists by name

local members, phases, reports, list_names, lists = KEYS[1], KEYS[2], KEYS[3], KEYS[4], KEYS[5]
local id, lifetime, phase = ARGV[1], ARGV[2], ARGV[4]
local own_name, own_list, report = ARGV[5], ARGV[6], ARGV[7]
local roster, own_label, ROSTER_LIFETIME = KEYS[6], ARGV[8], 86400000
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local expires = now + tonumber(lifetime)

local function set(hash, value)
  if value == '' then
    return redis.call('HDEL', hash, id)
  end
  redis.call('HSET', hash, id, value)
  redis.call('PEXPIRE', hash, lifetime)
end

local added = redis.call('ZADD', members, string.format('%d', ARGV[3] == '1' and expires or 0), id)
redis.call('ZREMRANGEBYSCORE', members, '-inf', string.format('%d', now))
redis.call('PEXPIRE', members, lifetime)
local listed = redis.call('ZRANGE', members, '0', '-1', 'WITHSCORES')
set(phases, phase)

if report then
  set(reports, report == '' and '' or string.format('%d:%d:%d ', expires, expires, now) .. report)
  -- Instances of release 0.1.0 read the reports again only when this field changes.
  redis.call('HSET', reports, '#', time[1] .. time[2])
  redis.call('PEXPIRE', reports, lifetime)
end
if redis.call('HLEN', reports) > #listed / 2 + 1 then
  local fields = redis.call('HGETALL', reports)
  for i = 1, #fields, 2 do
    if fields[i] ~= '#' and (tonumber(fields[i + 1]:match('^%d+')) or 0) <= now then
      redis.call('HDEL', reports, fields[i])
    end
  end
end

-- One that dies stays on the roster until its name is back, or the fleet is as large as it was.
if ARGV[3] ~= '1' then
  redis.call('HDEL', roster, id)
elseif report then
  redis.call('HSET', roster, id, string.format('%d:%d ', #listed / 2, now) .. own_label)
  redis.call('PEXPIRE', roster, string.format('%d', ROSTER_LIFETIME))
  local fields = redis.call('HGETALL', roster)
  for i = 1, #fields, 2 do
    local size, seen, label = fields[i + 1]:match('^(%d+):(%d+) (.*)')
    local age = now - (tonumber(seen) or 0)
    local is_replaced = label == own_label or #listed / 2 >= (tonumber(size) or 0)
    if age > ROSTER_LIFETIME or (age >= tonumber(lifetime) and is_replaced) then
      redis.call('HDEL', roster, fields[i])
    end
  end
end

-- Instances with the same limits share one list, so a uniform fleet reads none.
if ARGV[3] == '1' then
  set(list_names, own_name)
  redis.call('HSET', lists, own_name, own_list)
  redis.call('PEXPIRE', lists, lifetime)
end
local is_listed = {}
for i = 1, #listed, 2 do
  is_listed[listed[i]] = true
end

local other_names, other_lists, is_used, used = {}, {}, {}, 0
local names = redis.call('HGETALL', list_names)
for i = 1, #names, 2 do
  local member, name = names[i], names[i + 1]
  if not is_listed[member] then
    redis.call('HDEL', list_names, member)
  else
    if name ~= own_name then
      table.insert(other_names, member)
      table.insert(other_names, name)
    end
    if not is_used[name] then
      is_used[name], used = true, used + 1
      local list = name ~= own_name and redis.call('HGET', lists, name)
      if list then
        table.insert(other_lists, name)
        table.insert(other_lists, list)
      end
    end
  end
end
if redis.call('HLEN', lists) > used then
  local fields = redis.call('HGETALL', lists)
  for i = 1, #fields, 2 do
    if not is_used[fields[i]] then
      redis.call('HDEL', lists, fields[i])
    end
  end
end

return { now, 1 - added, listed, redis.call('HGETALL', phases), other_names, other_lists }
