//! `reset`: clears a caller's usage and bans.

use std::collections::BTreeSet;

use futures_util::future::try_join_all;
use tokio::time::Instant;
use tracing::info;

use super::api::{Action, Actor, Cleared, LeftAlone, Problem, Reset, Skipped};
use super::audit::check_reason;
use super::caller_query::{CallerQuery, subject_of};
use super::{Admin, reset_scope};
use crate::algorithm::Algorithm;
use crate::policy::{KeyPart, Limit};

impl Admin {
    pub(super) async fn reset(
        &self,
        Reset { who, parts, limit, reason }: Reset,
        by: &Actor,
    ) -> Result<Cleared, Problem> {
        check_reason(reason.as_deref())?;
        let subject = subject_of(who.as_ref(), &parts)?;
        let config = self.config();
        let named = limit.as_deref().map(|name| config.limit_named(name)).transpose()?;
        if named.is_some_and(|limit| limit.algorithm == Algorithm::Concurrency) {
            return Err(Problem::invalid("slots are requests in flight, and free themselves"));
        }

        let refusals = self.recent_refusals(who.as_ref()).await;
        let identity = &config.limiter.identity;
        let query = CallerQuery::new(identity, &subject, &parts, refusals.first(), Instant::now())?;
        let wanted = |limit: &&Limit| match named {
            Some(named) => named.index == limit.index,
            None => limit.algorithm != Algorithm::Concurrency,
        };

        let (mut checks, mut skipped, mut left_alone) = (Vec::new(), Vec::new(), Vec::new());
        let mut keys = BTreeSet::new();
        for limit in config.limiter.policy.all_limits().filter(wanted) {
            if let Some(shared) =
                reset_scope::left_alone(identity, &subject, &query, limit, named.is_some())
            {
                left_alone.push(shared);
                continue;
            }
            // What everyone shares is cleared only when it is asked for by name.
            if named.is_none() && !limit.key.parts().iter().any(KeyPart::can_be_address) {
                continue;
            }
            let (allowance, _) = config.limiter.overrides.allowance(limit, &query.caller);
            let quotas = allowance.quota().into_iter().chain(limit.allowances.quotas());
            match query.digest(limit) {
                Ok(digest) => {
                    let mut each = quotas.map(|quota| limit.check(digest, quota, 0, 0)).peekable();
                    checks.extend(each.peek().cloned());
                    keys.extend(each.flat_map(|check| [check.key(), check.count_key()]));
                }
                Err(needs) => skipped.push(needs),
            }
        }
        if checks.is_empty() {
            return Err(nothing_to_reset(&skipped, &left_alone));
        }

        try_join_all(checks.iter().map(|check| self.store.reset(check))).await?;
        self.overrides.announce_reset(keys).await?;
        self.commit().await?;

        let limits: Vec<String> = checks.iter().map(|check| check.limit.name().into()).collect();
        info!(
            actor = by.name,
            who = who.as_ref().map(|who| self.metrics.pseudonym(&who.0)),
            limits = limits.join(" "),
            reason,
            "an operator reset usage"
        );
        // A part's value may be a secret, such as a cookie, so only its name is kept.
        let detail =
            parts.keys().fold(limits.join(", "), |detail, part| format!("{detail}; by {part}"));
        self.audit.record(by, Action::Reset, who, detail, reason).await;
        Ok(Cleared { limits, skipped, left_alone })
    }
}

fn nothing_to_reset(skipped: &[Skipped], left_alone: &[LeftAlone]) -> Problem {
    let mut detail = String::from("there is nothing to reset");
    for Skipped { limit, needs } in skipped {
        detail += &format!("; `{limit}` needs the part {needs}");
    }
    for shared in left_alone {
        detail += &format!("; {shared}");
    }
    Problem::invalid(detail)
}
