-- What the script needs of a server, for Lua 5.4. Nothing expires.

DATA, BYTES = {}, 0

local function moved(value)
  BYTES = BYTES + #(value or '')
  return value or false
end

local commands = {}

function commands.TIME()
  return { NOW // 1000000, NOW % 1000000 }
end

function commands.GET(key)
  return moved(DATA[key])
end

function commands.SET(key, value, option, lifetime)
  assert(option == 'PX' and lifetime:find('^[1-9]%d*$'), 'syntax error')
  DATA[key] = moved(value)
end

function commands.HGET(key, field)
  return moved(DATA[key] and DATA[key][field])
end

function commands.HSET(key, field, value)
  DATA[key] = DATA[key] or {}
  DATA[key][field] = moved(value)
end

function commands.PTTL()
  return 0
end

function commands.PEXPIRE(key, lifetime)
  assert(lifetime:find('^%d+$'), 'value is not an integer')
  DATA[key] = lifetime ~= '0' and DATA[key] or nil
end

local function call(command, ...)
  return commands[command](...)
end

redis = { call = call, pcall = call }

-- As in Dragonfly, the numbers come back as floats, and the position as an integer.
struct = { pack = string.pack }

function struct.unpack(layout, ...)
  local values = { string.unpack(layout:gsub('s', 'z'), ...) }
  for nth = 1, #values - 1 do
    values[nth] = math.type(values[nth]) and values[nth] + 0.0 or values[nth]
  end
  return table.unpack(values)
end
