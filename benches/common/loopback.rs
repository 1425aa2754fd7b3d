//! Free ports, and just enough of a client to ask a server how it is.

use std::io::{self, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::time::Duration;

use anyhow::{Context, Result};

/// Distinct addresses that nothing listens on.
pub fn free_addresses<const N: usize>() -> Result<[SocketAddr; N]> {
    let mut addresses = [SocketAddr::from((Ipv4Addr::LOCALHOST, 0)); N];
    // Held to the end, or the kernel could hand out one port twice.
    let mut listeners = Vec::new();
    for address in &mut addresses {
        let listener = TcpListener::bind(*address)?;
        *address = listener.local_addr()?;
        listeners.push(listener);
    }
    Ok(addresses)
}

/// Sends `request` and reads until the server hangs up.
pub fn exchange(address: SocketAddr, request: &str) -> io::Result<String> {
    let mut stream = TcpStream::connect(address)?;
    stream.set_read_timeout(Some(Duration::from_secs(5)))?;
    stream.write_all(request.as_bytes())?;
    io::read_to_string(stream)
}

/// The body of a 200 response; any other is an error.
pub fn get(address: SocketAddr, path: &str) -> Result<String> {
    // An answer to HTTP/1.0 is never chunked.
    let response = exchange(address, &format!("GET {path} HTTP/1.0\r\nHost: {address}\r\n\r\n"))?;
    response
        .split_once("\r\n\r\n")
        .filter(|(head, _)| head.split(' ').nth(1) == Some("200"))
        .map(|(_, body)| body.to_owned())
        .with_context(|| format!("GET {path} answered {response:?}"))
}
