//! A caller's name on the wire.

use std::borrow::Cow;
use std::net::IpAddr;

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Serialize};

use crate::config::Parse;
use crate::policy::{ApiKeyId, Subject};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Written", into = "Written")]
pub struct Who(pub Subject);

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Written {
    /// For IPv6, this stands for its /64.
    Ip(String),
    Tenant(String),
    User(String),
    /// The key, or `sha256:` and its digest. Replies have only the digest.
    ApiKey(String),
}

impl TryFrom<Written> for Who {
    type Error = String;

    fn try_from(written: Written) -> Result<Self, String> {
        Ok(Self(match written {
            Written::Ip(text) => {
                let address = text.trim().trim_end_matches("/64").parse::<IpAddr>();
                Subject::address(address.or(Err("that is not an IP address"))?)
            }
            Written::Tenant(name) | Written::User(name) if name.is_empty() => {
                return Err("the name is empty".into());
            }
            Written::Tenant(name) => Subject::Tenant(name.into()),
            Written::User(name) => Subject::User(name.into()),
            Written::ApiKey(key) => Subject::ApiKey(
                ApiKeyId::parse(key.trim()).or(Err("that is neither a key nor its digest"))?,
            ),
        }))
    }
}

impl From<Who> for Written {
    fn from(Who(subject): Who) -> Self {
        match subject {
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
        Written::json_schema(generator)
    }
}
