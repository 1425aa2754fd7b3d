//! Finds a caller's buckets without a request in hand, and does not guess.

use std::borrow::Cow;
use std::mem::discriminant;
use std::net::{IpAddr, Ipv4Addr};

use tokio::time::Instant;

use super::api::{Parts, Problem, Refusal, Skipped, Who};
use crate::algorithm::CallerKey;
use crate::body::Value;
use crate::config::{Parse, suggest};
use crate::identity::IdentityResolver;
use crate::policy::{ApiKeyId, Caller, KeyPart, Limit, Subject, normal_host};

/// A caller as far as an operator has described one.
pub struct CallerQuery {
    /// Unless there is an `address`, its own is a placeholder.
    pub caller: Caller,
    pub address: Option<IpAddr>,
    pub plan_source: PlanSource,
    /// Of an IPv6 address, only the /64 is known.
    network_only: bool,
    /// An empty one says that the caller has no such thing.
    values: Vec<(KeyPart, String)>,
    /// Names that the caller may well have, though nobody has said.
    untold: Vec<KeyPart>,
}

/// How sure the caller's plan is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PlanSource {
    /// It is the one that the next request would have, or that the operator gave.
    Current,
    /// A token or a header gave it at the last refusal, and may give another next time.
    LastRefusal,
    Unknown,
}

/// Parts alone, such as an attribute, stand for an anonymous caller whose address is not known.
pub fn subject_of(who: Option<&Who>, parts: &Parts) -> Result<Subject, Problem> {
    let is_name = |name: &String| {
        KeyPart::parse(name).is_ok_and(|part| part == KeyPart::Ip || part.is_verified_identity())
    };
    match who {
        Some(Who(subject)) => Ok(subject.clone()),
        None if parts.is_empty() => Err(Problem::invalid("give `who`, or `parts`")),
        None if parts.keys().any(is_name) => {
            Err(Problem::invalid("an address, a tenant, a user or an API key goes in `who`"))
        }
        None => Ok(Subject::Ip(Ipv4Addr::UNSPECIFIED.into())),
    }
}

impl CallerQuery {
    /// For a caller who is known by name alone.
    pub fn of(identity: &IdentityResolver, subject: &Subject) -> Result<Self, Problem> {
        Self::new(identity, subject, &Parts::new(), None, Instant::now())
    }

    /// `seen` is a recent refusal of this caller, which knows what only a token could have told us.
    /// The lookup's answers count if they were fresh when the operator `asked`, or have come since.
    pub fn new(
        identity: &IdentityResolver,
        subject: &Subject,
        parts: &Parts,
        seen: Option<&Refusal>,
        asked: Instant,
    ) -> Result<Self, Problem> {
        if matches!(subject, Subject::Range(_)) {
            return Err(Problem::invalid("a range can only be blocked; give one address"));
        }
        check_listed(identity, subject)?;
        let mut caller = Caller::anonymous(Ipv4Addr::UNSPECIFIED.into());
        add_name(identity, &mut caller, subject);
        let mut untold = match subject {
            Subject::User(_) if identity.capabilities().tenants() => vec![KeyPart::Tenant],
            Subject::ApiKey(id) if identity.would_look_up(*id) => {
                vec![KeyPart::Tenant, KeyPart::User]
            }
            _ => Vec::new(),
        };

        if let Some(seen) = seen.filter(|_| !matches!(subject, Subject::Ip(_))) {
            let names = seen.caller.iter().map(|Who(name)| name);
            let wider = names.filter(|&name| name < subject && !matches!(name, Subject::Ip(_)));
            for name in wider {
                add_name(identity, &mut caller, name);
            }
            untold.clear();
        }

        let mut values = Vec::new();
        let given = |word: &str| parts.iter().find(|(name, _)| name.eq_ignore_ascii_case(word));
        for (name, value) in parts.iter().filter(|(name, _)| !name.eq_ignore_ascii_case("plan")) {
            let part = KeyPart::parse(name).map_err(Problem::invalid)?;
            untold.retain(|own| *own != part);
            match named_by(&part, value)? {
                Some(name) if contradicts(&name, subject) => {
                    return Err(Problem::invalid(format!(
                        "the part {part} names {name}, and the caller is {subject}"
                    )));
                }
                Some(name) => add_name(identity, &mut caller, &name),
                None => {
                    let value = as_keyed(&part, value);
                    values.push((part, value));
                }
            }
        }
        let plan_source = match given("plan") {
            Some((_, plan)) => {
                caller.plan = (!plan.is_empty()).then(|| plan.as_str().into());
                PlanSource::Current
            }
            None => find_plan(identity, &mut caller, seen, asked),
        };

        Ok(Self {
            address: Some(caller.ip).filter(|ip| !ip.is_unspecified()),
            network_only: caller.ip.is_ipv6() && given("ip").is_none(),
            caller,
            plan_source,
            values,
            untold,
        })
    }

    /// The part of this limit's key that would have to be given to find the caller's bucket.
    fn lacks<'l>(&self, limit: &'l Limit) -> Option<&'l KeyPart> {
        limit.key.parts().iter().find(|&part| match part {
            KeyPart::Global | KeyPart::Ip => false,
            _ if part.is_verified_identity() => self.untold.contains(part),
            _ => !self.values.iter().any(|(own, _)| own == part),
        })
    }

    /// Whether numbers for `subject` would reach its buckets on this limit, and nobody else's.
    pub fn can_be_singled_out(&self, subject: &Subject, limit: &Limit) -> bool {
        let parts = limit.key.parts();
        let counts_it_or_narrower = parts.iter().any(|part| {
            matches!(
                (subject, part),
                (Subject::Tenant(_), KeyPart::Tenant | KeyPart::User | KeyPart::ApiKey)
                    | (Subject::User(_), KeyPart::User | KeyPart::ApiKey)
            )
        });
        let certain = parts.contains(&KeyPart::ApiKey)
            || !parts.iter().any(|part| self.untold.contains(part));
        counts_it_or_narrower || (certain && limit.key.can_single_out(subject, &self.caller))
    }

    pub fn digest(&self, limit: &Limit) -> Result<CallerKey, Skipped> {
        let skipped =
            |part: &KeyPart| Skipped { limit: limit.name().into(), needs: part.to_string() };
        if let Some(part) = self.lacks(limit) {
            return Err(skipped(part));
        }
        let value = |part: &KeyPart| {
            let given = self.values.iter().find(|(own, value)| own == part && !value.is_empty());
            given.map(|(_, value)| Cow::from(value.as_bytes()))
        };
        let too_coarse = self.network_only && limit.key.ipv6_prefix > 64;
        let digest = limit.key.digest_of(&self.caller, self.address.filter(|_| !too_coarse), value);
        digest.map_err(|part| skipped(if too_coarse { &KeyPart::Ip } else { part }))
    }
}

/// Sets the plan of `caller`, who so far has any that the config lists for its tenant.
fn find_plan(
    identity: &IdentityResolver,
    caller: &mut Caller,
    seen: Option<&Refusal>,
    asked: Instant,
) -> PlanSource {
    let narrowest = caller.subjects().filter(|name| !matches!(name, Subject::Ip(_))).max();
    let Some(narrowest) = narrowest else { return PlanSource::Current };

    let mut plans = identity.current_plans(&narrowest, asked);
    if let Some(plan) = plans.pop_first() {
        let is_agreed = plans.is_empty();
        caller.plan = plan.filter(|_| is_agreed);
        return if is_agreed { PlanSource::Current } else { PlanSource::Unknown };
    }
    // An answer of the lookup that is no longer cached may have changed since.
    let has_key =
        |seen: &Refusal| seen.caller.iter().any(|Who(name)| matches!(name, Subject::ApiKey(_)));
    let listed = caller.tenant.as_deref().and_then(|name| identity.tenants.plan_of(name));
    let (plan, source) = match seen.filter(|seen| !has_key(seen)) {
        _ if !identity.capabilities().unlisted_plans => (listed, PlanSource::Current),
        Some(seen) if seen.plan.as_deref() != listed.as_deref() || listed.is_none() => {
            (seen.plan.as_deref().map(Into::into), PlanSource::LastRefusal)
        }
        _ if listed.is_some() => (listed, PlanSource::Current),
        _ => (None, PlanSource::Unknown),
    };
    caller.plan = plan;
    source
}

/// Where the config lists every tenant, another name is a slip that no caller would ever match.
pub fn check_listed(identity: &IdentityResolver, subject: &Subject) -> Result<(), Problem> {
    let tenants = &identity.tenants;
    let is_complete = tenants.have_keys() && !identity.capabilities().unlisted_tenants;
    match subject {
        Subject::Tenant(name) if is_complete && !tenants.contains(name) => {
            let advice = suggest(name, tenants.names());
            Err(Problem::invalid(format!("there is no tenant {name:?}; {advice}")))
        }
        _ => Ok(()),
    }
}

/// The name that this part gives the caller, if it is about the caller and not the request.
fn named_by(part: &KeyPart, value: &str) -> Result<Option<Subject>, Problem> {
    Ok(match part {
        _ if value.is_empty() => None,
        KeyPart::Ip => {
            let address: IpAddr = value.parse().map_err(Problem::invalid)?;
            Some(Subject::Ip(address.to_canonical()))
        }
        KeyPart::Tenant => Some(Subject::Tenant(value.into())),
        KeyPart::User => Some(Subject::User(value.into())),
        KeyPart::ApiKey => Some(Subject::ApiKey(ApiKeyId::parse(value).map_err(Problem::invalid)?)),
        _ => None,
    })
}

fn contradicts(part: &Subject, subject: &Subject) -> bool {
    match (part, subject) {
        // A part can say which address of a /64 is meant.
        (Subject::Ip(address), Subject::Ip(_)) => Subject::address(*address) != *subject,
        _ => discriminant(part) == discriminant(subject) && part != subject,
    }
}

/// The value as a key would take it from a request.
fn as_keyed(part: &KeyPart, value: &str) -> String {
    match part {
        KeyPart::Host => normal_host(value).into(),
        KeyPart::Method => value.to_uppercase(),
        KeyPart::Endpoint => match value.split_once(' ') {
            Some((method, pattern)) => format!("{} {pattern}", method.to_uppercase()),
            None => value.into(),
        },
        KeyPart::Capture(_) => value.to_lowercase(),
        KeyPart::Body(_) => Value::canonical(value),
        _ => value.into(),
    }
}

fn add_name(identity: &IdentityResolver, caller: &mut Caller, subject: &Subject) {
    match subject {
        Subject::Range(_) => {}
        Subject::Ip(address) => caller.ip = *address,
        Subject::Tenant(name) => {
            caller.tenant = Some(name.clone());
            caller.plan = identity.tenants.plan_of(name);
            caller.billing_day = identity.tenants.billing_day_of(name);
        }
        Subject::User(name) => caller.user = Some(name.clone()),
        Subject::ApiKey(id) => identity.describe_key(*id, caller),
    }
}
