//! Which numbers go with which algorithm. The file and an operator's overrides obey the same rules.

use crate::algorithm::{Algorithm, MAX_LOG_COUNT, MAX_UNITS, Quota, Rate};
use crate::config::RateSpec;
use crate::llm::{MIN_MONEY_BURST, Unit};
use crate::policy::Allowance;

#[derive(Clone, Copy)]
pub struct QuotaSpec {
    pub rate: Option<RateSpec>,
    pub burst: Option<u64>,
    pub queue: Option<u32>,
    pub concurrency: Option<u64>,
}

#[derive(Debug, thiserror::Error)]
#[error("{message}; {advice}")]
pub struct QuotaError {
    pub field: &'static str,
    pub message: String,
    pub advice: String,
}

impl QuotaError {
    fn new(field: &'static str, message: impl Into<String>, advice: impl Into<String>) -> Self {
        Self { field, message: message.into(), advice: advice.into() }
    }

    fn out_of_range() -> Self {
        Self::new("burst", "the number is out of range", format!("it is from 1 to {MAX_UNITS}"))
    }
}

impl QuotaSpec {
    pub fn allowance(self, algorithm: Algorithm, unit: Unit) -> Result<Allowance, QuotaError> {
        let counted = match self.rate {
            Some(RateSpec::Unlimited) => return self.uncounted(Allowance::Unlimited),
            Some(RateSpec::Deny) => return self.uncounted(Allowance::Deny),
            Some(RateSpec::Limited { unit: own, .. }) if own != unit => {
                let message = format!(
                    "this `rate` is in {}, and the limit's is in {}",
                    own.name(),
                    unit.name()
                );
                let example = unit.amount(if unit == Unit::Dollars { 50_000_000 } else { 1000 });
                return Err(QuotaError::new(
                    "rate",
                    message,
                    format!(
                        "give both one unit; in {} that is as in \"{example}/day\"",
                        unit.name()
                    ),
                ));
            }
            Some(RateSpec::Limited { .. })
                if unit.is_metered() && algorithm == Algorithm::SlidingLog =>
            {
                let message = format!("\"sliding-log\" cannot count {}", unit.name());
                return Err(QuotaError::new("algorithm", message, "use \"sliding-window\""));
            }
            Some(RateSpec::Limited { rate, whole_count, .. }) => Some((rate, whole_count)),
            None => None,
        };
        self.check_fields(algorithm)?;
        if unit == Unit::Dollars && self.burst.is_some_and(|burst| burst < MIN_MONEY_BURST) {
            let message = "this `burst` is less than a tenth of a cent";
            return Err(QuotaError::new("burst", message, "it counts millionths: $10 is 10000000"));
        }

        let quota = match (counted, self.concurrency) {
            (Some((rate, whole_count)), _) => self.rate_quota(algorithm, rate, whole_count)?,
            (None, Some(slots)) => {
                Quota::concurrency(slots).ok_or_else(QuotaError::out_of_range)?
            }
            (None, None) => {
                let advice = "add one, as in `rate = \"100/min\"`, or set `concurrency`";
                return Err(QuotaError::new("rate", "there is no `rate`", advice));
            }
        };
        Ok(Allowance::Limited(quota))
    }

    fn uncounted(self, allowance: Allowance) -> Result<Allowance, QuotaError> {
        let field = match self {
            Self { burst: Some(_), .. } => "burst",
            Self { queue: Some(_), .. } => "queue",
            Self { concurrency: Some(_), .. } => "concurrency",
            _ => return Ok(allowance),
        };
        let message = format!("`{field}` means nothing with a `rate` of \"unlimited\" or \"deny\"");
        Err(QuotaError::new(field, message, format!("remove `{field}`")))
    }

    fn check_fields(self, algorithm: Algorithm) -> Result<(), QuotaError> {
        let slots = algorithm == Algorithm::Concurrency;
        let (field, advice) = if self.burst.is_some() && !algorithm.is_bucket() {
            ("burst", "only buckets have one")
        } else if self.queue.is_some() && algorithm != Algorithm::LeakyBucket {
            ("queue", "add `algorithm = \"leaky-bucket\"`")
        } else if self.concurrency.is_some() && !slots {
            ("concurrency", "write a limit of its own")
        } else if self.rate.is_some() && slots {
            ("rate", "write `{ concurrency = 10 }`")
        } else {
            return Ok(());
        };
        let message = format!("`{field}` means nothing with {}", as_written(algorithm));
        Err(QuotaError::new(field, message, advice))
    }

    fn rate_quota(
        self,
        algorithm: Algorithm,
        rate: Rate,
        whole_count: u64,
    ) -> Result<Quota, QuotaError> {
        let chosen = as_written(algorithm);
        if rate.is_monthly() && algorithm != Algorithm::FixedWindow {
            let message = format!("a `rate` per month means nothing with {chosen}");
            let advice = "add `algorithm = \"fixed-window\"`, or write `/30days`";
            return Err(QuotaError::new("rate", message, advice));
        }

        let quota = match algorithm {
            Algorithm::TokenBucket => Quota::token_bucket(rate, self.burst.unwrap_or(whole_count)),
            Algorithm::LeakyBucket => {
                Quota::leaky_bucket(rate, self.burst.unwrap_or(1), self.queue.unwrap_or(0))
            }
            _ => Quota::window(algorithm, rate),
        };
        quota.ok_or_else(|| match algorithm {
            Algorithm::SlidingLog => QuotaError::new(
                "rate",
                format!("a `rate` has a count of at most {MAX_LOG_COUNT} with {chosen}"),
                "use \"sliding-window\", whose state does not grow",
            ),
            _ => QuotaError::out_of_range(),
        })
    }
}

/// What in the config chooses `algorithm`.
fn as_written(algorithm: Algorithm) -> String {
    match algorithm {
        Algorithm::Concurrency => "`concurrency`".into(),
        _ => format!("`algorithm = \"{}\"`", algorithm.name()),
    }
}
