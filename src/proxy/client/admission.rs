//! The bounds on connections, and the answer that those beyond them get.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::io::{self, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::Scheme;
use crate::policy::client_network;
use crate::proxy::reply::Problem;

/// Open connections by address; for IPv6, by /64.
#[derive(Clone, Default)]
pub struct Addresses(Arc<Mutex<HashMap<IpAddr, usize>>>);

pub struct AddressSlot {
    addresses: Addresses,
    address: IpAddr,
}

impl Addresses {
    pub(super) fn admit(&self, address: IpAddr, bound: usize) -> Option<AddressSlot> {
        let address = client_network(address, 64);
        let mut open = self.0.lock();
        let count = open.entry(address).or_default();
        (*count < bound).then(|| {
            *count += 1;
            AddressSlot { addresses: self.clone(), address }
        })
    }
}

impl Drop for AddressSlot {
    fn drop(&mut self) {
        let mut open = self.addresses.0.lock();
        match open.get_mut(&self.address) {
            Some(count) if *count > 1 => *count -= 1,
            _ => drop(open.remove(&self.address)),
        }
    }
}

/// Says why and closes. Saying why costs a descriptor for a moment, so that is bounded too, and a
/// TLS client, for whom it would cost a handshake, is just closed.
pub async fn turn_away(mut stream: TcpStream, scheme: Scheme) {
    static EXPLANATIONS: Semaphore = Semaphore::const_new(32);

    let (Scheme::Http, Ok(_permit)) = (scheme, EXPLANATIONS.try_acquire()) else { return };
    let explain = async {
        stream.write_all(Problem::TooManyConnections.last_response().as_bytes()).await?;
        stream.shutdown().await?;
        io::copy(&mut stream, &mut io::sink()).await
    };
    let _ = timeout(Duration::from_secs(1), explain).await;
}
