//! A Redis that keeps nothing on disk.

use anyhow::Result;

use crate::loopback;
use crate::machine::Core;
use crate::server::Server;

pub fn start(core: Core) -> Result<Server> {
    let [address] = loopback::free_addresses()?;
    let mut command = core.command("redis-server")?;
    command
        .args(["--bind", &address.ip().to_string(), "--port", &address.port().to_string()])
        .args(["--save", "", "--appendonly", "no"]);
    Server::start(&mut command, &[], address, || {
        loopback::exchange(address, "PING\r\nQUIT\r\n").is_ok_and(|r| r.starts_with("+PONG"))
    })
}
