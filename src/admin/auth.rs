//! Who may call the API.

use std::net::IpAddr;
use std::time::Duration;

use http::header::{AUTHORIZATION, VIA};
use http::{HeaderMap, StatusCode};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use tokio::time::sleep;
use tracing::warn;

use super::Admin;
use super::api::{Actor, Problem};
use crate::identity::credentials;
use crate::policy::Subject;
use crate::telemetry::log::Throttle;

/// Only wrong tokens wait, so that nobody can lock an operator out by guessing.
const WRONG_TOKEN_DELAY: Duration = Duration::from_millis(500);

impl Admin {
    pub(super) async fn authorise(
        &self,
        headers: &HeaderMap,
        peer: IpAddr,
    ) -> Result<Actor, Problem> {
        let config = self.config();
        if config.tokens.is_empty() {
            let detail = "the API is off, because admin.token is not set";
            return Err(Problem::new(StatusCode::NOT_FOUND, detail));
        }

        // A route can name this port in more ways than a config check could know.
        if headers.get_all(VIA).iter().any(|via| via.as_bytes().ends_with(b" tidegate")) {
            return Err(Problem::new(
                StatusCode::FORBIDDEN,
                "the API is not served through the proxy",
            ));
        }

        // Comparing digests hides the token's length too.
        let given = credentials(headers, &AUTHORIZATION).next().map(Sha256::digest);
        if let Some(given) = given {
            if let Some(token) =
                config.tokens.iter().find(|own| given[..].ct_eq(&own.digest).into())
            {
                return Ok(Actor { name: token.name.clone(), role: token.role });
            }
            static WARNINGS: Throttle = Throttle::new();
            if WARNINGS.allows() {
                let from = self.metrics.pseudonym(&Subject::Ip(peer.to_canonical()));
                warn!(from, "a sign-in to the admin API failed, with a wrong token");
            }
            sleep(WRONG_TOKEN_DELAY).await;
        }
        Err(Problem::new(StatusCode::UNAUTHORIZED, "the admin token is missing or wrong"))
    }
}
