//! From one limit's fields to the limit that runs.

use http::StatusCode;

use super::allowance::{self, QuotaFields};
use super::cost::CostFields;
use super::tracking::TrackingFields;
use super::{Context, LimitSection, conflicts, key, matcher};
use crate::algorithm::{Algorithm, Calendar, LimitId};
use crate::config::key_path::KeyPath;
use crate::config::value::{Bounded, Parsed, parsed};
use crate::config::{Error, RateSpec};
use crate::llm::Unit;
use crate::policy::{Limit, Matcher, Matchers};

const MAX_NAME: usize = 64;
const USE_A_PROXY: &str = "put this limit in a proxy's config; two configs can share one Redis";

impl LimitSection {
    /// The unit of its own rate or, if that is "unlimited" or "deny", of its plans' rates.
    pub(super) fn unit(&self) -> Unit {
        let others = self.plans.values().chain(self.tenants.values()).map(|plan| plan.0.rate);
        let unit = |rate| match rate {
            Some(Parsed(RateSpec::Limited { unit, .. })) => Some(unit),
            _ => None,
        };
        [self.rate].into_iter().chain(others).find_map(unit).unwrap_or_default()
    }

    fn check_needs_no_response(&self, at: &KeyPath<'_>) -> Result<(), Error> {
        let fields = [
            ("concurrency", self.concurrency.is_some()),
            ("cost_header", self.cost_header.is_some()),
            ("count_status", self.count_status.is_some()),
            ("refund_status", self.refund_status.is_some()),
            ("adaptive", self.adaptive.is_some()),
        ];
        let Some((field, _)) = fields.into_iter().find(|(_, is_set)| *is_set) else {
            return Ok(());
        };
        Err(at
            .key(field)
            .error(format!("`{field}` needs the response, which a decision service never sees"))
            .help(USE_A_PROXY))
    }

    pub fn build(
        self,
        at: &KeyPath<'_>,
        index: usize,
        name: &str,
        context: &mut Context<'_>,
    ) -> Result<Limit, Error> {
        check_name(at, name)?;
        conflicts::check(at, &self)?;
        let unit = self.unit();
        if context.has_decision_service {
            self.check_needs_no_response(at)?;
        }
        if context.on_failure.is_none() && (self.on_failure.is_some() || self.scope.is_some()) {
            let field = if self.scope.is_some() { "scope" } else { "on_failure" };
            let warning = format!("`{field}` of limit `{name}` has no effect without [redis]");
            context.warnings.push(warning);
        }

        let mut matches = match self.r#match {
            Some(sections) => matcher::build_some(at, sections, context)?,
            None => Matchers::everything(),
        };
        let mut except = matcher::build(&at.key("except"), self.except, context)?;
        if let Some(index) = except.0.iter().position(Matcher::is_unconditional) {
            return Err(at.key("except").item(index).error("this excepts every request"));
        }

        let parts = parsed(at, "key", self.key)?;
        let key = key::build(at, parts, self.ipv6_prefix, &matches, context)?;

        let algorithm = match self.concurrency {
            Some(_) => Algorithm::Concurrency,
            None => self.algorithm.map(|Parsed(algorithm)| algorithm).unwrap_or_default(),
        };
        let own = QuotaFields {
            rate: self.rate,
            burst: self.burst,
            queue: self.queue,
            concurrency: self.concurrency,
        };
        let allowances =
            allowance::build(at, (algorithm, unit), own, self.plans, self.tenants, &key, context)?;

        let costs = CostFields {
            cost: self.cost,
            costs: self.costs,
            header: self.cost_header,
            count_status: self.count_status,
            refund_status: self.refund_status,
        };
        let mut costs = costs.build(at, &allowances, context)?;

        let mut reserve = match self.reserve {
            Some(reserve) => {
                Some(reserve.build(&at.key("reserve"), &allowances, &costs, context)?)
            }
            None => None,
        };
        let priced = costs.special.iter_mut().map(|(requests, _)| requests);
        let reserved = reserve.iter_mut().map(|reserve| &mut reserve.matches);
        matcher::let_get_cover_head(
            [&mut matches, &mut except].into_iter().chain(priced).chain(reserved),
        );

        let adaptive = self.adaptive.map(|adaptive| adaptive.build(&at.key("adaptive")));
        let status = self.status.and_then(|Bounded(code)| StatusCode::from_u16(code as u16).ok());
        let on_failure = self.on_failure.map(|Parsed(mode)| mode).or(context.on_failure);

        let mut limit = Limit {
            index,
            id: LimitId::new(name, algorithm),
            algorithm,
            unit,
            key,
            body_fields: Vec::new(),
            matches,
            except,
            replaced_by: Vec::new(),
            allowances,
            costs,
            ban: self.ban.map(|Parsed(span)| span),
            reserve,
            adaptive: adaptive.transpose()?,
            calendar: Calendar::default(),
            tracking: None,
            mode: self.mode.map(|Parsed(mode)| mode).unwrap_or_default(),
            status: status.unwrap_or(StatusCode::TOO_MANY_REQUESTS),
            scope: self.scope.map(|Parsed(scope)| scope).unwrap_or_default(),
            on_failure: on_failure.unwrap_or_default(),
        };
        TrackingFields { timezone: self.timezone, record: self.record, notify_at: self.notify_at }
            .apply(at, &mut limit)?;
        limit.body_fields = limit.find_body_fields();
        if limit.reads_body() {
            check_can_read_body(at, &limit, context)?;
        }
        Ok(limit)
    }
}

fn check_can_read_body(
    at: &KeyPath<'_>,
    limit: &Limit,
    context: &Context<'_>,
) -> Result<(), Error> {
    let what = if limit.unit.is_metered() {
        format!("a limit on {} reads the body", limit.unit.name())
    } else {
        "this limit reads the body".into()
    };
    if context.has_decision_service {
        return Err(at.error(what + ", which a decision service never sees").help(USE_A_PROXY));
    }
    let has_path =
        |matcher: &Matcher| !matcher.paths.is_empty() || !matcher.path_regexes.is_empty();
    if !limit.matches.0.iter().all(has_path) {
        let help =
            "as in `match = { method = \"POST\", path = \"/v1\" }`, so that other requests stream";
        return Err(at
            .key("match")
            .error(what + ", so it needs a `path` or `path_regex`")
            .help(help));
    }
    Ok(())
}

/// The name goes into headers, metric labels and Redis keys as it is.
fn check_name(at: &KeyPath<'_>, name: &str) -> Result<(), Error> {
    let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
    if (1..=MAX_NAME).contains(&name.len()) && name.bytes().all(plain) {
        return Ok(());
    }
    let advice = format!("use up to {MAX_NAME} letters, digits, `-`, `_` and `.`");
    Err(at.error("this cannot be a limit's name").help(advice))
}
