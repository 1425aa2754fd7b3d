//! The ways in which a call to Redis fails.

use std::sync::Arc;

use redis::{ErrorKind, RedisError, ServerErrorKind};
use tokio::time::error::Elapsed;

/// Why one request or command got no answer.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Miss {
    /// It did not run.
    #[error("Redis is unavailable")]
    Unsent,
    /// It may have run.
    #[error("Redis did not answer")]
    Lost,
    #[error("the key has moved")]
    Redirect { host: Box<str>, port: u16, asking: bool },
    #[error("the key is being moved")]
    TryAgain,
    #[error("{0}")]
    Failed(Arc<Failure>),
}

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("no answer within the timeout")]
    Timeout,
    #[error("the script's answer was cut short")]
    Garbled,
    #[error("no primary is known")]
    NoPrimary,
    #[error("the sentinels know no master of that name")]
    UnknownMaster,
    #[error("{}", without_arguments(.0))]
    Redis(RedisError),
}

/// A server that does not know `AUTH` quotes the password back.
fn without_arguments(error: &RedisError) -> String {
    let mut text = error.to_string();
    text.truncate(text.find(", with args beginning with").unwrap_or(text.len()));
    text
}

// Not a `source`: the error already prints its own.
impl From<RedisError> for Failure {
    fn from(error: RedisError) -> Self {
        Self::Redis(error)
    }
}

impl From<Elapsed> for Failure {
    fn from(_: Elapsed) -> Self {
        Self::Timeout
    }
}

/// What a Redis that is only unwell says, and the kind of error that each is counted as. These are
/// looked for in the text, because Redis 6.2 wraps a script's errors in a plain ERR.
const AILMENTS: [(&str, &str); 9] = [
    ("OOM", "out_of_memory"),
    ("READONLY", "read_only"),
    ("LOADING", "unavailable"),
    ("BUSY", "unavailable"),
    ("MISCONF", "unavailable"),
    ("MASTERDOWN", "unavailable"),
    ("CLUSTERDOWN", "unavailable"),
    ("NOREPLICAS", "unavailable"),
    ("max number of clients", "unavailable"),
];

impl Failure {
    /// Every value of [`Self::kind`].
    pub(super) const KINDS: [&str; 6] =
        ["timeout", "connection", "out_of_memory", "read_only", "unavailable", "rejected"];

    pub(super) fn kind(&self) -> &'static str {
        match self {
            Self::Timeout => "timeout",
            Self::NoPrimary => "unavailable",
            Self::Garbled | Self::UnknownMaster => "rejected",
            // A certificate that cannot be verified comes as an I/O error.
            Self::Redis(error) if error.to_string().contains("invalid peer certificate") => {
                "rejected"
            }
            Self::Redis(error) if error.is_io_error() => "connection",
            Self::Redis(error) => {
                let said = format!("{} {error}", error.code().unwrap_or_default());
                let ailment = AILMENTS.iter().find(|(sign, _)| said.contains(sign));
                ailment.map_or("rejected", |(_, kind)| kind)
            }
        }
    }

    /// Where a Cluster sends us instead.
    pub(super) fn redirect(&self) -> Option<Miss> {
        let Self::Redis(error) = self else { return None };
        if error.kind() == ErrorKind::Server(ServerErrorKind::TryAgain) {
            return Some(Miss::TryAgain);
        }
        let (host, port) = error.redirect_node()?.0.rsplit_once(':')?;
        let asking = error.kind() == ErrorKind::Server(ServerErrorKind::Ask);
        Some(Miss::Redirect { host: host.into(), port: port.parse().ok()?, asking })
    }

    /// What this means for a charge that was in the call.
    pub(super) fn miss(&self) -> Miss {
        match self.kind() {
            "out_of_memory" | "read_only" | "unavailable" => Miss::Unsent,
            _ => Miss::Lost,
        }
    }

    pub(super) fn is_rejection(&self) -> bool {
        self.kind() == "rejected"
    }
}
