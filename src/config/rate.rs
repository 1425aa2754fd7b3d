//! Rates as people type them.

use std::time::Duration;

use super::value::{Parse, span};
use crate::algorithm::{MAX_UNITS, Rate};
use crate::llm::{MICROS_PER_DOLLAR, Unit};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RateSpec {
    Limited {
        rate: Rate,
        /// The count as it was typed, rounded down to at least 1: the default burst.
        whole_count: u64,
        unit: Unit,
    },
    Unlimited,
    Deny,
}

impl Parse for RateSpec {
    const EXPECTED: &'static str = "a rate such as \"100/min\", or \"unlimited\" or \"deny\"";

    fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim().to_lowercase();
        match &*text {
            "unlimited" => return Ok(Self::Unlimited),
            "deny" => return Ok(Self::Deny),
            _ => {}
        }
        let (has_dollar_sign, text) = (text.starts_with('$'), text.trim_start_matches(['$', ' ']));
        let digits = text.find(|c: char| !c.is_ascii_digit() && !".,_".contains(c));
        let (number, rest) = text.split_at(digits.unwrap_or(text.len()));
        let (mut count, scale) = decimal(number)?;
        if count == 0 {
            return Err("a rate cannot be zero\n\
                        write \"deny\" to refuse everything, or \"unlimited\" for no limit"
                .into());
        }
        let (unit, period) = unit_and_period(rest, has_dollar_sign)?;
        if unit == Unit::Dollars {
            let most = MAX_UNITS / MICROS_PER_DOLLAR;
            let micros =
                count.checked_mul(MICROS_PER_DOLLAR).filter(|all| all / scale <= MAX_UNITS);
            count = micros.ok_or(format!("a rate is at most ${most}"))?;
        }
        let Some(period) = period else {
            let rate = Rate::monthly(count / scale).filter(|_| count % scale == 0);
            let rate =
                rate.ok_or(format!("a rate per month has a whole count up to {MAX_UNITS}"))?;
            return Ok(Self::Limited { rate, whole_count: rate.count(), unit });
        };

        // 0.2 per second is 1 per 5 seconds.
        let common = gcd(count, scale);
        let stretched = u32::try_from(scale / common).ok().and_then(|by| period.checked_mul(by));
        let Some(rate) = stretched.and_then(|period| Rate::new(count / common, period)) else {
            return Err(format!(
                "the rate is out of range\n\
                 it takes a whole count up to {MAX_UNITS} in at most 366 days"
            ));
        };
        Ok(Self::Limited { rate, whole_count: (count / scale).max(1), unit })
    }
}

/// The number as a fraction whose denominator is a power of ten.
fn decimal(text: &str) -> Result<(u64, u64), String> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let odd_commas = whole.split(',').skip(1).any(|group| group.len() != 3)
        || (whole.contains(',') && whole.starts_with(['0', ',']));
    let may_be_thousands =
        !whole.trim_start_matches('0').is_empty() && fraction.len() == 3 && fraction.ends_with('0');
    if odd_commas || may_be_thousands {
        return Err("this number could be read in two ways\n\
                    write thousands as `5000` and fractions as `0.5`"
            .into());
    }
    let digits = whole.replace([',', '_'], "") + fraction;
    let scale = u32::try_from(fraction.len()).ok().and_then(|places| 10u64.checked_pow(places));
    digits.parse().ok().zip(scale).ok_or_else(RateSpec::unexpected)
}

/// What follows the number: `/min`, `r/s`, ` tokens per 5 minutes`. No period is a month.
fn unit_and_period(text: &str, has_dollar_sign: bool) -> Result<(Unit, Option<Duration>), String> {
    if text.is_empty() {
        return Err("a rate needs a unit of time\n\
                    add `/s`, `/min`, `/hour`, `/day` or `/week`, in quotes"
            .into());
    }
    let (noun, period) = text
        .split_once('/')
        .or_else(|| text.split_once("per "))
        .ok_or_else(RateSpec::unexpected)?;
    let unit = match (noun.split_whitespace().collect::<Vec<_>>().as_slice(), has_dollar_sign) {
        ([], true) | (["dollar" | "dollars" | "usd"], _) => Unit::Dollars,
        ([] | ["r" | "req" | "reqs" | "request" | "requests"], false) => Unit::Requests,
        (["token" | "tokens"], false) => Unit::Tokens,
        (["input", "token" | "tokens"], false) => Unit::InputTokens,
        (["output", "token" | "tokens"], false) => Unit::OutputTokens,
        _ => {
            return Err(RateSpec::unexpected()
                + "\nother units are written as in \"30000 tokens/min\", \
                   \"8000 output tokens/min\" and \"$50/day\"");
        }
    };
    Ok((unit, self::period(period.trim())?))
}

fn period(period: &str) -> Result<Option<Duration>, String> {
    if ["month", "mo", "1month", "1 month"].contains(&period) {
        return Ok(None);
    }
    if period.contains("mo") {
        return Err("months differ in length\nwrite `/month`, or a number of days".into());
    }
    let one = if period.starts_with(|c: char| c.is_ascii_digit()) { "" } else { "1" };
    match span(&format!("{one}{period}")) {
        Ok(period) if !period.is_zero() && period.subsec_nanos() % 1_000_000 == 0 => {
            Ok(Some(period))
        }
        _ => Err("unknown period\n\
                  use `s`, `min`, `hour`, `day` or `week`, or a multiple such as `5min`"
            .into()),
    }
}

fn gcd(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { gcd(b, a % b) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rates_are_read_as_people_type_them() {
        for (text, count, seconds, burst) in [
            ("10/s", 10, 1, 10),
            ("100/MIN", 100, 60, 100),
            ("100/M", 100, 60, 100),
            ("300/5min", 300, 300, 300),
            ("0.2/s", 1, 5, 1),
            ("2.5/sec", 5, 2, 2),
            ("5000 per hour", 5000, 3600, 5000),
            ("5,000 requests per 6 Hours", 5000, 21_600, 5000),
            ("10r/s", 10, 1, 10),
            (" 1 / day ", 1, 86_400, 1),
            ("50/week", 50, 604_800, 50),
            ("1_000_000/second", 1_000_000, 1, 1_000_000),
        ] {
            let rate = Rate::new(count, Duration::from_secs(seconds)).unwrap();
            assert_eq!(
                RateSpec::parse(text),
                Ok(RateSpec::Limited { rate, whole_count: burst, unit: Unit::Requests }),
                "{text}"
            );
        }
    }

    #[test]
    fn the_unit_is_read_from_the_rate_and_money_is_in_millionths() {
        for (text, count, unit) in [
            ("30,000 Tokens/min", 30_000, Unit::Tokens),
            ("5 input  tokens per min", 5, Unit::InputTokens),
            ("5 output tokens/min", 5, Unit::OutputTokens),
            ("$50/min", 50_000_000, Unit::Dollars),
            ("$ 0.07 per minute", 70_000, Unit::Dollars),
            ("2.50 USD/min", 2_500_000, Unit::Dollars),
        ] {
            let rate = Rate::new(count, Duration::from_secs(60)).unwrap();
            let expected = RateSpec::Limited { rate, whole_count: count, unit };
            assert_eq!(RateSpec::parse(text), Ok(expected), "{text}");
        }
    }

    #[test]
    fn a_bad_rate_is_told_its_fix() {
        for (text, advice) in [
            ("100", "`/min`"),
            ("0", "\"deny\""),
            ("0/s", "\"unlimited\""),
            ("-1/s", "such as"),
            ("10k/s", "such as"),
            ("0,5/s", "two ways"),
            ("5.000/hour", "two ways"),
            ("5/fortnight", "`week`"),
            ("$5 tokens/s", "other units"),
            ("$1000001/day", "at most $1000000"),
            ("5/0s", "`week`"),
            ("9999999999999/s", "out of range"),
        ] {
            let error = RateSpec::parse(text).unwrap_err();
            assert!(error.contains(advice), "{text}: {error}");
        }
    }
}
