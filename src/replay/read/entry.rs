//! One request, as far as a log tells of it.

use std::hash::BuildHasher;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use foldhash::quality::FixedState;
use http::{Method, StatusCode};

use super::time::Time;
use crate::algorithm::Timestamp;
use crate::llm::ModelCall;
use crate::policy::Caller;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogFormat {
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
    pub origin: LogFormat,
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

/// A line's fields. Those that the format lacks are `None`.
#[derive(Default)]
pub struct Fields<'a> {
    pub client: &'a str,
    pub method: &'a str,
    pub target: &'a str,
    pub host: Option<&'a str>,
    pub status: &'a str,
    pub user: Option<&'a str>,
    pub forwarded_for: Option<&'a str>,
    pub user_agent: Option<&'a str>,
    pub referer: Option<&'a str>,
    pub duration: Option<Duration>,
}

/// Servers write a dash for nothing.
pub fn given(field: Option<&str>) -> Option<&str> {
    field.filter(|text| !text.is_empty() && *text != "-")
}

impl<'a> Fields<'a> {
    /// Takes the method and target from a request line.
    pub fn with_request(self, line: &'a str) -> Option<Self> {
        let (method, rest) = line.split_once(' ')?;
        let target = match rest.rsplit_once(' ') {
            Some((target, version)) if version.starts_with("HTTP/") => target,
            // HTTP/0.9 has no version, and only GET.
            _ => Some(rest).filter(|_| method == "GET" && rest.starts_with('/'))?,
        };
        Some(Self { method, target, ..self })
    }

    pub fn into_entry(self, time: Time) -> Option<Entry> {
        let client = given(Some(self.client))?;
        let address = parse_address(client);
        let peer = address.or_else(|| stand_in(client))?.to_canonical();
        let (host, target) = match split_absolute(self.target) {
            Some((host, target)) => (Some(host), target),
            None => (given(self.host), self.target),
        };

        let name = address.is_none().then_some(client);
        let parts = [
            Some(target),
            host,
            given(self.forwarded_for),
            given(self.user_agent),
            given(self.referer),
            name,
        ];
        let mut text = String::with_capacity(parts.iter().flatten().map(|part| part.len()).sum());
        let ends = parts.map(|part| {
            text.push_str(part.unwrap_or_default());
            text.len() as u32
        });

        let status = StatusCode::from_bytes(self.status.as_bytes()).ok();
        // A server logs the name that was offered, even if the password was wrong.
        let user = given(self.user).filter(|_| status != Some(StatusCode::UNAUTHORIZED));
        Some(Entry {
            time: time.before(self.duration.unwrap_or_default()),
            origin: LogFormat::Server { whole_seconds: time.whole_seconds },
            peer,
            peer_is_stand_in: address.is_none(),
            method: self.method.parse().ok()?,
            // nginx's 499 is a client who left, and had no answer.
            status: status.filter(|status| status.as_u16() != 499),
            duration: self.duration,
            names: user.map(|user| {
                Box::new(Caller { user: Some(user.into()), ..Caller::anonymous(peer) })
            }),
            stated_costs: Vec::new(),
            call: None,
            text,
            ends,
            has_user_agent: self.user_agent.is_some(),
        })
    }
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
