//! The PROXY protocol header, in which a TCP load balancer names the client.

use std::net::IpAddr;
use std::sync::Once;

use anyhow::ensure;
use bytes::{Buf, Bytes, BytesMut};
use proxy_header::{Error, ParseConfig, ProxyHeader};
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tracing::warn;

#[derive(Default)]
pub struct Preamble {
    /// `None` if the balancer speaks for itself.
    pub client: Option<IpAddr>,
    /// The balancer has ended the client's TLS.
    pub had_tls: bool,
    /// What came after the header.
    pub unread: Bytes,
}

pub async fn read(stream: &mut TcpStream) -> anyhow::Result<Preamble> {
    let mut buffer = BytesMut::with_capacity(512);
    loop {
        ensure!(stream.read_buf(&mut buffer).await? > 0, "closed before its PROXY header");
        let (header, length) = match ProxyHeader::parse(&buffer, ParseConfig::default()) {
            // Neither version can ask for more than 64 KiB.
            Err(Error::BufferTooShort) => continue,
            parsed => parsed?,
        };
        let client = header.proxied_address().map(|addresses| addresses.source.ip().to_canonical());
        let had_tls = header.ssl().is_some_and(|ssl| ssl.client_ssl());
        buffer.advance(length);
        return Ok(Preamble { client, had_tls, unread: buffer.freeze() });
    }
}

/// For the first bytes of a connection on which no header is expected.
pub fn warn_if_header(first: &[u8]) {
    static HINT: Once = Once::new();
    if ProxyHeader::parse(first, ParseConfig::default()).is_ok() {
        HINT.call_once(|| {
            warn!(
                "a peer sent a PROXY header, and was refused; if it is your balancer, list it in \
                 client.trusted_proxies and set client.proxy_protocol = true"
            );
        });
    }
}
