//! Why a request got no response from an upstream.

use std::error::Error;
use std::io;

use rustix::io::Errno;

use super::http1::Malformed;

#[derive(Debug, thiserror::Error)]
pub enum UpstreamError {
    #[error("its name does not resolve")]
    Unresolved,
    #[error("cannot connect")]
    Connect(#[source] io::Error),
    #[error("no connection within the timeout")]
    ConnectTimeout,
    #[error(
        "no connection can be opened, for bounds.upstream_connections or the limit on open files"
    )]
    Busy,
    #[error("the exchange broke off")]
    BrokeOff(#[source] Box<dyn Error + Send + Sync>),
    #[error("it reset the stream")]
    Reset(#[source] h2::Error),
    #[error("the connection closed before the request was taken")]
    Unsent,
    #[error("its response is not valid")]
    Malformed(#[from] Malformed),
    #[error("it switched to a protocol that was not asked for")]
    Upgrade,
    #[error("no response within the timeout")]
    ResponseTimeout,
    #[error("the caller's deadline passed")]
    DeadlinePassed,
    #[error("its response stopped arriving")]
    DownloadStalled,
    #[error("the client stopped sending its body")]
    UploadStalled,
    #[error("the client's request is malformed")]
    BadRequest,
    #[error("the client left in the middle of its body")]
    ClientLeft,
}

impl From<io::Error> for UpstreamError {
    fn from(error: io::Error) -> Self {
        match Errno::from_io_error(&error) {
            Some(Errno::MFILE | Errno::NFILE) => Self::Busy,
            _ => Self::Connect(error),
        }
    }
}

impl UpstreamError {
    pub(super) fn broke_off(cause: impl Error + Send + Sync + 'static) -> Self {
        Self::BrokeOff(Box::new(cause))
    }

    pub fn is_upstream_fault(&self) -> bool {
        !matches!(
            self,
            Self::UploadStalled | Self::BadRequest | Self::ClientLeft | Self::DeadlinePassed
        )
    }
}
