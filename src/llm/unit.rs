//! What a limit counts.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub const MICROS_PER_DOLLAR: u64 = 1_000_000;
/// A smaller one was surely meant as whole dollars.
pub const MIN_MONEY_BURST: u64 = 1000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Unit {
    #[default]
    Requests,
    Tokens,
    InputTokens,
    OutputTokens,
    /// Counted in millionths.
    Dollars,
}

impl Unit {
    pub fn name(self) -> &'static str {
        match self {
            Self::Requests => "requests",
            Self::Tokens => "tokens",
            Self::InputTokens => "input tokens",
            Self::OutputTokens => "output tokens",
            Self::Dollars => "dollars",
        }
    }

    /// Whether it is tokens or dollars, which both come from a model's usage.
    pub fn is_metered(self) -> bool {
        self != Self::Requests
    }

    /// "30000 tokens" or "$0.25". Requests are a bare number, since they may have costs.
    pub fn amount(self, units: u64) -> String {
        match self {
            Self::Requests => units.to_string(),
            Self::Dollars => {
                let (dollars, fraction) = (units / MICROS_PER_DOLLAR, units % MICROS_PER_DOLLAR);
                let fraction = format!("{fraction:06}");
                format!("${dollars}.{:0<2}", fraction.trim_end_matches('0'))
            }
            tokens => format!("{units} {}", tokens.name()),
        }
    }
}
