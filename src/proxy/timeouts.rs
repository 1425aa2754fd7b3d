//! How long each phase of a request may take.

use std::time::Duration;

#[derive(Clone, Copy, Debug)]
pub struct Timeouts {
    /// To open a connection to an upstream.
    pub connect: Duration,
    /// From the end of the request to the head of the response.
    pub response: Duration,
    /// For a client's connection with no request on it.
    pub idle: Duration,
    /// For a client to finish its handshakes and send a request head.
    pub header: Duration,
    /// For a body that is due but does not move.
    pub stall: Duration,
    /// For silence in a tunnel, or in a stream of unknown length.
    pub stream: Duration,
    /// For requests and tunnels to end once the process is told to stop.
    pub drain: Duration,
}
