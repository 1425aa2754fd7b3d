//! `status`, `top` and `audit`: what the instances say, put together.

use std::collections::{BTreeMap, BTreeSet};

use super::Admin;
use super::api::{
    Actor, Audit, GetAudit, GetStatus, GetTop, Instance, LimitSummary, Problem, Ranked, Rankings,
    Rates, Status, Top,
};
use super::instance_registry::FleetReports;
use super::instance_report::{Report, ranked};
use crate::algorithm::Algorithm;
use crate::policy::Limit;
use crate::telemetry::top_callers;

impl Admin {
    pub(super) async fn status(&self, _: GetStatus, by: &Actor) -> Result<Status, Problem> {
        self.probe_all().await;
        let FleetReports { reports, incomplete } = self.fleet_reports().await;
        let (missing, incomplete) = match incomplete {
            None => match self.missing_instances().await {
                Ok(missing) => (missing, None),
                Err(cause) => (Vec::new(), Some(cause.to_string())),
            },
            Some(cause) => (Vec::new(), Some(cause)),
        };
        let config = self.config();
        let limits =
            config.limiter.policy.all_limits().map(|limit| limit_status(limit, &reports)).collect();

        let mut instances: Vec<_> = reports.into_iter().map(|report| report.instance).collect();
        // One that crashed is no problem once an instance with its name is back.
        let live = instances.iter().filter(|own| !own.silent);
        let live: BTreeSet<_> = live.map(|own| own.name.clone()).collect();
        instances.retain(|own| !own.silent || !live.contains(&own.name));
        instances.sort_by(|a, b| (&a.name, a.started).cmp(&(&b.name, b.started)));
        let configs_differ = configs_differ(&instances);

        Ok(Status {
            store: self.store.to_string(),
            incomplete,
            configs_differ,
            instances,
            missing,
            limits,
            actor: by.clone(),
        })
    }

    pub(super) async fn audit_entries(&self, _: GetAudit, _: &Actor) -> Result<Audit, Problem> {
        Ok(self.audit.read().await?)
    }

    pub(super) async fn top(&self, _: GetTop, _: &Actor) -> Result<Top, Problem> {
        let FleetReports { reports, incomplete } = self.fleet_reports().await;
        let config = self.config();
        let names = config.limiter.policy.all_limits().map(Limit::name);
        let limits = names.map(|name| (name.into(), rankings(name, &reports))).collect();
        Ok(Top { minutes: top_callers::MINUTES, incomplete, limits })
    }
}

/// A proxy and a decision service may share a Redis, each with a config of its own.
fn configs_differ(instances: &[Instance]) -> bool {
    let mut digests = BTreeMap::new();
    instances.iter().filter(|instance| !instance.silent).any(|instance| {
        let earlier = digests.insert(&instance.front_ends, &instance.config_digest);
        earlier.is_some_and(|digest| *digest != instance.config_digest)
    })
}

fn limit_status(limit: &Limit, reports: &[Report]) -> LimitSummary {
    let live = reports.iter().filter(|report| !report.instance.silent);
    let mut total = Rates::default();
    for rates in live.filter_map(|report| report.rates(limit.name())) {
        total.admitted += rates.admitted;
        total.refused += rates.refused;
        total.would_refuse += rates.would_refuse;
    }

    LimitSummary {
        name: limit.name().into(),
        mode: limit.mode.name().into(),
        concurrency: limit.algorithm == Algorithm::Concurrency,
        description: format!("{}, by {}", limit.allowances.own.in_words(limit.unit), limit.key),
        rates: total,
    }
}

fn rankings(limit: &str, reports: &[Report]) -> Rankings {
    let each = || reports.iter().filter_map(|report| report.rankings(limit));
    Rankings {
        heaviest: merge(each().flat_map(|rankings| &rankings.heaviest)),
        most_refused: merge(each().flat_map(|rankings| &rankings.most_refused)),
    }
}

fn merge<'a>(rows: impl Iterator<Item = &'a Ranked>) -> Vec<Ranked> {
    let counts = rows.map(|row| (row.who.0.clone(), row.requests));
    ranked(top_callers::rank(counts, top_callers::RANKED), top_callers::RANKED)
}
