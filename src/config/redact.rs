//! Masks what may be a credential in a line of the config, before the line is shown.
//!
//! The line is the one with the mistake, so it may not parse, and a secret may sit under any
//! name. A value is therefore shown only if something says that it is harmless.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;
use toml_parser::Source;
use toml_parser::lexer::TokenKind as Kind;

/// Fields that never hold a credential, apart from one inside a URL.
const HARMLESS_FIELDS: &str = "access algorithm api_key_header audience ban burst ca_file cache cert \
    claims cluster concurrency connect cost cost_header count_status deny documentation drain exempt \
    format headers host idle ip ip_header issuer jwks_url listen master method mode name on_failure \
    origins path path_regex plan plans prefix preflight_rate public_key_file rate refund_status \
    replaces response retry_jitter scope sentinels stall stream tenant tenants_file timeout \
    trusted_proxies upstream upstream_ca_file url user username";

/// What a limit's `key` takes. Elsewhere that name may hold a secret.
const KEY_PARTS: &str =
    "ip api_key user tenant global host method endpoint header query cookie path";
const NAMED_KEY_PARTS: &str = "header query cookie path";

struct Patterns {
    secret_name: Regex,
    variable: Regex,
    harmless_value: Regex,
    key_file: Regex,
}

static PATTERNS: LazyLock<Result<Patterns, regex::Error>> = LazyLock::new(|| {
    Ok(Patterns {
        secret_name: Regex::new(r"(?i)pass|pasw|pwd|secret|toke?n|key|auth$")?,
        variable: Regex::new(r"^\$\{\w+\}$")?,
        harmless_value: Regex::new(
            r"(?i)^(true|false|deny|unlimited|[\d._-]+\s*(/\d*[a-z]+|ms|s|min|h)?)$",
        )?,
        key_file: Regex::new(r"(?i)^[\w./-]+\.(pem|key)$")?,
    })
});

/// What a word would be, at some point in the text.
#[derive(Clone, Copy, PartialEq)]
enum Role<'t> {
    Field,
    Table,
    ValueOf(&'t str),
    Stray,
}

/// The last line of `text`, which begins at `start`, with as many bytes as it had.
pub fn line(text: &str, start: usize) -> String {
    let Ok(patterns) = &*PATTERNS else { return String::new() };
    let mut shown = String::from(text);
    for (role, span) in words(text).into_iter().filter(|(_, span)| span.end > start) {
        let word = &text[span.clone()];
        let value = word.trim_matches(['"', '\'', '#']);
        let at = span.start + word.find(value).unwrap_or(0);
        let masked = match role {
            Role::Field | Role::Table => name(value),
            Role::ValueOf(field) => patterns.mask(field, value),
            Role::Stray if is_harmless(value.trim_end_matches(':')) => continue,
            Role::Stray => "*".repeat(value.len()),
        };
        shown.replace_range(at..at + value.len(), &masked);
    }
    // A bare carriage return ends the line in an editor, but not always for the lexer.
    if let Some(end) = text.get(start..).and_then(|line| line.find('\r')) {
        shown.replace_range(start + end.., &"*".repeat(text.len() - start - end));
    }
    shown.split_off(start)
}

/// A name or path from the file, unless it looks like a key that was put in its place.
pub fn name(text: &str) -> String {
    if looks_random(text) { "*".repeat(text.len()) } else { without_credentials(text) }
}

/// People write short words, with something between them. A generated key has a long stretch with a
/// digit in it, or keeps switching to digits and capitals.
fn looks_random(text: &str) -> bool {
    let is_long = |word: &str| word.len() >= 16 && word.bytes().any(|byte| byte.is_ascii_digit());
    let is_switch = |&[last, next]: &[u8; 2]| {
        last.is_ascii_lowercase() && next.is_ascii_uppercase()
            || last.is_ascii_alphabetic() && next.is_ascii_digit()
    };
    let is_jumbled = |word: &str| {
        let switches = word.as_bytes().array_windows().filter(|pair| is_switch(pair)).count();
        switches >= 5 || word.len() >= 8 && switches >= 3 && switches * 4 >= word.len()
    };
    let words: Vec<_> = text.split(|c: char| !c.is_ascii_alphanumeric()).collect();
    let has_uuid = words.array_windows().any(|&five| five.map(str::len) == [8, 4, 4, 4, 12]);
    has_uuid || words.iter().any(|word| is_long(word) || is_jumbled(word))
}

/// Each word with its role, going by the punctuation before it.
fn words(text: &str) -> Vec<(Role<'_>, Range<usize>)> {
    let (tokens, mut words) = (tokens(text), Vec::new());
    // For each open bracket, the role of what follows a comma.
    let (mut open, mut next) = (Vec::new(), Role::Field);
    for (nth, (kind, span)) in tokens.iter().cloned().enumerate() {
        let ahead = |count: usize| tokens.get(nth + count).map(|(kind, _)| *kind);
        match kind {
            Kind::Atom => {
                // `c2VjcmV0MTI=` on a line of its own is not a field.
                let is_assigned = ahead(1) == Some(Kind::Equals)
                    && matches!(
                        ahead(2),
                        Some(Kind::Atom | Kind::LeftSquareBracket | Kind::LeftCurlyBracket)
                    );
                let role = if next == Role::Field && !is_assigned { Role::Stray } else { next };
                next = Role::Stray;
                words.push((role, span));
            }
            Kind::Equals => {
                next = match words.last() {
                    Some((Role::Field, name)) => Role::ValueOf(&text[name.clone()]),
                    _ => Role::Stray,
                }
            }
            Kind::LeftSquareBracket if next == Role::Field && open.is_empty() => next = Role::Table,
            Kind::LeftSquareBracket if next == Role::Table => {}
            Kind::LeftSquareBracket => open.push(next),
            Kind::LeftCurlyBracket => next = *open.push_mut(Role::Field),
            Kind::RightSquareBracket | Kind::RightCurlyBracket => {
                open.pop();
                next = Role::Stray;
            }
            Kind::Comma => next = open.last().copied().unwrap_or(Role::Stray),
            Kind::Newline if open.is_empty() => next = Role::Field,
            Kind::Comment => words.push((Role::Stray, span)),
            _ => {}
        }
    }
    words
}

/// Without blanks, and with strings and whatever dots join as atoms.
fn tokens(text: &str) -> Vec<(Kind, Range<usize>)> {
    let mut tokens: Vec<(Kind, Range<usize>)> = Vec::new();
    for token in Source::new(text).lex().filter(|token| token.kind() != Kind::Whitespace) {
        let span = token.span().start()..token.span().end();
        let is_word =
            matches!(token.kind(), Kind::Atom | Kind::Dot) || token.kind().encoding().is_some();
        let is_joined = |last: &Range<usize>| {
            last.end == span.start && (token.kind() == Kind::Dot || text[..last.end].ends_with('.'))
        };
        match tokens.last_mut() {
            Some((Kind::Atom, last)) if is_word && is_joined(last) => last.end = span.end,
            _ => tokens.push((if is_word { Kind::Atom } else { token.kind() }, span)),
        }
    }
    tokens
}

/// Allowing for a slip or two, though for only one before a colon: `user:password` is no part.
fn is_key_part(value: &str) -> bool {
    let (word, parts, slips) = match value.split_once(':') {
        Some((kind, _)) => (kind, NAMED_KEY_PARTS, 1),
        None => (value, KEY_PARTS, 2),
    };
    parts.split(' ').any(|part| strsim::osa_distance(&word.to_lowercase(), part) <= slips)
}

fn is_harmless(name: &str) -> bool {
    HARMLESS_FIELDS.split(' ').any(|harmless| harmless == name)
}

impl Patterns {
    fn mask(&self, field: &str, value: &str) -> String {
        let name = field.rsplit('.').next().unwrap_or(field);
        if looks_random(value) {
            "*".repeat(value.len())
        } else if self.variable.is_match(value)
            || name == "key" && (self.key_file.is_match(value) || is_key_part(value))
            || !self.secret_name.is_match(name) && self.harmless_value.is_match(value)
        {
            value.into()
        } else if is_harmless(name) || field.starts_with("plans.") {
            without_credentials(value)
        } else {
            "*".repeat(value.len())
        }
    }
}

/// Masks a URL's login, and all from where the rest stops looking like an address or a path.
fn without_credentials(value: &str) -> String {
    let is_scheme = |scheme: &str| scheme.bytes().all(|byte| byte.is_ascii_alphanumeric());
    let scheme = value.split_once("://").filter(|(scheme, _)| is_scheme(scheme));
    let start = scheme.map_or(0, |(scheme, _)| scheme.len() + 3);
    let host = value.rfind('@').unwrap_or(0).max(start);

    let is_ipv6 = |byte: u8| byte.is_ascii_hexdigit() || b":./".contains(&byte);
    let has_own_colons = scheme.is_none() && (value.starts_with('/') || value.bytes().all(is_ipv6));
    let after_ipv6 = value[host..].starts_with('[').then(|| value.find(']')).flatten();
    let port = after_ipv6.unwrap_or(host);
    let is_port = |rest: &str| {
        rest.bytes().take_while(|&byte| byte != b'/').all(|byte| byte.is_ascii_digit())
    };
    let colon = value[port..].split_once(':').filter(|(_, rest)| !has_own_colons && !is_port(rest));
    // A missing quote can make a string swallow the next field, with its `=`.
    let marks =
        [value.find(['?', '=']), value.find(" -"), colon.map(|(name, _)| port + name.len())];
    let tail = marks.into_iter().flatten().min().map_or(value.len(), |mark| mark + 1);

    let mut shown = String::from(value);
    for secret in [start..host, tail..value.len()] {
        shown.replace_range(secret.clone(), &"*".repeat(secret.len()));
    }
    shown
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(before: &str, last: &str) -> String {
        line(&[before, last].concat(), before.len())
    }

    #[test]
    fn a_value_is_shown_only_if_it_is_known_to_be_harmless() {
        for (before, text, masked) in [
            ("", r#"password = "hunter2"#, r#"password = "*******"#),
            ("", "pasword=1234", "pasword=****"),
            ("", "acme = 'sk_live'", "acme = '*******'"),
            (
                "",
                r#"a = { api_keys = ["é", "${KEY}"], plan = "x" }"#,
                r#"a = { api_keys = ["**", "${KEY}"], plan = "x" }"#,
            ),
            ("api_keys = [\n  \"one\",\n", "  abc==,", "  ***==,"),
            ("", r#"url = "redis://:p@ss@host""#, r#"url = "redis://*****@host""#),
            ("", r#"url = "me:pw@host?pass=a""#, r#"url = "*****@host?******""#),
            ("", "url = 'h://a?to=b@c&pw=d'", "url = 'h://*************'"),
            ("", "plan = 'pro' # was abc", "plan = 'pro' #********"),
        ] {
            assert_eq!(shown(before, text), masked);
        }
        for text in [
            "[limits.a-b]",
            "[[routes]]",
            "brust = 5",
            "rte = '5/min'",
            "rate = 0.5/min",
            "rate =",
            "[limits.api-v2-writes-per-user]",
            "upstream = 'http://[::1]:3000/api'",
            "match.path = '/users/:id'",
            "upstream = ['http://app:3000/a', 'unix:/run/a.sock']",
            "trusted_proxies = ['2001:db8::/129', 'fd1a:b2c3:d4e5:f6a7:b8c9::/80']",
            "password = '${K8S_EU1_S3_V2_R53_PASSWORD}'",
            "match.path = '/v1/userAccounts/{accountId}/paymentMethods/{methodId'",
            "key = ['heder:X-Id', 'header']",
            "key = ['ip', 'tennant']",
            "match.path = 'api'",
            "match = [{ path = '/a' }, { method = ['GET', 'PUT'], host = 'b' }]",
        ] {
            assert_eq!(shown("password = 'x'\n", text), text);
        }
    }

    #[test]
    fn a_secret_in_the_wrong_place_is_masked() {
        for text in [
            "password = '${PASSWORD:-s3cret}'",
            "url = '${URL:-redis://:s3cret@host}'",
            "url=redis://:s3cret==@host",
            "url = 'redis://:s3cret%40host'",
            "url = 'redis://host:6379:s3cret'",
            "url = 'redis-cli -h host -a s3cret'",
            "headers = ['Authorization: Bearer s3cret']",
            "jwks_url\"http://me:s3cret@host/?a=b\"",
            "api_keys = { 'tg_s3cret_0123456789abcdef' = 'ci' }",
            "['tg_s3cret_0123456789abcdef']",
            "key = 's3cret'",
            "plan = 'tg_s3cret_0123456789abcdef'",
            "tenant = '3f2a9c1e-s3cret-4b7d-a8e5-0c6d1f9b2e47'",
            "public_key_file = 'aQ/s3cret+Zk/xWm9LpqB4/tRv='",
            "key = 'api_key_s3cret'",
            "key = 'user:s3cret'",
            "plan = '12345678-1234-1234-1234-s3cret123456'",
            "password = '${s3cretXk29vQm4LpZ8w}'",
        ] {
            assert!(!shown("", text).contains("s3cret"), "{}", shown("", text));
        }
    }

    #[test]
    fn no_slip_of_one_character_uncovers_a_secret() {
        for text in [
            "upstream = ['http://a']\napi_keys=[\"s3cret\",'s3cret']",
            "plan = 'pro'\napi_keys = [\n  's3cret', # s3cret\n  \"s3cret=\"\n]",
            "a = { plan = \"pro\", api_keys = 's3cret', name = 'é' }",
            "issuer = 'me'\nsecret = s3cret=",
            "issuer = 'me'\nsecret = '''\ns3cret=\n'''",
        ] {
            let slips = text.char_indices().flat_map(|(at, typed)| {
                let (before, after) = (&text[..at], &text[at + typed.len_utf8()..]);
                ["".into(), "\r".into(), format!("\r{typed}")]
                    .map(|slip: String| [before, &slip, after].concat())
            });
            for text in slips {
                let mut start = 0;
                for last in text.split('\n') {
                    let shown = line(&text[..start + last.len()], start);
                    assert!(shown.len() == last.len() && !shown.contains("s3cret"), "{text}");
                    start += last.len() + 1;
                }
            }
        }
    }
}
