//! The side that faces clients: from an accepted socket to a stream of requests.

mod activity;
mod admission;
mod connection;
mod dormant;
mod proxy_protocol;
mod socket;
mod streams;
mod unparsed;
pub mod unwanted;

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

pub use self::activity::Activity;
use self::admission::AddressSlot;
pub use self::admission::{Addresses, turn_away};
pub use self::connection::serve;
pub use self::streams::stream_activity;
use super::worker::{Seat, Worker};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scheme {
    Http,
    Https,
}

impl Scheme {
    pub fn name(self) -> &'static str {
        match self {
            Self::Http => "http",
            Self::Https => "https",
        }
    }
}

/// The other end of a connection: the client itself, or a proxy in front of us. The connection
/// counts against the bounds for as long as this lives, which a tunnel prolongs.
pub struct Client {
    pub worker: Arc<Worker>,
    pub ip: IpAddr,
    pub ip_text: String,
    pub scheme: Scheme,
    pub activity: Activity,
    end_of_stream_matters: AtomicBool,
    presence_doubted: AtomicBool,
    _seat: Seat,
    _address: Option<AddressSlot>,
}

impl Client {
    /// hyper sees that a client has left only once it has used all that the client sent. This has
    /// the socket look, and end the connection, the request with it, if so.
    pub async fn make_sure_it_is_there(&self) {
        self.presence_doubted.store(true, Relaxed);
        tokio::task::yield_now().await;
    }

    /// An HTTP/1.0 client takes the end of the stream for the end of a body of unknown length, so
    /// any other way of closing has to be a reset.
    pub fn end_of_stream_matters(&self) {
        self.end_of_stream_matters.store(true, Relaxed);
    }
}
