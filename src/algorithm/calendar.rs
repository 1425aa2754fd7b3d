//! Where days, weeks and months begin for one caller.

use std::ops::Range;
use std::sync::{LazyLock, OnceLock};

use jiff::ToSpan;
use jiff::civil::Date;
use jiff::tz::{self, TimeZone};
use serde::{Deserialize, Serialize};

use super::rate::DAY;
use super::{Rate, Timestamp};

const EPOCH: Date = Date::constant(1970, 1, 1);

/// UTC, and then every zone that is built in. Each is loaded when it is first used.
static ZONES: LazyLock<Vec<(String, OnceLock<TimeZone>)>> = LazyLock::new(|| {
    let names = tz::db().available().map(|name| name.as_str().to_owned());
    ["UTC".into()].into_iter().chain(names).map(|name| (name, OnceLock::new())).collect()
});

/// The default is UTC, with months from the 1st. It is three bytes, which a quota has to spare.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "(String, u8)", into = "(String, u8)")]
pub struct Calendar {
    /// A position in [`ZONES`].
    zone: [u8; 2],
    /// How many days after the 1st a month begins.
    days_late: u8,
}

/// From 1 to 31. A month that is too short begins on its last day.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct BillingDay(u8);

impl BillingDay {
    pub fn parse(text: &str) -> Option<Self> {
        text.trim().parse().ok().filter(|day| (1..=31).contains(day)).map(Self)
    }
}

impl Calendar {
    /// `name` is one such as `America/New_York`, in any letter case.
    pub fn in_zone(name: &str) -> Option<Self> {
        let position = Self::zone_names().position(|own| own.eq_ignore_ascii_case(name))?;
        Some(Self { zone: u16::try_from(position).ok()?.to_le_bytes(), days_late: 0 })
    }

    pub fn zone_names() -> impl Iterator<Item = &'static str> {
        ZONES.iter().map(|(name, _)| &**name)
    }

    pub fn starting_on(self, BillingDay(day): BillingDay) -> Self {
        Self { days_late: day - 1, ..self }
    }

    pub fn billing_day(self) -> u8 {
        self.days_late + 1
    }

    pub fn zone_name(self) -> &'static str {
        if self.zone == [0; 2] { "UTC" } else { &self.entry().0 }
    }

    pub fn date(self, now: Timestamp) -> Date {
        now.on_calendar().map_or(Date::MAX, |now| self.time_zone().to_datetime(now).date())
    }

    /// The period of `rate` that `now` falls in. One that is not whole days goes by UTC.
    pub fn window(self, rate: Rate, now: Timestamp) -> Range<Timestamp> {
        let own =
            (self != Self::default() && rate.is_whole_days()).then(|| self.own_window(rate, now));
        own.flatten().filter(|window| window.contains(&now)).unwrap_or_else(|| rate.window(now))
    }

    fn own_window(self, rate: Rate, now: Timestamp) -> Option<Range<Timestamp>> {
        let today = self.date(now);
        let (first, next) = if rate.is_monthly() {
            let start_in = |months: i32| {
                let month = today.first_of_month().checked_add(months.months()).ok()?;
                let days_late = (self.days_late as i8).min(month.days_in_month() - 1);
                month.checked_add(days_late.days()).ok()
            };
            let back = i32::from(today < start_in(0)?);
            (start_in(-back)?, start_in(1 - back)?)
        } else {
            // As in UTC, periods are counted from the epoch, and weeks start on Monday.
            let days = (rate.period_micros() / DAY) as i32;
            let since_epoch =
                today.since(EPOCH).ok()?.get_days() + if days % 7 == 0 { 3 } else { 0 };
            let first = today.checked_sub(since_epoch.rem_euclid(days).days()).ok()?;
            (first, first.checked_add(days.days()).ok()?)
        };
        Some(self.midnight(first)?..self.midnight(next)?)
    }

    /// Where a change of the clock skips midnight, this is the day's first moment.
    fn midnight(self, date: Date) -> Option<Timestamp> {
        let instant = self.time_zone().to_timestamp(date.into()).ok()?;
        instant.as_microsecond().try_into().ok().map(Timestamp::from_micros)
    }

    fn time_zone(self) -> &'static TimeZone {
        static UTC: TimeZone = TimeZone::UTC;
        if self.zone == [0; 2] {
            return &UTC;
        }
        let (name, zone) = self.entry();
        zone.get_or_init(|| TimeZone::get(name).unwrap_or(TimeZone::UTC))
    }

    fn entry(self) -> &'static (String, OnceLock<TimeZone>) {
        &ZONES[usize::from(u16::from_le_bytes(self.zone))]
    }
}

/// A zone is saved by its name, since the positions change with the list.
impl From<Calendar> for (String, u8) {
    fn from(calendar: Calendar) -> Self {
        (calendar.zone_name().into(), calendar.days_late)
    }
}

impl From<(String, u8)> for Calendar {
    fn from((zone, days_late): (String, u8)) -> Self {
        Self { days_late: days_late.min(30), ..Self::in_zone(&zone).unwrap_or_default() }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn windows_follow_the_zone_and_the_billing_day_through_short_months_and_clock_changes() {
        let at = |text: &str| {
            Timestamp::from_micros(text.parse::<jiff::Timestamp>().unwrap().as_microsecond() as u64)
        };
        let every = |hours: u64| Rate::new(1, Duration::from_secs(hours * 3600)).unwrap();
        let month = Rate::monthly(1).unwrap();
        for (zone, day, rate, start, end) in [
            ("america/new_york", 1, every(24), "2027-03-14T05Z", "2027-03-15T04Z"),
            ("America/New_York", 1, every(24), "2027-11-07T04Z", "2027-11-08T05Z"),
            ("America/Havana", 1, every(24), "2024-03-10T05Z", "2024-03-11T04Z"),
            ("Asia/Kolkata", 9, every(7 * 24), "2027-01-03T18:30Z", "2027-01-10T18:30Z"),
            ("Asia/Kolkata", 9, every(1), "2027-01-03T18Z", "2027-01-03T19Z"),
            ("UTC", 31, month, "2027-01-31T00Z", "2027-02-28T00Z"),
            ("UTC", 31, month, "2027-02-28T00Z", "2027-03-31T00Z"),
            ("UTC", 30, month, "2028-02-29T00Z", "2028-03-30T00Z"),
            ("Europe/Berlin", 17, month, "2027-12-16T23Z", "2028-01-16T23Z"),
        ] {
            let calendar = Calendar::in_zone(zone).unwrap().starting_on(BillingDay(day));
            for now in [at(start), at(end) - Duration::from_micros(1)] {
                assert_eq!(calendar.window(rate, now), at(start)..at(end), "{zone} from {start}");
            }
        }
    }
}
