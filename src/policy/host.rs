//! Host names, with their spellings folded together.

use std::borrow::Cow;
use std::fmt;
use std::net::Ipv6Addr;

/// An authority in lower case, without its port or trailing dots.
pub fn normal_host(authority: &str) -> Cow<'_, str> {
    if let Some((literal, _)) = authority.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        return match literal.parse::<Ipv6Addr>() {
            Ok(address) => format!("[{address}]").into(),
            Err(_) => authority.to_ascii_lowercase().into(),
        };
    }
    let name = authority.split_once(':').map_or(authority, |(name, _)| name).trim_end_matches('.');
    if name.bytes().any(|byte| byte.is_ascii_uppercase()) {
        name.to_ascii_lowercase().into()
    } else {
        name.into()
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum HostPattern {
    Exact(String),
    /// Any name that ends in this suffix, which starts with a dot.
    Below(String),
}

impl HostPattern {
    pub fn new(text: &str) -> Result<Self, &'static str> {
        let (wildcard, name) = text.strip_prefix("*.").map_or((false, text), |name| (true, name));
        let literal = name.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
        let valid = match literal {
            Some(address) => !wildcard && address.parse::<Ipv6Addr>().is_ok(),
            None => name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte)),
        };
        let name = normal_host(name);
        if !valid || name.is_empty() || name.starts_with('.') {
            return Err("expected a host such as `api.example.com` or `*.example.com`, \
                        in ASCII, with no scheme or port");
        }
        Ok(if wildcard { Self::Below(format!(".{name}")) } else { Self::Exact(name.into()) })
    }

    /// An exact name beats any wildcard, and a longer wildcard beats a shorter one.
    pub fn specificity(&self) -> usize {
        match self {
            Self::Exact(_) => usize::MAX,
            Self::Below(suffix) => suffix.len(),
        }
    }

    /// `host` must come from [`normal_host`].
    pub fn matches(&self, host: &str) -> bool {
        match self {
            Self::Exact(name) => host == name,
            Self::Below(suffix) => host.ends_with(suffix),
        }
    }
}

impl fmt::Display for HostPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exact(name) => f.write_str(name),
            Self::Below(suffix) => write!(f, "*{suffix}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn case_ports_and_trailing_dots_are_one_host() {
        for spelling in ["api.test", "API.Test", "api.test:8080", "api.test.", "Api.test.:80"] {
            assert_eq!(normal_host(spelling), "api.test");
        }
        assert_eq!(normal_host("[2001:DB8:0::1]:443"), "[2001:db8::1]");
    }

    #[test]
    fn a_wildcard_covers_whole_labels_below_the_name() {
        let pattern = HostPattern::new("*.Example.com").unwrap();
        assert!(pattern.matches("a.example.com") && pattern.matches("a.b.example.com"));
        assert!(!pattern.matches("example.com") && !pattern.matches("badexample.com"));
    }
}
