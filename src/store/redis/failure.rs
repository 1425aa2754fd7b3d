//! The ways in which a call to Redis fails.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use redis::{ErrorKind, RedisError, ServerErrorKind};
use tokio::time::error::Elapsed;

use super::script::Reply;

/// Why one request or command got no answer.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Miss {
    /// It did not run.
    #[error("Redis is unavailable")]
    Unsent,
    /// It may have run.
    #[error("Redis did not answer")]
    Lost,
    /// It may have run, or may yet, and the answer may still come.
    #[error("Redis did not answer")]
    Late(Late),
    #[error("the key has moved")]
    Redirect { host: Box<str>, port: u16, asking: bool },
    #[error("the key is being moved")]
    TryAgain,
    #[error("{0}")]
    Failed(Arc<Failure>),
}

impl Miss {
    /// Calls `make_up` once the call is known not to have run. One that may have is never repeated.
    pub fn if_never_run(self, make_up: impl FnOnce() + Send + 'static) {
        match self {
            Self::Unsent => make_up(),
            Self::Late(late) => {
                tokio::spawn(async move {
                    if let Err(Self::Unsent) = late.answer().await {
                        make_up();
                    }
                });
            }
            _ => {}
        }
    }
}

/// The rest of a call that timed out. It goes on only while it is awaited, and ends as
/// [`Miss::Lost`] soon after its server has been reached again, or replaced.
#[derive(Clone, Debug)]
pub struct Late(Shared<BoxFuture<'static, Result<Reply, Miss>>>);

impl Late {
    pub fn new(answer: impl Future<Output = Result<Reply, Miss>> + Send + 'static) -> Self {
        Self(answer.boxed().shared())
    }

    pub async fn answer(mut self) -> Result<Reply, Miss> {
        loop {
            match self.0.await {
                // A request's timeout came first, and then the call's own.
                Err(Miss::Late(later)) => self = later,
                answer => return answer,
            }
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("no answer within the timeout")]
    Timeout,
    #[error("the script's answer was cut short")]
    Garbled,
    #[error("the connection was closed")]
    Closed,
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
            Self::Closed => "connection",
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
        let was_turned_away = matches!(self.kind(), "out_of_memory" | "read_only" | "unavailable");
        if was_turned_away || matches!(self, Self::Closed) || self.redirect().is_some() {
            Miss::Unsent
        } else {
            Miss::Lost
        }
    }

    pub(super) fn is_rejection(&self) -> bool {
        self.kind() == "rejected"
    }
}
