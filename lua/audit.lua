-- Adds to the fleet's audit: a script of its own.
--
-- KEYS[1]  a sorted set of entries, by their time in microseconds
-- ARGV     the most entries to keep, how long to keep them in milliseconds, and then
--          TIME, ENTRY for each
--
-- Replies with 1 if the first entry was there already, or may have made way for later ones.

local audit, past_most = KEYS[1], -ARGV[1] - 1
local first_added = redis.call('ZADD', audit, ARGV[3], ARGV[4])
for i = 5, #ARGV, 2 do
  redis.call('ZADD', audit, ARGV[i], ARGV[i + 1])
end
if first_added == 1 or #ARGV > 4 then
  redis.call('PEXPIRE', audit, ARGV[2])
end

local too_old = redis.call('ZRANGE', audit, past_most, past_most)[1]
if too_old then
  redis.call('ZREMRANGEBYSCORE', audit, '-inf', too_old:match('^%d+'))
end
return (first_added == 0 or too_old) and 1 or 0
