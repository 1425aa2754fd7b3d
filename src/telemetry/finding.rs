//! What a limit made of a request, and tables with a place for each case.

use std::ops::{Index, IndexMut};

use crate::policy::Mode;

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

/// A value for each [`Finding`].
#[derive(Clone, Copy, Default, PartialEq)]
pub struct ByFinding<T>([T; Finding::ALL.len()]);

impl<T> ByFinding<T> {
    pub fn from_fn(value: impl FnMut(Finding) -> T) -> Self {
        Self(Finding::ALL.map(value))
    }
}

impl<T> Index<Finding> for ByFinding<T> {
    type Output = T;

    fn index(&self, finding: Finding) -> &T {
        &self.0[finding as usize]
    }
}

impl<T> IndexMut<Finding> for ByFinding<T> {
    fn index_mut(&mut self, finding: Finding) -> &mut T {
        &mut self.0[finding as usize]
    }
}
