//! nginx, which is the upstream of every benchmark.

use anyhow::Result;

use super::loopback;
use super::machine::Pin;
use super::server::{self, Server};

/// What every config includes.
const INCLUDES: &[(&str, &str)] = &[
    ("process.conf", include_str!("nginx/process.conf")),
    ("http.conf", include_str!("nginx/http.conf")),
];

pub fn upstream(pin: &Pin) -> Result<Server> {
    start(pin, include_str!("nginx/upstream.conf"), &[])
}

/// Runs `config`, with a free address in place of `@LISTEN@` and with `files` beside it.
pub fn start(pin: &Pin, config: &str, files: &[(&str, &str)]) -> Result<Server> {
    let [address] = loopback::free_addresses()?;
    let config = server::fill(config, &[("@LISTEN@", address.to_string())]);
    Server::start(
        pin.command("nginx")?.args(["-p", ".", "-c", "nginx.conf"]),
        &[INCLUDES, files, &[("nginx.conf", &config)]].concat(),
        address,
        // Any answer will do: a TLS port answers plain text with a 400.
        || loopback::exchange(address, "GET / HTTP/1.0\r\n\r\n").is_ok(),
    )
}
