-- The requests that `train` has wrk send: visitors, a few floods, customers and logins.

local BROWSER = 'Mozilla/5.0 (X11; Linux x86_64; rv:140.0) Gecko/20100101 Firefox/140.0'
local PAGES = { '/', '/about', '/static/app.js?v=3', '/blog/2026/a%20post', '/missing' }
local JSON = 'application/json'

local function visitor(among)
  local n = math.random(among)
  if n % 10 == 0 then
    return string.format('2001:db8:%x::1', n)
  end
  return string.format('100.64.%d.%d', math.floor(n / 256), n % 256)
end

local function page(address)
  local headers = { ['X-Forwarded-For'] = address, ['User-Agent'] = BROWSER, Accept = '*/*' }
  return wrk.format('GET', PAGES[math.random(#PAGES)], headers)
end

local function call(method, path, key, body)
  local headers = { ['X-Forwarded-For'] = visitor(50000), ['X-Api-Key'] = key }
  headers['Content-Type'] = body and JSON
  return wrk.format(method, path, headers, body)
end

function request()
  local share = math.random(100)
  if share <= 45 then
    return page(visitor(50000))
  elseif share <= 70 then
    return page(visitor(20))
  elseif share <= 92 then
    return call('GET', '/api/orders/' .. math.random(9999), share <= 88 and 'key-1' or 'key-2')
  elseif share <= 95 then
    return call('GET', '/api/search?q=' .. math.random(9999), 'key-1')
  elseif share <= 98 then
    return call('POST', '/api/orders', 'key-1', '{"item":7,"count":2}')
  end
  return call('POST', '/login', nil, string.format('{"email":"%d@example.com"}', math.random(999)))
end
