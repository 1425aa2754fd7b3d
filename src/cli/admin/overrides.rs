//! `tidegate override`.

use clap::Subcommand;

use super::client::AdminClientArgs;
use super::flags::{ExpiryAndReason, OptionalReason, WhoFlags};
use super::reports::overrides;
use crate::admin::api;

#[derive(Subcommand)]
pub enum Override {
    /// Set a caller's numbers for one limit
    Set {
        #[command(flatten)]
        who: WhoFlags,
        #[arg(long, value_name = "NAME")]
        limit: String,
        /// Such as 1000/min, '90000 tokens/min', '$100/day' or unlimited
        #[arg(long, required_unless_present = "concurrency")]
        rate: Option<String>,
        /// [default: the rate's count]
        #[arg(long, value_name = "N")]
        burst: Option<u64>,
        /// For a limit on requests in flight
        #[arg(long, value_name = "N")]
        concurrency: Option<u64>,
        #[command(flatten)]
        terms: ExpiryAndReason,
        #[command(flatten)]
        to: AdminClientArgs,
    },
    /// List the overrides and blocks in force
    List(AdminClientArgs),
    /// End a caller's overrides early
    Remove {
        #[command(flatten)]
        who: WhoFlags,
        /// Only that of this limit
        #[arg(long, value_name = "NAME")]
        limit: Option<String>,
        #[command(flatten)]
        why: OptionalReason,
        #[command(flatten)]
        to: AdminClientArgs,
    },
}

impl Override {
    pub fn execute(self) -> anyhow::Result<()> {
        match self {
            Self::Set { who, limit, rate, burst, concurrency, terms, to } => {
                let ExpiryAndReason { duration, reason } = terms;
                let numbers = api::Numbers { rate, burst, concurrency };
                let request =
                    api::SetOverride { who: who.read()?, limit, numbers, duration, reason };
                to.run(&request, overrides::in_force)
            }
            Self::List(to) => to.run(&api::ListOverrides {}, |all, out| overrides::list(all, out)),
            Self::Remove { who, limit, why, to } => {
                let request = api::RemoveOverride { who: who.read()?, limit, reason: why.reason };
                to.run(&request, |ended, out| overrides::ended(ended, out))
            }
        }
    }
}
