//! Reads recorded usage a page at a time. All of an account's days are in one bucket, so each
//! page has whole totals, and an export of any size takes little memory.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::row::{TENANT_BUCKETS, USER_BUCKETS, bucket_of};
use super::{Account, Day, Row, Totals, UsageStore};

/// A page ends when it has this many rows, or has taken this long.
const PAGE_ROWS: usize = 20_000;
const PAGE_TIME: Duration = Duration::from_secs(5);
/// More would keep requests waiting behind the export in Redis.
const BUCKETS_AT_ONCE: usize = 2;

pub struct UsageQuery {
    pub tenant: Option<Arc<str>>,
    pub user: Option<Arc<str>>,
    pub limit: Option<String>,
    /// If not, the rows that name a user are not looked for.
    pub may_have_users: bool,
    pub days: RangeInclusive<Day>,
    pub by_day: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct UsageRow {
    pub limit: Arc<str>,
    pub tenant: Option<Arc<str>>,
    /// Set if the limit counts users, or the user has no tenant.
    pub user: Option<Arc<str>>,
    /// As in 2027-01-31, in the limit's time zone. Null for a total of all the days.
    pub day: Option<String>,
    /// Those that were admitted.
    pub requests: u64,
    /// Those that this limit refused.
    pub refused: u64,
    /// The settled costs. Dollars are counted in millionths.
    pub units: u64,
}

pub struct Page {
    pub rows: Vec<UsageRow>,
    /// The bucket at which the next page starts.
    pub next: Option<u16>,
}

impl UsageQuery {
    fn buckets(&self) -> Vec<u16> {
        let users = USER_BUCKETS.filter(|_| self.may_have_users);
        match (&self.user, &self.tenant) {
            (Some(user), _) => vec![bucket_of(user, USER_BUCKETS)],
            (None, Some(tenant)) => {
                [bucket_of(tenant, TENANT_BUCKETS)].into_iter().chain(users).collect()
            }
            (None, None) => TENANT_BUCKETS.chain(users).collect(),
        }
    }

    fn wants(&self, account: &Account) -> bool {
        self.limit.as_deref().is_none_or(|limit| limit == &*account.limit)
            && (self.tenant.is_none() || self.tenant == account.tenant)
            && (self.user.is_none() || self.user == account.user)
    }
}

impl UsageStore {
    pub async fn page(&self, query: &UsageQuery, first_bucket: u16) -> anyhow::Result<Page> {
        let (started, mut buckets) = (Instant::now(), query.buckets());
        buckets.retain(|&bucket| bucket >= first_bucket);
        let (mut totals, mut next) = (BTreeMap::<(Account, Option<Day>), Totals>::new(), None);
        for some in buckets.chunks(BUCKETS_AT_ONCE) {
            if totals.len() >= PAGE_ROWS || started.elapsed() > PAGE_TIME {
                next = some.first().copied();
                break;
            }
            let mut accounts = HashMap::<String, Option<Account>>::default();
            for Row { day, name, totals: own, .. } in
                self.read(some, query.days.start().0..=query.days.end().0).await?
            {
                let parse =
                    |name: &String| Account::parse(name).filter(|account| query.wants(account));
                if let Some(account) = accounts.entry(name).or_insert_with_key(parse) {
                    *totals.entry((account.clone(), query.by_day.then_some(day))).or_default() +=
                        own;
                }
            }
        }

        let row = |((Account { limit, tenant, user }, day), totals): ((_, Option<Day>), Totals)| {
            let Totals { requests, refused, units } = totals;
            UsageRow {
                limit,
                tenant,
                user,
                day: day.map(|day| day.date().to_string()),
                requests,
                refused,
                units,
            }
        };
        Ok(Page { rows: totals.into_iter().map(row).collect(), next })
    }
}
