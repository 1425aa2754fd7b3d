//! Why a request got no response from an upstream.

use std::io;

use crate::proxy::head::UnknownCoding;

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
    Exchange(#[from] hyper::Error),
    #[error(transparent)]
    Coding(#[from] UnknownCoding),
    #[error("it switched to a protocol that was not asked for")]
    Upgrade,
    #[error("no response within the timeout")]
    ResponseTimeout,
    #[error("the client stopped sending its body")]
    UploadStalled,
    #[error("the client's request is malformed or incomplete")]
    BadRequest,
}

impl Failure {
    pub fn is_upstreams(&self) -> bool {
        !matches!(self, Self::UploadStalled | Self::BadRequest)
    }
}
