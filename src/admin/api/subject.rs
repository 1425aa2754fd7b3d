//! A caller's name on the wire.

use std::borrow::Cow;

use ipnet::IpNet;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Serialize};

use crate::config::Parse;
use crate::policy::{ApiKeyId, Subject};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Repr", into = "Repr")]
pub struct Who(pub Subject);

/// A caller, with the API key itself if that is how they were named. The lookup needs the key.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "Repr", into = "Repr")]
#[schemars(with = "Who")]
pub struct WhoWithKey {
    pub who: Who,
    pub key: Option<String>,
}

impl WhoWithKey {
    /// `text` is a key or its digest.
    pub fn api_key(text: &str) -> Result<Self, String> {
        Repr::ApiKey(text.into()).try_into()
    }
}

impl TryFrom<Repr> for WhoWithKey {
    type Error = String;

    fn try_from(written: Repr) -> Result<Self, String> {
        let text =
            if let Repr::ApiKey(text) = &written { text.trim().into() } else { String::new() };
        let who = Who::try_from(written)?;
        let is_key = who.0 == Subject::ApiKey(ApiKeyId::of(text.as_bytes()));
        Ok(Self { who, key: is_key.then_some(text) })
    }
}

impl From<WhoWithKey> for Repr {
    fn from(WhoWithKey { who, key }: WhoWithKey) -> Self {
        key.map_or_else(|| who.into(), Self::ApiKey)
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Repr {
    /// For IPv6, this stands for its /64. A block can be on a range, as in 203.0.113.0/24.
    Ip(String),
    Tenant(String),
    User(String),
    /// The key, or `sha256:` and its digest. Replies have only the digest.
    ApiKey(String),
}

impl TryFrom<Repr> for Who {
    type Error = String;

    fn try_from(written: Repr) -> Result<Self, String> {
        Ok(Self(match written {
            Repr::Ip(text) => {
                Subject::network(IpNet::parse(text.trim()).or(Err("that is not an IP address"))?)
            }
            Repr::Tenant(name) | Repr::User(name) if name.is_empty() => {
                return Err("the name is empty".into());
            }
            Repr::Tenant(name) => Subject::Tenant(name.into()),
            Repr::User(name) => Subject::User(name.into()),
            Repr::ApiKey(key) => Subject::ApiKey(
                ApiKeyId::parse(key.trim()).or(Err("that is neither a key nor its digest"))?,
            ),
        }))
    }
}

impl From<Who> for Repr {
    fn from(Who(subject): Who) -> Self {
        match subject {
            Subject::Range(range) => Self::Ip(range.to_string()),
            Subject::Ip(address) => Self::Ip(address.to_string()),
            Subject::Tenant(name) => Self::Tenant(name.to_string()),
            Subject::User(name) => Self::User(name.to_string()),
            Subject::ApiKey(id) => Self::ApiKey(id.written()),
        }
    }
}

impl JsonSchema for Who {
    fn schema_name() -> Cow<'static, str> {
        "Who".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        Repr::json_schema(generator)
    }
}
