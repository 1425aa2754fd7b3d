//! How an operator names a caller, and the terms of an override or a block.

use std::io::{self, Read};

use anyhow::{Context, bail};
use clap::Args;
use ipnet::IpNet;

use crate::admin::api::{self, Who, WhoWithKey};
use crate::cli::exit::CliError;
use crate::cli::flags::Attributes;
use crate::config::Parse;
use crate::policy::Subject;

const MAX_KEY_BYTES: u64 = 8 * 1024;

#[derive(Args)]
#[group(required = true, multiple = false)]
pub struct WhoFlags {
    /// For IPv6, any address in the /64; to block or unblock, also a range such as 203.0.113.0/24
    #[arg(long, value_name = "ADDR", value_parser = IpNet::parse)]
    ip: Option<IpNet>,
    #[arg(long, value_name = "NAME")]
    tenant: Option<String>,
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// The key or its sha256: digest; - reads it from standard input
    #[arg(long, value_name = "KEY")]
    api_key: Option<String>,
}

#[derive(Args)]
pub struct PartFlags {
    /// Another part of a limit's key, such as path:id=42 or body:email=ann@example.com; or plan=pro
    #[arg(long = "part", value_name = "PART=VALUE")]
    parts: Vec<String>,
    #[command(flatten)]
    attributes: Attributes,
}

#[derive(Args)]
pub struct ExpiryAndReason {
    /// How long it lasts, such as 24h
    #[arg(long = "for", value_name = "DURATION")]
    pub duration: String,
    /// Why, for whoever comes across it
    #[arg(long, value_name = "TEXT")]
    pub reason: String,
}

#[derive(Args)]
pub struct OptionalReason {
    /// Why, for the audit
    #[arg(long, value_name = "TEXT")]
    pub reason: Option<String>,
}

impl WhoFlags {
    /// Only a key's digest is sent.
    pub fn read(self) -> anyhow::Result<Who> {
        Ok(self.read_with_key()?.who)
    }

    pub fn read_with_key(self) -> anyhow::Result<WhoWithKey> {
        let subject = match self {
            Self { ip: Some(ip), .. } => Subject::network(ip),
            Self { tenant: Some(name), .. } => Subject::Tenant(name.into()),
            Self { user: Some(name), .. } => Subject::User(name.into()),
            Self { api_key, .. } => {
                let mut key = api_key.context("nobody is named")?;
                if key == "-" {
                    key = io::read_to_string(io::stdin().take(MAX_KEY_BYTES + 1))?;
                }
                if key.len() as u64 > MAX_KEY_BYTES {
                    bail!(CliError::Usage("an API key is at most 8 KiB".into()));
                }
                return Ok(WhoWithKey::api_key(&key).map_err(CliError::Usage)?);
            }
        };
        Ok(WhoWithKey { who: Who(subject), key: None })
    }
}

impl PartFlags {
    /// Without a caller, the parts are all there is to go by.
    pub fn read(self, has_caller: bool) -> Result<api::Parts, CliError> {
        let pair =
            |part: &String| part.split_once('=').map(|(name, value)| (name.into(), value.into()));
        let parts = self.parts.iter().map(pair).collect::<Option<api::Parts>>();
        let mut parts =
            parts.ok_or_else(|| CliError::Usage("--part is written PART=VALUE".into()))?;
        for (name, value) in self.attributes.attributes {
            if parts.insert(format!("attr:{name}"), value).is_some() {
                return Err(CliError::Usage(format!("the attribute {name:?} is given twice")));
            }
        }
        if parts.is_empty() && !has_caller {
            let advice = "one of --ip, --tenant, --user, --api-key, --attr or --part is required";
            return Err(CliError::Usage(advice.into()));
        }
        Ok(parts)
    }
}
