//! One listener of the decision service.

use std::net::{IpAddr, SocketAddr};

use http::StatusCode;
use tracing::warn;

use super::Protocol;
use crate::limiter::Problem;
use crate::policy::Networks;
use crate::telemetry::log::Throttle;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DecisionService {
    pub protocol: Protocol,
    pub listen: SocketAddr,
    /// Who may ask.
    pub allow: Networks,
}

impl DecisionService {
    pub fn check_asker(&self, asker: IpAddr) -> Result<(), Problem<'static>> {
        static WARNINGS: Throttle = Throttle::new();
        if self.allow.contains(asker) {
            return Ok(());
        }
        if WARNINGS.allows() {
            warn!(%asker, "refused a question; if this is your gateway, add it to decision_service.allow");
        }
        Err(Problem::new(StatusCode::FORBIDDEN, "forbidden", "This address may not ask."))
    }
}
