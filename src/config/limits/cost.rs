//! A limit's costs.

use http::HeaderName;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Context, clash};
use crate::algorithm::{MAX_UNITS, Quota};
use crate::config::Error;
use crate::config::matcher::{self, MatcherSection, parsed};
use crate::config::source::Place;
use crate::config::value::{List, Parse, Text, Within};
use crate::policy::{Allowances, Costs, Refunds, StatusPattern};

pub type Cost = Within<0, MAX_UNITS>;

#[derive(Deserialize, JsonSchema)]
#[serde(
    deny_unknown_fields,
    expecting = "a table such as `{ match = { method = \"POST\" }, cost = 5 }`"
)]
pub struct CostSection {
    /// The requests that have this cost.
    r#match: List<MatcherSection>,
    /// Units that each of them spends.
    cost: Cost,
}

pub struct CostFields {
    pub cost: Option<Cost>,
    pub costs: List<CostSection>,
    pub header: Option<Text<HeaderName>>,
    pub count_status: Option<List<Text<StatusPattern>>>,
    pub refund_status: Option<List<Text<StatusPattern>>>,
}

impl CostFields {
    pub fn build(
        self,
        at: &Place<'_>,
        allowances: &Allowances,
        context: &mut Context<'_>,
    ) -> Result<Costs, Error> {
        let smallest = allowances.quotas().map(Quota::capacity).min().unwrap_or(u64::MAX);
        let affordable = |at: &Place<'_>, Within(cost): Cost| {
            (cost <= smallest).then_some(cost).ok_or_else(|| {
                at.key("cost")
                    .error(format!("a `cost` above the capacity, {smallest}, could never pass"))
                    .help(
                        "raise `burst`, or the `rate` or `concurrency`, for every plan and tenant",
                    )
            })
        };
        let default = affordable(at, self.cost.unwrap_or(Within(1)))?;
        let mut special = Vec::new();
        for (index, section) in self.costs.0.into_iter().enumerate() {
            let at = at.key("costs");
            let at = at.item(index);
            special.push((
                matcher::build_some(&at, section.r#match, context)?,
                affordable(&at, section.cost)?,
            ));
        }
        let refunds = match (
            parsed(at, "count_status", self.count_status)?,
            parsed(at, "refund_status", self.refund_status)?,
        ) {
            (counted, _) if !counted.is_empty() => Refunds::Unless(counted),
            (_, refunded) if !refunded.is_empty() => Refunds::For(refunded),
            _ => Refunds::Never,
        };
        let costs = Costs { default, special, header: self.header.map(|Text(name)| name), refunds };
        if costs.header.is_some() && costs.max() == 0 {
            return Err(clash(
                at,
                "cost_header",
                "cost = 0",
                "what is free stays free; estimate at least 1",
            ));
        }
        Ok(costs)
    }
}

impl Parse for StatusPattern {
    const EXPECTED: &'static str = "a status such as 401, or a class such as \"5xx\"";
    const MAY_BE_A_NUMBER: bool = true;

    fn parse(text: &str) -> Result<Self, String> {
        let pattern = match text.to_lowercase().strip_suffix("xx") {
            Some(digit) => digit.parse().ok().filter(|it| (1..=5).contains(it)).map(Self::Class),
            None => text.parse().ok().filter(|it| (100..=599).contains(it)).map(Self::Exact),
        };
        pattern.ok_or_else(Self::unexpected)
    }
}
