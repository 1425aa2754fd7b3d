//! One decision, as metrics and logs see it.

use crate::algorithm::Answer;
use crate::engine::{Denial, Plan, Verdict};
use crate::policy::{Caller, Callers, Limit, Mode};

pub struct Decision<'a, 'p> {
    pub callers: &'a Callers,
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

impl<'a, 'p> Decision<'a, 'p> {
    /// The one to name where there is room for only one: of several, the one who fared worst.
    pub fn caller(&self) -> &'a Caller {
        if self.callers.others.is_empty() || self.plan.denial.is_some() {
            return self.callers.nth(self.plan.denied);
        }
        let objected = self.findings().filter(|(.., finding)| finding.is_refusal());
        let worst = objected.max_by_key(|(.., finding)| *finding);
        worst.map_or(&self.callers.first, |(_, caller, _)| caller)
    }

    /// A limit that had room for a request which another one refused has no finding.
    pub fn findings(&self) -> impl Iterator<Item = (&'p Limit, &'a Caller, Finding)> {
        let Self { callers, plan, answers, verdict } = *self;
        let admitted = matches!(verdict, Verdict::Admit { .. });
        let answered = plan.limits.iter().zip(answers).enumerate();
        let checked = answered.filter_map(move |(position, (&limit, answer))| {
            let delayed =
                limit.is_enforced() && answer.outcome().is_some_and(|it| !it.delay.is_zero());
            let passed = if delayed { Finding::Delayed } else { Finding::Allowed };
            let finding = if answer.refuses() {
                Some(Finding::refusal(limit.mode))
            } else {
                admitted.then_some(passed)
            };
            let owner = plan.owners.get(position).copied().unwrap_or(0);
            Some((limit, callers.nth(owner), finding?))
        });
        let denying = plan.denial.and_then(Denial::limit).into_iter();
        let denying = denying.chain(plan.would_deny.iter().copied());
        let denied = callers.nth(plan.denied);
        checked.chain(denying.map(move |limit| (limit, denied, Finding::refusal(limit.mode))))
    }
}
