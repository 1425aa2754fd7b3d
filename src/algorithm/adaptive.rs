//! Tightens a limit while the upstream struggles, and relaxes it afterwards.
//!
//! An overloaded upstream shows its capacity: it is what it still gets done. So a cut goes straight
//! to a little below that, instead of halving blindly. The way back is slow at first, because the
//! capacity is probably near, and that is what keeps a steady load from swinging.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;

/// Fewer answers than this say nothing.
const MIN_SAMPLES: f64 = 20.0;
/// So they are gathered over up to this many ticks.
const MAX_GATHER: u32 = 10;
/// Leaves the upstream room to work off its backlog.
const HEADROOM: f64 = 0.9;
/// Healthy ticks during which the factor creeps, before it strides.
const CAREFUL_TICKS: u32 = 20;
const CREEP: f64 = 1.01;
const STRIDE: f64 = 0.05;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Adaptive {
    /// The target for the 95th percentile.
    pub latency: Option<Duration>,
    pub error_ratio: Option<f64>,
    pub floor: f64,
}

#[derive(Clone, Copy)]
pub enum Sample {
    Sent,
    /// It has passed the latency target. This is noted then, since it may never be answered.
    Slow,
    Answered {
        slow: bool,
        failed: bool,
    },
}

/// The factor that one limit's numbers are multiplied by.
#[derive(Debug)]
pub struct AdaptiveController {
    factor: AtomicU64,
    counts: Counts,
    ticks: Mutex<Ticks>,
}

#[derive(Debug, Default)]
struct Counts {
    sent: AtomicU32,
    slow: AtomicU32,
    on_time: AtomicU32,
    succeeded: AtomicU32,
    failed: AtomicU32,
}

impl Counts {
    fn clear(&self) {
        for count in [&self.sent, &self.slow, &self.on_time, &self.succeeded, &self.failed] {
            count.store(0, Relaxed);
        }
    }
}

#[derive(Debug, Default)]
struct Ticks {
    gathering: u32,
    healthy: u32,
}

impl Default for AdaptiveController {
    fn default() -> Self {
        Self { factor: 1f64.to_bits().into(), counts: Counts::default(), ticks: Mutex::default() }
    }
}

impl AdaptiveController {
    pub const TICK: Duration = Duration::from_secs(1);

    pub fn factor(&self) -> f64 {
        f64::from_bits(self.factor.load(Relaxed))
    }

    pub fn record(&self, sample: Sample) {
        let counts = &self.counts;
        let count = match sample {
            Sample::Sent => &counts.sent,
            Sample::Slow => &counts.slow,
            Sample::Answered { slow, failed } => {
                counts.on_time.fetch_add(u32::from(!slow), Relaxed);
                if failed { &counts.failed } else { &counts.succeeded }
            }
        };
        count.fetch_add(1, Relaxed);
    }

    /// To be called once every [`Self::TICK`].
    pub fn tick(&self, target: &Adaptive) {
        let ticks = &mut *self.ticks.lock();
        ticks.gathering += 1;

        let (counts, read) = (&self.counts, |count: &AtomicU32| f64::from(count.load(Relaxed)));
        let (sent, slow, on_time) = (read(&counts.sent), read(&counts.slow), read(&counts.on_time));
        let (succeeded, failed) = (read(&counts.succeeded), read(&counts.failed));
        let enough = slow + on_time >= MIN_SAMPLES;
        if !enough && ticks.gathering < MAX_GATHER {
            return;
        }
        counts.clear();
        let elapsed = std::mem::take(&mut ticks.gathering);

        let too_slow = slow > 0.05 * (slow + on_time);
        let failing = target.error_ratio.is_some_and(|ratio| failed > ratio * (succeeded + failed));
        let mut factor = self.factor();
        if enough && (too_slow || failing) {
            ticks.healthy = 0;
            let done = succeeded / sent.max(1.0);
            // When more comes back than goes in, the backlog is already shrinking.
            if failing || done < 1.05 {
                factor *= HEADROOM * done.clamp(0.5, 1.0);
            }
        } else {
            for _ in 0..elapsed {
                ticks.healthy = ticks.healthy.saturating_add(1);
                factor =
                    if ticks.healthy <= CAREFUL_TICKS { factor * CREEP } else { factor + STRIDE };
            }
        }
        self.factor.store(factor.max(target.floor).min(1.0).to_bits(), Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;

    const TARGET: Adaptive =
        Adaptive { latency: Some(Duration::from_millis(200)), error_ratio: Some(0.05), floor: 0.1 };

    /// Callers fill a limit of 1,000 a second, in front of an upstream that serves `capacity` a
    /// second and queues the rest, or fails it beyond `backlog`. Returns the factor each second.
    fn simulate(
        controller: &AdaptiveController,
        capacity: f64,
        backlog: usize,
        seconds: u32,
    ) -> Vec<f64> {
        let (mut waiting, mut arrivals, mut work) = (VecDeque::new(), 0.0, 0.0);
        let mut second = |second: u32| {
            for millisecond in second * 1000..(second + 1) * 1000 {
                arrivals += controller.factor();
                if arrivals >= 1.0 {
                    arrivals -= 1.0;
                    controller.record(Sample::Sent);
                    if waiting.len() < backlog {
                        waiting.push_back(millisecond);
                    } else {
                        controller.record(Sample::Answered { slow: false, failed: true });
                    }
                }
                if millisecond > 200 && waiting.binary_search(&(millisecond - 201)).is_ok() {
                    controller.record(Sample::Slow);
                }
                work = f64::min(work + capacity / 1000.0, 2.0);
                if let Some(since) = waiting.pop_front_if(|_| work >= 1.0) {
                    work -= 1.0;
                    controller.record(Sample::Answered {
                        slow: millisecond - since > 200,
                        failed: false,
                    });
                }
            }
            controller.tick(&TARGET);
            controller.factor()
        };
        (0..seconds).map(&mut second).collect()
    }

    #[test]
    fn the_controller_finds_the_capacity_in_seconds_stays_near_it_and_recovers() {
        for (capacity, backlog) in
            [(500.0, usize::MAX), (300.0, usize::MAX), (500.0, 10), (800.0, 50)]
        {
            let controller = AdaptiveController::default();
            let factors = simulate(&controller, capacity, backlog, 300);
            let loads: Vec<_> = factors.iter().map(|factor| factor * 1000.0 / capacity).collect();
            assert!(loads[1] < 1.0, "{loads:.2?}");
            assert!(loads[60..].iter().all(|load| (0.8..1.15).contains(load)), "{loads:.2?}");
            assert_eq!(simulate(&controller, 1000.0, backlog, 40).last(), Some(&1.0));
        }
    }

    #[test]
    fn an_upstream_that_hangs_sends_it_to_the_floor() {
        assert_eq!(
            simulate(&AdaptiveController::default(), 0.0, usize::MAX, 4).last(),
            Some(&TARGET.floor)
        );
    }

    #[test]
    fn a_few_bad_answers_are_ignored() {
        let controller = AdaptiveController::default();
        for _ in 0..100 {
            controller.record(Sample::Sent);
            controller.record(Sample::Answered { slow: false, failed: true });
            controller.tick(&TARGET);
            assert_eq!(controller.factor(), 1.0);
        }
    }
}
