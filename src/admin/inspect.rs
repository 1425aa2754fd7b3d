//! `inspect`: where a caller stands with each limit. It spends nothing.

use std::collections::BTreeMap;

use futures_util::future::try_join_all;
use tokio::time::Instant;

use super::Admin;
use super::api::{
    Actor, Inspect, Inspection, OverrideOrBlock, Problem, Refusal, RefusalTotal, Standing, Usage,
    WhoWithKey,
};
use super::caller_query::{CallerQuery, PlanSource, subject_of};
use super::overrides::overridable;
use crate::algorithm::{CallerKey, Quota, seconds_up};
use crate::clock;
use crate::identity::IdentityResolver;
use crate::limiter::Limiter;
use crate::policy::{Caller, Limit, QuotaSource, Subject};

const REFUSALS_SHOWN: usize = 20;

impl Admin {
    pub(super) async fn inspect(
        &self,
        Inspect { who, parts }: Inspect,
        _: &Actor,
    ) -> Result<Inspection, Problem> {
        let (who, key) = who.map_or((None, None), |WhoWithKey { who, key }| (Some(who), key));
        let subject = subject_of(who.as_ref(), &parts)?;
        let config = self.config();
        self.sync_overrides(&config).await?;
        let (identity, asked) = (&config.limiter.identity, Instant::now());
        if let Some(key) = key {
            identity.refresh_key(key.as_bytes()).await;
        }
        let refusals = self.recent_refusals(who.as_ref()).await;
        let query = CallerQuery::new(identity, &subject, &parts, refusals.first(), asked)?;
        let (policy, caller) = (&config.limiter.policy, &query.caller);

        let (mut standings, mut skipped) = (Vec::new(), Vec::new());
        for limit in policy.all_limits() {
            match query.digest(limit) {
                Ok(digest) => standings.push(self.standing(&config.limiter, limit, digest, &query)),
                Err(needs) => skipped.push(needs),
            }
        }

        let mut decrees = self.overrides.all();
        decrees.retain(|decree| concerns(decree, identity, &subject, &query));
        let address_rule = match query.address {
            Some(ip) if policy.deny.contains(ip) => Some("denied".into()),
            Some(ip) if policy.exempt.contains(ip) => Some("exempt".into()),
            _ => None,
        };

        let unknown_key =
            matches!(subject, Subject::ApiKey(id) if identity.is_unknown_key(id, asked));
        let note = match query.plan_source {
            _ if unknown_key => Some("This key is unknown, so its requests count as anonymous."),
            _ if policy.all_limits().all(|limit| limit.allowances.plans.is_empty()) => None,
            PlanSource::Unknown => Some("The plan is unknown; give it as the part plan=NAME."),
            PlanSource::LastRefusal => Some(
                "The plan is that of the last refusal; if it has changed, give the part plan=NAME.",
            ),
            PlanSource::Current => None,
        };

        Ok(Inspection {
            notes: note.into_iter().map(Into::into).collect(),
            tenant: caller.tenant.as_deref().map(Into::into),
            plan: caller.plan.as_deref().map(Into::into),
            address_rule,
            limits: try_join_all(standings).await?,
            skipped,
            decrees,
            refusal_totals: totals(&refusals),
            refusals: refusals.into_iter().take(REFUSALS_SHOWN).collect(),
            overridable: who.iter().flat_map(|who| overridable(identity, policy, &who.0)).collect(),
            unknown_key,
            who,
        })
    }

    async fn standing(
        &self,
        limiter: &Limiter,
        limit: &Limit,
        digest: CallerKey,
        CallerQuery { caller, plan_source, .. }: &CallerQuery,
    ) -> Result<Standing, Problem> {
        let (allowance, source) = limiter.overrides.allowance(limit, caller);
        let mut standing = Standing {
            limit: limit.name().into(),
            mode: limit.mode.name().into(),
            allowance: allowance.in_words(limit.unit),
            unit: limit.unit,
            recorded: limit.is_recorded(),
            source: source.name().into(),
            usage: None,
            used: None,
        };

        let plans = &limit.allowances.plans;
        if *plan_source == PlanSource::Unknown
            && source == QuotaSource::Default
            && !plans.is_empty()
        {
            (standing.allowance, standing.source) = ("plan unknown".into(), "unknown".into());
            for quota in
                plans.values().chain([&allowance]).filter_map(|allowance| allowance.quota())
            {
                let usage = self.usage(limiter, limit, digest, quota).await?;
                standing.used = standing.used.max(Some(usage.capacity - usage.remaining));
            }
        } else if let Some(quota) = allowance.quota() {
            standing.usage = Some(self.usage(limiter, limit, digest, quota).await?);
        }
        Ok(standing)
    }

    async fn usage(
        &self,
        limiter: &Limiter,
        limit: &Limit,
        digest: CallerKey,
        quota: Quota,
    ) -> Result<Usage, Problem> {
        let caller = limiter.peek(&self.store, limit, digest, quota).await?;
        let status = caller.status;
        let is_full = status.remaining == quota.capacity();
        Ok(Usage {
            capacity: quota.capacity(),
            remaining: status.remaining,
            retry_after: seconds_up(status.wait.max(caller.ban_left).unwrap_or_default()),
            full_after: if is_full { 0 } else { seconds_up(status.reset.since(clock::now())) },
            banned_for: caller.ban_left.map(seconds_up),
            this_instance_only: caller.is_this_instance_only,
        })
    }
}

fn concerns(
    decree: &OverrideOrBlock,
    identity: &IdentityResolver,
    subject: &Subject,
    query: &CallerQuery,
) -> bool {
    match (&decree.who.0, subject) {
        // A range such as 0.0.0.0/8 would cover the placeholder.
        (Subject::Range(_), _) if query.address.is_none() => false,
        (name, _) if name.covers(&query.caller) => true,
        (Subject::ApiKey(id), Subject::Tenant(_) | Subject::User(_)) if decree.limit.is_none() => {
            let mut owner = Caller::anonymous(query.caller.ip);
            identity.describe_key(*id, &mut owner);
            subject.covers(&owner)
        }
        _ => false,
    }
}

fn totals(refusals: &[Refusal]) -> BTreeMap<String, RefusalTotal> {
    let mut totals = BTreeMap::<_, RefusalTotal>::new();
    for refusal in refusals {
        let total = totals.entry(refusal.limit.clone()).or_default();
        total.count += refusal.count;
        total.last = total.last.max(refusal.last);
    }
    totals
}
