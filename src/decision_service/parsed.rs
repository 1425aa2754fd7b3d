//! What comes of reading a request to the decision service.

use http::StatusCode;
use tracing::warn;

use super::{Question, Reply};
use crate::limiter::{Limiter, Problem};
use crate::telemetry::log::Throttle;

pub enum Parsed {
    /// A problem here may be the client's doing, so it is answered as a refusal. An error would
    /// make many gateways fail open.
    Question(ReplyFormat, Result<Question, Problem<'static>>),
    /// A health check, or an error that only the asker can cause.
    Immediate(StatusCode, Reply),
}

impl Parsed {
    pub(super) fn error(limiter: &Limiter, problem: &Problem<'_>) -> Self {
        Self::Immediate(problem.status, Reply::error(limiter, problem))
    }
}

#[derive(Clone, Copy)]
pub enum ReplyFormat {
    Nginx,
    ForwardAuth,
    Json,
    EnvoyCheck,
    /// Envoy expects a status for each descriptor that it sent.
    EnvoyRateLimit {
        descriptors: usize,
    },
}

#[derive(Clone, Copy)]
pub enum Unreadable {
    TooLarge,
    Incomplete,
}

impl Unreadable {
    pub(super) fn problem(self) -> Problem<'static> {
        match self {
            Self::TooLarge => Problem::new(
                StatusCode::PAYLOAD_TOO_LARGE,
                "too_large",
                "The question is too large.",
            ),
            Self::Incomplete => Problem::bad_request("The question is incomplete."),
        }
    }
}

/// For a mistake in the gateway's configuration. `fix` is logged, and is the problem's sentence.
pub(super) fn wrong_wiring(fix: &'static str) -> Problem<'static> {
    static WARNINGS: Throttle = Throttle::new();
    if WARNINGS.allows() {
        warn!("a gateway is wired wrongly. {fix}");
    }
    Problem::bad_request(fix)
}
