//! The settings that are fixed when the process starts.

use std::net::SocketAddr;

use super::Error;
use super::place::Place;
use crate::store::redis;
use crate::telemetry::{Destination, Privacy, log};

#[derive(Clone)]
pub struct Server {
    pub listen: Vec<SocketAddr>,
    pub tls_listen: Vec<SocketAddr>,
    /// `None` leaves it to the default.
    pub admin_listen: Option<SocketAddr>,
    pub workers: usize,
    pub log_format: log::Format,
    pub access_log: Option<Destination>,
    pub privacy: Privacy,
    pub redis: Option<redis::Settings>,
    pub max_keys: usize,
}

impl Server {
    /// The settings in which `other` differs.
    pub fn differences(&self, other: &Self) -> impl Iterator<Item = &'static str> + use<> {
        let Self {
            listen,
            tls_listen,
            admin_listen,
            workers,
            log_format,
            access_log,
            privacy,
            redis,
            max_keys,
        } = self;
        let same_log = *log_format == other.log_format
            && *access_log == other.access_log
            && *privacy == other.privacy;
        let same = [
            ("listen", *listen == other.listen),
            ("tls.listen", *tls_listen == other.tls_listen),
            ("admin.listen", *admin_listen == other.admin_listen),
            ("workers", *workers == other.workers),
            ("[log]", same_log),
            ("[redis]", *redis == other.redis),
            ("memory.max_keys", *max_keys == other.max_keys),
        ];
        same.into_iter().filter(|(_, same)| !same).map(|(setting, _)| setting)
    }
}

/// Something must listen, and no two things on one address.
pub fn check_ports(
    root: &Place<'_>,
    plain: &[SocketAddr],
    tls: &[SocketAddr],
    admin: Option<SocketAddr>,
) -> Result<(), Error> {
    if plain.is_empty() && tls.is_empty() {
        return Err(root.key("listen").error("there is no address to listen on"));
    }
    let listeners = [(*root, plain), (root.key("tls"), tls), (root.key("admin"), admin.as_slice())];
    let mut taken = Vec::new();
    for (at, addresses) in listeners {
        for (index, address) in addresses.iter().enumerate() {
            if address.port() != 0 && taken.contains(&address) {
                let error = at.key("listen").item(index).error("this address is listened on twice");
                return Err(error.help("give each listener a port of its own"));
            }
            taken.push(address);
        }
    }
    Ok(())
}
