//! From a store's results to what the client is told.

use std::cmp::Reverse;
use std::time::Duration;

use super::Denial;
use crate::algorithm::{CheckResult, LimitStatus, Quota};
use crate::policy::{Limit, Policy};
use crate::store::Charge;

/// Where the caller stands with the one limit that the response describes.
#[derive(Clone, Copy, Debug)]
pub struct RateLimitInfo<'p> {
    pub limit: &'p Limit,
    pub quota: Quota,
    pub status: LimitStatus,
}

#[derive(Clone, Copy, Debug)]
pub enum Verdict<'p> {
    /// With the limit that has the least left, if any was counted, and the time to wait in a queue.
    Admit {
        info: Option<RateLimitInfo<'p>>,
        delay: Duration,
    },
    /// With the refusing limit that has the longest wait.
    Refuse(RateLimitInfo<'p>, Duration),
    Deny(Denial<'p>),
    /// This limit fails closed, and its store is out of reach.
    Unavailable(&'p Limit),
}

impl<'p> Verdict<'p> {
    pub fn info(&self) -> Option<RateLimitInfo<'p>> {
        match *self {
            Self::Admit { info, .. } => info,
            Self::Refuse(info, _) => Some(info),
            Self::Deny(_) | Self::Unavailable(_) => None,
        }
    }

    pub fn delay(&self) -> Duration {
        if let Self::Admit { delay, .. } = *self { delay } else { Duration::ZERO }
    }

    /// The limit that decided, or that came nearest to it.
    pub fn limit(&self) -> Option<&'p Limit> {
        match *self {
            Self::Admit { info, .. } => info.map(|info| info.limit),
            Self::Refuse(RateLimitInfo { limit, .. }, _) | Self::Unavailable(limit) => Some(limit),
            Self::Deny(denial) => denial.limit(),
        }
    }
}

pub fn verdict<'p, 'c>(
    policy: &'p Policy,
    charges: impl IntoIterator<Item = &'c Charge>,
) -> Verdict<'p> {
    let mut tightest: Option<RateLimitInfo<'p>> = None;
    let mut delay = Duration::ZERO;
    for Charge { check, result, limit, .. } in charges {
        let limit = policy.limit_at(*limit);
        let mut status = match *result {
            CheckResult::Unavailable => return Verdict::Unavailable(limit),
            CheckResult::Counted(status) if check.enforced => status,
            _ => continue,
        };
        status.remaining = status.remaining.saturating_sub(check.unavailable_units());
        delay = delay.max(status.delay);
        if tightest.is_none_or(|other| tightness(status) > tightness(other.status)) {
            tightest = Some(RateLimitInfo { limit, quota: check.quota, status });
        }
    }

    match tightest {
        Some(info @ RateLimitInfo { status: LimitStatus { wait: Some(wait), .. }, .. }) => {
            Verdict::Refuse(info, wait)
        }
        info => Verdict::Admit { info, delay },
    }
}

/// The longest wait, then the least left, then the latest reset.
fn tightness(status: LimitStatus) -> impl Ord {
    (status.wait, Reverse(status.remaining), status.reset)
}
