//! From a store's answers to what the client is told.

use std::cmp::Reverse;
use std::time::Duration;

use super::{Denial, Plan};
use crate::algorithm::{Answer, Outcome, Quota};
use crate::policy::Limit;

/// Where the caller stands with the one limit that the response describes.
#[derive(Clone, Copy, Debug)]
pub struct Standing<'p> {
    pub limit: &'p Limit,
    pub quota: Quota,
    pub outcome: Outcome,
}

#[derive(Clone, Copy, Debug)]
pub enum Verdict<'p> {
    /// With the limit that has the least left, if any was counted, and the time to stand in a queue.
    Admit {
        standing: Option<Standing<'p>>,
        delay: Duration,
    },
    /// With the refusing limit that has the longest wait.
    Refuse(Standing<'p>, Duration),
    Deny(Denial<'p>),
    /// This limit fails closed, and its store is out of reach.
    Unavailable(&'p Limit),
}

impl<'p> Verdict<'p> {
    /// The limit that decided, or that came nearest to it.
    pub fn limit(&self) -> Option<&'p Limit> {
        match *self {
            Self::Admit { standing, .. } => standing.map(|standing| standing.limit),
            Self::Refuse(Standing { limit, .. }, _) | Self::Unavailable(limit) => Some(limit),
            Self::Deny(denial) => denial.limit(),
        }
    }
}

pub fn decide<'p>(plan: &Plan<'p>, answers: &[Answer]) -> Verdict<'p> {
    if let Some(denial) = plan.denial {
        return Verdict::Deny(denial);
    }
    if let Some(position) = answers.iter().position(|answer| *answer == Answer::Unavailable) {
        return Verdict::Unavailable(plan.limits[position]);
    }

    let mut tightest: Option<Standing<'p>> = None;
    let mut delay = Duration::ZERO;
    for ((limit, check), answer) in plan.limits.iter().zip(&plan.checks).zip(answers) {
        let Some(mut outcome) = answer.outcome().filter(|_| check.enforced) else { continue };
        outcome.remaining = outcome.remaining.saturating_sub(check.withheld());
        delay = delay.max(outcome.delay);
        if tightest.is_none_or(|other| tightness(outcome) > tightness(other.outcome)) {
            tightest = Some(Standing { limit, quota: check.quota, outcome });
        }
    }

    match tightest {
        Some(standing @ Standing { outcome: Outcome { wait: Some(wait), .. }, .. }) => {
            Verdict::Refuse(standing, wait)
        }
        standing => Verdict::Admit { standing, delay },
    }
}

/// The longest wait, then the least left, then the latest reset.
fn tightness(outcome: Outcome) -> impl Ord {
    (outcome.wait, Reverse(outcome.remaining), outcome.reset)
}
