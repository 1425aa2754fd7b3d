//! One decision, as metrics and logs see it.

use crate::algorithm::Answer;
use crate::engine::{Denial, Plan, Verdict};
use crate::policy::{Caller, Limit, Mode};

pub struct Decision<'a, 'p> {
    pub caller: &'a Caller,
    pub plan: &'a Plan<'p>,
    pub answers: &'a [Answer],
    pub verdict: &'a Verdict<'p>,
}

/// What one limit made of a request, from the mildest to the gravest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Finding {
    Allowed,
    ShadowRefused,
    SoftRefused,
    Delayed,
    Refused,
}

impl Finding {
    pub const ALL: [Self; 5] =
        [Self::Allowed, Self::ShadowRefused, Self::SoftRefused, Self::Delayed, Self::Refused];

    pub fn name(self) -> &'static str {
        match self {
            Self::Allowed => "allowed",
            Self::ShadowRefused => "shadow_refused",
            Self::SoftRefused => "soft_refused",
            Self::Delayed => "delayed",
            Self::Refused => "refused",
        }
    }

    pub fn refusal(mode: Mode) -> Self {
        match mode {
            Mode::Enforce => Self::Refused,
            Mode::Shadow => Self::ShadowRefused,
            Mode::Soft => Self::SoftRefused,
        }
    }

    pub fn is_refusal(self) -> bool {
        !matches!(self, Self::Allowed | Self::Delayed)
    }
}

impl<'p> Decision<'_, 'p> {
    /// A limit that had room for a request which another one refused has no finding.
    pub fn findings(&self) -> impl Iterator<Item = (&'p Limit, Finding)> {
        let admitted = matches!(self.verdict, Verdict::Admit { .. });
        let checked =
            self.plan.limits.iter().zip(self.answers).filter_map(move |(&limit, answer)| {
                let delayed =
                    limit.is_enforced() && answer.outcome().is_some_and(|it| !it.delay.is_zero());
                let passed = if delayed { Finding::Delayed } else { Finding::Allowed };
                let finding = if answer.refuses() {
                    Some(Finding::refusal(limit.mode))
                } else {
                    admitted.then_some(passed)
                };
                Some((limit, finding?))
            });
        let denying = self
            .plan
            .denial
            .and_then(Denial::limit)
            .into_iter()
            .chain(self.plan.would_deny.iter().copied());
        checked.chain(denying.map(|limit| (limit, Finding::refusal(limit.mode))))
    }
}
