//! So many units per period.

use std::fmt;
use std::num::NonZeroU64;
use std::ops::Range;
use std::time::Duration;

use jiff::civil::{Date, Time};
use jiff::tz::Offset;
use serde::{Deserialize, Serialize};

use super::{Timestamp, micros};

/// The largest count, capacity or cost.
pub const MAX_UNITS: u64 = 1_000_000_000_000;

pub(super) const DAY: u64 = 86_400_000_000;
const WEEK: u64 = 7 * DAY;

/// In microseconds; `None` is a calendar month.
pub(super) type Period = Option<NonZeroU64>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Rate {
    count: NonZeroU64,
    pub(super) period: Period,
}

impl Rate {
    pub const MAX_PERIOD: Duration = Duration::from_micros(366 * DAY);

    /// `None` if either number is zero or beyond its maximum.
    pub fn new(count: u64, period: Duration) -> Option<Self> {
        let period = NonZeroU64::new(micros(period)).filter(|_| period <= Self::MAX_PERIOD)?;
        Some(Self { period: Some(period), ..Self::monthly(count)? })
    }

    pub fn monthly(count: u64) -> Option<Self> {
        let count = NonZeroU64::new(count).filter(|count| count.get() <= MAX_UNITS)?;
        Some(Self { count, period: None })
    }

    pub fn count(self) -> u64 {
        self.count.get()
    }

    pub fn is_monthly(self) -> bool {
        self.period.is_none()
    }

    pub fn is_whole_days(self) -> bool {
        self.period_micros().is_multiple_of(DAY)
    }

    /// A month counts as 30 days here.
    pub fn period(self) -> Duration {
        Duration::from_micros(self.period_micros())
    }

    pub fn per_second(self) -> f64 {
        self.count() as f64 / self.period().as_secs_f64()
    }

    pub fn period_micros(self) -> u64 {
        self.period.map_or(30 * DAY, NonZeroU64::get)
    }

    /// How long `units` take to come back.
    pub fn time_for(self, units: u64) -> Duration {
        let span =
            (u128::from(units) * u128::from(self.period_micros())).div_ceil(self.count().into());
        Duration::from_micros(span.try_into().unwrap_or(u64::MAX))
    }

    /// The period that `now` falls in, counting in UTC from the epoch. Weeks start on Monday.
    pub fn window(self, now: Timestamp) -> Range<Timestamp> {
        if self.is_monthly()
            && let Some(month) = month_of(now)
        {
            return month;
        }
        let period = self.period_micros();
        let shift = if period.is_multiple_of(WEEK) { 3 * DAY } else { 0 };
        let elapsed = Duration::from_micros(now.as_micros().saturating_add(shift) % period);
        now - elapsed..now + (self.period() - elapsed)
    }

    /// "minute", or "5 minutes".
    pub fn period_in_words(self) -> String {
        const UNITS: [(u64, &str); 6] = [
            (WEEK, "week"),
            (DAY, "day"),
            (3_600_000_000, "hour"),
            (60_000_000, "minute"),
            (1_000_000, "second"),
            (1_000, "millisecond"),
        ];
        let Some(period) = self.period.map(NonZeroU64::get) else { return "month".into() };
        let fitting = UNITS.into_iter().find(|(size, _)| period.is_multiple_of(*size));
        let (size, unit) = fitting.unwrap_or((1, "microsecond"));
        match period / size {
            1 => unit.into(),
            many => format!("{many} {unit}s"),
        }
    }
}

fn month_of(now: Timestamp) -> Option<Range<Timestamp>> {
    let midnight = |date: Date| {
        let instant = Offset::UTC.to_timestamp(date.to_datetime(Time::MIN)).ok()?;
        instant.as_microsecond().try_into().ok().map(Timestamp::from_micros)
    };
    let today = Offset::UTC.to_datetime(now.on_calendar()?).date();
    Some(midnight(today.first_of_month())?..midnight(today.last_of_month().tomorrow().ok()?)?)
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} per {}", self.count, self.period_in_words())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn windows_follow_the_calendar_in_utc() {
        let at = |text: &str| {
            Timestamp::from_micros(text.parse::<jiff::Timestamp>().unwrap().as_microsecond() as u64)
        };
        let every = |days| Rate::new(1, Duration::from_micros(days * DAY)).unwrap();
        for (rate, start, end) in [
            (every(1), "2028-02-29T00Z", "2028-03-01T00Z"),
            (every(7), "2028-02-28T00Z", "2028-03-06T00Z"),
            (Rate::monthly(1).unwrap(), "2028-02-01T00Z", "2028-03-01T00Z"),
        ] {
            assert_eq!(
                rate.window(at("2028-02-29T23:59:59.999999Z")),
                at(start)..at(end),
                "{rate}"
            );
        }
    }
}
