//! `usage`: a page of recorded totals.

use jiff::civil::Date;

use super::Admin;
use super::api::{Actor, GetUsage, Problem, UsagePage, Who};
use super::caller_query::{CallerQuery, check_listed};
use crate::algorithm::Calendar;
use crate::clock;
use crate::policy::{KeyPart, Limit, Subject};
use crate::usage::{Day, KEPT_DAYS, Page, UsageQuery};

impl Admin {
    pub(super) async fn recorded_usage(
        &self,
        request: GetUsage,
        _: &Actor,
    ) -> Result<UsagePage, Problem> {
        let GetUsage { who, limit, from, to, by_day, page } = request;
        let config = self.config();
        let (identity, policy) = (&config.limiter.identity, &config.limiter.policy);
        let limits: Vec<&Limit> = match &limit {
            Some(name) => vec![config.limit_named(name)?],
            None => policy.all_limits().filter(|limit| limit.is_recorded()).collect(),
        };

        let now = clock::now();
        let today = limits.iter().map(|limit| limit.calendar.date(now)).max();
        let today = today.unwrap_or_else(|| Calendar::default().date(now));
        let to = to.as_deref().map_or(Ok(today), date)?;
        let from = from.as_deref().map_or(Ok(to.first_of_month()), date)?;
        if from > to {
            return Err(Problem::invalid(format!(
                "the first day, {from}, is after the last, {to}"
            )));
        }

        let (tenant, user) = match who {
            None => (None, None),
            Some(Who(ref subject @ Subject::Tenant(ref name))) => {
                check_listed(identity, subject)?;
                (Some(name.clone()), None)
            }
            Some(Who(Subject::User(name))) => (None, Some(name)),
            Some(Who(subject)) => {
                let caller = CallerQuery::of(identity, &subject)?.caller;
                let advice =
                    || Problem::invalid("usage is kept for tenants and users; name one of those");
                (Some(caller.tenant.ok_or_else(advice)?), None)
            }
        };
        let counts_users = limits.iter().any(|limit| limit.key.parts().contains(&KeyPart::User));
        let Day(today) = Day::of(today);
        let query = UsageQuery {
            may_have_users: tenant.is_none() || counts_users,
            days: Day::of(from).max(Day(today - KEPT_DAYS - 2))..=Day::of(to).min(Day(today + 2)),
            tenant,
            user,
            limit,
            by_day,
        };

        if page.is_none() {
            // If this fails because of Redis, so does the reading.
            let _ = self.usage.flush().await;
        }
        let Page { rows, next } = self.usage.page(&query, page.unwrap_or(0)).await?;
        let units = policy.all_limits().map(|limit| (limit.name().into(), limit.unit)).collect();
        Ok(UsagePage { rows, next, from: from.to_string(), to: to.to_string(), units })
    }
}

fn date(text: &str) -> Result<Date, Problem> {
    text.parse().map_err(|_| Problem::invalid(format!("{text:?} is not a date such as 2027-01-31")))
}
