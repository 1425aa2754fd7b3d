//! `status` and `top`. Each instance pins a report to a board, and whichever is asked adds them up.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::Admin;
use super::api::{
    GetStatus, GetTop, Instance, LimitStatus, Problem, Ranked, Rankings, Rates, Refusal, Status,
    Top, Who,
};
use crate::algorithm::{Algorithm, Timestamp};
use crate::clock;
use crate::policy::Limit;
use crate::store::{Board, Store, Unavailable};
use crate::telemetry::watch::{self, Activity, Ranking};

/// How long a report stands, and how often one is repeated when there is nothing new.
const LIFETIME: Duration = Duration::from_secs(12);
const REPEAT: Duration = Duration::from_secs(3);
const SILENT_AFTER: Duration = Duration::from_secs(6);
/// With many limits, each ranks fewer callers, so that a report stays small.
const MAX_RANKED: usize = 2000;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Report {
    instance: Instance,
    limits: BTreeMap<String, (Rates, Rankings)>,
    refusals: Vec<Refusal>,
}

pub struct Fleet {
    board: Board,
    id: String,
    name: String,
    started: u64,
    published: Mutex<Option<Published>>,
}

struct Published {
    report: Report,
    at: Instant,
    took: Duration,
}

fn unix_seconds(time: Timestamp) -> u64 {
    time.since(Timestamp::EPOCH).as_secs()
}

fn ranked(ranking: Ranking, most: usize) -> Vec<Ranked> {
    ranking
        .into_iter()
        .take(most)
        .map(|(subject, requests)| Ranked { who: Who(subject), requests })
        .collect()
}

impl Fleet {
    pub fn new(store: Store, listen: Option<SocketAddr>) -> Self {
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        Self {
            board: Board::new(store, "reports"),
            id: format!("{:08x}", fastrand::u32(..)),
            name: format!("{host}:{}", listen.map_or(0, |address| address.port())),
            started: unix_seconds(clock::now()),
            published: Mutex::default(),
        }
    }

    pub async fn publish(&self, admin: &Admin) -> Result<(), Unavailable> {
        let mut report = self.report(admin);
        let stands = |last: &Published| last.at.elapsed() < REPEAT && last.report == report;
        if matches!(admin.store, Store::Memory(_))
            || self.published.lock().as_ref().is_some_and(stands)
        {
            return Ok(());
        }
        let (text, at) = (serde_json::to_string(&report).unwrap_or_default(), Instant::now());
        let pinned = self.board.pin(&self.id, &text, LIFETIME).await;
        let took = at.elapsed();
        report.instance.redis_latency_ms = Some(milliseconds(took));
        *self.published.lock() = pinned.is_ok().then_some(Published { report, at, took });
        pinned
    }

    pub async fn leave(&self) {
        let _ = self.board.pin(&self.id, "", Duration::ZERO).await;
    }

    /// The caller's recent refusals across the fleet, the latest first.
    pub async fn refusals(&self, admin: &Admin, who: &Who) -> Vec<Refusal> {
        let mut merged = Vec::<Refusal>::new();
        let reports = self.reports(admin).await.0.into_iter();
        for refusal in
            reports.flat_map(|report| report.refusals).filter(|it| it.caller.contains(who))
        {
            match merged
                .iter_mut()
                .find(|it| (&it.limit, &it.caller) == (&refusal.limit, &refusal.caller))
            {
                Some(same) => {
                    (same.count, same.last) =
                        (same.count + refusal.count, same.last.max(refusal.last))
                }
                None => merged.push(refusal),
            }
        }
        merged.sort_by_key(|refusal| Reverse(refusal.last));
        merged.truncate(20);
        merged
    }

    /// Ours comes first, and is fresh. With them comes the reason if others may be missing.
    async fn reports(&self, admin: &Admin) -> (Vec<Report>, Option<String>) {
        let incomplete = self.board.refresh().await.err().map(|cause| cause.to_string());
        let (notes, now) = (self.board.notes(), clock::now());
        let others = notes.iter().filter(|(id, _)| **id != self.id).filter_map(|(_, note)| {
            let mut report: Report = serde_json::from_str(&note.text).ok()?;
            report.instance.silent = note.expires.since(now) < LIFETIME - SILENT_AFTER;
            Some(report)
        });
        ([self.report(admin)].into_iter().chain(others).collect(), incomplete)
    }

    fn report(&self, admin: &Admin) -> Report {
        let (snapshot, watch) = (admin.proxy.snapshot(), &admin.proxy.watch);
        let policy = &snapshot.rules.policy;
        watch.collect(clock::now());

        let active = policy.all_limits().map(|limit| (limit, watch.activity(limit.counter.id())));
        let active: Vec<_> =
            active.filter(|(_, it)| !it.heaviest.is_empty() || it.rates != [0.0; 5]).collect();
        let most = (MAX_RANKED / 2 / active.len().max(1)).max(1);
        let limits =
            active.into_iter().map(|(limit, Activity { rates, heaviest, most_refused })| {
                let [allowed, shadow, soft, delayed, refused] = rates;
                let rates =
                    Rates { admitted: allowed + delayed, refused, would_refuse: shadow + soft };
                (
                    limit.name().into(),
                    (
                        rates,
                        Rankings {
                            heaviest: ranked(heaviest, most),
                            most_refused: ranked(most_refused, most),
                        },
                    ),
                )
            });
        let names: BTreeMap<_, _> =
            policy.all_limits().map(|it| (it.counter.id(), it.name())).collect();
        let refusals = watch.refusals().into_iter().filter_map(|refused| {
            Some(Refusal {
                limit: names.get(&refused.counter)?.to_string(),
                caller: refused.caller.subjects().map(Who).collect(),
                plan: refused.caller.plan.as_deref().map(Into::into),
                count: refused.count,
                last: unix_seconds(refused.last),
            })
        });
        let instance = Instance {
            id: self.id.clone(),
            name: self.name.clone(),
            version: env!("CARGO_PKG_VERSION").into(),
            config_digest: snapshot.rules.digest.clone(),
            started: self.started,
            redis_latency_ms: self.published.lock().as_ref().map(|last| milliseconds(last.took)),
            fallback: admin.store.is_falling_back(),
            silent: false,
            draining: admin.draining.load(Relaxed),
        };
        Report { instance, limits: limits.collect(), refusals: refusals.collect() }
    }
}

fn milliseconds(span: Duration) -> f64 {
    span.as_micros() as f64 / 1000.0
}

impl Admin {
    pub(super) async fn status(&self, _: GetStatus) -> Result<Status, Problem> {
        let (reports, incomplete) = self.fleet.reports(self).await;
        let snapshot = self.proxy.snapshot();
        let limit = |limit: &Limit| {
            let live = reports.iter().filter(|report| !report.instance.silent);
            let rates = live.filter_map(|it| it.limits.get(limit.name())).fold(
                Rates::default(),
                |sum, (it, _)| Rates {
                    admitted: sum.admitted + it.admitted,
                    refused: sum.refused + it.refused,
                    would_refuse: sum.would_refuse + it.would_refuse,
                },
            );
            LimitStatus {
                name: limit.name().into(),
                mode: limit.mode.name().into(),
                concurrency: limit.algorithm == Algorithm::Concurrency,
                description: format!("{}, by {}", limit.allowances.own, limit.key),
                rates,
            }
        };
        let limits = snapshot.rules.policy.all_limits().map(limit).collect();
        let mut instances: Vec<_> = reports.into_iter().map(|report| report.instance).collect();
        instances.sort_by(|a, b| (&a.name, a.started).cmp(&(&b.name, b.started)));
        let configs_differ =
            instances.iter().any(|it| !it.silent && it.config_digest != snapshot.rules.digest);
        Ok(Status { store: self.store.to_string(), incomplete, configs_differ, instances, limits })
    }

    pub(super) async fn top(&self, _: GetTop) -> Result<Top, Problem> {
        let (reports, incomplete) = self.fleet.reports(self).await;
        let limit = |limit: &Limit| {
            let merged = |kind: fn(&Rankings) -> &Vec<Ranked>| {
                let rows = reports
                    .iter()
                    .filter_map(|it| it.limits.get(limit.name()))
                    .flat_map(|(_, it)| kind(it));
                ranked(
                    watch::rank(rows.map(|row| (row.who.0.clone(), row.requests)), watch::RANKED),
                    watch::RANKED,
                )
            };
            (
                limit.name().into(),
                Rankings {
                    heaviest: merged(|it| &it.heaviest),
                    most_refused: merged(|it| &it.most_refused),
                },
            )
        };
        let limits = self.proxy.snapshot().rules.policy.all_limits().map(limit).collect();
        Ok(Top { minutes: watch::MINUTES, incomplete, limits })
    }
}
