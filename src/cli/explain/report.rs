//! What `explain` found, as JSON and in words.

use std::io::{self, Write};
use std::net::IpAddr;

use serde::Serialize;

use crate::cli::describe;
use crate::identity::{IdentityResult, Rejection};
use crate::limiter::{self, Applicability, Denial, Limiter, Problem, Selection, Verdict};
use crate::policy::{Allowance, Caller, Callers, KeyPart, Limit, Mode, Policy, Request};
use crate::proxy::RuntimeConfig;

#[derive(Serialize)]
pub struct Report<'a> {
    caller: CallerReport<'a>,
    /// Those whom further credentials name.
    other_callers: Vec<CallerReport<'a>>,
    /// Why the request is refused before any limit is asked.
    unchecked: Option<String>,
    /// If not, it is a question to the decision service, which has no routes.
    proxied: bool,
    /// `None` means 404, if it is proxied.
    route: Option<&'a str>,
    upstream: Vec<String>,
    denied: bool,
    /// The status and the reason, if it is denied.
    #[serde(skip)]
    denial: Option<String>,
    limits: Vec<LimitReport<'a>>,
}

#[derive(Serialize)]
struct CallerReport<'a> {
    ip: IpAddr,
    api_key: bool,
    user: Option<&'a str>,
    tenant: Option<&'a str>,
    plan: Option<&'a str>,
    credential_rejected: Option<Rejection>,
}

#[derive(Serialize)]
struct LimitReport<'a> {
    name: &'a str,
    applies: bool,
    why: String,
    cost: Option<u64>,
}

impl<'a> Report<'a> {
    pub fn of(
        rules: &'a RuntimeConfig,
        request: &Request<'_>,
        identified: &'a IdentityResult,
        proxied: bool,
    ) -> Self {
        let IdentityResult { callers, rejection, .. } = identified;
        let (limiter, policy) = (&rules.limiter, &rules.limiter.policy);
        let route =
            rules.routes.find(request).filter(|_| proxied).map(|route| &rules.routes[route]);
        let selection = limiter.select(request, identified);
        let own_selections: Vec<_> =
            callers.iter().map(|caller| limiter.select_for(request, caller)).collect();
        let unchecked =
            if let Some(Denial::Unverified(why)) = selection.denial { Some(why) } else { None };
        let guarded =
            route.and_then(|route| route.guard_credential(limiter, request, identified).err());
        let unchecked = match guarded {
            Some(problem) => Some(format!("{}: {}", problem.status.as_u16(), problem.detail())),
            None => unchecked.map(|why| why.sentence().into()),
        };
        let limits = policy.all_limits().filter(|_| unchecked.is_none());
        let limit =
            |limit| LimitReport::of(policy, limit, request, callers, (&selection, &own_selections));
        let targets = route.iter().flat_map(|route| &route.targets);

        Self {
            caller: CallerReport {
                credential_rejected: *rejection,
                ..CallerReport::of(&callers.first)
            },
            other_callers: callers.others.iter().map(CallerReport::of).collect(),
            proxied,
            route: route.map(|route| &*route.name),
            upstream: targets.map(|target| target.origin.to_string()).collect(),
            denied: selection.denial.is_some() && unchecked.is_none(),
            denial: selection
                .denial
                .filter(|_| unchecked.is_none())
                .and_then(|denial| denial_in_words(denial, request, limiter)),
            limits: limits.map(limit).collect(),
            unchecked,
        }
    }

    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        writeln!(out, "Caller  {}, {}", self.caller.ip, self.caller.in_words())?;
        for other in &self.other_callers {
            writeln!(out, "        and also {}", other.in_words())?;
        }
        if let Some(reason) = self.caller.credential_rejected {
            writeln!(out, "        a credential was rejected: {}", reason.replace('_', " "))?;
        }
        match self.route {
            Some(route) => writeln!(out, "Route   {route}, to {}", self.upstream.join(" and "))?,
            None if self.proxied => {
                writeln!(out, "Route   none: the answer is 404, and nothing is charged")?
            }
            None => writeln!(out, "Asked   of the decision service")?,
        }
        if let Some(denial) = &self.denial {
            writeln!(out, "The request is refused with {denial}")?;
        }
        if let Some(why) = &self.unchecked {
            writeln!(out, "The request is refused, and nothing is charged. {why}")?;
        }
        for LimitReport { name, applies, why, .. } in &self.limits {
            let verdict = if *applies { "applies" } else { "does not apply" };
            writeln!(out, "\n{name}: {verdict}\n  {why}")?;
        }
        Ok(())
    }
}

impl<'a> CallerReport<'a> {
    fn of(caller: &'a Caller) -> Self {
        Self {
            ip: caller.ip,
            api_key: caller.api_key.is_some(),
            user: caller.user.as_deref(),
            tenant: caller.tenant.as_deref(),
            plan: caller.plan.as_deref(),
            credential_rejected: None,
        }
    }

    fn in_words(&self) -> String {
        let mut known = Vec::new();
        for (kind, name) in [("tenant", self.tenant), ("user", self.user), ("plan", self.plan)] {
            if let Some(name) = name {
                known.push(format!("{kind} {name:?}"));
            }
        }
        if self.api_key {
            known.push("a verified API key".into());
        }
        if known.is_empty() { "anonymous".into() } else { known.join(", ") }
    }
}

impl<'a> LimitReport<'a> {
    /// `selection` is for all of the `callers`, and `own_selections` are for each alone.
    fn of(
        policy: &Policy,
        limit: &'a Limit,
        request: &Request<'_>,
        callers: &Callers,
        (selection, own_selections): (&Selection<'_>, &[Selection<'_>]),
    ) -> Self {
        let (mut applies, mut lines) = (false, Vec::new());
        for (caller, own) in callers.iter().zip(own_selections) {
            let why_not = why_not(policy, limit, own, request, caller);
            applies |= why_not.is_none();
            let why = why_not.unwrap_or_else(|| terms(limit, own, request, caller));
            if callers.others.is_empty() {
                lines.push(why);
            } else {
                lines.push(format!("As {}: {why}", CallerReport::of(caller).in_words()));
            }
        }
        let cost = selection.checks_of(limit).next().map(|check| check.cost);
        Self { name: limit.name(), applies, why: lines.join("\n  "), cost }
    }
}

fn denial_in_words(denial: Denial<'_>, request: &Request<'_>, limiter: &Limiter) -> Option<String> {
    let problem = Problem::of(Verdict::Deny(denial), request.body, &limiter.style)?;
    Some(match denial {
        Denial::Caller | Denial::Limit(_) => "403.".into(),
        Denial::Ambiguous(_) => "400, for its conflicting values.".into(),
        _ => format!("{}. {}", problem.status.as_u16(), problem.sentence),
    })
}

/// `None` if the limit applies.
fn why_not(
    policy: &Policy,
    limit: &Limit,
    selection: &Selection<'_>,
    request: &Request<'_>,
    caller: &Caller,
) -> Option<String> {
    if matches!(selection.denial, Some(Denial::Caller)) {
        return Some("The address is in client.deny.".into());
    }
    if policy.exempt.contains(caller.ip) {
        return Some("The address is in client.exempt.".into());
    }
    if policy.is_preflight(request, caller) != policy.is_for_preflights(limit) {
        return Some(
            "True preflights from listed origins count against cors.preflight alone.".into(),
        );
    }

    match limiter::applicability(policy, limit, request, caller) {
        Applicability::Unmatched => Some(format!("It is only for {}.", limit.matches)),
        Applicability::Excepted => Some(format!("It excepts {}.", limit.except)),
        Applicability::ReplacedBy(other) => Some(format!("It is replaced by {}.", other.name())),
        Applicability::Applies => None,
    }
}

/// What a limit that applies gives this caller, and takes for this request.
fn terms(
    limit: &Limit,
    selection: &Selection<'_>,
    request: &Request<'_>,
    caller: &Caller,
) -> String {
    let (allowance, source) = limit.allowances.of(caller);
    let allowance = allowance
        .quota()
        .map_or(allowance, |quota| Allowance::Limited(limit.on_calendar(quota, caller)));
    let mut terms = format!(
        "{}: {} ({}).",
        describe::who(limit),
        describe::amount(allowance, limit.unit),
        source.name()
    );
    if let Some(check) = selection.checks_of(limit).next() {
        let verb = if limit.unit.is_metered() { "reserves" } else { "costs" };
        terms += &format!(" This request {verb} {}.", limit.unit.amount(check.cost));
        let buckets = selection.checks_of(limit).count();
        if buckets > 1 {
            terms += &format!(" It is charged to each of {buckets} buckets.");
        }
        if check.reserved > 0 {
            terms += &format!(" The last {} are reserved for others.", check.reserved);
        }
    }
    if limit.unit.is_metered() && !request.has_body {
        terms += " A request without a body is free; give one with --body.";
    }
    for part in limit.key.parts().iter().filter(|_| selection.denial.is_none()) {
        if matches!(part, KeyPart::Body(name) if request.body.value(name).is_none()) {
            terms += &format!(" The request has no {part}, so its address stands in.");
        }
    }
    if limit.mode != Mode::Enforce {
        terms += " It is not enforced.";
    }
    terms
}
