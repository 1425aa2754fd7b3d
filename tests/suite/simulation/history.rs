//! What happens in one run: the fleet, the limit, the traffic and the faults.

use std::time::Duration;

use fastrand::Rng;
use tidegate::algorithm::{Algorithm, CallerKey, Check, Quota, Rate, Scope};

/// The instances have counted each other by then.
pub const TRAFFIC_STARTS: Duration = Duration::from_millis(1500);
pub const LENGTH: Duration = Duration::from_secs(18);
const LONG_PERIOD: Duration = Duration::from_secs(300 * 86_400);

pub const HEAVY: CallerKey = CallerKey([1; 12]);
pub const MODEST: CallerKey = CallerKey([2; 12]);

#[derive(Clone, Debug)]
pub struct History {
    pub seed: u64,
    pub instances: usize,
    /// The heavy caller's. If it settles, the true cost is anything up to the estimate.
    pub check: Check,
    /// Between the heavy caller's requests.
    pub gap: Duration,
    /// The longest that a request which settles or holds a slot takes.
    pub request_time: Duration,
    /// Each applies from its time on.
    pub routing: Vec<(Duration, Routing)>,
    pub faults: Vec<Fault>,
    pub change: Option<Change>,
    /// How long each instance's first report after an outage takes, as if it had many keys.
    pub report_delays: Vec<Duration>,
    /// Instances' clocks are up to this far ahead of Redis's.
    pub clock_skew: Duration,
}

#[derive(Clone, Copy, Debug)]
pub enum Routing {
    Even,
    Random,
    To(usize),
    Nowhere,
}

#[derive(Clone, Copy, Debug)]
pub struct Fault {
    pub kind: FaultKind,
    pub start: Duration,
    pub end: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FaultKind {
    Frozen,
    /// It answers after the timeout.
    Slow,
    OutOfMemory,
    Restarted,
    RestartedEmpty,
    /// The replica that takes over is half a second behind.
    FailedOver,
    /// The first so many instances cannot reach it.
    CutOff(usize),
}

/// Something that happens to the fleet.
#[derive(Clone, Copy, Debug)]
pub struct Change {
    /// The last instance stops then.
    pub stop: Option<Duration>,
    pub is_crash: bool,
    /// An instance starts then, with the saved state of the one that stopped, if any did.
    pub start: Option<Duration>,
}

impl History {
    /// Even traffic, and nothing goes wrong.
    pub fn plain(instances: usize, quota: Quota) -> Self {
        Self {
            seed: 0,
            instances,
            check: Check::new("a", HEAVY, quota),
            gap: Duration::from_millis(30),
            request_time: Duration::from_millis(300),
            routing: vec![(Duration::ZERO, Routing::Even)],
            faults: Vec::new(),
            change: None,
            report_delays: vec![Duration::ZERO],
            clock_skew: Duration::ZERO,
        }
    }

    pub fn from_seed(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let (instances, quota) = (rng.usize(1..=10), quota(rng));
        let mut history =
            Self { seed, faults: faults(instances, rng), ..Self::plain(instances, quota) };

        let check = &mut history.check;
        if !check.is_slot() {
            check.settles = rng.u8(..4) == 0;
            check.cost = if rng.u8(..4) == 0 { rng.u64(2..=3).min(quota.capacity()) } else { 1 };
            check.largest_cost = check.cost;
            check.ban = (rng.u8(..6) == 0).then(|| between(1.0, 5.0, rng));
        }
        if rng.u8(..8) == 0 {
            check.scope = Scope::Partitioned;
        } else if rng.u8(..5) < 2 {
            history.change = Some(change(rng));
        }

        // The heavy caller would spend its burst in about this time.
        let spent_in =
            if history.is_slow() { between(2.0, 13.0, rng) } else { between(1.0, 3.0, rng) };
        history.gap =
            (spent_in / history.requests_in_burst() as u32).max(Duration::from_millis(20));
        history.gap = history.gap.min(Duration::from_millis(400));
        if history.check.is_slot() {
            history.request_time = between(3.0, 8.0, rng);
        }
        if rng.bool() {
            history.routing = skewed_routing(instances, rng);
        }
        if rng.u8(..4) == 0 {
            history.report_delays = (0..instances).map(|_| between(0.0, 3.0, rng)).collect();
        }
        // A short window turns over by each instance's own clock, as the docs say.
        if (history.is_slow() || quota.algorithm().is_bucket()) && rng.bool() {
            history.clock_skew = Duration::from_secs(10);
        }
        history
    }

    /// SQLite is slow for so many histories, and usage is promised only while Redis keeps its data.
    pub fn records_usage(&self) -> bool {
        let loses_data =
            |fault: &Fault| matches!(fault.kind, FaultKind::RestartedEmpty | FaultKind::FailedOver);
        self.seed % 4 == 3 && !self.faults.iter().any(loses_data)
    }

    pub fn capacity(&self) -> u64 {
        self.check.quota.capacity()
    }

    /// Between the requests of a caller who uses a quarter of one instance's share. `None` if a
    /// share is too small for anyone to be well inside it.
    pub fn modest_gap(&self) -> Option<Duration> {
        let requests = self.requests_in_burst() / (4 * (self.instances as u64 + 1));
        let span = match self.check.is_slot() {
            true => self.request_time,
            false => self.check.quota.rate().period().min(LENGTH),
        };
        span.checked_div(requests as u32)
    }

    fn requests_in_burst(&self) -> u64 {
        self.capacity() / self.check.cost
    }

    /// Whether nothing comes back within the history.
    fn is_slow(&self) -> bool {
        self.check.quota.rate().period() == LONG_PERIOD
    }
}

fn between(least: f64, most: f64, rng: &mut Rng) -> Duration {
    Duration::from_millis(((least + rng.f64() * (most - least)) * 1000.0) as u64)
}

fn quota(rng: &mut Rng) -> Quota {
    let count = if rng.u8(..5) == 0 { rng.u64(1..10) } else { rng.u64(30..=160) };
    let period = if rng.bool() { LONG_PERIOD } else { Duration::from_secs(rng.u64(3..=8)) };
    let rate = Rate::new(count, period).unwrap();
    let quota =
        match rng.choice([&Algorithm::RATES[..], &[Algorithm::Concurrency]].concat()).unwrap() {
            Algorithm::TokenBucket => Quota::token_bucket(rate, count),
            Algorithm::LeakyBucket => Quota::leaky_bucket(rate, count, rng.u32(..5)),
            Algorithm::Concurrency => Quota::concurrency(count),
            window => Quota::window(window, rate),
        };
    quota.unwrap()
}

fn faults(instances: usize, rng: &mut Rng) -> Vec<Fault> {
    use FaultKind::*;

    let mut start = between(2.0, 6.0, rng);
    if rng.u8(..6) > 0 {
        let cut_off = CutOff(rng.usize(1..=instances));
        let kinds = [
            Frozen,
            Slow,
            OutOfMemory,
            Restarted,
            RestartedEmpty,
            RestartedEmpty,
            FailedOver,
            cut_off,
        ];
        let end = start + between(0.3, 6.0, rng);
        return vec![Fault { kind: rng.choice(kinds).unwrap(), start, end }];
    }
    let flap = |_| {
        let kind = rng.choice([Frozen, OutOfMemory, Restarted]).unwrap();
        let fault = Fault { kind, start, end: start + between(0.3, 1.2, rng) };
        start = fault.end + between(0.2, 1.5, rng);
        fault
    };
    (0..4).map(flap).collect()
}

fn change(rng: &mut Rng) -> Change {
    let (at, is_crash) = (between(2.0, 10.0, rng), rng.bool());
    match rng.u8(..4) {
        0 => Change { stop: None, is_crash, start: Some(at) },
        1 => Change { stop: Some(at), is_crash, start: None },
        _ => Change { stop: Some(at), is_crash, start: Some(at + between(0.1, 2.0, rng)) },
    }
}

fn skewed_routing(instances: usize, rng: &mut Rng) -> Vec<(Duration, Routing)> {
    let mut from = Duration::ZERO;
    let mut phases = Vec::new();
    while from < LENGTH {
        let one = Routing::To(rng.usize(..instances));
        phases.push((from, rng.choice([one, one, Routing::Even, Routing::Random]).unwrap()));
        from += between(1.0, 6.0, rng);
    }
    phases
}
