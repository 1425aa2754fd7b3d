//! The table of endpoints.

use http::{Method, StatusCode};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::messages::*;
use super::{Endpoint, Problem, openapi};
use crate::admin::Admin;
use crate::config::Role;

macro_rules! endpoints {
    ($(
        #[doc = $summary:literal]
        $role:ident $method:ident $path:literal => $handler:ident($request:ident) -> $reply:ty;
    )*) => {
        $(impl Endpoint for $request {
            const METHOD: Method = Method::$method;
            const PATH: &'static str = $path;
            const SUMMARY: &'static str = $summary.trim_ascii();
            type Reply = $reply;
        })*

        pub async fn dispatch(
            admin: &Admin,
            actor: &Actor,
            method: &Method,
            path: &str,
            body: &[u8],
        ) -> Result<String, Problem> {
            match path {
                $($path if method == Method::$method => {
                    require(Role::$role, actor)?;
                    to_json(&admin.$handler(from_json::<$request>(body)?, actor).await?)
                })*
                openapi::PATH if method == Method::GET => to_json(&document()),
                $($path)|* | openapi::PATH => {
                    Err(Problem::new(StatusCode::METHOD_NOT_ALLOWED, "wrong method"))
                }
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
    /// The fleet's health, and each limit's rates
    Viewer GET "/api/status" => status(GetStatus) -> Status;
    /// Stop warning of a missing instance
    Operator POST "/api/dismiss" => dismiss(Dismiss) -> Vec<MissingInstance>;
    /// Who uses, and who is refused, most
    Viewer GET "/api/top" => top(GetTop) -> Top;
    /// Where a caller stands; spends nothing
    Viewer POST "/api/inspect" => inspect(Inspect) -> Inspection;
    /// Clear a caller's usage and bans
    Operator POST "/api/reset" => reset(Reset) -> Cleared;
    /// The overrides and blocks in force
    Viewer GET "/api/overrides" => list(ListOverrides) -> Vec<OverrideOrBlock>;
    /// Give a caller other numbers for a while
    Operator POST "/api/override" => set_override(SetOverride) -> Issued;
    /// End overrides early
    Operator POST "/api/override/remove" => remove_override(RemoveOverride) -> Vec<Issued>;
    /// Refuse a caller with 403 for a while
    Operator POST "/api/block" => block(Block) -> Issued;
    /// End a block early
    Operator POST "/api/unblock" => unblock(Unblock) -> Vec<Issued>;
    /// A page of recorded usage
    Viewer POST "/api/usage" => recorded_usage(GetUsage) -> UsagePage;
    /// Who changed what, when and why
    Viewer GET "/api/audit" => audit_entries(GetAudit) -> Audit;
}

fn require(role: Role, actor: &Actor) -> Result<(), Problem> {
    if actor.role < role {
        let detail = format!("the token `{}` is a viewer's, and can change nothing", actor.name);
        return Err(Problem::new(StatusCode::FORBIDDEN, detail));
    }
    Ok(())
}

fn from_json<T: DeserializeOwned>(body: &[u8]) -> Result<T, Problem> {
    let body = if body.is_empty() { b"{}" } else { body };
    serde_json::from_slice(body).map_err(|error| Problem::invalid(without_input(&error)))
}

/// serde quotes what it did not expect, and that may be a key.
fn without_input(error: &serde_json::Error) -> String {
    let message = error.to_string();
    let Some((_, expected)) = message.rsplit_once(", expected ") else { return message };
    let what = message.split(['"', '`']).next().unwrap_or_default();
    format!("{}; expected {expected}", what.trim_end_matches([':', ' ']))
}

fn to_json(reply: &impl Serialize) -> Result<String, Problem> {
    serde_json::to_string(reply)
        .map_err(|error| Problem::new(StatusCode::INTERNAL_SERVER_ERROR, error))
}
