//! One caller's totals for one limit and day. These are stored formats.

use std::ops::{AddAssign, Range};
use std::sync::Arc;

use jiff::SignedDuration;
use jiff::civil::Date;
use serde::{Deserialize, Serialize};

pub const KEPT_DAYS: i32 = 400;

/// Rows are spread over buckets, so that no one read is large. A hundred thousand tenants put
/// about a hundred in each, which Redis still stores compactly.
pub(super) const TENANT_BUCKETS: Range<u16> = 0..1024;
/// For the rows that name a user.
pub(super) const USER_BUCKETS: Range<u16> = 1024..2048;

const EPOCH: Date = Date::constant(1970, 1, 1);

/// Days since the epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Day(pub i32);

impl Day {
    pub fn of(date: Date) -> Self {
        Self((date.duration_since(EPOCH).as_hours() / 24) as i32)
    }

    pub fn date(self) -> Date {
        EPOCH.saturating_add(SignedDuration::from_hours(i64::from(self.0) * 24))
    }
}

/// Whose totals they are.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Account {
    pub limit: Arc<str>,
    pub tenant: Option<Arc<str>>,
    pub user: Option<Arc<str>>,
}

impl Account {
    pub(super) fn parse(name: &str) -> Option<Self> {
        let (limit, tenant, user) = serde_json::from_str(name).ok()?;
        Some(Self { limit, tenant, user })
    }

    pub(super) fn row(&self, day: Day, totals: Totals) -> Row {
        let bucket = match (&self.user, &self.tenant) {
            (Some(user), _) => bucket_of(user, USER_BUCKETS),
            (None, tenant) => bucket_of(tenant.as_deref().unwrap_or_default(), TENANT_BUCKETS),
        };
        let name = serde_json::to_string(&(&self.limit, &self.tenant, &self.user));
        Row { day, bucket, name: name.unwrap_or_default(), totals }
    }
}

pub(super) fn bucket_of(name: &str, buckets: Range<u16>) -> u16 {
    buckets.start + (crc32fast::hash(name.as_bytes()) % buckets.len() as u32) as u16
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Row {
    pub day: Day,
    pub bucket: u16,
    /// The [`Account`], as a JSON array.
    pub name: String,
    pub totals: Totals,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Totals {
    /// Those that were admitted.
    pub requests: u64,
    /// Those that this limit refused.
    pub refused: u64,
    /// The settled costs.
    pub units: u64,
}

impl AddAssign for Totals {
    fn add_assign(&mut self, more: Self) {
        self.requests = self.requests.saturating_add(more.requests);
        self.refused = self.refused.saturating_add(more.refused);
        self.units = self.units.saturating_add(more.units);
    }
}
