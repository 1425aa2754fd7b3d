//! The commands that call the admin API.

mod client;
mod reports;

use std::io::{self, Write};
use std::net::IpAddr;

use anyhow::Context;
use clap::{Args, Subcommand};

use self::client::Connection;
pub use self::client::Trouble;
use super::table;
use crate::admin::api::{self, Who};
use crate::config::Parse;
use crate::policy::{ApiKeyId, Subject};

#[derive(Subcommand)]
pub enum Operate {
    /// Show the fleet's health; exits with 3 if it needs attention
    Status(Connection),
    /// Show who uses, and who is refused, most
    Top {
        /// Only this limit
        #[arg(long, value_name = "NAME")]
        limit: Option<String>,
        #[command(flatten)]
        to: Connection,
    },
    /// Show where a caller stands with each limit, and why; spends nothing
    Inspect {
        #[command(flatten)]
        who: WhoFlags,
        #[command(flatten)]
        parts: PartFlags,
        #[command(flatten)]
        to: Connection,
    },
    /// Clear a caller's usage and bans
    Reset {
        #[command(flatten)]
        who: WhoFlags,
        /// Only this limit
        #[arg(long, value_name = "NAME")]
        limit: Option<String>,
        #[command(flatten)]
        parts: PartFlags,
        #[command(flatten)]
        to: Connection,
    },
    /// Give a caller other numbers for a while
    #[command(subcommand)]
    Override(Override),
    /// Refuse a caller with 403 for a while
    Block {
        #[command(flatten)]
        who: WhoFlags,
        #[command(flatten)]
        terms: Terms,
        #[command(flatten)]
        to: Connection,
    },
    /// End a block early
    Unblock {
        #[command(flatten)]
        who: WhoFlags,
        #[command(flatten)]
        to: Connection,
    },
}

#[derive(Subcommand)]
pub enum Override {
    /// Set a caller's numbers for one limit
    Set {
        #[command(flatten)]
        who: WhoFlags,
        #[arg(long, value_name = "NAME")]
        limit: String,
        /// Such as 1000/min, or unlimited
        #[arg(long, required_unless_present = "concurrency")]
        rate: Option<String>,
        /// [default: the rate's count]
        #[arg(long, value_name = "N")]
        burst: Option<u64>,
        /// For a limit on requests in flight
        #[arg(long, value_name = "N")]
        concurrency: Option<u64>,
        #[command(flatten)]
        terms: Terms,
        #[command(flatten)]
        to: Connection,
    },
    /// List the overrides and blocks in force
    List(Connection),
    /// End a caller's overrides early
    Remove {
        #[command(flatten)]
        who: WhoFlags,
        /// Only that of this limit
        #[arg(long, value_name = "NAME")]
        limit: Option<String>,
        #[command(flatten)]
        to: Connection,
    },
}

#[derive(Args)]
#[group(required = true, multiple = false)]
pub struct WhoFlags {
    /// For IPv6, any address in the /64
    #[arg(long, value_name = "ADDR")]
    ip: Option<IpAddr>,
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
    /// Another part of a limit's key, such as path:id=42 or user=ann; or plan=pro
    #[arg(long = "part", value_name = "PART=VALUE")]
    parts: Vec<String>,
}

#[derive(Args)]
pub struct Terms {
    /// How long it lasts, such as 24h
    #[arg(long = "for", value_name = "DURATION")]
    duration: String,
    /// Why, for whoever comes across it
    #[arg(long, value_name = "TEXT")]
    reason: String,
}

impl WhoFlags {
    /// A key goes no further than this: only its digest is sent.
    fn read(self) -> anyhow::Result<Who> {
        let key = match self.api_key.as_deref() {
            Some("-") => Some(io::read_to_string(io::stdin())?),
            _ => self.api_key,
        };
        let key = key.map(|key| ApiKeyId::parse(key.trim())).transpose().map_err(Trouble::Wrong)?;
        let named = (self.ip.map(Subject::address))
            .or(self.tenant.map(|name| Subject::Tenant(name.into())))
            .or(self.user.map(|name| Subject::User(name.into())));
        named.or(key.map(Subject::ApiKey)).map(Who).context("nobody is named")
    }
}

impl PartFlags {
    fn read(&self) -> Result<api::Parts, Trouble> {
        let pair =
            |part: &String| part.split_once('=').map(|(name, value)| (name.into(), value.into()));
        let parts = self.parts.iter().map(pair).collect::<Option<_>>();
        parts.ok_or_else(|| Trouble::Wrong("--part is written PART=VALUE".into()))
    }
}

impl Operate {
    pub fn execute(self) -> anyhow::Result<()> {
        let ended = |decrees: &Vec<api::Decree>, out: &mut dyn Write| {
            decrees
                .iter()
                .try_for_each(|decree| writeln!(out, "Ended: {}.", reports::decree(decree)))
        };
        let set = |decree: &api::Decree, out: &mut dyn Write| {
            writeln!(
                out,
                "In force for {}: {}.",
                table::span(reports::seconds_until(decree.expires)),
                reports::decree(decree)
            )
        };
        match self {
            Self::Status(to) => {
                let status = to.call(&api::GetStatus {})?;
                to.print(&status, reports::status)?;
                reports::concern(&status)
                    .map_or(Ok(()), |concern| Err(Trouble::Unwell(concern).into()))
            }
            Self::Top { limit, to } => {
                let mut top = to.call(&api::GetTop {})?;
                top.limits.retain(|name, _| limit.as_ref().is_none_or(|wanted| wanted == name));
                if let Some(name) = limit.filter(|_| top.limits.is_empty()) {
                    return Err(Trouble::NotFound(format!("there is no limit {name:?}")).into());
                }
                to.print(&top, reports::top)
            }
            Self::Inspect { who, parts, to } => to
                .run(&api::Inspect { who: who.read()?, parts: parts.read()? }, reports::inspection),
            Self::Reset { who, limit, parts, to } => to.run(
                &api::Reset { who: who.read()?, parts: parts.read()?, limit },
                reports::cleared,
            ),
            Self::Override(Override::Set {
                who,
                limit,
                rate,
                burst,
                concurrency,
                terms: Terms { duration, reason },
                to,
            }) => {
                let numbers = api::Numbers { rate, burst, concurrency };
                to.run(
                    &api::SetOverride { who: who.read()?, limit, numbers, duration, reason },
                    set,
                )
            }
            Self::Override(Override::List(to)) => {
                to.run(&api::ListDecrees {}, |decrees, out| reports::decrees(decrees, out))
            }
            Self::Override(Override::Remove { who, limit, to }) => {
                to.run(&api::RemoveOverride { who: who.read()?, limit }, ended)
            }
            Self::Block { who, terms: Terms { duration, reason }, to } => {
                to.run(&api::Block { who: who.read()?, duration, reason }, set)
            }
            Self::Unblock { who, to } => to.run(&api::Unblock { who: who.read()? }, ended),
        }
    }
}
