//! Which buckets `reset` leaves alone because others draw on them too, and what would clear those.

use super::api::LeftAlone;
use super::caller_query::CallerQuery;
use crate::identity::IdentityResolver;
use crate::policy::{KeyPart, Limit, Subject};

/// `None` if resetting `subject` may clear its bucket on this limit. `named` says that the operator
/// asked for the limit.
pub fn left_alone(
    identity: &IdentityResolver,
    subject: &Subject,
    query: &CallerQuery,
    limit: &Limit,
    named: bool,
) -> Option<LeftAlone> {
    let parts = limit.key.parts();
    let counted = || parts.iter().filter_map(|part| part.identity(&query.caller));
    if counted().any(|name| name == *subject) {
        return None;
    }

    let owner = counted().max();
    let is_shared = match subject {
        Subject::User(_) => true,
        Subject::ApiKey(id) => !named && owner.is_some() && !identity.is_only_credential(*id),
        // These reach another's bucket only by way of a part that the operator has spelt out.
        Subject::Tenant(_) | Subject::Ip(_) | Subject::Range(_) => false,
    };
    is_shared.then(|| LeftAlone {
        limit: limit.name().into(),
        shared_by: match &owner {
            Some(owner) => format!("all callers with {owner}"),
            None if parts == [KeyPart::Global] => "all callers".into(),
            None => format!("all callers with the same {}", limit.key),
        },
        command: command(owner.as_ref(), query, limit),
    })
}

fn command(owner: Option<&Subject>, query: &CallerQuery, limit: &Limit) -> String {
    let parts = limit.key.parts();
    let who = match owner {
        Some(Subject::Tenant(name)) => format!("--tenant {}", quoted(name)),
        Some(Subject::User(name)) => format!("--user {}", quoted(name)),
        Some(Subject::ApiKey(id)) => format!("--api-key {}", id.written()),
        _ if parts.contains(&KeyPart::ApiKey) => "--api-key KEY".into(),
        _ => format!("--ip {}", query.address.map_or("ADDR".into(), |ip| ip.to_string())),
    };

    let mut command = format!("tidegate reset {who} --limit {}", quoted(limit.name()));
    let is_in_who = |part: &KeyPart| match part {
        KeyPart::Global => true,
        KeyPart::Ip => who.starts_with("--ip"),
        _ => part.is_verified_identity(),
    };
    for part in parts.iter().filter(|part| !is_in_who(part)) {
        command += &format!(" --part {part}=…");
    }
    command
}

/// A name may come from a token, and the command is there to be pasted into a shell.
fn quoted(name: &str) -> String {
    if name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.@:/".contains(c)) {
        return name.into();
    }
    format!("'{}'", name.replace('\'', r"'\''"))
}
