//! The ways in which logs write a time.

use std::time::Duration;

use jiff::civil::DateTime;
use jiff::fmt::strtime;
use jiff::tz::TimeZone;

use crate::algorithm::Timestamp;

#[derive(Clone, Copy)]
pub struct Time {
    pub at: Timestamp,
    pub whole_seconds: bool,
}

impl Time {
    /// nginx logs when a request ends. This is when it began, as finely as the log can say.
    pub fn before(self, duration: Duration) -> Timestamp {
        let whole = Duration::from_secs(duration.as_secs());
        self.at - if self.whole_seconds { whole } else { duration }
    }
}

/// Remembers the last one, since neighbouring lines often share it.
pub struct TimeParser {
    text: String,
    time: Option<Time>,
    zone: TimeZone,
    has_assumed_zone: bool,
}

impl TimeParser {
    /// `zone` is for the times that have none.
    pub fn new(zone: TimeZone) -> Self {
        Self { text: String::new(), time: None, zone, has_assumed_zone: false }
    }

    pub fn parse(&mut self, text: &str) -> Option<Time> {
        if self.text != text {
            text.clone_into(&mut self.text);
            let micros = self.micros(text).and_then(|micros| micros.try_into().ok());
            // A longer number than seconds since the epoch is in a finer unit.
            let is_finer = text.len() > 10 && text.bytes().all(|byte| byte.is_ascii_digit());
            let has_fraction = is_finer || text.contains('.');
            self.time = micros.map(|micros| Time {
                at: Timestamp::from_micros(micros),
                whole_seconds: !has_fraction && micros % 1_000_000 == 0,
            });
        }
        self.time
    }

    pub fn assumed_zone(&self) -> Option<&str> {
        self.zone.iana_name().filter(|_| self.has_assumed_zone)
    }

    fn micros(&mut self, text: &str) -> Option<i64> {
        if let Ok(number) = text.parse::<f64>() {
            // Since the epoch, in any unit: for the years 2001 to 2286 they cannot be mixed up.
            let in_micros = [1e6, 1e3, 1.0, 1e-3].map(|unit| number * unit);
            return in_micros
                .into_iter()
                .find(|it| (1e15..1e16).contains(it))
                .map(|it| it.round() as i64);
        }

        let is_apaches = text.contains('/');
        let with_zone = match is_apaches {
            true => {
                strtime::parse("%d/%b/%Y:%H:%M:%S%.f %z", text).and_then(|time| time.to_timestamp())
            }
            false => text.parse::<jiff::Timestamp>(),
        };
        if let Ok(time) = with_zone {
            return Some(time.as_microsecond());
        }

        let local = match is_apaches {
            true => DateTime::strptime("%d/%b/%Y:%H:%M:%S%.f", text),
            false => Some(text).filter(|text| text.contains(':'))?.parse(),
        };
        let time = self.zone.to_timestamp(local.ok()?).ok()?;
        self.has_assumed_zone = true;
        Some(time.as_microsecond())
    }
}
