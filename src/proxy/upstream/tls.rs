//! The TLS client configs for an upstream, one for each ALPN offer.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use rustls::ClientConfig;
use sha2::{Digest, Sha256};

use crate::tls::Authorities;

/// Two are equal if they have the same roots, so that a reload keeps its connections.
#[derive(Clone, Debug)]
pub struct UpstreamTls {
    digest: [u8; 32],
    pub(super) http1: Arc<ClientConfig>,
    pub(super) http2: Arc<ClientConfig>,
}

impl UpstreamTls {
    pub fn new(authorities: &Authorities) -> Result<Self, rustls::Error> {
        let certificates = authorities.certificates().iter();
        let digest = certificates.fold(Sha256::new(), Sha256::chain_update).finalize().into();
        let config = authorities.client_config(Vec::new())?.with_no_client_auth();
        let offering = |protocols: &[&str]| {
            let mut config = config.clone();
            config.alpn_protocols = protocols.iter().map(|&name| name.into()).collect();
            Arc::new(config)
        };
        Ok(Self { digest, http1: offering(&["http/1.1"]), http2: offering(&["h2", "http/1.1"]) })
    }
}

impl PartialEq for UpstreamTls {
    fn eq(&self, other: &Self) -> bool {
        self.digest == other.digest
    }
}

impl Eq for UpstreamTls {}

impl Hash for UpstreamTls {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.digest.hash(state);
    }
}
