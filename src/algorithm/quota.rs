//! The numbers of a limit, in ranges where Rust and Lua both compute exactly.

use std::fmt;
use std::num::NonZeroU64;
use std::time::Duration;

use super::micros;

/// The largest count, capacity or cost.
pub const MAX_UNITS: u64 = 1_000_000_000_000;

/// So many units per period.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Rate {
    count: NonZeroU64,
    period_micros: NonZeroU64,
}

impl Rate {
    pub const MAX_PERIOD: Duration = Duration::from_secs(366 * 86_400);

    /// `None` if either number is zero or beyond its maximum.
    pub fn new(count: u64, period: Duration) -> Option<Self> {
        let rate = Self {
            count: NonZeroU64::new(count)?,
            period_micros: NonZeroU64::new(micros(period))?,
        };
        (count <= MAX_UNITS && period <= Self::MAX_PERIOD).then_some(rate)
    }

    pub fn count(self) -> u64 {
        self.count.get()
    }

    pub fn period(self) -> Duration {
        Duration::from_micros(self.period_micros())
    }

    pub fn period_micros(self) -> u64 {
        self.period_micros.get()
    }

    /// "minute", or "5 minutes".
    pub fn period_in_words(self) -> String {
        const UNITS: [(u64, &str); 6] = [
            (604_800_000_000, "week"),
            (86_400_000_000, "day"),
            (3_600_000_000, "hour"),
            (60_000_000, "minute"),
            (1_000_000, "second"),
            (1_000, "millisecond"),
        ];
        let period = self.period_micros();
        let fitting = UNITS.into_iter().find(|(size, _)| period.is_multiple_of(*size));
        let (size, unit) = fitting.unwrap_or((1, "microsecond"));
        match period / size {
            1 => unit.into(),
            many => format!("{many} {unit}s"),
        }
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} per {}", self.count, self.period_in_words())
    }
}

/// A rate, and how much of it may be spent at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Quota {
    rate: Rate,
    capacity: NonZeroU64,
}

impl Quota {
    /// `None` if the capacity is zero or beyond [`MAX_UNITS`].
    pub fn new(rate: Rate, capacity: u64) -> Option<Self> {
        let capacity = NonZeroU64::new(capacity).filter(|units| units.get() <= MAX_UNITS)?;
        Some(Self { rate, capacity })
    }

    pub fn rate(self) -> Rate {
        self.rate
    }

    pub fn capacity(self) -> u64 {
        self.capacity.get()
    }

    /// The most that a new caller can spend in one period: all of the capacity, and its refill.
    pub fn first_period_max(self) -> u64 {
        self.capacity() + self.rate.count()
    }
}
