//! Three instances under load, and what has to hold whichever fault they meet.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use super::{Fleet, Gate, PATIENCE, eventually};

const PLENTY: u64 = 1_000_000;
/// For a busy machine. A request that hung would wait until the fault is mended.
const SLACK: Duration = Duration::from_secs(2);
const RECOVERY: Duration = Duration::from_secs(3);
/// A call that got no answer is not owed to Redis: one for each worker.
const UNANSWERED: usize = 6;

pub struct Drill {
    pub fleet: Fleet,
}

impl Drill {
    pub const TIMEOUT: &str = "1s";
    pub const CALLER: &str = "192.0.2.1";
    pub const BURST: usize = 90;
    /// How much of the burst is spent before the fault.
    pub const SPENT: usize = 30;

    /// `section` is a `[redis]` with [`Self::TIMEOUT`].
    pub fn start(section: &str) -> Self {
        Self::with(Self::fleet(section))
    }

    pub fn fleet(section: &str) -> Fleet {
        let limits = format!(
            "[limits]
            scarce = {{ rate = '1/day', burst = {}, match.path = '/scarce' }}
            plenty = {{ rate = '1/day', burst = {PLENTY}, match.path = '/plenty' }}\n",
            Self::BURST
        );
        Fleet::start(3, &(limits + section))
    }

    pub fn with(fleet: Fleet) -> Self {
        assert_eq!(fleet.admitted_in_turn("/scarce", Self::CALLER, Self::SPENT), Self::SPENT);
        Self { fleet }
    }

    /// Tries for more than is left while `fail` is in effect, and again after `mend`, which returns
    /// once Redis is writable. The burst must pass, and at most `extra` beyond it.
    pub fn run<T>(&self, extra: usize, mut with: T, fail: impl Fn(&mut T), mend: impl Fn(&mut T)) {
        let (fleet, over) = (&self.fleet, AtomicBool::new(false));
        let (total, sent) = thread::scope(|scope| {
            let loads: Vec<_> =
                fleet.gates.iter().map(|gate| scope.spawn(|| load(gate, &over))).collect();
            fail(&mut with);
            let during = fleet.admitted("/scarce", Self::CALLER, 30);
            mend(&mut with);
            let mended = Instant::now();
            let mut recovery = Duration::ZERO;
            eventually("Redis decides again", || {
                recovery = mended.elapsed();
                self.is_shared()
            });
            println!("recovered in {recovery:?}");
            assert!(recovery < RECOVERY, "recovery took {recovery:?}");
            let after = fleet.admitted("/scarce", Self::CALLER, 40);
            over.store(true, SeqCst);
            let sent: u64 = loads.into_iter().map(|load| load.join().unwrap()).sum();
            (Self::SPENT + during + after, sent)
        });
        let left = fleet.gates[0].get("/plenty").from(Self::CALLER).send();
        let charged = PLENTY - left.number("x-ratelimit-remaining") - 1;
        println!("{total} passed; {charged} of {sent} others were charged");
        let bound = Self::BURST - UNANSWERED..=Self::BURST + UNANSWERED + extra;
        assert!(bound.contains(&total), "{total} passed, which is not in {bound:?}");
        assert!(charged <= sent, "{sent} requests were charged as {charged}");
    }

    /// Whether a moment of the load has passed with every decision made in Redis.
    fn is_shared(&self) -> bool {
        let (fleet, before) = (&self.fleet, self.fleet.fallbacks());
        thread::sleep(Duration::from_millis(150));
        fleet.gates.iter().all(|gate| gate.metric("store_up") == 1.0) && fleet.fallbacks() == before
    }
}

/// Returns how many requests it sent, all of which passed in time.
fn load(gate: &Gate, over: &AtomicBool) -> u64 {
    let timeout = humantime::parse_duration(Drill::TIMEOUT).unwrap();
    let (mut wire, request) = (gate.connect(), gate.get("/plenty").from(Drill::CALLER).bytes());
    let (end, mut sent) = (Instant::now() + PATIENCE, 0);
    while !over.load(SeqCst) && Instant::now() < end {
        let asked = Instant::now();
        assert_eq!(wire.send(&request).receive().status(), 200);
        assert!(asked.elapsed() < timeout + SLACK, "a request waited {:?}", asked.elapsed());
        sent += 1;
        thread::sleep(Duration::from_millis(10));
    }
    sent
}
