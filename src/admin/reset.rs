//! `reset`: clears a caller's usage and bans.

use futures_util::future::try_join_all;
use tracing::info;

use super::api::{Cleared, Problem, Reset, Skipped};
use super::description::Description;
use super::{Admin, limit_named};
use crate::algorithm::{Algorithm, Check};
use crate::policy::{KeyPart, Limit};

impl Admin {
    pub(super) async fn reset(
        &self,
        Reset { who, parts, limit }: Reset,
    ) -> Result<Cleared, Problem> {
        let snapshot = self.proxy.snapshot();
        let named = limit.as_deref().map(|name| limit_named(&snapshot, name)).transpose()?;
        if named.is_some_and(|limit| limit.algorithm == Algorithm::Concurrency) {
            return Err(Problem::invalid("slots are requests in flight, and free themselves"));
        }

        let refusals = self.fleet.refusals(self, &who).await;
        let description =
            Description::new(&snapshot.rules.identifier, &who.0, &parts, refusals.first())?;
        // What everyone shares is cleared only when it is asked for by name.
        let wanted = |limit: &&Limit| match named {
            Some(named) => named.index == limit.index,
            None => {
                limit.algorithm != Algorithm::Concurrency
                    && limit.key.parts().iter().any(KeyPart::can_be_address)
            }
        };

        let (mut checks, mut skipped) = (Vec::new(), Vec::new());
        for limit in snapshot.rules.policy.all_limits().filter(wanted) {
            let (allowance, _) = snapshot.tuning.allowance(limit, &description.caller);
            let quota = allowance.quota().or_else(|| limit.allowances.quotas().next());
            match description.digest(limit) {
                Ok(digest) => checks.extend(quota.map(|quota| limit.check(digest, quota, 0, 0))),
                Err(needs) => skipped.push(needs),
            }
        }
        if checks.is_empty() {
            return Err(nothing_to_reset(&skipped));
        }

        try_join_all(checks.iter().map(|check| self.store.reset(check))).await?;
        self.decrees.announce_reset(checks.iter().map(Check::key).collect(), &snapshot).await?;

        let limits: Vec<String> = checks.iter().map(|check| check.counter.name().into()).collect();
        info!(
            who = self.metrics.pseudonym(&who.0),
            limits = limits.join(" "),
            "an operator reset usage"
        );
        Ok(Cleared { limits, skipped })
    }
}

fn nothing_to_reset(skipped: &[Skipped]) -> Problem {
    let mut detail = String::from("there is nothing to reset");
    for Skipped { limit, needs } in skipped {
        detail += &format!("; `{limit}` needs the part {needs}");
    }
    Problem::invalid(detail)
}
