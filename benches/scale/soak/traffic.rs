//! The soak's clients: ever new ones, some of which leave in the middle of a request.

use std::io::Write;
use std::net::{SocketAddr, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::common::client;
use crate::common::load::Load;
use crate::common::tally::Tally;

/// Low enough that the load keeps to it on a small machine, through every fault.
const RATE: f64 = 4_000.0;
const REQUESTS_PER_CLIENT: u64 = 4;
const TENANTS: u64 = 1000;
/// Gives Tidegate time to act on a request before its client leaves.
const LINGER: Duration = Duration::from_millis(5);

/// The limits that the traffic meets. Each `edition` has other numbers, and renames one limit.
pub fn tables(edition: u32) -> String {
    format!(include_str!("limits.toml.in"), burst = 2 + edition % 2, edition = edition)
}

/// Each client spends its burst, is refused, and never comes back. Some name a tenant, whose
/// usage is recorded, and some send a body that a limit reads.
pub fn passers_by(target: SocketAddr, duration: Duration) -> Result<Tally> {
    Load::lasting(duration).at(RATE).run(target, |n| {
        let who = n / REQUESTS_PER_CLIENT;
        let request = client::get("/", who);
        match n % 16 {
            0 => request.replace("\r\n\r\n", &format!("\r\nX-Tenant: {}\r\n\r\n", who % TENANTS)),
            4 => {
                let form = "Content-Type: application/x-www-form-urlencoded\r\nContent-Length: 26";
                request
                    .replace("GET", "POST")
                    .replace("\r\n\r\n", &format!("\r\n{form}\r\n\r\nemail={who:020}"))
            }
            _ => request,
        }
    })
}

/// Leaves during a head, during a body, in a queue, and with the response unread, over and over.
pub fn quitters(target: SocketAddr, duration: Duration) -> Result<u64> {
    let started = Instant::now();
    let mut count = 0;
    while started.elapsed() < duration {
        // Counted down from the top, so as not to meet the passers-by.
        let who = u64::MAX - count;
        let request = match count % 4 {
            0 => client::get("/", who).replace("\r\n\r\n", "\r\n"),
            1 => client::get("/", who)
                .replace("GET", "POST")
                .replace("\r\n\r\n", "\r\nContent-Length: 1000\r\n\r\nthe start"),
            2 => client::get("/queue", who),
            _ => client::get("/", who),
        };
        let mut stream = TcpStream::connect(target)?;
        stream.write_all(request.as_bytes())?;
        thread::sleep(LINGER);
        count += 1;
    }
    Ok(count)
}
