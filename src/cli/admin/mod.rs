//! The commands that call the admin API.

mod client;
mod flags;
mod overrides;
mod reports;
mod usage;

use anyhow::bail;
use clap::Subcommand;

use self::client::AdminClientArgs;
use self::flags::{ExpiryAndReason, OptionalReason, PartFlags, WhoFlags};
use self::overrides::Override;
use self::reports::{caller, fleet};
use super::exit::CliError;
use crate::admin::api;

#[derive(Subcommand)]
pub enum AdminCommand {
    /// Show the fleet's health; exits with 3 if it needs attention
    Status(AdminClientArgs),
    /// Show who uses, and who is refused, most
    Top {
        /// Only this limit
        #[arg(long, value_name = "NAME")]
        limit: Option<String>,
        #[command(flatten)]
        to: AdminClientArgs,
    },
    /// Show where a caller stands with each limit, and why; spends nothing
    #[command(mut_group("WhoFlags", |group| group.required(false)))]
    Inspect {
        #[command(flatten)]
        who: Option<WhoFlags>,
        #[command(flatten)]
        parts: PartFlags,
        #[command(flatten)]
        to: AdminClientArgs,
    },
    /// Clear a caller's usage and bans
    #[command(mut_group("WhoFlags", |group| group.required(false)))]
    Reset {
        #[command(flatten)]
        who: Option<WhoFlags>,
        /// Only this limit
        #[arg(long, value_name = "NAME")]
        limit: Option<String>,
        #[command(flatten)]
        parts: PartFlags,
        #[command(flatten)]
        why: OptionalReason,
        #[command(flatten)]
        to: AdminClientArgs,
    },
    /// Give a caller other numbers for a while
    #[command(subcommand)]
    Override(Override),
    /// Refuse a caller with 403 for a while
    Block {
        #[command(flatten)]
        who: WhoFlags,
        #[command(flatten)]
        terms: ExpiryAndReason,
        #[command(flatten)]
        to: AdminClientArgs,
    },
    /// End a block early
    Unblock {
        #[command(flatten)]
        who: WhoFlags,
        #[command(flatten)]
        why: OptionalReason,
        #[command(flatten)]
        to: AdminClientArgs,
    },
    /// Show or export what callers have used, for limits with `record`
    #[command(mut_group("WhoFlags", |group| group.required(false)))]
    Usage(usage::Usage),
    /// List who changed what, when and why
    Audit(AdminClientArgs),
}

impl AdminCommand {
    pub fn execute(self) -> anyhow::Result<()> {
        match self {
            Self::Status(to) => status(&to),
            Self::Top { limit, to } => top(limit.as_deref(), &to),
            Self::Inspect { who, parts, to } => {
                let who = who.map(WhoFlags::read_with_key).transpose()?;
                let request = api::Inspect { parts: parts.read(who.is_some())?, who };
                to.run(&request, caller::inspection)
            }
            Self::Reset { who, limit, parts, why, to } => {
                let who = who.map(WhoFlags::read).transpose()?;
                let request = api::Reset {
                    parts: parts.read(who.is_some())?,
                    who,
                    limit,
                    reason: why.reason,
                };
                to.run(&request, caller::cleared)
            }
            Self::Override(command) => command.execute(),
            Self::Block { who, terms: ExpiryAndReason { duration, reason }, to } => to.run(
                &api::Block { who: who.read()?, duration, reason },
                reports::overrides::in_force,
            ),
            Self::Usage(usage) => usage.execute(),
            Self::Audit(to) => to.run(&api::GetAudit {}, fleet::audit),
            Self::Unblock { who, why, to } => to
                .run(&api::Unblock { who: who.read()?, reason: why.reason }, |ended, out| {
                    reports::overrides::ended(ended, out)
                }),
        }
    }
}

fn status(to: &AdminClientArgs) -> anyhow::Result<()> {
    let status = to.call(&api::GetStatus {})?;
    to.print(&status, fleet::status)?;

    let concerns = fleet::concerns(&status);
    if !concerns.is_empty() {
        bail!(CliError::Unhealthy(concerns.join("\n")));
    }
    Ok(())
}

fn top(limit: Option<&str>, to: &AdminClientArgs) -> anyhow::Result<()> {
    let mut top = to.call(&api::GetTop {})?;
    if let Some(wanted) = limit {
        top.limits.retain(|name, _| name == wanted);
        if top.limits.is_empty() {
            bail!(CliError::NotFound(format!("there is no limit {wanted:?}")));
        }
    }
    to.print(&top, fleet::top)
}
