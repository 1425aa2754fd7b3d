//! `inspect` and `reset`.

use futures_util::future::try_join_all;
use http::StatusCode;
use tracing::info;

use super::Admin;
use super::api::{Cleared, Inspect, Inspection, Problem, Reset, Standing, Usage};
use super::description::Description;
use crate::algorithm::{Algorithm, Check, Digest, Scope, seconds_up};
use crate::clock;
use crate::policy::{Caller, KeyPart, Limit};
use crate::proxy::Snapshot;
use crate::store::Store;

pub fn limit_named<'s>(snapshot: &'s Snapshot, name: &str) -> Result<&'s Limit, Problem> {
    let policy = &snapshot.rules.policy;
    policy.limit(name).ok_or_else(|| {
        let advice = crate::config::suggest(name, policy.all_limits().map(Limit::name));
        Problem::new(StatusCode::NOT_FOUND, format!("there is no limit {name:?}; {advice}"))
    })
}

impl Admin {
    pub(super) async fn inspect(
        &self,
        Inspect { who, parts }: Inspect,
    ) -> Result<Inspection, Problem> {
        let snapshot = self.proxy.snapshot();
        self.decrees.sync(&snapshot).await?;
        let refusals = self.fleet.refusals(self, &who).await;
        let description =
            Description::new(&snapshot.rules.identifier, &who.0, &parts, refusals.first())?;
        let (policy, caller) = (&snapshot.rules.policy, &description.caller);

        let (mut standings, mut skipped) = (Vec::new(), Vec::new());
        for limit in policy.all_limits() {
            match description.digest(limit) {
                Ok(digest) => standings.push(self.standing(&snapshot, limit, digest, caller)),
                Err(needs) => skipped.push(needs),
            }
        }
        let mut decrees = self.decrees.all();
        decrees.retain(|decree| caller.subjects().any(|name| name == decree.who.0));
        let listed = [("denied", &policy.deny), ("exempt", &policy.exempt)];
        let rule = description
            .address
            .and_then(|ip| listed.iter().find(|(_, networks)| networks.contains(ip)));
        Ok(Inspection {
            tenant: caller.tenant.as_deref().map(Into::into),
            plan: caller.plan.as_deref().map(Into::into),
            address_rule: rule.map(|(rule, _)| rule.to_string()),
            limits: try_join_all(standings).await?,
            skipped,
            decrees,
            refusals,
            who,
        })
    }

    async fn standing(
        &self,
        snapshot: &Snapshot,
        limit: &Limit,
        digest: Digest,
        caller: &Caller,
    ) -> Result<Standing, Problem> {
        let (allowance, tier) = snapshot.tuning.allowance(limit, caller);
        let mut usage = None;
        if let Some(quota) = allowance.quota() {
            // Only a ban makes a free request wait, and without it the true usage shows.
            let check = limit.check(digest, quota, limit.costs.default, 0);
            let (free, unbanned) =
                (Check { cost: 0, ..check.clone() }, Check { ban: None, ..check });
            let (ban, outcome) =
                tokio::try_join!(self.store.peek(&free), self.store.peek(&unbanned))?;
            let unshared = limit.scope == Scope::Local
                || (limit.scope == Scope::Partitioned && free.is_slot());
            usage = Some(Usage {
                capacity: quota.capacity(),
                remaining: outcome.remaining,
                retry_after: seconds_up(outcome.wait.max(ban.wait).unwrap_or_default()),
                full_after: if outcome.remaining == quota.capacity() {
                    0
                } else {
                    seconds_up(outcome.reset.since(clock::now()))
                },
                banned_for: ban.wait.map(seconds_up),
                this_instance_only: unshared && matches!(self.store, Store::Redis(_)),
            });
        }
        let (allowance, source) = (allowance.to_string(), tier.name().into());
        Ok(Standing {
            limit: limit.name().into(),
            mode: limit.mode.name().into(),
            allowance,
            source,
            usage,
        })
    }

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
            let overridden = snapshot.tuning.allowance(limit, &description.caller).0.quota();
            match (
                description.digest(limit),
                overridden.or_else(|| limit.allowances.quotas().next()),
            ) {
                (Ok(digest), Some(quota)) => checks.push(limit.check(digest, quota, 0, 0)),
                (Ok(_), None) => {}
                (Err(needs), _) => skipped.push(needs),
            }
        }
        if checks.is_empty() {
            let needs: Vec<_> = skipped
                .iter()
                .map(|it| format!("; `{}` needs the part {}", it.limit, it.needs))
                .collect();
            return Err(Problem::invalid(format!("there is nothing to reset{}", needs.concat())));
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
