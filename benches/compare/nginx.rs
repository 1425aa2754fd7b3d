//! nginx, as the upstream and as Tidegate's peers.

use anyhow::Result;

use crate::loopback;
use crate::machine::Core;
use crate::server::Server;

/// What the configs below include or load.
const SHARED_FILES: &[(&str, &str)] = &[
    ("process.conf", include_str!("nginx/process.conf")),
    ("http.conf", include_str!("nginx/http.conf")),
    ("proxy.conf", include_str!("nginx/proxy.conf")),
    ("limiter.lua", include_str!("nginx/limiter.lua")),
    ("bucket.lua", include_str!("nginx/bucket.lua")),
];

pub fn upstream(core: Core) -> Result<Server> {
    start(core, include_str!("nginx/upstream.conf"), &[])
}

pub fn limit_req(core: Core, upstream: &Server, burst: u32) -> Result<Server> {
    // nginx admits one more than its `burst`, and does not accept a zero.
    let excess = if burst > 1 { format!("burst={} nodelay", burst - 1) } else { String::new() };
    let values = [("@UPSTREAM@", upstream.address.to_string()), ("@EXCESS@", excess)];
    start(core, include_str!("nginx/limit_req.conf"), &values)
}

pub fn lua_redis(core: Core, upstream: &Server, redis: &Server, burst: u32) -> Result<Server> {
    let values = [
        ("@UPSTREAM@", upstream.address.to_string()),
        ("@REDIS_PORT@", redis.address.port().to_string()),
        ("@BURST@", burst.to_string()),
    ];
    start(core, include_str!("nginx/lua_redis.conf"), &values)
}

fn start(core: Core, template: &str, values: &[(&str, String)]) -> Result<Server> {
    let [address] = loopback::free_addresses()?;
    let mut config = template.replace("@LISTEN@", &address.to_string());
    for (placeholder, value) in values {
        config = config.replace(placeholder, value);
    }
    Server::start(
        core.command("nginx")?.args(["-p", ".", "-c", "nginx.conf"]),
        &[SHARED_FILES, &[("nginx.conf", &config)]].concat(),
        address,
        || loopback::get(address, "/").is_ok(),
    )
}
