//! The numbers of a limit, in ranges where Rust and Lua both compute exactly.

use std::num::NonZeroU64;
use std::ops::Range;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Calendar, MAX_UNITS, Period, Rate, Timestamp, micros};

/// A sliding log keeps an entry for each request in its window.
pub const MAX_LOG_COUNT: u64 = 10_000;

/// The numbers are part of each limit's stored id.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Algorithm {
    #[default]
    TokenBucket = 1,
    LeakyBucket = 2,
    FixedWindow = 3,
    SlidingWindow = 4,
    SlidingLog = 5,
    Concurrency = 6,
}

impl Algorithm {
    /// Those that measure a rate.
    pub const RATES: [Self; 5] = [
        Self::TokenBucket,
        Self::LeakyBucket,
        Self::FixedWindow,
        Self::SlidingWindow,
        Self::SlidingLog,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::TokenBucket => "token-bucket",
            Self::LeakyBucket => "leaky-bucket",
            Self::FixedWindow => "fixed-window",
            Self::SlidingWindow => "sliding-window",
            Self::SlidingLog => "sliding-log",
            Self::Concurrency => "concurrency",
        }
    }

    pub fn is_bucket(self) -> bool {
        matches!(self, Self::TokenBucket | Self::LeakyBucket)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Quota {
    algorithm: Algorithm,
    rate: Rate,
    /// At least 1, and more than `queue`.
    capacity: u64,
    queue: u32,
    /// For a fixed window. The stored format has no place for it.
    #[serde(skip)]
    calendar: Calendar,
}

impl Quota {
    /// Like each of the constructors, `None` if a number is zero or beyond its maximum.
    pub fn token_bucket(rate: Rate, burst: u64) -> Option<Self> {
        let valid = (1..=MAX_UNITS).contains(&burst) && !rate.is_monthly();
        valid.then_some(Self::new(Algorithm::TokenBucket, rate, burst))
    }

    /// A token bucket that is `queue` deeper, and makes those who dip into that part wait.
    pub fn leaky_bucket(rate: Rate, burst: u64, queue: u32) -> Option<Self> {
        let capacity = Self::token_bucket(rate, burst)?.capacity + u64::from(queue);
        Some(Self { queue, ..Self::new(Algorithm::LeakyBucket, rate, capacity) })
    }

    pub fn window(algorithm: Algorithm, rate: Rate) -> Option<Self> {
        let valid = match algorithm {
            Algorithm::FixedWindow => true,
            Algorithm::SlidingWindow => !rate.is_monthly(),
            Algorithm::SlidingLog => !rate.is_monthly() && rate.count() <= MAX_LOG_COUNT,
            _ => false,
        };
        valid.then_some(Self::new(algorithm, rate, rate.count()))
    }

    /// Nobody knows when a slot will be free. Its "period" is when a caller is told to try again.
    pub fn concurrency(slots: u64) -> Option<Self> {
        let rate = Rate::new(slots, Duration::from_secs(1))?;
        Some(Self::new(Algorithm::Concurrency, rate, slots))
    }

    fn new(algorithm: Algorithm, rate: Rate, capacity: u64) -> Self {
        Self { algorithm, rate, capacity, queue: 0, calendar: Calendar::default() }
    }

    /// Only a fixed window of whole days follows a calendar.
    pub fn on_calendar(self, calendar: Calendar) -> Self {
        let follows = self.algorithm == Algorithm::FixedWindow && self.rate.is_whole_days();
        if follows { Self { calendar, ..self } } else { self }
    }

    pub fn calendar(self) -> Calendar {
        self.calendar
    }

    /// The window that would begin for a caller who has used nothing.
    pub fn window_at(self, now: Timestamp) -> Range<Timestamp> {
        self.calendar.window(self.rate, now)
    }

    pub fn algorithm(self) -> Algorithm {
        self.algorithm
    }

    pub fn rate(self) -> Rate {
        self.rate
    }

    /// The most that can be in use, a queue included.
    pub fn capacity(self) -> u64 {
        self.capacity
    }

    /// The most that passes at once.
    pub fn burst(self) -> u64 {
        self.capacity - self.queue()
    }

    pub fn queue(self) -> u64 {
        self.queue.into()
    }

    pub(super) fn period(self) -> Period {
        self.rate.period
    }

    pub(super) fn with_period(mut self, period: Period) -> Self {
        self.rate.period = period;
        self
    }

    pub(super) fn with_longer_period(self, factor: u64) -> Self {
        let period = self.rate.period_micros().saturating_mul(factor);
        self.with_period(NonZeroU64::new(period.min(micros(Rate::MAX_PERIOD))))
    }

    pub(super) fn with_capacity(self, capacity: u64) -> Self {
        Self { capacity: capacity.max(self.queue() + 1), ..self }
    }

    /// The same rate with room for anything, to measure demand by.
    pub fn unbounded(self) -> Self {
        Self { capacity: MAX_UNITS, queue: 0, ..self }
    }

    /// These numbers times `factor`, which is at most 1, but still with room for `cost`.
    pub fn scaled(self, factor: f64, cost: u64) -> Self {
        let burst =
            ((self.burst() as f64 * factor).round() as u64).max(cost).clamp(1, self.burst());
        let rate = match self.algorithm {
            _ if self.algorithm.is_bucket() => {
                let period = Duration::try_from_secs_f64(self.rate.period().as_secs_f64() / factor);
                Rate::new(self.rate.count(), period.unwrap_or(Duration::MAX).min(Rate::MAX_PERIOD))
            }
            _ if self.rate.is_monthly() => Rate::monthly(burst),
            _ => Rate::new(burst, self.rate.period()),
        };
        Self { rate: rate.unwrap_or(self.rate), capacity: burst + self.queue(), ..self }
    }

    /// The most that a new caller can get through in the span of one period; `None` for slots.
    pub fn first_period_max(self) -> Option<u64> {
        match self.algorithm {
            Algorithm::TokenBucket | Algorithm::LeakyBucket => {
                Some(self.burst() + self.rate.count())
            }
            // A full count on each side of a boundary.
            Algorithm::FixedWindow => Some(2 * self.capacity),
            Algorithm::SlidingWindow => Some(2 * self.capacity - 1),
            Algorithm::SlidingLog => Some(self.capacity),
            Algorithm::Concurrency => None,
        }
    }
}
