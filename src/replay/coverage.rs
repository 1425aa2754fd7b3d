//! Where a limit depends on something that the log does not have.

use std::net::IpAddr;

use foldhash::HashMap;
use http::HeaderName;
use http::header::{REFERER, USER_AGENT};

use super::read::{Entry, LogOrigin};
use crate::algorithm::{Algorithm, Scope};
use crate::llm::MODEL;
use crate::policy::{KeyPart, Limit, Matcher, Policy};

/// A load balancer has a few addresses, and so a log of many is not one of balancers.
const BALANCER_ADDRESSES: usize = 3;
const PRIVATE_ADDRESSES_KEPT: usize = 1000;

/// How many requests came without each thing.
#[derive(Default)]
pub struct Coverage {
    requests: u64,
    ours: u64,
    no_host: u64,
    pub no_duration: u64,
    no_user_agent: u64,
    no_address: u64,
    no_tokens: u64,
    whole_seconds: u64,
    users: u64,
    forwarded: u64,
    pub believed: u64,
    private_clients: HashMap<IpAddr, u64>,
    /// In another server's log, the first client that is not an address, and how many such.
    odd_clients: Option<(String, u64)>,
}

pub fn headers(limit: &Limit) -> impl Iterator<Item = &HeaderName> {
    let in_key = limit.key.parts().iter().filter_map(|part| match part {
        KeyPart::Header(name) => Some(name),
        _ => None,
    });
    in_key.chain(limit.matchers().flat_map(|matcher| matcher.headers.iter().map(|(name, _)| name)))
}

impl Coverage {
    /// `client` is the address once X-Forwarded-For has been followed.
    pub fn count(&mut self, entry: &Entry, client: IpAddr) {
        self.requests += 1;
        self.ours += u64::from(matches!(entry.origin, LogOrigin::Tidegate { .. }));
        self.no_host += u64::from(entry.host().is_empty());
        self.no_duration += u64::from(entry.duration.is_none());
        self.no_user_agent += u64::from(!entry.has_user_agent);
        self.no_address += u64::from(entry.peer_is_stand_in);
        self.no_tokens += u64::from(entry.call.is_none());
        self.whole_seconds += u64::from(entry.origin == LogOrigin::Server { whole_seconds: true });
        self.users += u64::from(entry.names.is_some());
        self.forwarded += u64::from(entry.forwarded_for().is_some());
        self.believed += u64::from(client != entry.peer);

        if entry.peer_is_stand_in {
            if let (LogOrigin::Server { .. }, Some(name)) = (entry.origin, entry.client_name()) {
                self.odd_clients.get_or_insert_with(|| (name.into(), 0)).1 += 1;
            }
        } else if is_private(client) && self.private_clients.len() < PRIVATE_ADDRESSES_KEPT {
            *self.private_clients.entry(client).or_default() += 1;
        }
    }

    /// The signs that the wrong thing was taken for the client.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        if let Some((example, count)) = &self.odd_clients {
            warnings.push(format!(
                "The client of {count} requests is not an address, such as {example:?}. If that is \
                 the wrong field, describe the log with --log-format or --field client=NAME."
            ));
        }

        let mut busiest =
            Vec::from_iter(self.private_clients.iter().map(|(ip, count)| (*count, *ip)));
        busiest.sort_unstable_by(|one, other| other.cmp(one));
        busiest.truncate(BALANCER_ADDRESSES);
        let theirs: u64 = busiest.iter().map(|(count, _)| count).sum();
        if theirs * 10 >= self.requests * 9 && self.requests >= 10 {
            let addresses: Vec<_> = busiest.iter().map(|(_, ip)| ip.to_string()).collect();
            let fix = if self.forwarded > self.believed {
                "list it in client.trusted_proxies, so that X-Forwarded-For is followed"
            } else {
                "log X-Forwarded-For, or name the field that has the real client with --field client=NAME"
            };
            warnings.push(format!(
                "{theirs} of {} requests are from the private address {}, so a limit by address \
                 counts them together. If that is a proxy or a load balancer, {fix}.",
                self.requests,
                addresses.join(" or "),
            ));
        }
        warnings
    }

    pub fn of_policy(&self, policy: &Policy) -> Vec<String> {
        let mut notes = Notes::about(self.requests);
        notes.add(
            self.forwarded - self.believed,
            "an X-Forwarded-For that was not followed, because the peer is not in \
             client.trusted_proxies or it names no address",
        );
        if !policy.deny.is_empty() || !policy.exempt.is_empty() {
            notes.add(
                self.no_address,
                "no address in the log, so client.deny and client.exempt could not be applied",
            );
        }
        if policy.preflights.is_some() {
            notes.add(
                self.requests,
                "no Origin in the log, so preflights were taken as ordinary requests",
            );
        }
        notes.lines
    }

    pub fn of_limit(&self, limit: &Limit) -> Vec<String> {
        let keyed = |test: fn(&KeyPart) -> bool| limit.key.parts().iter().any(test);
        let matched = |test: fn(&Matcher) -> bool| limit.matchers().any(test);
        let is_logged = |name: &HeaderName| [USER_AGENT, REFERER].contains(name);
        let slots = limit.algorithm == Algorithm::Concurrency;
        let theirs = self.requests - self.ours;

        let mut notes = Notes::about(self.requests);
        if self.lacks_identity(limit) {
            notes.add(
                theirs,
                "no API key, tenant or plan in the log, so they were counted by user name or \
                 address, with the limit's own numbers",
            );
        }
        if keyed(|part| *part == KeyPart::Host) || matched(|matcher| !matcher.hosts.is_empty()) {
            notes.add(self.no_host, "no host in the log, so they match no `host`");
        }
        if slots {
            notes.add(
                self.no_duration,
                "no duration in the log (a refusal has none), so they were taken to end at once, \
                 and the true need is higher",
            );
        }
        if keyed(|part| matches!(part, KeyPart::Query(_)))
            || matched(|matcher| !matcher.queries.is_empty())
        {
            notes.add(self.ours, "no query string in the log");
        }
        if headers(limit).any(is_logged) {
            notes.add(self.no_user_agent, "no User-Agent or Referer in the log");
        }
        if !headers(limit).all(is_logged) || keyed(|part| matches!(part, KeyPart::Cookie(_))) {
            notes.add(
                self.requests,
                "a header or cookie that this limit uses missing from the log, so it was taken as \
                 absent",
            );
        }
        if keyed(|part| matches!(part, KeyPart::Attribute(_)))
            || matched(|matcher| !matcher.attributes.is_empty())
        {
            notes.add(self.requests, "no attributes in the log, so those were taken as absent");
        }
        if matched(|matcher| !matcher.ips.is_empty()) || limit.key.ipv6_prefix != 64 {
            notes.add(
                self.no_address,
                "no address in the log, so `ip` and `ipv6_prefix` could not be applied",
            );
        }
        if keyed(|part| matches!(part, KeyPart::Body(name) if name.folded() != MODEL))
            || matched(|matcher| matcher.body.iter().any(|(name, _)| name.folded() != MODEL))
        {
            notes.add(self.requests, "no body in the log, so its fields were taken as absent");
        } else if limit.reads_body() && !limit.unit.is_metered() {
            notes.add(self.no_tokens, "no body in the log, so the model was taken as absent");
        }
        if limit.unit.is_metered() {
            notes.add(self.no_tokens, "no body or tokens in the log, so they cost nothing");
        }
        if limit.costs.header.is_some() {
            notes.add(theirs, "no true cost in the log, so the estimate stood");
        }
        if limit.adaptive.is_some() {
            notes.add(
                self.requests,
                "no record of how the upstream would have coped, so the limit was not tightened",
            );
        }
        if limit.scope != Scope::Shared {
            notes.add(
                self.requests,
                "no instance in the log, so they were counted as if one had served them all",
            );
        }
        if limit.allowances.quotas().any(|quota| slots || quota.rate().time_for(1).as_secs() == 0) {
            notes.add(
                self.whole_seconds,
                "times in whole seconds, so each second's requests were taken to come at once",
            );
        }
        notes.lines
    }

    /// Whether the limit needs more of a caller than the user names that another server logs.
    fn lacks_identity(&self, limit: &Limit) -> bool {
        let in_key = limit.key.parts().iter().any(|part| match part {
            KeyPart::ApiKey | KeyPart::Tenant => true,
            KeyPart::User => self.users == 0,
            _ => false,
        });
        let in_tiers = !limit.allowances.plans.is_empty() || !limit.allowances.tenants.is_empty();
        let in_matchers = limit.matchers().any(|matcher| {
            matcher.authenticated.is_some()
                || !matcher.plans.is_empty()
                || !matcher.tenants.is_empty()
        });
        in_key || in_tiers || in_matchers
    }
}

fn is_private(address: IpAddr) -> bool {
    match address {
        // 100.64.0.0/10 is what some clouds and clusters use inside.
        IpAddr::V4(v4) => v4.is_private() || v4.is_loopback() || v4.to_bits() >> 22 == 0x191,
        IpAddr::V6(v6) => v6.is_unique_local() || v6.is_loopback(),
    }
}

struct Notes {
    requests: u64,
    lines: Vec<String>,
}

impl Notes {
    fn about(requests: u64) -> Self {
        Self { requests, lines: Vec::new() }
    }

    /// Says that `count` of the requests have `what`, unless none do.
    fn add(&mut self, count: u64, what: &str) {
        match count {
            0 => {}
            _ if count == self.requests => self.lines.push(format!("All requests have {what}.")),
            _ => self.lines.push(format!("{count} of the requests have {what}.")),
        }
    }
}
