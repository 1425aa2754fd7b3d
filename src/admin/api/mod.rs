//! The admin API. One table gives the server its routes, the commands their calls, and the OpenAPI
//! document its paths, so that the three cannot disagree.

mod messages;
mod openapi;
mod who;

use http::{Method, StatusCode};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use self::messages::*;
pub use self::who::Who;
use super::Admin;
use crate::store::Unavailable;

/// A request, and what goes with it. A GET has no body.
pub trait Endpoint: Serialize + DeserializeOwned + JsonSchema {
    const METHOD: Method;
    const PATH: &'static str;
    const SUMMARY: &'static str;
    type Reply: Serialize + DeserializeOwned + JsonSchema;
}

macro_rules! endpoints {
    ($($method:ident $path:literal $request:ident -> $reply:ty, $handler:ident, $summary:literal;)*) => {
        $(impl Endpoint for $request {
            const METHOD: Method = Method::$method;
            const PATH: &'static str = $path;
            const SUMMARY: &'static str = $summary;
            type Reply = $reply;
        })*

        pub(super) async fn dispatch(admin: &Admin, method: &Method, path: &str, body: &[u8]) -> Result<String, Problem> {
            match path {
                $($path if method == Method::$method => to_json(&admin.$handler(from_json::<$request>(body)?).await?),)*
                openapi::PATH if method == Method::GET => to_json(&document()),
                $($path)|* | openapi::PATH => Err(Problem::new(StatusCode::METHOD_NOT_ALLOWED, "wrong method")),
                _ => Err(Problem::new(StatusCode::NOT_FOUND, format!("see {}", openapi::PATH))),
            }
        }

        fn document() -> serde_json::Value {
            openapi::Document::default()$(.with::<$request>())*.finish()
        }
    };
}

// Callers are named in bodies, which keeps them out of URLs and so out of logs.
endpoints! {
    GET "/api/status" GetStatus -> Status, status, "The fleet's health, and each limit's rates";
    GET "/api/top" GetTop -> Top, top, "Who uses, and who is refused, most";
    POST "/api/inspect" Inspect -> Inspection, inspect, "Where a caller stands; spends nothing";
    POST "/api/reset" Reset -> Cleared, reset, "Clear a caller's usage and bans";
    GET "/api/overrides" ListDecrees -> Vec<Decree>, list, "The overrides and blocks in force";
    POST "/api/override" SetOverride -> Decree, set_override, "Give a caller other numbers for a while";
    POST "/api/override/remove" RemoveOverride -> Vec<Decree>, remove_override, "End overrides early";
    POST "/api/block" Block -> Decree, block, "Refuse a caller with 403 for a while";
    POST "/api/unblock" Unblock -> Vec<Decree>, unblock, "End a block early";
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Problem {
    pub title: String,
    pub status: u16,
    pub detail: String,
}

impl Problem {
    pub(super) fn new(status: StatusCode, detail: impl std::fmt::Display) -> Self {
        let title = status.canonical_reason().unwrap_or_default().into();
        Self { title, status: status.as_u16(), detail: detail.to_string() }
    }

    pub(super) fn invalid(detail: impl std::fmt::Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, detail.to_string().replace('\n', "; "))
    }
}

impl From<Unavailable> for Problem {
    fn from(cause: Unavailable) -> Self {
        Self::new(
            StatusCode::SERVICE_UNAVAILABLE,
            format!("the store did not confirm this: {cause}"),
        )
    }
}

fn from_json<T: DeserializeOwned>(body: &[u8]) -> Result<T, Problem> {
    serde_json::from_slice(if body.is_empty() { b"{}" } else { body }).map_err(|error| {
        // serde quotes what it did not expect, and that may be a key.
        let message = error.to_string();
        match (message.split(['"', '`']).next(), message.rsplit_once(", expected ")) {
            (Some(what), Some((_, expected))) => Problem::invalid(format!(
                "{}; expected {expected}",
                what.trim_end_matches([':', ' '])
            )),
            _ => Problem::invalid(message),
        }
    })
}

fn to_json(reply: &impl Serialize) -> Result<String, Problem> {
    serde_json::to_string(reply)
        .map_err(|error| Problem::new(StatusCode::INTERNAL_SERVER_ERROR, error))
}
