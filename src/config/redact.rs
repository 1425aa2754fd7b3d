//! Masks the secrets in a line of the config, before an error shows that line.
//!
//! A value is secret by the field that it is in. Where the field cannot be told, because it is
//! unknown or the file does not parse, any value on the line may be a secret.

use std::ops::Range;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

/// Their values are shown even where the line does not parse, or the name is misspelt.
const PLAIN_FIELDS: [&str; 12] = [
    "algorithm",
    "ban",
    "burst",
    "concurrency",
    "cost",
    "listen",
    "method",
    "mode",
    "path",
    "rate",
    "timeout",
    "workers",
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Masking {
    SecretFields,
    AllValues,
}

impl Masking {
    /// `meant` is the field that it is most like.
    pub fn beside_unknown_field(meant: Option<&str>) -> Self {
        match meant {
            Some(field) if PLAIN_FIELDS.contains(&field) => Self::SecretFields,
            _ => Self::AllValues,
        }
    }
}

/// The `line` of `text`, with as many bytes as it had.
pub fn line(text: &str, line: Range<usize>, masking: Masking) -> String {
    let Ok(document) = DeTable::parse(text) else { return unparsed_line(&text[line]) };
    let mut masker =
        Masker { text, shown: text[line.clone()].into(), line, masking, values_end: 0 };
    masker.table(document.get_ref(), &mut Vec::new());

    // A comment may hold the secret that the value replaced.
    let Masker { mut shown, line, values_end, .. } = masker;
    let rest = shown.floor_char_boundary(values_end.saturating_sub(line.start));
    if let Some(comment) = shown[rest..].find('#').map(|at| rest + at + 1) {
        let masked = mask(&shown[comment..]);
        shown.replace_range(comment.., &masked);
    }
    shown
}

pub fn is_secret(path: &[&str]) -> bool {
    match path {
        // A key may be written straight after its tenant's name.
        ["tenants", _, "plan", ..] => false,
        ["tenants", ..] => true,
        // A header or a parameter that lets a request off a limit is a password.
        ["limits", _, _, .., "header" | "query", _] => true,
        ["limits", _, _, .., "header" | "query"] => true,
        ["admin", "tokens", _, "role"] => false,
        ["admin"] | ["admin", "token" | "tokens", ..] | ["log", "digest_key", ..] => true,
        // The path of a webhook is often its password.
        ["events", ..] | ["request_headers", ..] | ["routes", "request_headers", ..] => true,
        ["redis", "password", ..] | ["identity", "jwt"] | ["identity", "jwt", "secret", ..] => true,
        _ => false,
    }
}

struct Masker<'t> {
    text: &'t str,
    line: Range<usize>,
    shown: String,
    masking: Masking,
    /// Where the last value on the line ends.
    values_end: usize,
}

impl Masker<'_> {
    fn table<'d>(&mut self, table: &'d DeTable<'_>, path: &mut Vec<&'d str>) {
        for (key, value) in table {
            // Someone may write `"KEY" = "tenant"`.
            if *path == ["tenants"] && value.get_ref().is_str() {
                self.mask_name(key.span());
            }
            path.push(key.get_ref());
            self.value(value, path);
            path.pop();
        }
    }

    fn mask_name(&mut self, Range { start, end }: Range<usize>) {
        if self.line.start <= start && end <= self.line.end {
            let masked = mask(&self.text[start..end]);
            self.shown.replace_range(start - self.line.start..end - self.line.start, &masked);
        }
    }

    fn value<'d>(&mut self, value: &'d Spanned<DeValue<'_>>, path: &mut Vec<&'d str>) {
        match value.get_ref() {
            DeValue::Table(table) => return self.table(table, path),
            DeValue::Array(items) => return items.iter().for_each(|item| self.value(item, path)),
            _ => {}
        }
        let (start, end) =
            (value.span().start.max(self.line.start), value.span().end.min(self.line.end));
        let Some(written) = self.text.get(start..end).filter(|written| !written.is_empty()) else {
            return;
        };

        let masked = match self.masking == Masking::AllValues || is_secret(path) {
            true if is_variable(written) => written.into(),
            true => mask(written),
            false if is_url_field(path) => without_credentials(written),
            false => written.into(),
        };
        self.shown.replace_range(start - self.line.start..end - self.line.start, &masked);
        self.values_end = self.values_end.max(end);
    }
}

pub fn is_url_field(path: &[&str]) -> bool {
    matches!(
        path,
        ["redis"]
            | ["identity", "lookup"]
            | [.., "url" | "jwks_url" | "cluster" | "sentinels" | "upstream"]
    )
}

fn is_variable(written: &str) -> bool {
    let name = written
        .trim_matches(['"', '\''])
        .strip_prefix("${")
        .and_then(|rest| rest.strip_suffix('}'));
    name.is_some_and(|name| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_'))
}

/// Keeps a table's header, or a field's name.
fn unparsed_line(line: &str) -> String {
    let is_name = |name: &str| {
        name.chars().all(|c| c.is_alphanumeric() || c.is_whitespace() || "._-".contains(c))
    };
    let is_header =
        line.trim_start().starts_with('[') && is_name(line.trim().trim_matches(['[', ']']));
    // `c2VjcmV0MTI=` on a line of its own is not a field.
    let is_value = |value: &str| {
        value.trim_start().starts_with(|c| !"=,'\"".contains(c)) || value.trim().len() > 3
    };
    match line.split_once('=') {
        _ if is_header => line.into(),
        Some((name, value)) if is_name(name) && !value.starts_with('=') && is_value(value) => {
            let field = name.trim().rsplit('.').next().unwrap_or_default();
            let is_plain = PLAIN_FIELDS.contains(&field) && !value.contains(['=', '#']);
            if is_plain { line.into() } else { format!("{name}={}", mask(value)) }
        }
        _ => mask(line),
    }
}

/// Keeps the punctuation of TOML, so that the line can still be recognised.
fn mask(text: &str) -> String {
    let masked =
        |c: char| if " \t\"'[]{},".contains(c) { c.into() } else { "*".repeat(c.len_utf8()) };
    text.chars().map(masked).collect()
}

/// Masks a URL's login, and all that follows its path, as in `host:6380,password=…`.
fn without_credentials(url: &str) -> String {
    let query = url.find(['?', '=', ',', ' ']).map_or(url.len(), |mark| mark + 1);
    let login_end = url.rfind('@').unwrap_or(0);
    let login = url.find("://").map_or(0, |scheme| scheme + 3).min(login_end)..login_end;
    let mut shown = String::from(url);
    for secret in [login, query..url.len()] {
        shown.replace_range(secret.clone(), &mask(&url[secret]));
    }
    shown
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(before: &str, last: &str) -> String {
        let text = [before, last].concat();
        line(&text, before.len()..text.len(), Masking::SecretFields)
    }

    #[test]
    fn only_secret_fields_are_masked() {
        for (before, text, masked) in [
            ("[redis]\n", "password = 'hunter2'", "password = '*******'"),
            ("[redis]\n", "password = 'é' # was abc", "password = '**' # *** ***"),
            ("[redis]\n", "url = 'redis://:p@ss@host'", "url = 'redis://*****@host'"),
            ("[redis]\n", "url = 'me:pw@host?pass=a'", "url = '*****@host?******'"),
            ("[redis]\n", "url = 'host:1,password=a='", "url = 'host:1,***********'"),
            ("[redis]\n", "url = 'redis-cli -a key'", "url = 'redis-cli ** ***'"),
            ("[admin.tokens.a]\n", "token = 'abc'", "token = '***'"),
            ("[events]\n", "secret = 'abc'", "secret = '***'"),
            ("[[routes]]\n", "request_headers.a = 'b c'", "request_headers.a = '* *'"),
            ("[tenants]\n", "sk_1 = 'acme'", "**** = '****'"),
            ("[limits.a]\n", "except.header = 'a: b'", "except.header = '** *'"),
            ("[redis]\n", "password = 'hunter2", "password = '*******"),
            (
                "[tenants]\n",
                "a = { api_keys = ['k', '${KEY}'], plan = 'x' }",
                "a = { api_keys = ['*', '${KEY}'], plan = 'x' }",
            ),
        ] {
            assert_eq!(shown(before, text), masked);
        }
        for text in [
            "key = 'body:email'",
            "tenants.acme = 'unlimted'",
            "match.path = '/v1/a1B2c3D4e5F6g7H8i9/#a'",
            "rate = 0.5/min",
            "[limits.b",
        ] {
            assert_eq!(shown("admin.token = 'x'\n[limits.a]\n", text), text);
        }
    }

    #[test]
    fn no_slip_of_one_character_uncovers_a_secret() {
        for text in [
            "[tenants.a]\napi_keys=[\"s3cret\",'s3cret']",
            "[tenants.a]\napi_keys = [\n  's3cret', # s3cret\n  \"s3cret=\"\n]",
            "[tenants]\na = { plan = \"pro\", api_keys = 's3cret' }",
            "[identity.jwt]\nsecret = s3cret=",
            "[identity.jwt]\nsecret = \'\'\'\ns3cret=\n\'\'\'",
        ] {
            let slips = text.char_indices().flat_map(|(at, typed)| {
                let (before, after) = (&text[..at], &text[at + typed.len_utf8()..]);
                ["".into(), "\r".into(), format!("\r{typed}")]
                    .map(|slip: String| [before, &slip, after].concat())
            });
            for text in slips {
                let mut start = 0;
                for last in text.split('\n') {
                    // A slip that leaves the file valid makes an unknown field.
                    let shown = line(&text, start..start + last.len(), Masking::AllValues);
                    assert!(shown.len() == last.len() && !shown.contains("s3cret"), "{text:?}");
                    start += last.len() + 1;
                }
            }
        }
    }
}
