//! Setting, listing and ending overrides and blocks.

use std::collections::BTreeSet;
use std::time::Duration;

use http::StatusCode;
use tracing::info;

use super::api::{
    Action, Actor, Block, Issued, ListOverrides, Numbers, OverrideOrBlock, Problem, RemoveOverride,
    SetOverride, Unblock, Who,
};
use super::audit::check_reason;
use super::caller_query::{CallerQuery, check_listed};
use super::{Admin, override_store};
use crate::clock;
use crate::config::{Parse, nearest};
use crate::identity::IdentityResolver;
use crate::policy::{Limit, Policy, Subject};
use crate::store::Unavailable;
use crate::store::persist::Saver;

impl Admin {
    pub(super) async fn list(
        &self,
        _: ListOverrides,
        _: &Actor,
    ) -> Result<Vec<OverrideOrBlock>, Problem> {
        // During an outage, our copy is what is in force.
        self.sync().await;
        Ok(self.overrides.all())
    }

    pub(super) async fn set_override(
        &self,
        request: SetOverride,
        by: &Actor,
    ) -> Result<Issued, Problem> {
        let SetOverride { who, limit, numbers, duration, reason } = request;
        let config = self.config();
        let named = config.limit_named(&limit)?;
        check_override(&config.limiter.identity, named, &who.0, &numbers)?;
        self.add(who, Some((limit, numbers)), &duration, reason, by).await
    }

    pub(super) async fn block(&self, request: Block, by: &Actor) -> Result<Issued, Problem> {
        self.add(request.who, None, &request.duration, request.reason, by).await
    }

    pub(super) async fn remove_override(
        &self,
        RemoveOverride { who, limit, reason }: RemoveOverride,
        by: &Actor,
    ) -> Result<Vec<Issued>, Problem> {
        self.sync_overrides(&self.config()).await?;
        let wanted = |decree: &OverrideOrBlock| {
            decree.limit.is_some() && (limit.is_none() || decree.limit == limit)
        };
        self.revoke(&who, Action::RemoveOverride, wanted, reason, by).await
    }

    pub(super) async fn unblock(
        &self,
        Unblock { who, reason }: Unblock,
        by: &Actor,
    ) -> Result<Vec<Issued>, Problem> {
        self.sync().await;
        self.revoke(&who, Action::Unblock, |decree| decree.limit.is_none(), reason, by).await
    }

    async fn add(
        &self,
        who: Who,
        numbers: Option<(String, Numbers)>,
        duration: &str,
        reason: String,
        by: &Actor,
    ) -> Result<Issued, Problem> {
        let config = self.config();
        check_identifiable(&config.limiter.identity, &who.0)?;
        let span = Duration::parse(duration).map_err(Problem::invalid)?;
        check_reason(Some(&reason))?;

        let lasting = format!("for {}", humantime::format_duration(span));
        let (action, what, detail) = match &numbers {
            Some((limit, numbers)) => {
                (Action::Override, "an override", format!("{numbers} on {limit}, {lasting}"))
            }
            None => (Action::Block, "a block", lasting),
        };
        let (limit, numbers) = numbers.unzip();
        let expires = (clock::now() + span).unix_seconds_up();
        let decree = OverrideOrBlock { who, limit, numbers, reason, expires };
        let outage = self.overrides.set(&decree, span).await?;

        let numbers = decree.numbers.as_ref();
        info!(
            actor = by.name,
            who = self.metrics.pseudonym(&decree.who.0),
            limit = decree.limit,
            rate = numbers.and_then(|numbers| numbers.rate.as_deref()),
            burst = numbers.and_then(|numbers| numbers.burst),
            concurrency = numbers.and_then(|numbers| numbers.concurrency),
            duration,
            reason = decree.reason,
            "an operator set {what}"
        );

        self.commit().await?;
        self.audit
            .record(by, action, Some(decree.who.clone()), detail, Some(decree.reason.clone()))
            .await;
        let unsaved = self.saver.as_ref().and_then(Saver::failure);
        let unsaved = unsaved.filter(|_| outage.is_some() || self.store.redis().is_none());
        let unsaved = unsaved
            .map(|cause| format!("a restart will end this, since it cannot be saved: {cause}"));
        let warnings =
            [outage.as_ref().map(only_here), self.unseen_tenant(&decree.who).await, unsaved];
        Ok(Issued { decree, warnings: warnings.into_iter().flatten().collect() })
    }

    /// Where the config cannot list every tenant, a misspelt one shows only by never having called.
    async fn unseen_tenant(&self, who: &Who) -> Option<String> {
        let Subject::Tenant(name) = &who.0 else { return None };
        let mut known: BTreeSet<_> = self.config().limiter.identity.known_tenants().collect();
        known.extend(self.metrics.tenants());
        if known.contains(name) {
            return None;
        }
        for report in self.fleet_reports().await.reports {
            known.extend(report.tenants().cloned());
        }
        (!known.contains(name)).then(|| {
            let advice = nearest(name, known.iter().map(|known| &**known));
            let advice = advice.map(|nearest| format!("; did you mean {nearest:?}?"));
            format!("no tenant {name:?} has been seen lately{}", advice.unwrap_or_default())
        })
    }

    async fn revoke(
        &self,
        who: &Who,
        action: Action,
        wanted: impl Fn(&OverrideOrBlock) -> bool,
        reason: Option<String>,
        by: &Actor,
    ) -> Result<Vec<Issued>, Problem> {
        check_reason(reason.as_deref())?;
        let what = if action == Action::Unblock { "block" } else { "override" };
        let mut ended = Vec::new();
        for decree in self.overrides.all().into_iter().filter(|own| own.who == *who && wanted(own))
        {
            let warnings = self.overrides.end(&decree).await?.iter().map(only_here).collect();
            let limit = &decree.limit;
            info!(
                actor = by.name,
                who = self.metrics.pseudonym(&who.0),
                limit,
                reason,
                "an operator ended the {what}"
            );
            self.commit().await?;
            self.audit
                .record(
                    by,
                    action,
                    Some(who.clone()),
                    limit.clone().unwrap_or_default(),
                    reason.clone(),
                )
                .await;
            ended.push(Issued { decree, warnings });
        }
        if ended.is_empty() {
            let detail = format!("{} has no such {what}", who.0);
            return Err(Problem::new(StatusCode::NOT_FOUND, detail));
        }
        Ok(ended)
    }
}

fn only_here(cause: &Unavailable) -> String {
    format!("this holds on this instance alone, and reaches the others when Redis is back: {cause}")
}

fn check_identifiable(identity: &IdentityResolver, subject: &Subject) -> Result<(), Problem> {
    let possible = match subject {
        Subject::Tenant(_) => identity.capabilities().tenants(),
        Subject::User(_) => identity.capabilities().users,
        Subject::Range(_) | Subject::Ip(_) | Subject::ApiKey(_) => true,
    };
    if !possible {
        return Err(Problem::invalid(format!("nothing in the config can identify {subject}")));
    }
    check_listed(identity, subject)
}

/// The limits on which an override for `subject` would be accepted.
pub fn overridable(identity: &IdentityResolver, policy: &Policy, subject: &Subject) -> Vec<String> {
    let query =
        check_identifiable(identity, subject).and_then(|()| CallerQuery::of(identity, subject));
    let Ok(query) = query else { return Vec::new() };
    let fitting = policy.all_limits().filter(|limit| query.can_be_singled_out(subject, limit));
    fitting.map(|limit| limit.name().into()).collect()
}

fn check_override(
    identity: &IdentityResolver,
    limit: &Limit,
    subject: &Subject,
    numbers: &Numbers,
) -> Result<(), Problem> {
    let (name, key, dearest) = (limit.name(), &limit.key, limit.costs.max());
    let given = override_store::allowance(limit, numbers)?.quota();
    if given.is_some_and(|quota| quota.capacity() < dearest) {
        let detail = format!("a request can cost {dearest}, which is more than this allows");
        return Err(Problem::invalid(detail));
    }

    let query = CallerQuery::of(identity, subject)?;
    if !query.can_be_singled_out(subject, limit) {
        let detail =
            format!("`{name}` is keyed on {key}, so it cannot treat {subject} differently");
        return Err(Problem::invalid(detail));
    }

    Ok(())
}
