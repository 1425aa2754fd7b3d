-- Puts an instance on a roll, or takes it off: a script of its own. The fleet's heartbeats are one
-- roll, and the instances that banned a key in an outage are another.
--
-- KEYS[1]  a sorted set of instances, scored by when each drops off
-- ARGV     this instance's name there, and for how many milliseconds to list it; 0 to leave
-- reply    1 if this instance was listed already, and the names of all that now are

local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local lifetime = tonumber(ARGV[2])

local added = redis.call('ZADD', KEYS[1], string.format('%d', now + lifetime), ARGV[1])
redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', string.format('%d', now))
if lifetime > 0 and lifetime > redis.call('PTTL', KEYS[1]) then
  redis.call('PEXPIRE', KEYS[1], ARGV[2])
end
return { 1 - added, redis.call('ZRANGE', KEYS[1], '0', '-1') }
