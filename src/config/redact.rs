//! Masks what may be a credential in a line of the config, before the line is shown.
//!
//! The line is the one with the mistake, so it may not parse, and a secret may sit under any
//! name. A value is therefore shown only if something says that it is harmless.

use std::sync::LazyLock;

use regex::{Captures, Regex};

/// Fields that never hold a credential, apart from one inside a URL.
const HARMLESS_FIELDS: &str = "access algorithm api_key_header audience ban burst ca_file cache cert \
    claims cluster concurrency connect cost cost_header count_status deny documentation drain exempt \
    format headers host idle ip ip_header issuer jwks_url listen master method mode name on_failure \
    origins path path_regex plan plans prefix preflight_rate public_key_file rate refund_status \
    replaces response retry_jitter scope sentinels stall stream tenant tenants_file timeout \
    trusted_proxies upstream upstream_ca_file url user username";

struct Patterns {
    token: Regex,
    secret_name: Regex,
    harmless_value: Regex,
    key_part: Regex,
    url_credentials: Regex,
}

static PATTERNS: LazyLock<Result<Patterns, regex::Error>> = LazyLock::new(|| {
    Ok(Patterns {
        token: Regex::new(
            r#"(?x) ^\s*\[+[\w.\ -]*\]+ | (?<field>[\w.-]+|"[^"]*") \s* = (?:\s|["'\[{\w]??\b|$)
                  | (?<value> "(?:\\.|[^"])*"? | '[^']*'? | [^\s,\[\]{}"']+ )"#,
        )?,
        secret_name: Regex::new(r"(?i)pas+w|pwd|secret|toke?n|key")?,
        harmless_value: Regex::new(
            r"(?i)^(true|false|deny|unlimited|[\d._-]+\s*(/\d*[a-z]+|ms|s|min|h)?)$",
        )?,
        key_part: Regex::new(
            r"(?i)^([a-z_]{1,10}|(header|query|cookie|path):[\w-]*|[\w./-]+\.(pem|key))$",
        )?,
        url_credentials: Regex::new(r"^(?:\w+://)?(.*)@|\?(.*)")?,
    })
});

/// `line` with as many bytes as it had. `before` is the text above it.
pub fn line(before: &str, line: &str) -> String {
    let Ok(patterns) = &*PATTERNS else { return String::new() };
    // A list may have started some lines up.
    let last_field =
        |line| patterns.token.captures_iter(line).filter_map(|token| token.name("field")).last();
    let mut field = before.lines().rev().find_map(last_field).map_or("", |name| name.as_str());
    let mut shown = String::from(line);
    for token in patterns.token.captures_iter(line) {
        if let Some(name) = token.name("field") {
            field = name.as_str();
        } else if let Some(value) = token.name("value") {
            let text = value.as_str().trim_matches(['"', '\'']);
            let start = value.start() + value.as_str().find(text).unwrap_or(0);
            shown.replace_range(start..start + text.len(), &patterns.mask(field, text));
        }
    }
    shown
}

impl Patterns {
    fn mask(&self, field: &str, value: &str) -> String {
        let name = field.rsplit('.').next().unwrap_or(field);
        let listed = |name| HARMLESS_FIELDS.split(' ').any(|harmless| harmless == name);
        if value.starts_with("${") && value.ends_with('}')
            || name == "key" && self.key_part.is_match(value)
            || !self.secret_name.is_match(name) && self.harmless_value.is_match(value)
        {
            value.into()
        } else if listed(name) || field.starts_with("plans.") {
            let hide = |found: &Captures<'_>| {
                let secret = found.get(1).or(found.get(2)).map_or("", |secret| secret.as_str());
                found[0].replacen(secret, &"*".repeat(secret.len()), 1)
            };
            self.url_credentials.replace_all(value, hide).into()
        } else {
            "*".repeat(value.len())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
            ("api_keys = [\n  \"one\",\n", "  abc==,", "  *****,"),
            ("", r#"url = "redis://:p@ss@host""#, r#"url = "redis://*****@host""#),
            ("", r#"url = "me:pw@host?pass=a""#, r#"url = "*****@host?******""#),
        ] {
            assert_eq!(line(before, text), masked);
        }
        for text in [
            "[limits.a-b]",
            "brust = 5",
            "rte = '5/min'",
            "key = ['ip', 'tennant']",
            "match.path = 'api'",
        ] {
            assert_eq!(line("password = 'x'\n", text), text);
        }
    }
}
