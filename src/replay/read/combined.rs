//! The common and combined formats of nginx and Apache:
//!
//! ```text
//! [VHOST] CLIENT IDENT USER [TIME] "REQUEST" STATUS BYTES ["REFERER" "USER AGENT"] ["FORWARDED FOR"] [SECONDS]
//! ```

use std::net::IpAddr;

use smallvec::SmallVec;

use super::field::{Field, Fields};
use super::template::is_escaping;

/// Also gives the format's name, which says what was made of the end of the line.
pub fn parse(line: &str) -> Option<(&'static str, Fields<'_>)> {
    let quote =
        memchr::memchr_iter(b']', line.as_bytes()).find(|&at| line[at..].starts_with("] \""))?;
    let (who, time) = line[..quote].rsplit_once('[')?;
    let (first, rest) = who.split_once(' ')?;
    let (second, rest) = rest.split_once(' ')?;
    let mut fields = Fields::default();
    // Nobody has used identd in decades, so anything in its place is the client after a host.
    let user = if second == "-" {
        fields.offer(Field::Client, "the first field", first);
        rest
    } else {
        fields.set(Field::Host, Some(first).filter(|host| !host.ends_with(','))?);
        fields.offer(Field::Client, "the second field", second);
        rest.split_once(' ')?.1
    };

    let mut rest = Words(&line[quote + 2..]);
    let (request, status, _bytes) = (rest.next()?.text, rest.next()?.text, rest.next()?);
    if status.len() != 3 || !is_digits(status) {
        return None;
    }
    fields.set(Field::User, user.trim());
    fields.set(Field::Time, time);
    fields.set(Field::Request, request);
    fields.set(Field::Status, status);
    read_end(rest, &mut fields);

    let name = match (fields.has(Field::ForwardedFor), fields.has(Field::Duration)) {
        (false, false) => "combined",
        (true, false) => "combined with X-Forwarded-For at the end",
        (false, true) => "combined with $request_time at the end",
        (true, true) => "combined with X-Forwarded-For and $request_time at the end",
    };
    Some((name, fields))
}

fn read_end<'a>(words: Words<'a>, fields: &mut Fields<'a>) {
    let mut quoted = SmallVec::<[_; 4]>::new();
    for Word { text, quoted: is_quoted } in words {
        let number =
            text.strip_prefix("rt=").or(text.strip_prefix("request_time=")).unwrap_or(text);
        if is_request_time(number) && quoted.len() != 1 {
            fields.offer(Field::Duration, "", number);
        } else if is_quoted || quoted.len() == 2 {
            quoted.push(text);
        }
    }

    if let [referer, user_agent, ..] = quoted[..] {
        fields.set(Field::Referer, referer);
        fields.set(Field::UserAgent, user_agent);
    }
    // `$upstream_addr` has a port, and what a proxy adds to X-Forwarded-For has none.
    if let [list] | [_, _, list, ..] = quoted[..]
        && list.rsplit(',').next().is_some_and(|last| last.trim().parse::<IpAddr>().is_ok())
    {
        fields.set(Field::ForwardedFor, list);
    }
}

/// `$gzip_ratio` has two decimals, and `$msec` ten digits before them.
fn is_request_time(text: &str) -> bool {
    let parts = (text.len() <= 9).then(|| text.split_once('.')).flatten();
    parts.is_some_and(|(whole, millis)| is_digits(whole) && millis.len() == 3 && is_digits(millis))
}

fn is_digits(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

struct Word<'a> {
    text: &'a str,
    quoted: bool,
}

struct Words<'a>(&'a str);

impl<'a> Iterator for Words<'a> {
    type Item = Word<'a>;

    fn next(&mut self) -> Option<Word<'a>> {
        let rest = self.0.trim_ascii_start();
        let Some(inside) = rest.strip_prefix('"') else {
            // A list of addresses goes on past its commas.
            let end = rest
                .match_indices(' ')
                .find(|(at, _)| !rest[..*at].ends_with(','))
                .map_or(rest.len(), |(at, _)| at);
            let text;
            (text, self.0) = rest.split_at(end);
            return (!text.is_empty()).then_some(Word { text, quoted: false });
        };
        let end =
            memchr::memchr_iter(b'"', inside.as_bytes()).find(|&at| !is_escaping(&inside[..at]))?;
        self.0 = &inside[end + 1..];
        Some(Word { text: &inside[..end], quoted: true })
    }
}
