//! Masks credentials in a line of the config before it is shown.
//!
//! This works on the text, because the line may be the one that does not parse.

use std::sync::LazyLock;

use regex::Regex;

/// The fields that hold credentials.
pub const SECRET_FIELDS: [&str; 2] = ["api_keys", "password"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Secrecy {
    /// Mask the fields that are known to be secret.
    Known,
    /// The line may be a secret field misspelt: mask its whole value.
    Suspect,
}

struct Patterns {
    secret_field: Regex,
    statement: Regex,
    url_credentials: Regex,
    harmless: Regex,
}

static PATTERNS: LazyLock<Result<Patterns, regex::Error>> = LazyLock::new(|| {
    Ok(Patterns {
        secret_field: Regex::new(&format!(r#"(?i)\b({})\b["']?"#, SECRET_FIELDS.join("|")))?,
        statement: Regex::new(r#"^\s*(\[|[\w.-]+\s*=\s*[^=,\s])"#)?,
        url_credentials: Regex::new(r#"://(.*)@|[?&]pass(?:word)?=([^"'&]*)"#)?,
        harmless: Regex::new(r#"\$\{\w+\}|sha256:|^\s*=|[\s"'\[\]{},]"#)?,
    })
});

/// `line` with as many bytes as before. `before` is the text above it.
pub fn line(before: &str, line: &str, secrecy: Secrecy) -> String {
    let Ok(patterns) = &*PATTERNS else { return String::new() };
    // A value may have started some lines up.
    let opening = [line]
        .into_iter()
        .chain(before.lines().rev())
        .find(|line| patterns.statement.is_match(line));
    let secret_from = if opening
        .is_some_and(|opening| opening != line && patterns.secret_field.is_match(opening))
    {
        Some(0)
    } else if secrecy == Secrecy::Suspect {
        line.find('=')
    } else {
        patterns.secret_field.find(line).map(|name| name.end())
    };
    let in_urls = patterns.url_credentials.captures_iter(line);
    let in_urls = in_urls.filter_map(|found| Some(found.get(1).or(found.get(2))?.range()));

    let mut masked = line.as_bytes().to_vec();
    for secret in in_urls.chain(secret_from.map(|start| start..line.len())) {
        masked[secret.clone()].fill(b'*');
        for kept in patterns.harmless.find_iter(&line[secret.clone()]) {
            masked[secret.start + kept.start()..][..kept.len()]
                .copy_from_slice(kept.as_str().as_bytes());
        }
    }
    String::from_utf8_lossy(&masked).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_masked_however_they_are_written() {
        for (before, text, masked) in [
            ("", r#"password = "hunter2"#, r#"password = "*******"#),
            ("", "password hunter2", "password *******"),
            ("", r#"a = { api_keys = ["é", "${KEY}"] }"#, r#"a = { api_keys = ["**", "${KEY}"] }"#),
            ("api_keys = [\n  \"one\",\n", "  abc==,", "  *****,"),
            ("", r#"url = "redis://:p@ss@host""#, r#"url = "redis://*****@host""#),
            ("password = \"x\"\n", r#"rate = "5/s""#, r#"rate = "5/s""#),
        ] {
            assert_eq!(line(before, text, Secrecy::Known), masked);
        }
        assert_eq!(line("", r#"pasword = "abc""#, Secrecy::Suspect), r#"pasword = "***""#);
    }
}
