//! The ways in which a call to Redis fails.

use redis::RedisError;
use tokio::time::error::Elapsed;

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("no answer within the timeout")]
    Timeout,
    #[error("the script's answer was cut short")]
    Garbled,
    #[error("{0}")]
    Redis(RedisError),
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
            Self::Garbled => "rejected",
            Self::Redis(error) if error.is_io_error() => "connection",
            Self::Redis(error) => {
                let said = format!("{} {error}", error.code().unwrap_or_default());
                let ailment = AILMENTS.iter().find(|(sign, _)| said.contains(sign));
                ailment.map_or("rejected", |(_, kind)| kind)
            }
        }
    }

    pub(super) fn is_rejection(&self) -> bool {
        self.kind() == "rejected"
    }
}
