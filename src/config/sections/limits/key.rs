//! A limit's `key`.

use http::HeaderName;

use super::context::{Context, no_source};
use crate::body::FieldName;
use crate::config::Error;
use crate::config::key_path::KeyPath;
use crate::config::value::{Bounded, Parse, word};
use crate::policy::{KeyPart, KeySpec, Matcher, Matchers, PathPattern};

pub fn build(
    limit: &KeyPath<'_>,
    mut parts: Vec<KeyPart>,
    ipv6_prefix: Option<Bounded<1, 128>>,
    matches: &Matchers,
    context: &Context<'_>,
) -> Result<KeySpec, Error> {
    if parts.is_empty() {
        parts.push(KeyPart::Ip);
    }
    let at = limit.key("key");
    for (index, part) in parts.iter().enumerate() {
        let at = at.item(index);
        if parts[..index].contains(part) {
            return Err(at.error(format!("`{part}` is in the key twice")));
        }
        check_part(&at, part, matches, context)?;
    }
    if parts.len() > 1 && parts.contains(&KeyPart::Global) {
        return Err(at.error("`global` adds nothing to other parts").help("remove `global`"));
    }
    if ipv6_prefix.is_some() && !parts.iter().any(KeyPart::can_be_address) {
        return Err(limit
            .key("ipv6_prefix")
            .error("`ipv6_prefix` means nothing with this `key`")
            .help("the key never counts by address"));
    }
    Ok(KeySpec::new(parts, ipv6_prefix.map_or(64, |Bounded(bits)| bits as u8), matches))
}

fn check_part(
    at: &KeyPath<'_>,
    part: &KeyPart,
    matches: &Matchers,
    context: &Context<'_>,
) -> Result<(), Error> {
    let capabilities = context.capabilities;
    // Whether every way of matching goes through a pattern that passes `test`.
    let always = |test: &dyn Fn(&PathPattern) -> bool| {
        matches.0.iter().all(|Matcher { paths, path_regexes, .. }| {
            [paths, path_regexes].iter().any(|list| !list.is_empty() && list.iter().all(test))
        })
    };
    match part {
        KeyPart::Tenant if !capabilities.any() => Err(no_source(at, "`tenant`")),
        KeyPart::User if !capabilities.users && !capabilities.api_keys => {
            Err(no_source(at, "`user`"))
        }
        KeyPart::ApiKey if !capabilities.api_keys => Err(no_source(at, "`api_key`")),
        KeyPart::Attribute(_) => context.need_attributes(at),
        KeyPart::Endpoint if !always(&|_| true) => Err(at
            .error("`endpoint` needs a `match` that lists the paths")
            .help("as in `match = { path = [\"/orders\", \"/orders/{id}\"] }`")),
        KeyPart::Capture(name) if !always(&|pattern| pattern.captures(name)) => Err(at
            .error(format!("`{part}` needs every path in `match` to capture `{name}`"))
            .help(format!("as in `match = {{ path = \"/items/{{{name}}}\" }}`"))),
        _ => Ok(()),
    }
}

impl Parse for KeyPart {
    const EXPECTED: &'static str = "a key such as \"ip\", \"tenant\" or \"header:x-device\"";

    fn parse(text: &str) -> Result<Self, String> {
        if let Some((kind, name)) = text.split_once(':').filter(|(_, name)| !name.trim().is_empty())
        {
            let name = name.trim();
            match &*kind.trim().to_lowercase() {
                "path" => return Ok(Self::Capture(name.into())),
                "header" => return HeaderName::parse(name).map(Self::Header),
                "query" => return Ok(Self::Query(name.into())),
                "cookie" => return Ok(Self::Cookie(name.into())),
                "attr" => return Ok(Self::Attribute(name.into())),
                "body" => return FieldName::parse(name).map(Self::Body),
                _ => {}
            }
        }
        let words = [
            ("ip", Self::Ip),
            ("api_key", Self::ApiKey),
            ("user", Self::User),
            ("tenant", Self::Tenant),
            ("global", Self::Global),
            ("host", Self::Host),
            ("method", Self::Method),
            ("endpoint", Self::Endpoint),
        ];
        word(text, "key", &words).map_err(|error| {
            error
                + "\nthere are also `path:NAME`, `header:NAME`, `query:NAME`, `cookie:NAME`, \
                     `body:NAME` and `attr:NAME`"
        })
    }
}

impl Parse for FieldName {
    const EXPECTED: &'static str = "the name of a field, such as \"email\" or \"user.email\"";

    fn parse(text: &str) -> Result<Self, String> {
        Self::new(text).ok_or_else(Self::unexpected)
    }
}
