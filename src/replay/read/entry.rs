//! One request, as far as a log tells of it.

use std::borrow::Cow;
use std::hash::BuildHasher;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use foldhash::quality::FixedState;
use http::{Method, StatusCode};

use super::field::{Field, Fields};
use super::time::TimeParser;
use crate::algorithm::Timestamp;
use crate::llm::ModelCall;
use crate::policy::Caller;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogOrigin {
    /// Another server's log. `whole_seconds` says that its times have no fractions.
    Server {
        whole_seconds: bool,
    },
    Tidegate {
        decided: bool,
        blocked: bool,
    },
}

#[derive(Debug)]
pub struct Entry {
    /// When it arrived.
    pub time: Timestamp,
    pub origin: LogOrigin,
    pub peer: IpAddr,
    /// The log has a name or a digest for the client, and `peer` only stands in for that.
    pub peer_is_stand_in: bool,
    pub method: Method,
    /// The upstream's, if it got that far.
    pub status: Option<StatusCode>,
    pub duration: Option<Duration>,
    /// Its address is not used.
    pub names: Option<Box<Caller>>,
    pub stated_costs: Vec<(String, u64)>,
    /// Its estimate is the tokens that were logged.
    pub call: Option<Box<ModelCall>>,
    /// The texts, end to end so that a line costs one allocation.
    text: String,
    ends: [u32; 6],
    pub has_user_agent: bool,
}

impl Entry {
    /// `None` unless the fields have a client, a time and a request.
    pub(super) fn new(fields: &Fields<'_>, times: &mut TimeParser) -> Option<Self> {
        let (client, forwarded_for) = client(fields)?;
        let address = parse_address(client);
        let peer = address.or_else(|| stand_in(client))?.to_canonical();
        let (method, target) = method_and_target(fields)?;
        let (host, target) = match split_absolute(&target) {
            Some((host, target)) => (Some(host), target),
            None => (fields.get(Field::Host), &*target),
        };

        let (method, duration) = (method.parse().ok()?, duration(fields));
        let (time, elapsed) = match fields.get(Field::StartTime) {
            Some(start) => (times.parse(start)?, None),
            None => (times.parse(fields.get(Field::Time)?)?, duration),
        };

        let parts = [
            Some(target),
            host,
            forwarded_for,
            fields.get(Field::UserAgent),
            fields.get(Field::Referer),
            address.is_none().then_some(client),
        ];
        let mut text = String::with_capacity(parts.iter().flatten().map(|part| part.len()).sum());
        let ends = parts.map(|part| {
            text.push_str(part.unwrap_or_default());
            text.len() as u32
        });

        let status = fields.get(Field::Status).and_then(|status| status.parse::<StatusCode>().ok());
        // A server logs the name that was offered, even if the password was wrong.
        let user = fields.get(Field::User).filter(|_| status != Some(StatusCode::UNAUTHORIZED));
        Some(Self {
            time: time.before(elapsed.unwrap_or_default()),
            origin: LogOrigin::Server { whole_seconds: time.whole_seconds },
            peer,
            peer_is_stand_in: address.is_none(),
            method,
            // nginx's 499 is a client who left, and had no answer.
            status: status.filter(|status| status.as_u16() != 499),
            duration,
            names: user.map(|user| {
                Box::new(Caller { user: Some(user.into()), ..Caller::anonymous(peer) })
            }),
            stated_costs: Vec::new(),
            call: None,
            text,
            ends,
            has_user_agent: fields.has(Field::UserAgent),
        })
    }
}

/// The peer, and X-Forwarded-For.
fn client<'a>(fields: &Fields<'a>) -> Option<(&'a str, Option<&'a str>)> {
    let client = fields.get(Field::Client).or_else(|| {
        let (address, _port) = fields.get(Field::ClientAndPort)?.rsplit_once(':')?;
        Some(address.trim_matches(['[', ']']))
    })?;
    Some(match memchr::memrchr(b',', client.as_bytes()) {
        Some(comma) => (client[comma + 1..].trim(), Some(&client[..comma])),
        None => (client, fields.get(Field::ForwardedFor)),
    })
}

fn method_and_target<'a>(fields: &Fields<'a>) -> Option<(&'a str, Cow<'a, str>)> {
    let request = fields.get(Field::Request);
    if let Some((method, rest)) = request.and_then(|line| line.split_once(' ')) {
        let target = match rest.rsplit_once(' ') {
            Some((target, version)) if version.starts_with("HTTP/") => target,
            // HTTP/0.9 has no version, and only GET.
            _ => Some(rest).filter(|_| method == "GET" && rest.starts_with('/'))?,
        };
        return Some((method, unescape(target)));
    }

    // Some formats put only the target in `request`.
    let path = fields.get(Field::Path).or(request)?;
    let query = fields.get(Field::Query).filter(|_| !path.contains('?'));
    let target = query.map_or(path.into(), |query| format!("{path}?{query}").into());
    Some((fields.get(Field::Method)?, target))
}

/// Servers write awkward bytes as `\xNN`. In a target, `%NN` means the same.
fn unescape(target: &str) -> Cow<'_, str> {
    if !target.contains('\\') {
        return target.into();
    }
    let parts = target.split(r"\\").map(|part| part.replace(r"\x", "%").replace(r#"\""#, "\""));
    parts.collect::<Vec<_>>().join(r"\").into()
}

fn duration(fields: &Fields<'_>) -> Option<Duration> {
    let units = [(Field::Duration, 1.0), (Field::DurationMs, 1e3), (Field::DurationNs, 1e9)];
    units.into_iter().find_map(|(field, per_second)| {
        // Google Cloud writes "0.25s".
        let number: f64 = fields.get(field)?.trim_end_matches('s').parse().ok()?;
        Duration::try_from_secs_f64(number / per_second).ok()
    })
}

fn parse_address(client: &str) -> Option<IpAddr> {
    client.parse().ok().or_else(|| Some(client.parse::<SocketAddr>().ok()?.ip()))
}

/// A /64 of its own for a client that the log only names.
fn stand_in(name: &str) -> Option<IpAddr> {
    let is_name = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._:".contains(&byte));
    let network = u128::from(FixedState::default().hash_one(name)) << 64;
    is_name.then(|| Ipv6Addr::from_bits(network).into())
}

/// The host and the rest, if the target is a whole URL.
fn split_absolute(target: &str) -> Option<(&str, &str)> {
    if target.starts_with('/') {
        return None;
    }
    let (_, rest) = target.split_once("://")?;
    Some(rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len())))
}

impl Entry {
    pub fn target(&self) -> &str {
        self.part(0).unwrap_or("/")
    }

    pub fn host(&self) -> &str {
        self.part(1).unwrap_or_default()
    }

    pub fn forwarded_for(&self) -> Option<&str> {
        self.part(2)
    }

    pub fn user_agent(&self) -> Option<&str> {
        self.part(3)
    }

    pub fn referer(&self) -> Option<&str> {
        self.part(4)
    }

    /// What the log calls a client whose address it does not have.
    pub fn client_name(&self) -> Option<&str> {
        self.part(5)
    }

    fn part(&self, nth: usize) -> Option<&str> {
        let start = nth.checked_sub(1).map_or(0, |before| self.ends[before]);
        self.text.get(start as usize..self.ends[nth] as usize).filter(|part| !part.is_empty())
    }
}
