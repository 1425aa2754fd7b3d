//! Where a limit depends on something that the log does not have.

use http::HeaderName;
use http::header::{REFERER, USER_AGENT};

use super::read::{Entry, Origin};
use crate::algorithm::{Algorithm, Scope};
use crate::policy::{KeyPart, Limit, Matcher, Policy};

/// How many requests came without each thing.
#[derive(Default)]
pub struct Coverage {
    requests: u64,
    ours: u64,
    no_host: u64,
    pub no_duration: u64,
    no_user_agent: u64,
    no_address: u64,
    whole_seconds: u64,
    users: u64,
    forwarded: u64,
    pub believed: u64,
}

fn matchers(limit: &Limit) -> impl Iterator<Item = &Matcher> {
    let others = limit
        .costs
        .special
        .iter()
        .map(|(it, _)| it)
        .chain(limit.reserve.as_ref().map(|it| &it.matches));
    [&limit.matches, &limit.except].into_iter().chain(others).flat_map(|matchers| &matchers.0)
}

pub fn headers(limit: &Limit) -> impl Iterator<Item = &HeaderName> {
    let in_key = limit.key.parts().iter().filter_map(|part| match part {
        KeyPart::Header(name) => Some(name),
        _ => None,
    });
    in_key.chain(matchers(limit).flat_map(|matcher| matcher.headers.iter().map(|(name, _)| name)))
}

impl Coverage {
    /// `believed` says that the client was taken from X-Forwarded-For.
    pub fn count(&mut self, entry: &Entry, believed: bool) {
        self.requests += 1;
        self.ours += u64::from(matches!(entry.origin, Origin::Tidegate { .. }));
        self.no_host += u64::from(entry.host().is_empty());
        self.no_duration += u64::from(entry.duration.is_none());
        self.no_user_agent += u64::from(!entry.has_user_agent);
        self.no_address += u64::from(entry.peer_is_stand_in);
        self.whole_seconds += u64::from(entry.origin == Origin::Server { whole_seconds: true });
        self.users += u64::from(entry.names.is_some());
        self.forwarded += u64::from(entry.forwarded_for().is_some());
        self.believed += u64::from(believed);
    }

    pub fn of_policy(&self, policy: &Policy) -> Vec<String> {
        let (unbelieved, lists) =
            (self.forwarded - self.believed, !policy.deny.is_empty() || !policy.exempt.is_empty());
        let notes = [
            (
                unbelieved,
                true,
                "an X-Forwarded-For that was not followed, because the peer is not in client.trusted_proxies or it names no address",
            ),
            (
                self.no_address,
                lists,
                "no address in the log, so client.deny and client.exempt could not be applied",
            ),
            (
                self.requests,
                policy.preflights.is_some(),
                "no Origin in the log, so preflights were taken as ordinary requests",
            ),
        ];
        notes
            .into_iter()
            .filter_map(|(count, matters, what)| self.note(count, matters, what))
            .collect()
    }

    pub fn of_limit(&self, limit: &Limit) -> Vec<String> {
        let keyed = |test: fn(&KeyPart) -> bool| limit.key.parts().iter().any(test);
        let matched = |test: fn(&Matcher) -> bool| matchers(limit).any(test);
        let theirs = self.requests - self.ours;
        let by_user =
            self.users > 0 && !keyed(|part| matches!(part, KeyPart::ApiKey | KeyPart::Tenant));
        let tiers = !limit.allowances.plans.is_empty() || !limit.allowances.tenants.is_empty();
        let identity = (keyed(KeyPart::is_verified_identity) && !by_user)
            || tiers
            || matched(|it| {
                it.authenticated.is_some() || !it.plans.is_empty() || !it.tenants.is_empty()
            });
        let logged = |name: &&HeaderName| [USER_AGENT, REFERER].contains(name);
        let slots = limit.algorithm == Algorithm::Concurrency;
        let fast =
            limit.allowances.quotas().any(|quota| slots || quota.rate().time_for(1).as_secs() == 0);
        let notes = [
            (
                theirs,
                identity,
                "no API key, tenant or plan in the log, so they were counted by user name or address, with the limit's own numbers",
            ),
            (
                self.no_host,
                keyed(|it| *it == KeyPart::Host) || matched(|it| !it.hosts.is_empty()),
                "no host in the log, so they match no `host`",
            ),
            (
                self.no_duration,
                slots,
                "no duration in the log (a refusal has none), so they were taken to end at once, and the true need is higher",
            ),
            (
                self.ours,
                keyed(|it| matches!(it, KeyPart::Query(_))) || matched(|it| !it.queries.is_empty()),
                "no query string in the log",
            ),
            (
                self.no_user_agent,
                headers(limit).any(|it| logged(&it)),
                "no User-Agent or Referer in the log",
            ),
            (
                self.requests,
                headers(limit).any(|it| !logged(&it))
                    || keyed(|it| matches!(it, KeyPart::Cookie(_))),
                "a header or cookie that this limit uses missing from the log, so it was taken as absent",
            ),
            (
                self.no_address,
                matched(|it| !it.ips.is_empty()) || limit.key.ipv6_prefix != 64,
                "no address in the log, so `ip` and `ipv6_prefix` could not be applied",
            ),
            (
                theirs,
                limit.costs.header.is_some(),
                "no true cost in the log, so the estimate stood",
            ),
            (
                self.requests,
                limit.adaptive.is_some(),
                "no record of how the upstream would have coped, so the limit was not tightened",
            ),
            (
                self.requests,
                limit.scope != Scope::Shared,
                "no instance in the log, so they were counted as if one had served them all",
            ),
            (
                self.whole_seconds,
                fast,
                "times in whole seconds, so each second's requests were taken to come at once",
            ),
        ];
        notes
            .into_iter()
            .filter_map(|(count, matters, what)| self.note(count, matters, what))
            .collect()
    }

    fn note(&self, count: u64, matters: bool, what: &str) -> Option<String> {
        let who = if count == self.requests { "All".into() } else { format!("{count} of the") };
        (matters && count > 0).then(|| format!("{who} requests have {what}."))
    }
}
