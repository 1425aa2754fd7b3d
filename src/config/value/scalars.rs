//! Values that several sections have: durations, addresses, URLs and secrets.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use http::{HeaderName, Uri};
use ipnet::IpNet;

use super::Parse;

/// A span of time that may be zero.
pub fn span(text: &str) -> Result<Duration, String> {
    // humantime would read `5M` as months, and has no long name for milliseconds.
    let text = text.to_lowercase().replace("milliseconds", "ms").replace("millisecond", "ms");
    if text.parse::<f64>().is_ok_and(|number| number != 0.0) {
        return Err("a duration needs a unit\nadd `ms`, `s`, `min`, `h` or `d`, in quotes".into());
    }
    match humantime::parse_duration(&text) {
        Ok(span) if span <= Duration::from_secs(366 * 86_400) => Ok(span),
        Ok(_) => Err("a duration is at most 366 days".into()),
        Err(_) => Err(Duration::unexpected()),
    }
}

impl Parse for Duration {
    const EXPECTED: &'static str = "a duration such as \"200ms\", \"5s\" or \"1h\"";

    fn parse(text: &str) -> Result<Self, String> {
        match span(text)? {
            span if span < Self::from_millis(1) => Err("a duration is at least 1 ms".into()),
            span => Ok(span),
        }
    }
}

impl Parse for SocketAddr {
    const EXPECTED: &'static str =
        "an address and port such as \"127.0.0.1:8080\" or \"[::]:8080\"";

    fn parse(text: &str) -> Result<Self, String> {
        text.to_lowercase()
            .replace("localhost:", "127.0.0.1:")
            .parse()
            .map_err(|_| Self::unexpected())
    }
}

impl Parse for IpNet {
    const EXPECTED: &'static str = "an address or a network such as \"10.0.0.0/8\"";

    fn parse(text: &str) -> Result<Self, String> {
        let network = text.parse::<Self>().or_else(|_| text.parse::<IpAddr>().map(Self::from));
        let network = network.map_err(|_| Self::unexpected())?;
        // Clients' addresses are compared in canonical form, where `::ffff:a.b.c.d` is IPv4.
        match (network.addr().to_canonical(), network.prefix_len().checked_sub(96)) {
            (address @ IpAddr::V4(_), Some(prefix)) => {
                Self::new(address, prefix).map_err(|_| Self::unexpected())
            }
            _ => Ok(network),
        }
    }
}

impl Parse for HeaderName {
    const EXPECTED: &'static str = "the name of a header";

    fn parse(text: &str) -> Result<Self, String> {
        text.parse().map_err(|_| Self::unexpected())
    }
}

/// Taken as it stands, `$API_KEY` would be a credential that anyone can guess.
pub fn refuse_bare_variable(text: &str) -> Result<(), String> {
    let is_in_name = |byte: u8| byte.is_ascii_uppercase() || byte == b'_';
    match text.strip_prefix('$') {
        Some(name) if name.trim_end_matches(char::is_numeric).bytes().all(is_in_name) => {
            Err("this looks like a variable without its braces\nwrite it as `${NAME}`".into())
        }
        _ => Ok(()),
    }
}

/// A secret that is too long to guess.
#[derive(Clone)]
pub struct Secret(pub String);

impl Parse for Secret {
    const EXPECTED: &'static str = "a secret of at least 16 characters";

    fn parse(text: &str) -> Result<Self, String> {
        refuse_bare_variable(text)?;
        let advice = || Self::unexpected() + "\nmake one with `openssl rand -hex 16`";
        (text.len() >= 16).then(|| Self(text.into())).ok_or_else(advice)
    }
}

pub struct Endpoint(pub Uri);

impl Parse for Endpoint {
    const EXPECTED: &'static str = "an http or https URL, with no user name or password";

    fn parse(text: &str) -> Result<Self, String> {
        let usable = |url: &Uri| {
            matches!(url.scheme_str(), Some("http" | "https"))
                && url.authority().is_some_and(|host| !host.as_str().contains('@'))
        };
        text.parse().ok().filter(usable).map(Self).ok_or_else(Self::unexpected)
    }
}
