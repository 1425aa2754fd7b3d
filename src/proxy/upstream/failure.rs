//! Why a request got no response from an upstream.

use std::error::Error;
use std::io;

use super::http1::Malformed;

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("its name does not resolve")]
    Unresolved,
    #[error("cannot connect")]
    Connect(#[from] io::Error),
    #[error("no connection within the timeout")]
    ConnectTimeout,
    #[error("it has as many connections as bounds.upstream_connections allows")]
    Busy,
    #[error("the exchange broke off")]
    BrokeOff(#[source] Box<dyn Error + Send + Sync>),
    #[error("the connection closed before the request left")]
    Unsent,
    #[error("its response is not valid")]
    Malformed(#[from] Malformed),
    #[error("it switched to a protocol that was not asked for")]
    Upgrade,
    #[error("no response within the timeout")]
    ResponseTimeout,
    #[error("its response stopped arriving")]
    DownloadStalled,
    #[error("the client stopped sending its body")]
    UploadStalled,
    #[error("the client's request is malformed or incomplete")]
    BadRequest,
}

impl Failure {
    pub(super) fn broke_off(cause: impl Error + Send + Sync + 'static) -> Self {
        Self::BrokeOff(Box::new(cause))
    }

    pub fn is_upstreams(&self) -> bool {
        !matches!(self, Self::UploadStalled | Self::BadRequest)
    }
}
