//! What must hold for any input to the parsers that we wrote. `fuzz/` checks the same.

use std::net::IpAddr;

use http::{HeaderMap, HeaderName, HeaderValue};
use percent_encoding::percent_decode_str;
use tidegate::config::{Parse, RateSpec};
use tidegate::identity::TrustedProxies;
use tidegate::policy::{MatchMode, Path, PathPattern};

/// Whatever a client writes, the address that a trusted proxy appends is the one that counts.
pub fn forwarding_header(from_client: &[u8]) {
    let (client, proxy): (IpAddr, IpAddr) = ([192, 0, 2, 1].into(), [10, 0, 0, 1].into());
    for (name, appended) in
        [("x-forwarded-for", ", 192.0.2.1"), ("forwarded", ", for=\"192.0.2.1\"")]
    {
        let ip_header = HeaderName::from_static(name);
        let trusted = [proxy.into()].into_iter().collect();
        let proxies =
            TrustedProxies { trusted, ip_header: ip_header.clone(), proxy_protocol: false };
        let read = |value: &[u8]| {
            let value = HeaderValue::from_bytes(value).ok()?;
            Some(proxies.client(proxy, &HeaderMap::from_iter([(ip_header.clone(), value)])).ip)
        };
        read(from_client);
        assert!(read(&[from_client, appended.as_bytes()].concat()).is_none_or(|ip| ip == client));
    }
}

/// What nginx would serve is always one of the readings, and only plain paths are let off.
pub fn path(sent: &str) {
    let sent = format!("/{sent}");
    let (path, decoded) = (Path::new(&sent), percent_decode_str(&sent).decode_utf8_lossy());
    let mut served = Vec::new();
    for segment in decoded.split('/') {
        match segment {
            "" | "." => {}
            ".." => drop(served.pop()),
            name => served.push(name.to_lowercase()),
        }
    }
    let as_nginx: String = served.iter().flat_map(|name| ["/", name]).collect();
    assert!(path.readings().any(|reading| reading == as_nginx), "{sent:?}");
    assert!(path.readings().all(|reading| !reading.contains("//") && !reading.ends_with('/')));

    let (pattern, below) =
        (PathPattern::prefix("/a").unwrap(), served.first().is_some_and(|segment| segment == "a"));
    assert!(!below || pattern.matches(&path, MatchMode::AnyVariant), "{sent:?}");
    assert!(below || !pattern.matches(&path, MatchMode::AllVariants), "{sent:?}");
}

/// A rate that is accepted reads the same when it is put back in words, in any letter case.
pub fn rate(text: &str) {
    let Ok(RateSpec::Limited { rate, whole_count, unit }) = RateSpec::parse(text) else { return };
    assert!((1..=rate.count()).contains(&whole_count));
    let words = format!("{} per {}", unit.amount(rate.count()), rate.period_in_words());
    let again = RateSpec::parse(&words.to_uppercase());
    assert_eq!(again, Ok(RateSpec::Limited { rate, whole_count: rate.count(), unit }), "{text:?}");
}
