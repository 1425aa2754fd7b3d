-- Adds a batch of recorded usage, unless it has been added before. A script of its own.
--
-- KEYS[1]  the id of the last batch from this sender
-- KEYS[n]  for each row, the hash of its day and bucket
-- ARGV     the batch's id, and how many milliseconds to keep that; then for each row its FIELD,
--          REQUESTS, REFUSED, UNITS, and how many milliseconds to keep its day
--
-- A field's value is "REQUESTS REFUSED UNITS".

if tonumber(ARGV[1]) <= tonumber(redis.call('GET', KEYS[1]) or 0) then
  return
end
redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2])

for row = 2, #KEYS do
  local key, at = KEYS[row], row * 5 - 7
  local old = redis.call('HGET', key, ARGV[at])
  local requests, refused, units = (old or '0 0 0'):match('(%d+) (%d+) (%d+)')
  local new = string.format(
    '%.0f %.0f %.0f', requests + ARGV[at + 1], refused + ARGV[at + 2], units + ARGV[at + 3]
  )
  redis.call('HSET', key, ARGV[at], new)
  if not old then
    redis.call('PEXPIRE', key, ARGV[at + 4])
  end
end
