//! What recorded usage and templates cost a request, and how long an export takes.

mod export;

use std::time::Duration;

use anyhow::Result;

use crate::common::load::Load;
use crate::common::redis;
use crate::common::report::Report;
use crate::common::server::Server;
use crate::common::tally::median;
use crate::common::tidegate::{Store, Tidegate};
use crate::lab::Lab;

const ROUNDS: usize = 15;
const SLICE: Duration = Duration::from_secs(1);
const TEMPLATE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/config/429.json");

pub fn run(lab: &Lab, report: &mut Report) -> Result<()> {
    for (store, tenants) in [(Store::Memory, 100), (Store::Redis, 100), (Store::Redis, 10_000)] {
        let [without, with] =
            [false, true].map(|record| Subject::start(lab, store, &tables("1000000000", record)));
        let extra = (ratio(&[without?, with?], tenants, 200)? - 1.0) * 100.0;
        let figure = format!("recording {tenants} busy tenants in {}: extra CPU", store.name());
        report.at_most(&figure, extra, 3.0, "%");
    }

    let templates = format!("[response.templates]\n'application/json' = {TEMPLATE:?}\n");
    let [without, with] = ["", &templates]
        .map(|more| Subject::start(lab, Store::Memory, &(tables("1", false) + more)));
    let extra = (ratio(&[without?, with?], 100, 429)? - 1.0) * 100.0;
    report.at_most("a refusal from a template: extra CPU", extra, 30.0, "%");

    [Store::Memory, Store::Redis].into_iter().try_for_each(|store| export::run(lab, report, store))
}

fn tables(count: &str, record: bool) -> String {
    format!(
        "[identity.headers]\ntenant = 'x-tenant'\n[limits.monthly]\nkey = 'tenant'\n\
         algorithm = 'fixed-window'\nrate = '{count}/month'\nrecord = {record}\n"
    )
}

struct Subject {
    tidegate: Tidegate,
    redis: Option<Server>,
}

impl Subject {
    fn start(lab: &Lab, store: Store, tables: &str) -> Result<Self> {
        let redis =
            matches!(store, Store::Redis).then(|| redis::start(&lab.cores.others)).transpose()?;
        Ok(Self { tidegate: lab.tidegate(redis.as_ref(), tables)?, redis })
    }

    fn cpu_time(&self) -> Result<Duration> {
        self.redis.iter().chain([&self.tidegate.server]).map(Server::cpu_time).sum()
    }
}

/// The second's CPU time for a request over the first's. A subject's time is read just before its
/// next turn, so that it includes the flush that follows its load.
fn ratio(subjects: &[Subject; 2], tenants: u64, status: u16) -> Result<f64> {
    let request = |n: u64| {
        format!("GET / HTTP/1.1\r\nHost: localhost\r\nX-Tenant: tenant-{}\r\n\r\n", n % tenants)
    };
    let mut turns = [Vec::new(), Vec::new()];
    for round in 0..ROUNDS + 2 {
        for (subject, turns) in subjects.iter().zip(&mut turns) {
            let before = subject.cpu_time()?;
            let tally = Load::lasting(SLICE).run(subject.tidegate.server.address, request)?;
            if round > 0 {
                tally.require_status(&[status])?;
                turns.push((before, tally.requests()));
            }
        }
    }
    let [first, second] = turns.map(|turns| {
        turns
            .windows(2)
            .map(|pair| (pair[1].0 - pair[0].0).as_secs_f64() / pair[0].1 as f64)
            .collect::<Vec<_>>()
    });
    Ok(median(second.iter().zip(first).map(|(second, first)| second / first)))
}
