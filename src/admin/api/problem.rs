//! The API's errors, in the form of RFC 9457.

use std::fmt::Display;

use http::StatusCode;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::store::Unavailable;

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Problem {
    pub title: String,
    pub status: u16,
    pub detail: String,
}

impl Problem {
    pub(in crate::admin) fn new(status: StatusCode, detail: impl Display) -> Self {
        let title = status.canonical_reason().unwrap_or_default().into();
        Self { title, status: status.as_u16(), detail: detail.to_string() }
    }

    pub(in crate::admin) fn invalid(detail: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, detail.to_string().replace('\n', "; "))
    }
}

impl From<anyhow::Error> for Problem {
    fn from(cause: anyhow::Error) -> Self {
        Unavailable(cause.to_string()).into()
    }
}

impl From<Unavailable> for Problem {
    fn from(cause: Unavailable) -> Self {
        let detail = format!("the store gave no result: {cause}");
        Self::new(StatusCode::SERVICE_UNAVAILABLE, detail)
    }
}
