//! Makes an OpenAI stream state its usage, by setting `stream_options.include_usage`.

use std::fmt;

use memchr::memmem;
use serde::Deserializer;
use serde::de::{MapAccess, Visitor};
use serde_json::value::RawValue;

const OPTIONS: &str = "stream_options";
const INCLUDE_USAGE: &str = "include_usage";

/// `body` is a JSON object. Returns whether it had to be changed.
pub fn ask_for_usage(body: &mut Vec<u8>) -> bool {
    let Some(end) = memchr::memrchr(b'}', body) else { return false };
    // Any odder spelling of the name loses to ours, since backends keep the last of several.
    let has_members = !body[..end].trim_ascii_end().ends_with(b"{");
    if has_members && memmem::find(body, OPTIONS.as_bytes()).is_none() {
        body.truncate(end);
        body.extend(format!(r#","{OPTIONS}":{{"{INCLUDE_USAGE}":true}}}}"#).bytes());
        return true;
    }

    let start = memchr::memchr(b'{', body).unwrap_or_default();
    let mut changed = Vec::with_capacity(body.len() + 64);
    let options = copy_members_except(OPTIONS, &body[start..], &mut changed);
    changed.extend(format!(r#""{OPTIONS}":"#).bytes());
    let options = options.map_or("", RawValue::get).as_bytes();
    let asked = copy_members_except(INCLUDE_USAGE, options, &mut changed);
    if asked.is_some_and(|asked| asked.get() == "true") {
        return false;
    }
    changed.extend(format!(r#""{INCLUDE_USAGE}":true}}}}"#).bytes());
    *body = changed;
    true
}

/// Writes `{`, and then each other member of the object with a comma after it. Returns the value
/// of `name`, if the object has that once and in no other letter case.
fn copy_members_except<'j>(name: &str, json: &'j [u8], out: &mut Vec<u8>) -> Option<&'j RawValue> {
    out.push(b'{');
    serde_json::Deserializer::from_slice(json).deserialize_map(CopyMembers { name, out }).ok()?
}

struct CopyMembers<'c> {
    name: &'c str,
    out: &'c mut Vec<u8>,
}

impl<'j> Visitor<'j> for CopyMembers<'_> {
    type Value = Option<&'j RawValue>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'j>>(self, mut members: A) -> Result<Self::Value, A::Error> {
        let (mut found, mut times) = (None, 0);
        while let Some((name, value)) = members.next_entry::<String, &RawValue>()? {
            // Upper case also folds `ſ`, as Go's decoder does.
            if name.to_uppercase().eq_ignore_ascii_case(self.name) {
                (found, times) = ((name == self.name).then_some(value), times + 1);
            } else {
                let name = serde_json::Value::String(name).to_string();
                self.out.extend([&name, ":", value.get(), ","].concat().bytes());
            }
        }
        Ok(found.filter(|_| times == 1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_request_that_asks_beyond_doubt_is_left_as_it_is() {
        const ASKING: &str = r#"{"a":1,"stream_options":{"include_usage":true}}"#;
        for (sent, forwarded) in [
            (r#"{ "a": 1, "stream_options": {"include_usage": true} }"#, None),
            ("{\"a\":1}\n", Some(ASKING)),
            (r#"{"stream_options":null,"a":1}"#, Some(ASKING)),
            (r#"{"a":1,"stream_options":{"include_usage":"true"}}"#, Some(ASKING)),
            (
                r#"{"a":1,"stream_options":{"include_usage":true,"Include_Usage":false}}"#,
                Some(ASKING),
            ),
            (
                r#"{"stream_options":{"include_usage":true},"a":1,"stream_options":{}}"#,
                Some(ASKING),
            ),
            (
                r#"{"stream_options":{"include_usage":false,"b":[2]},"a":"é"}"#,
                Some(r#"{"a":"é","stream_options":{"b":[2],"include_usage":true}}"#),
            ),
        ] {
            let mut body = sent.as_bytes().to_vec();
            assert_eq!(ask_for_usage(&mut body), forwarded.is_some(), "{sent}");
            assert_eq!(str::from_utf8(&body), Ok(forwarded.unwrap_or(sent)));
        }
    }
}
