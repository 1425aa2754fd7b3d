std = 'lua51'
max_line_length = 100

stds.redis = { read_globals = { 'redis', 'struct', 'KEYS', 'ARGV' } }
stds.wrk = {
  read_globals = { 'wrk' },
  globals = { 'setup', 'init', 'request', 'response', 'done' },
}

files['lua'] = { std = 'lua51+redis' }
files['lua/acl_check.lua'] = { read_globals = { 'table.unpack' } }
files['tests'] = { std = 'lua54', globals = { 'redis', 'struct', 'DATA', 'BYTES', 'NOW' } }
files['benches/compare/nginx/bucket.lua'] = { std = 'lua51+redis' }
files['benches/compare/nginx/limiter.lua'] = { std = 'ngx_lua' }
files['benches/compare/wrk.lua'] = { std = 'luajit+wrk', globals = { 'statuses' } }
files['config/gateways/haproxy.lua'] = { std = 'lua53', read_globals = { 'core' } }
files['pgo'] = { std = 'luajit+wrk' }
